"""Keeps Python's two caches, `sys.modules` and .pyc files, from hiding an edit to the user's modules."""

import importlib
import marshal
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from explorer.model.named_files import imported_files, nodes_in
from explorer.model.user_code import is_user_file

_DATA_NAME = re.compile(rb"""["']([\w./-]{1,200}\.(?:json|toml|ya?ml|txt|csv|np[yz]|pth?|safetensors))["']""")
# This holds each module's spec, which a reload replaces, and its files' times when it was first seen.
_first_seen: dict[str, tuple[ModuleSpec, dict[Path, int]]] = {}


def user_modules() -> dict[str, Path]:
    """The files of the user's imported modules. The running script and the problem files are not among them."""
    specs = {name: getattr(module, "__dict__", {}).get("__spec__") for name, module in list(sys.modules.items())}
    files = {name: spec.origin or "" for name, spec in specs.items() if isinstance(spec, ModuleSpec)}
    own = ("__main__", "explorer_family_", "explorer_problem_")
    return {
        name: Path(file)
        for name, file in files.items()
        if file.endswith(".py") and is_user_file(file) and not name.startswith(own)
    }


def edited_modules() -> dict[Path, list[int]]:
    """The imported modules whose code, or a data file that they name, has changed since, with the times of that."""
    edited = {}
    for name, file in user_modules().items():
        with suppress(OSError, KeyError):
            spec = sys.modules[name].__spec__
            if spec and _first_seen.get(name, [None])[0] is not spec:
                names = set(map(bytes.decode, _DATA_NAME.findall(file.read_bytes())))
                data = [folder / each for each in names for folder in (file.parent, Path.cwd())]
                times = {each: each.stat().st_ctime_ns for each in [file, *data] if each.is_file()}
                _first_seen[name] = spec, times | ({file: 0} if _drop_stale_bytecode(spec) else {})
            times = _first_seen[name][1]
            if (now := [each.stat().st_ctime_ns for each in times]) != list(times.values()):
                edited[file] = now
    return edited


def reload_edited(path: Path, content: bytes) -> None:
    """If a module that this file imports was edited, all of them run again, since others may hold its values."""
    if edited := edited_modules():
        needed = imported_files(nodes_in(path, content), path, [path.parent])
        names = {file: name for name, file in user_modules().items()}
        for name in [names[file] for file in needed if file in names and edited.keys() & needed]:
            try:
                importlib.reload(sys.modules[name])
            except Exception:
                sys.modules.pop(name, None)  # Importing it raises the error again, and points at the user's line.


def hide_namesakes(folder: Path) -> dict[str, ModuleType]:
    """Takes the modules out of `sys.modules` that would be found instead of those in this folder, and returns them."""
    tops = {name: (folder / name.partition(".")[0], file) for name, file in user_modules().items()}
    return {
        name: sys.modules.pop(name)
        for name, (top, file) in tops.items()
        if (top.with_suffix(".py").is_file() or (top / "__init__.py").is_file())
        and not (file.resolve() == top.with_suffix(".py").resolve() or file.resolve().is_relative_to(top.resolve()))
    }


def _drop_stale_bytecode(spec: ModuleSpec | None) -> bool:
    """Python trusts a .pyc file after an edit that keeps the source's size and falls in the same second."""
    if spec and spec.origin and spec.cached and is_user_file(spec.origin):
        source, cached = Path(spec.origin), Path(spec.cached)
        with suppress(OSError, SyntaxError, ValueError, EOFError):
            is_newer = source.stat().st_ctime_ns >= cached.stat().st_mtime_ns
            if is_newer and marshal.loads(cached.read_bytes()[16:]) != compile(source.read_bytes(), source, "exec"):
                cached.unlink()
                return True
    return False


def _check_bytecode(name: str, path: Any = None, target: object = None) -> None:
    if not path or any(is_user_file(f"{folder}/") for folder in path):
        _drop_stale_bytecode(PathFinder.find_spec(name, path))


# It goes at the head of `sys.meta_path`, and finds nothing itself.
BYTECODE_CHECK: Any = SimpleNamespace(find_spec=_check_bytecode)


@contextmanager
def eager_imports() -> Iterator[None]:
    """A `lazy import` of a module beside a problem must run while that folder is on the path."""
    if not hasattr(sys, "set_lazy_imports_filter"):  # The GPU tests also run under Python 3.12.
        yield
        return

    def stays_lazy(importer: str | None, *_: object) -> bool:
        """Libraries rely on theirs to break import cycles."""
        file = getattr(sys.modules.get(importer or ""), "__dict__", {}).get("__file__")
        return not (file and is_user_file(file))

    before = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(stays_lazy)
    try:
        yield
    finally:
        sys.set_lazy_imports_filter(before)
