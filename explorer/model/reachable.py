"""The Python objects that a definition leads to: its functions, and the classes, modules and values that they use."""

import copyreg
import dataclasses
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from explorer.model.problem import Problem
from explorer.model.syntax import global_paths, syntax_of
from explorer.model.user_code import is_user_file

_NO_EFFECT_ON_A_TRIAL = {
    *("shapes", "check_shapes", "dtypes", "options", "rivals"),
    *("family", "borrows_within", "requires", "model_arguments", "backward"),
}
_NEVER_USERS = {"torch", *sys.builtin_module_names}  # Torch may run from a checkout.
SCALARS = (type(None), bool, int, float, complex, str, bytes, range)


def reachable(root: Any) -> Iterator[Any]:
    """Every object that the root leads to, in a fixed order. One that comes again is only referred to by number."""
    seen: dict[int, tuple[int, Any]] = {}  # It keeps each object alive, so that its id stays its own.
    stack = [root]
    while stack:
        value = stack.pop()
        value = value.resolve() if type(value).__name__ == "lazy_import" else value
        if id(value) in seen:
            yield f"as {seen[id(value)][0]}"
            continue
        yield value
        if type(value) not in SCALARS and not isinstance(value, Path):
            if type(value) not in (tuple, frozenset):  # Whether equal ones are shared is up to Python.
                seen[id(value)] = len(seen), value
            parts = _parts(value)
            stack += reversed([len(parts), *parts])


def is_users(value: Any) -> bool:
    """Whether a function, a class or a module is the user's. A problem's own modules leave `sys.modules`."""
    if isinstance(value, FunctionType):
        return is_user_file(value.__code__.co_filename)
    if isinstance(value, type):
        return value.__module__ not in sys.modules or is_users(sys.modules[value.__module__])
    if not isinstance(value, ModuleType) or value.__name__.partition(".")[0] in _NEVER_USERS:
        return False
    return is_user_file(vars(value).get("__file__") or next(iter(vars(value).get("__path__", [])), "") + "/")


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind in (list, tuple):
        return list(value)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, ModuleType):
        if not is_users(value):
            return [value.__name__]
        file = vars(value).get("__file__") or ""
        return [hashlib.sha256(Path(file).read_bytes()).hexdigest()] if file.endswith(".so") else _members(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, Enum):
        return [kind, value.name]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if kind.__module__.startswith("explorer.") and not isinstance(value, tuple):
        return [kind.__name__, _given_fields(value)]
    own = [kind, object.__getstate__(value) if is_users(kind) else None]
    if value is os.environ:  # Only the variables that the code names count.
        return own
    if isinstance(value, set | frozenset):
        return [*own, *sorted(value, key=repr)]
    try:
        if isinstance(value, Mapping):
            return [*own, *(part for item in value.items() for part in item)]
        if hasattr(value, "__wrapped__"):
            return [*own, value.__wrapped__]
        if hasattr(value, "__array__") and hasattr(value, "dtype") and str(value.dtype) != "object":
            return [str(value.dtype), tuple(value.shape), hashlib.sha256(_array_bytes(value)).hexdigest()]
        if inspect.isbuiltin(value) and isinstance(value.__self__, ModuleType | None):
            return [value.__name__, value.__self__ if is_users(value.__self__) else None]
        recipe = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
        return [*own, recipe] if isinstance(recipe, str) else [*own, *recipe[:3], *map(list, filter(None, recipe[3:5]))]
    except Exception:  # It cannot be pickled, like a lock or an open file.
        return [*own, getattr(value, "__name__", None), getattr(value, "__dict__", None)]


def _function_parts(function: FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Its variable has no value yet.
            cells.append(cell.cell_contents)
    if not is_users(function):  # A library's decorator may hold one of the user's.
        held = [each for each in cells if type(each) in (int, float, tuple) or is_users(each)]
        return [function.__name__, *map(vars(function).get, ("__wrapped__", "registry")), held]
    paths, scope = global_paths(function.__code__), function.__globals__
    if ("globals",) in paths or ("eval",) in paths:
        paths = [(name,) for name in sorted(scope) if not name.startswith("_")] + paths
    used = [_follow(scope[name], rest) for name, *rest in paths if name in scope and not _is_special(name)]
    return [
        syntax_of(function.__code__)[0],
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
        cells,
        used,
    ]


def _follow(value: Any, steps: list[str]) -> Any:
    """The part of a module, a class or a dict that the code takes. The rest may hold a parameter's values."""
    for step in steps:
        if type(value) is dict and step.startswith("[") and step[1:] in value:
            value = value[step[1:]]
            continue
        part = inspect.getattr_static(value, step, value)
        is_taken = is_users(value) if isinstance(value, ModuleType) else type(part) in (*SCALARS, list, tuple, dict)
        if not is_taken or part is value or (isinstance(value, type) and not is_users(value)):
            break
        value = part
    return value


def _class_parts(kind: type) -> list[Any]:
    if not is_users(kind):
        return [kind.__name__]
    if issubclass(kind, Enum):
        written = [each for each in _members(kind) if not (each[0].endswith("_") or each[0] in kind.__members__)]
        return [kind.__name__, {name: each.value for name, each in kind.__members__.items()}, *written]
    fields = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__pydantic_fields__", {})
    defaults = {name: (each.default, each.default_factory) for name, each in fields.items()}
    return [kind.__name__, kind.__bases__, type(kind), defaults, *_members(kind)]


def _members(owner: type | ModuleType) -> list[tuple[str, Any]]:
    """Of the special names, only written methods count: Python fills in the others, differently in each version."""
    members = ((name, each.__func__ if type(each) is classmethod else each) for name, each in vars(owner).items())
    return [(name, each) for name, each in members if not _is_special(name) or _is_written(each)]


def _given_fields(value: Any) -> list[tuple[str, Any]]:
    """The fields of one of explorer's objects that are not at their defaults, so that a new field changes nothing."""
    defaults = {name: each.default for name, each in inspect.signature(type(value)).parameters.items()}
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        if field.init and callable(field.default_factory):
            defaults[field.name] = field.default_factory()
    held = {name.removeprefix("declared_"): each for name, each in vars(value).items()}
    names = (defaults.keys() & held.keys()) - (_NO_EFFECT_ON_A_TRIAL if isinstance(value, Problem) else set())
    return [(name, held[name]) for name in sorted(names) if _spelling(held[name]) != _spelling(defaults[name])]


def _spelling(value: Any) -> str:
    return repr(list(value) if isinstance(value, tuple) else value)


def _array_bytes(array: Any) -> bytes:
    if hasattr(array, "tobytes"):
        return array.tobytes()
    dense = array.detach().cpu().to_dense().contiguous()
    return dense.flatten().view(sys.modules["torch"].uint8).numpy().tobytes()


def _is_written(member: Any) -> bool:
    """It is False for the methods that a dataclass or a named tuple generates, and for what evaluates annotations."""
    if not isinstance(member, FunctionType | staticmethod) or not is_users(method := inspect.unwrap(member)):
        return False
    name = method.__code__.co_qualname
    return not (name.startswith(("__create_fn__", "<lambda>")) or name.endswith("__annotate__"))


def _is_special(name: str) -> bool:
    return (name.startswith("__") and name.endswith("__")) or name == "_abc_impl"
