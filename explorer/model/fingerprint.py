"""A digest of everything that a timing depends on, apart from the config, the case and the machine.

It follows the definition's functions into the globals and closures that they use, instead of hashing the file.
So a new comment or one more value for a parameter keeps old timings, and an edited plan or reference does not."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from explorer.model.problem import Problem
from explorer.model.syntax import nested_code, syntax_of
from explorer.model.user_code import is_user_file

_NO_EFFECT_ON_A_TRIAL = {
    "variants",
    "shapes",
    "check_shapes",
    "dtypes",
    "options",
    "rivals",
    "family",
    "borrows_within",
    "requires",
    "model_arguments",
}


# For a problem that was sent from another machine, whose paths and file times differ from those of its copy.
senders_digests: WeakKeyDictionary[Problem, dict[str, str]] = WeakKeyDictionary()


def variant_digests(problem: Problem) -> dict[str, str]:
    if problem in senders_digests:
        return senders_digests[problem]
    definition = {name: value for name, value in vars(problem).items() if name not in _NO_EFFECT_ON_A_TRIAL}
    shared = list(_describe(definition, {id(problem): (0, problem)}))
    digests = {}
    for name, variant in problem.variants.items():
        own = variant.dependencies()
        words = "\0".join([*shared, *_describe(own, {id(problem): (0, problem)})])
        digests[name] = hashlib.sha256(words.encode()).hexdigest()[:16]
    return digests


def _describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    """`seen` numbers what has been described, and keeps it alive so that its id stays its own."""
    if value is None or isinstance(value, int | float | complex | str | bytes | range):
        yield repr(value)
    elif isinstance(value, Path):
        yield value.name
    elif id(value) in seen:
        yield f"as {seen[id(value)][0]}"
    else:
        if not isinstance(value, tuple | frozenset | CodeType):  # whether equal ones are shared is up to Python
            seen[id(value)] = len(seen), value
        yield type(value).__name__
        for part in _parts(value):
            yield from _describe(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        return list(syntax_of(value)) or [
            value.co_code,
            value.co_names,
            value.co_varnames[: value.co_argcount],
            value.co_consts,
        ]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType) and is_user_file(value.__code__.co_filename):
        used = {name: value.__globals__[name] for name in sorted(_names(value.__code__)) if name in value.__globals__}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, used]
    if isinstance(value, ModuleType):
        return [Path(value.__file__ or "").read_bytes()] if _is_user_module(value) else [value.__name__]
    if isinstance(value, type):
        own = value.__module__ == "__main__" or _is_user_module(sys.modules.get(value.__module__))
        return [value.__name__, [member for member in vars(value).values() if own and _is_written(member)]]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if hasattr(value, "__array__"):
        return [hashlib.sha256(_array_bytes(value)).hexdigest(), tuple(value.shape)]
    if inspect.isroutine(value):
        return [value.__name__]
    public = {name: each for name, each in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return [type(value), public or (str(value) if type(value).__module__ == "torch" else None)]


def _is_written(member: Any) -> bool:
    """False for what a dataclass or a named tuple generates."""
    filename = inspect.unwrap(member).__code__.co_filename if inspect.isfunction(member) else "<string>"
    return filename != "<string>" and is_user_file(filename)


def _array_bytes(array: Any) -> bytes:
    if hasattr(array, "tobytes"):
        return array.tobytes()
    return array.detach().cpu().contiguous().flatten().view(sys.modules["torch"].uint8).numpy().tobytes()


def _names(code: CodeType) -> set[str]:
    return {name for each in nested_code(code) for name in each.co_names}


def _is_user_module(module: ModuleType | None) -> bool:
    filename = getattr(module, "__file__", None)
    return filename is not None and is_user_file(filename)
