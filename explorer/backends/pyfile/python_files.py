"""Reading a user's Python file, and running it with what its harness would supply."""

import ast
import hashlib
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from explorer.errors import InputError
from explorer.paths import read_file

_SOURCE_SUFFIXES = {".py", ".cu", ".cuh", ".cpp", ".h", ".hpp"}
# KernelBench's harness varies the sizes through this. A sweep settles them itself.
HARNESS = "popcorn_pri"
HARNESS_STAND_IN = f"import types\n{HARNESS} = types.SimpleNamespace(jitter_int=lambda size, *_, **__: size)"


def parse(path: Path, content: bytes) -> ast.Module:
    try:
        return ast.parse(content, str(path))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not Python: {error}") from None


def parse_file(path: Path) -> ast.Module:
    return parse(path, read_file(path))


def bound_names(statement: ast.AST) -> Iterator[str]:
    """What a top-level statement defines."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.alias):
        yield statement.asname or statement.name.partition(".")[0]
    elif isinstance(statement, ast.Name) and isinstance(statement.ctx, ast.Store):
        yield statement.id
    elif not isinstance(statement, ast.comprehension):
        for child in ast.iter_child_nodes(statement):
            yield from bound_names(child)


def execute(path: Path, content: bytes, supplied: Mapping[str, Any]) -> ModuleType:
    module = ModuleType(f"explorer_submission_{hashlib.sha256(content).hexdigest()[:12]}")
    module.__file__ = str(path)
    exec(HARNESS_STAND_IN, vars(module))
    vars(module).update(supplied)
    sys.modules[module.__name__] = module
    # Triton reads a kernel's text back, and must get this version's.
    linecache.cache[str(path)] = (len(content), None, decode_source(content).splitlines(keepends=True), str(path))
    exec(compile(content, path, "exec", dont_inherit=True), vars(module))
    return module


def task_folder(path: Path) -> Path | None:
    """The GPU MODE task that a file lies in, or that a path names."""
    return next((each for each in [path, *path.parents[:3]] if (each / "task.yml").is_file()), None)


@contextmanager
def beside(path: Path, task_home: Path | None = None) -> Iterator[None]:
    """Imports find the file's neighbours, and the modules of its GPU MODE task, as they would in its harness."""
    task_home = task_home or task_folder(path)
    folders = [path.parent, *([task_home, task_home.parent] if task_home else [])]
    before = list(sys.path)
    sys.path[:0] = map(str, folders)
    for name in ("task", "utils", "reference") if task_home else ("task",):
        sys.modules.pop(name, None)  # Every task has modules of these names.
    if not any((folder / "task.py").is_file() for folder in folders):
        task = sys.modules["task"] = ModuleType("task")
        vars(task).update(input_t=Any, output_t=Any, TestSpec=dict)
    try:
        yield
    finally:
        sys.path[:] = before


def neighbours(path: Path, content: bytes) -> list[Path]:
    """The modules and sources beside a file that it names, directly or through one another."""
    nearby = [each for each in sorted(path.parent.iterdir()) if each.suffix in _SOURCE_SUFFIXES and each != path]
    found, unread = [], [content]
    while unread:
        words = set(re.findall(r"[\w-]+(?:\.\w+)?", unread.pop().decode("latin-1")))
        for each in nearby:
            is_named = each.name in words or (each.suffix == ".py" and each.stem in words)
            if is_named and each not in found and each.is_file():
                found.append(each)
                unread.append(each.read_bytes())
    return found
