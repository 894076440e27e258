"""A function's syntax, which unlike its bytecode is the same under every version of Python."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

_NO_EFFECT = {"decorator_list", "annotation", "returns", "ctx"}


def syntax_of(code: CodeType) -> list[Any]:
    """Empty if the source is gone, or has been edited since it was loaded."""
    linecache.checkcache(code.co_filename)
    compiled, functions = _parse("".join(linecache.getlines(code.co_filename)))
    return functions.get(code.co_firstlineno, []) if code in compiled else []


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@lru_cache(maxsize=64)
def _parse(text: str) -> tuple[set[CodeType], dict[int, list[Any]]]:
    """A file's code objects, and its functions by the line that each starts on."""
    try:
        tree = ast.parse(text)
        compiled = set(nested_code(compile(tree, "", "exec")))
    except SyntaxError:
        return set(), {}
    functions: dict[int, list[Any]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            functions.setdefault(first, []).append(repr(_plain(node)))
    return compiled, functions


def _plain(node: Any) -> Any:
    if isinstance(node, list):
        return [_plain(each) for each in node]
    if not isinstance(node, ast.AST):
        return node
    # A newer Python adds fields, which stay empty in code that an older one accepts.
    fields = ((name, each) for name, each in ast.iter_fields(node) if each not in (None, []) and name not in _NO_EFFECT)
    return type(node).__name__, [(name, _plain(each)) for name, each in fields]
