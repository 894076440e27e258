"""A digest of everything that a trial depends on, apart from the config, the case and the machine.

It follows the definition into the functions, classes, values and files that it uses, instead of hashing its file.
So a new comment or one more value for a parameter keeps old trials, and an edited plan or reference does not."""

import ast
import hashlib
import inspect
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from explorer.model.named_files import called_name, imported_files, named_files, named_folders, texts_in
from explorer.model.problem import Problem
from explorer.model.reachable import SCALARS, is_users, reachable
from explorer.model.reloading import edited_modules
from explorer.model.syntax import global_paths, plain_text, syntax_of

UNKNOWN_FILES = "?"  # It ends the digest of a definition that reads a file which cannot be identified.
_LENGTH = 20
_OLD_LENGTH = 16  # Explorer 0.1's digests had this length, and covered less.
_READER = re.compile(
    r"open|safe_open|load|load_file|loadtxt|genfromtxt|from_?file|memmap|imread|from_pretrained|rglob|run_path"
    r"|spec_from_file_location|read_(text|bytes|csv|parquet|pickle|json|image)"
)
_DATA_SUFFIXES = (".pt", ".pth", ".npy", ".npz", ".safetensors", ".bin", ".pkl", ".h5", ".hdf5", ".mat", ".json")

# A problem from another machine keeps its sender's digests, since its copy has other paths and file times.
senders_digests: WeakKeyDictionary[Problem, dict[str, str]] = WeakKeyDictionary()


def variant_digests(problem: Problem) -> dict[str, str]:
    if problem in senders_digests:
        return senders_digests[problem]
    home, edited = _home(problem), edited_modules()
    shared, digests = _digest(problem, home, edited), {}
    for name, variant in problem.variants.items():
        both = shared + _digest(variant.dependencies(), home, edited)
        digests[name] = hashlib.sha256(both.encode()).hexdigest()[:_LENGTH] + UNKNOWN_FILES * (UNKNOWN_FILES in both)
    return digests


def problem_digest(problem: Problem) -> str | None:
    """A digest of the problem apart from its variants, or None if it reads a file that cannot be identified."""
    digest = _digest(problem, _home(problem), edited_modules())
    return None if digest.endswith(UNKNOWN_FILES) else digest


def interface_digest(problem: Problem, backward: Any) -> str:
    """A short digest of what a compiled program relies on: a call's arguments, and how its gradients are computed."""
    problems = [each for each in (problem, backward) if isinstance(each, Problem)]
    parts = [(each.axes, each.arguments, each.options, each.fold) for each in problems]
    return _digest([parts, None if backward in problems else backward], _home(problem), edited_modules())[:8]


def is_old_digest(digest: str) -> bool:
    return len(digest) == _OLD_LENGTH


def is_same_source(digest: str, timestamp: float, digest_now: str | None, edited_at: float) -> bool:
    """An old digest cannot be computed again, so it holds if none of the problem's files has changed since."""
    return digest == digest_now or (is_old_digest(digest) and edited_at < timestamp)


def variant_functions(problem: Problem) -> Iterator[FunctionType]:
    """The variants' own functions, such as their launch plans."""
    parts = (part for variant in problem.variants.values() for part in variant.dependencies())
    return (each for each in map(inspect.unwrap, parts) if isinstance(each, FunctionType))


def _home(problem: Problem) -> Path:
    return next((_file_of(each).parent for each in variant_functions(problem)), Path.cwd())


def _digest(root: Any, home: Path, edited: Mapping[Path, list[int]]) -> str:
    values = list(reachable(root))
    words = [_word(value, home) for value in values]
    functions = [each for each in values if isinstance(each, FunctionType) and is_users(each)]
    code = [(_file_of(each), syntax_of(each.__code__)[1]) for each in functions]
    texts = {str(each) for each in values if isinstance(each, str | Path)}.union(*(texts_in(own) for _, own in code))

    # A module that a function imports may not have run yet, so all of its code counts.
    extends_path = any(path[:2] == ("sys", "path") for each in functions for path in global_paths(each.__code__))
    places = named_folders(texts, [home, home.parent]) if extends_path else [home]
    imported = (imported_files(nodes, importer, [*places, importer.parent]) for importer, nodes in code)
    modules = {file: nodes for each in imported for file, nodes in each.items()}
    words += sorted(plain_text(own[:1]) for own in modules.values())
    if edited:  # This process still holds the old module, and the worker imports the new one.
        roots = [each.__globals__.get(path[0]) for each in functions for path in global_paths(each.__code__)]
        names = (getattr(each, "__module__", None) or each.__name__ for each in filter(is_users, values + roots))
        imports = ast.Import(list(map(ast.alias, names)))
        words += [repr(edited[file]) for file in imported_files([imports], home, [home]) if file in edited]

    helpers = {each.__name__ for each in functions}
    data, is_known = _data([*code, *modules.items()], texts.union(*map(texts_in, modules.values())), helpers, home)
    digest = hashlib.sha256("\0".join(words + data).encode(errors="replace")).hexdigest()
    return digest if is_known and not any(map(_is_open, values)) else digest + UNKNOWN_FILES


def _data(
    code: list[tuple[Path, list[ast.AST]]], texts: set[str], helpers: set[str], home: Path
) -> tuple[list[str], bool]:
    """The environment variables and files that the code names, and whether those account for each of its reads."""
    spelt = {getattr(node, "attr", None) or getattr(node, "id", None) for _, nodes in code for node in nodes}
    variables = {name: os.environ[name] for name in texts & set(os.environ) if spelt & {"environ", "getenv"}}
    texts = set(map(os.path.expanduser, (text for text in (*texts, *variables.values()) if "\0" not in text)))
    reads = {read for _, nodes in code for read in _reads(nodes, helpers)}
    names = {text for text in texts if reads or text.endswith(_DATA_SUFFIXES)}
    # A suffix that stands alone, as in `with_suffix(".pt")`, may end any name.
    names |= {f"*{each}" for each in _DATA_SUFFIXES if [name for name in names if name.endswith(each)] == [each]}
    sources = {file for file, _ in code}
    folders = {Path.cwd(), home, home.parent, *(folder for file in sources for folder in file.parents[:2])}
    places = named_folders(texts, folders) if names else ()
    found = {files for name in names if (files := frozenset(named_files(name, places) - sources))}
    words = {f"{file.name} {_content(file)}" for files in found for file in files}
    return sorted(words | {f"{name}={_word(each, home)}" for name, each in variables.items()}), len(found) >= len(reads)


def _reads(nodes: list[ast.AST], helpers: set[str]) -> Iterator[str]:
    """What each call that reads a file is given. A call on an open file, or to the user's own helper, is no read."""
    opened = {getattr(node.optional_vars, "id", "") for node in nodes if isinstance(node, ast.withitem)}
    for node in nodes:
        if isinstance(node, ast.Call) and _READER.fullmatch(name := called_name(node)):
            path, owner = next(iter(node.args), node.func), getattr(getattr(node.func, "value", None), "id", None)
            is_helper = owner == "tl" or (name in helpers and owner not in ("torch", "np", "numpy"))
            writes = name == "open" and any(re.fullmatch("[wax]b?", text) for text in texts_in(ast.walk(node)))
            takes_file = getattr(path, "id", None) in opened or called_name(path) in ("open", "BytesIO")
            if not (is_helper or writes or takes_file):
                yield plain_text(path)


def _content(file: Path) -> str:
    with suppress(OSError):
        return _hash_file(file, file.stat().st_ctime_ns, file.stat().st_size)
    return "unreadable"


@cache
def _hash_file(file: Path, changed_at: int, size: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _word(value: Any, home: Path) -> str:
    if isinstance(value, Path) or (type(value) is str and re.fullmatch(r"/[\w./ @+-]+", value)):
        # The part that a path shares with the problem's folder changes when the project moves.
        path = Path(value)
        return str(path.relative_to(os.path.commonpath([path, home])) if path.is_absolute() else path)
    return ascii(value) if type(value) in SCALARS else ""


def _is_open(value: Any) -> bool:
    """Whether this is a file that was opened when the problem was loaded, and is read later."""
    return hasattr(type(value), "get_tensor") or (hasattr(type(value), "readable") and hasattr(value, "name"))


def _file_of(function: FunctionType) -> Path:
    """A notebook's cell is no file, and stands in the current folder."""
    path = Path(function.__code__.co_filename)
    return path.resolve() if path.is_file() else Path.cwd() / "cell"
