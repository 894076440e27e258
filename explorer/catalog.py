"""Finds a problem by its name or path, and packs it for another process."""

import hashlib
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy as shallow_copy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from explorer.errors import InputError, did_you_mean, match_name
from explorer.model.fingerprint import is_old_digest, variant_functions
from explorer.model.named_files import source_files
from explorer.model.problem import Family, Problem
from explorer.model.reloading import (
    BYTECODE_CHECK,
    eager_imports,
    edited_modules,
    hide_namesakes,
    reload_edited,
    user_modules,
)
from explorer.model.user_code import blaming_user_code, is_user_file
from explorer.model.variant import Variant
from explorer.paths import VARIANTS, cache_folder, read_file, write_atomically

ProblemLike = Problem | str | os.PathLike[str]


@dataclass(frozen=True)
class PackedProblem:
    """A problem on its way to a worker, which never imports the caller's main module."""

    name: str
    path: Path | None = None
    python_files: Mapping[Path, bytes] = field(default_factory=dict)  # Its file and modules are as they were loaded.
    pickled: bytes | None = None  # A problem from a notebook or from the running script has no file to load.

    @classmethod
    def of(cls, problem: Problem) -> "PackedProblem":
        problem = _judges.get(problem, problem)
        if problem in _loaded or _built_in.get(problem.name) is problem:
            return _loaded.get(problem, cls(problem.name))
        import cloudpickle

        with blaming_user_code(f"sending {problem.name} to the worker (define it in a file of its own, and name that)"):
            return cls(problem.name, pickled=cloudpickle.dumps(problem))

    def open(self) -> Problem:
        """Loads the problem in a worker, and leaves that process ready for the imports inside its functions."""
        if self.path is None and self.pickled is None:
            return find_problem(self.name)
        if BYTECODE_CHECK not in sys.meta_path:
            sys.meta_path.insert(0, BYTECODE_CHECK)
        if (path := self.path) is None:
            import cloudpickle

            return cloudpickle.loads(self.pickled)
        sys.path.insert(0, str(path.parent))  # A copy would lack the modules that only a function imports.
        if not all(file.is_file() and file.read_bytes() == content for file, content in self.python_files.items()):
            copy = cache_folder() / "bundles" / hashlib.sha256(repr(self.python_files).encode()).hexdigest()[:16]
            for file, content in self.python_files.items():
                write_atomically(copy / file.relative_to(path.parent), content)
            path = copy / path.name
            sys.path.insert(0, str(copy))
        hide_namesakes(path.parent)
        return _load_problem(path, self.name)


_judges: WeakKeyDictionary[Problem, Problem] = WeakKeyDictionary()  # A worker opens the original of each.
_loaded: WeakKeyDictionary[Problem, PackedProblem] = WeakKeyDictionary()
defined_in: WeakKeyDictionary[Problem, str] = WeakKeyDictionary()
_built_in: dict[str, Problem] = {}


def find_problem(wanted: ProblemLike) -> Problem:
    """Finds a built-in name, else a file (`softmax.py`, `softmax`, `all.py:softmax`) or a folder with such a file."""
    if isinstance(wanted, Problem):
        return wanted
    text = os.fspath(wanted).strip()
    if found := built_in(text) if isinstance(wanted, str) else None:
        return found
    if path := definition_path(text):
        return _load_problem(path, _split(text)[1])
    raise _not_found(text)


def definition_path(text: str) -> Path | None:
    path = Path(_split(text)[0]).expanduser()
    path = path.with_suffix(".py") if path.suffix == ".cu" else path
    candidates = [path, Path(f"{path}.py"), path / f"{path.resolve().name}.py", path / "problem.py"]
    return next((each.resolve() for each in candidates if each.suffix == ".py" and each.is_file()), None)


def built_in(name: str) -> Problem | None:
    name = name.lower()
    if name not in _built_in:
        found = _first_named(_built_in_definitions(), name)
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
    return f"{_loaded[problem].path}:{problem.name}" if problem in _loaded else problem.name


def definition_of(problem: Problem) -> str:
    """What tells the problem from others of its name: the path of its file or, for a notebook's, of the current
    folder. It is empty for a built-in problem."""
    if _built_in.get(problem.name) is problem:
        return ""
    if problem not in defined_in:
        # A module enters `sys.modules` again when it has run, so the one that defined the problem comes first.
        scopes = [vars(sys.modules[name]) for name in [*user_modules(), "__main__"] if name in sys.modules]
        scopes = [scope for scope in scopes if any(each is problem for each in scope.values())]
        files = [scope.get("__file__") for scope in scopes]
        files += [function.__code__.co_filename for function in variant_functions(problem)]
        paths = (Path(file).resolve() for file in files if file and is_user_file(file))
        defined_in[problem] = str(next(filter(Path.is_file, paths), Path.cwd()))
    return defined_in[problem]


def backward_of(problem: Problem) -> Any:
    """The problem or function that gives its gradients. A name is looked for beside its file first."""
    if not isinstance(problem.backward, str):
        return problem.backward
    home = Path(definition_of(problem))
    beside = str((home.parent if home.is_file() else home) / problem.backward)
    return find_problem(beside if definition_path(beside) else problem.backward)


def has_moved(definition: str, digests: Collection[str], digests_here: Callable[[], Iterable[str]]) -> bool:
    """Whether results of a problem that is no longer where it was belong to another problem of that name. They do
    if they share a source with it, or are too old to tell."""
    is_gone = not (definition and Path(definition).exists())
    return is_gone and (all(map(is_old_digest, digests)) or not set(digests).isdisjoint(digests_here()))


def ambiguous(name: str, definitions: Iterable[str]) -> InputError:
    listed = "".join(f"\n  {each or 'the built-in one'}" for each in sorted(definitions))
    return InputError(f"several problems are named {name}: give the path of the one that you mean{listed}")


def edited_at(problem: Problem) -> float:
    """When a file of a user's problem was last written."""
    definition = definition_of(problem)
    files = source_files(Path(definition)) if definition else ()
    return time.time() if definition and not files else max((file.stat().st_mtime for file in files), default=0.0)


def with_variant(problem: Problem, variant: Variant) -> Problem:
    """The problem as the judge of one variant from elsewhere, with the reference as its only rival."""
    judge = shallow_copy(problem)
    judge.variants, judge.rivals = {variant.name: variant}, {}
    _judges[judge], defined_in[judge] = problem, str(variant.path.resolve())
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


def _load_file(path: Path) -> tuple[list[Problem | Family], dict[Path, bytes]]:
    content = read_file(path)
    hidden = hide_namesakes(path.parent)
    before = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    sys.meta_path.insert(0, BYTECODE_CHECK)
    try:
        with eager_imports():
            reload_edited(path, content)
            module = _execute(f"explorer_problem_{hashlib.sha256(bytes(path)).hexdigest()[:12]}", path, content)
    finally:
        sys.meta_path.remove(BYTECODE_CHECK)
        # Forget the modules beside it, so that an edit is seen next time and two problems may each have a `helpers`.
        siblings = dict(_sibling_modules(set(sys.modules) - before, path.parent))
        sys.path.remove(str(path.parent))
        for sibling in siblings:
            del sys.modules[sibling]
        sys.modules.update(hidden)
        edited_modules()  # This notes the state of those that stay.
    files = {path: content} | {each: each.read_bytes() for each in siblings.values() if each.is_file()}
    return _definitions(module), files


def _sibling_modules(names: set[str], folder: Path) -> Iterator[tuple[str, Path]]:
    for name in sorted(names):
        scope, stem = getattr(sys.modules[name], "__dict__", {}), folder.joinpath(*name.split("."))
        if (file := scope.get("__file__")) and Path(file) in (stem.with_suffix(".py"), stem / "__init__.py"):
            yield name, Path(file)
        elif "__path__" in scope and not file and stem.is_dir():  # This package has no __init__.py.
            yield name, stem


def _execute(name: str, path: Path, content: bytes | None = None) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with blaming_user_code(f"loading {path}"):
        if content is None:
            spec.loader.exec_module(module)
        else:  # Cached bytecode can miss an edit made within the same second.
            exec(compile(content, path, "exec"), vars(module))
    return module


def _definitions(module: ModuleType) -> list[Problem | Family]:
    return list({id(each): each for each in vars(module).values() if isinstance(each, Problem | Family)}.values())


def _names(definition: Problem | Family) -> list[str]:
    return [definition.name] if isinstance(definition, Problem) else list(definition.examples)


def _first_named(definitions: list[Problem | Family], name: str) -> Problem | None:
    candidates = (each for each in definitions if isinstance(each, Family) or each.name == name)
    return next(filter(None, (each.problem(name) if isinstance(each, Family) else each for each in candidates)), None)


def _load_problem(path: Path, name: str | None) -> Problem:
    definitions, files = _load_file(path)
    names = [each for definition in definitions for each in _names(definition)]
    if not names:
        raise InputError(
            f"{path} defines no explorer.Problem. "
            "For a KernelBench or GPU MODE file, see `explorer tune-file` and `explorer new --from`"
        )
    backwards = [each.backward for each in definitions if isinstance(each, Problem) and each.backward in definitions]
    if name is None and len(forwards := [each for each in definitions if each not in backwards]) == 1:
        names = _names(forwards[0])
    if name is None and len(names) > 1:
        raise InputError(f"{path} defines {', '.join(names)}: name one, as in {path.name}:{names[0]}")
    problem = _first_named(definitions, name or names[0])
    problem = problem or _first_named(definitions, match_name("problem", name or "", names, f" in {path}"))
    assert problem
    if not problem.variants:
        raise InputError(f"{problem.name} has no variant: decorate a launch plan with its `variant`")
    for each in (problem, *backwards):
        if isinstance(each, Problem):
            _loaded[each], defined_in[each] = PackedProblem(each.name, path, files), str(path)
    return problem
