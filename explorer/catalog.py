"""Finds a problem by its name or path, and packs it for another process."""

import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from copy import copy as shallow_copy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from explorer.errors import InputError, did_you_mean, match_name
from explorer.model.problem import Family, Problem
from explorer.model.user_code import blaming_user_code
from explorer.model.variant import Variant
from explorer.paths import VARIANTS, cache_folder, read_file, write_atomically

ProblemLike = Problem | str | os.PathLike[str]
MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Origin:
    """Where a problem was defined: its file and the modules beside it that it imported, as they were then."""

    path: Path
    python_files: dict[Path, bytes]


_judges: WeakKeyDictionary[Problem, Problem] = WeakKeyDictionary()  # A worker opens the original of each.
_origins: WeakKeyDictionary[Problem, Origin] = WeakKeyDictionary()
_built_in: dict[str, Problem] = {}


def find_problem(wanted: ProblemLike) -> Problem:
    """A built-in name, else a file (`softmax.py`, `softmax`, `all.py:softmax`) or a folder that holds its namesake."""
    if isinstance(wanted, Problem):
        return wanted
    text = os.fspath(wanted).strip()
    if found := built_in(text) if isinstance(wanted, str) else None:
        return found
    if path := definition_path(text):
        return _pick(_load_file(path), path, _split(text)[1])
    raise _not_found(text)


def definition_path(text: str) -> Path | None:
    path = Path(_split(text)[0]).expanduser()
    path = path.with_suffix(".py") if path.suffix == ".cu" else path
    candidates = [path, Path(f"{path}.py"), path / f"{path.resolve().name}.py", path / "problem.py"]
    return next((each.resolve() for each in candidates if each.suffix == ".py" and each.is_file()), None)


def built_in(name: str) -> Problem | None:
    name = name.lower()
    if name not in _built_in:
        found = next(filter(None, (_named(each, name) for each in _built_in_definitions())), None)
        if found is None:
            return None
        _built_in[name] = found
    return _built_in[name]


def built_in_families() -> list[Family]:
    return [each for each in _built_in_definitions() if isinstance(each, Family)]


def built_in_names() -> list[str]:
    return [name for definition in _built_in_definitions() for name in _names(definition)]


def locator(problem: Problem) -> str:
    """What to type to name this problem again."""
    return f"{_origins[problem].path}:{problem.name}" if problem in _origins else problem.name


@dataclass(frozen=True)
class Bundle:
    """A problem on its way to a worker, which never imports the caller's main module."""

    name: str
    origin: Origin | None = None
    pickled: bytes | None = None  # for a problem defined in a notebook or in the running script

    @classmethod
    def of(cls, problem: Problem) -> "Bundle":
        problem = _judges.get(problem, problem)
        if problem in _origins or _built_in.get(problem.name) is problem:
            return cls(problem.name, _origins.get(problem))
        import cloudpickle

        with blaming_user_code(f"sending {problem.name} to the worker (define it in a file of its own, and name that)"):
            return cls(problem.name, pickled=cloudpickle.dumps(problem))

    def open(self) -> Problem:
        if self.pickled:
            import cloudpickle

            return cloudpickle.loads(self.pickled)
        if self.origin is None:
            return find_problem(self.name)
        path, files = self.origin.path, self.origin.python_files
        if not all(file.is_file() and file.read_bytes() == content for file, content in files.items()):
            copy = cache_folder() / "bundles" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
            for file, content in files.items():
                write_atomically(copy / file.relative_to(path.parent), content)
            path = copy / path.name
        return _pick(_load_file(path), path, self.name)


def with_variant(problem: Problem, variant: Variant) -> Problem:
    """The problem as the judge of one variant from elsewhere, with the reference as its only rival."""
    judge = shallow_copy(problem)
    judge.variants, judge.rivals = {variant.name: variant}, {}
    _judges[judge] = problem
    return judge


def _not_found(text: str) -> InputError:
    path = Path(_split(text)[0]).expanduser()
    if path.suffix == ".cu" and path.exists():
        return InputError(f"{text} needs a problem file beside it, {path.stem}.py: `explorer new NAME` writes one")
    if path.is_file() or path.suffix == ".toml":
        return InputError(
            f"{text} is no problem: give a built-in name, or a Python file that defines an explorer.Problem"
        )
    beside = [each.stem for each in path.parent.glob("*.py")]
    if path.suffix in (".py", ".cu") or os.sep in text or path.is_dir():
        hint = did_you_mean(path.stem, beside)
        return InputError(f"there is no problem file at {text}" + f"; {hint}" * bool(hint))
    hint = did_you_mean(text, [*beside, *built_in_names()])
    absent = f"{Path.cwd()} has no {text}.py, and `explorer list` shows the built-in ones"
    return InputError(f"unknown problem {text!r}; {hint or absent}")


def _split(text: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(.+\.py):([\w-]+)", text)
    return (found[1], found[2]) if found else (text, None)


@cache
def _built_in_definitions() -> list[Problem | Family]:
    """Each family is a package, loaded by path because `variants` is another project's import name."""
    packages = sorted(VARIANTS.glob("*/__init__.py"))
    return [each for path in packages for each in _definitions(_execute(f"explorer_family_{path.parent.name}", path))]


def _load_file(path: Path) -> tuple[list[Problem | Family], Origin]:
    before = set(sys.modules)
    name = f"explorer_problem_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    content = read_file(path, MAX_BYTES)
    sys.path.insert(0, str(path.parent))
    try:
        module = _execute(name, path, content)
    finally:
        sys.path.remove(str(path.parent))
        # Forget the modules beside it, so that an edit is seen next time and two problems may each have a `helpers`.
        siblings = dict(_sibling_modules(set(sys.modules) - before - {name}, path.parent))
        for sibling in siblings:
            del sys.modules[sibling]
    return _definitions(module), Origin(path, {path: content} | {each: each.read_bytes() for each in siblings.values()})


def _sibling_modules(names: set[str], folder: Path) -> Iterator[tuple[str, Path]]:
    for name in sorted(names):
        filename = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        stem = folder.joinpath(*name.split("."))
        if filename and Path(filename) in (stem.with_suffix(".py"), stem / "__init__.py"):
            yield name, Path(filename)


def _execute(name: str, path: Path, content: bytes | None = None) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with blaming_user_code(f"loading {path}"):
        if content is None:
            spec.loader.exec_module(module)
        else:  # cached bytecode can miss an edit made within the same second
            exec(compile(content, path, "exec"), vars(module))
    return module


def _definitions(module: ModuleType) -> list[Problem | Family]:
    return list({id(each): each for each in vars(module).values() if isinstance(each, Problem | Family)}.values())


def _names(definition: Problem | Family) -> list[str]:
    return [definition.name] if isinstance(definition, Problem) else list(definition.examples)


def _named(definition: Problem | Family, name: str) -> Problem | None:
    if isinstance(definition, Family):
        return definition.problem(name)
    return definition if definition.name == name else None


def _pick(loaded: tuple[list[Problem | Family], Origin], path: Path, name: str | None) -> Problem:
    definitions, origin = loaded
    names = [each for definition in definitions for each in _names(definition)]
    if not names:
        raise InputError(
            f"{path} defines no explorer.Problem. "
            "For a KernelBench or GPU MODE file, see `explorer tune-file` and `explorer new --from`"
        )
    if name is None and len(names) > 1:
        raise InputError(f"{path} defines {', '.join(names)}: name one, as in {path.name}:{names[0]}")
    problem = next(filter(None, (_named(definition, name or names[0]) for definition in definitions)), None)
    if problem is None:
        return _pick(loaded, path, match_name("problem", name or "", names, f" in {path}"))
    if not problem.variants:
        raise InputError(f"{problem.name} has no variant: decorate a launch plan with its `variant`")
    _origins[problem] = origin
    return problem
