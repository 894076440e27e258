"""Reading a user's Python file, and running it with what its harness would supply."""

import ast
import hashlib
import linecache
import re
import sys
from collections.abc import Iterator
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


def execute(path: Path, content: bytes) -> ModuleType:
    module = ModuleType(f"explorer_submission_{hashlib.sha256(content).hexdigest()[:12]}")
    module.__file__ = str(path)
    exec(HARNESS_STAND_IN, vars(module))
    sys.modules[module.__name__] = module
    # Triton reads a kernel's text back, and must get this version's.
    linecache.cache[str(path)] = (len(content), None, decode_source(content).splitlines(keepends=True), str(path))
    exec(compile(content, path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def beside(path: Path) -> Iterator[None]:
    """Imports find the file's neighbours, and GPU MODE's `task` and `utils`, as they would in its harness."""
    folders = [path.parent, *[path.parent.parent] * (path.parent / "task.yml").is_file()]
    before = list(sys.path)
    sys.path[:0] = map(str, folders)
    sys.modules.pop("task", None)
    if not (path.parent / "task.py").is_file():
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
