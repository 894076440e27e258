"""What a function's code says, in terms that unlike its bytecode are the same under every version of Python."""

import ast
import dis
import linecache
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import CodeType
from typing import Any

_NO_EFFECT = {"annotation", "returns", "ctx", "kind"}


def syntax_of(code: CodeType) -> tuple[str, list[ast.AST]]:
    """A text that changes with what the function does, and the function's nodes."""
    path = Path(code.co_filename)
    source = path.read_bytes() if path.is_file() else "".join(linecache.getlines(code.co_filename)).encode()
    return _syntax(code, source)


def plain_text(node: Any) -> str:
    """Comments, docstrings, annotations and layout leave no trace in it."""
    if isinstance(node, list):
        kept = (each for each in node if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)))
        return f"[{','.join(map(plain_text, kept))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    # A newer Python adds fields, which stay empty in code that an older one accepts.
    fields = ((name, each) for name, each in ast.iter_fields(node) if each not in (None, []) and name not in _NO_EFFECT)
    return f"{type(node).__name__}({','.join(f'{name}={plain_text(each)}' for name, each in fields)})"


@lru_cache(maxsize=1024)
def global_paths(code: CodeType) -> list[tuple[str, ...]]:
    """The globals that a function reads, each with the attributes and keys that it takes straight from it.
    `settings.table["gain"]` gives ("settings", "table", "[gain")."""
    paths: list[list[str]] = []
    for each in _nested_code(code):
        is_open = False
        for step, after in pairwise(step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"):
            is_open &= not step.is_jump_target
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                paths.append([step.argval])
                is_open = True
            elif is_open and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                paths[-1].append(step.argval)
            elif is_open and step.opname == "LOAD_CONST" and isinstance(step.argval, str) and _is_subscript(after):
                paths[-1].append(f"[{step.argval}")
            elif not _is_subscript(step):
                is_open = False
    return sorted(set(map(tuple, paths)))


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"


@lru_cache(maxsize=1024)
def _syntax(code: CodeType, source: bytes) -> tuple[str, list[ast.AST]]:
    compiled, functions = _parse(source)
    if code in compiled and (own := functions.get(code.co_firstlineno)):
        return plain_text(own), [node for each in own for node in ast.walk(each)]
    # The source is gone, or was edited after it was loaded. The bytecode still shows strings, imports and calls.
    parts: list[Any] = []
    nodes: list[ast.AST] = []
    for each in _nested_code(code):
        constants = [tuple(sorted(one, key=repr)) if isinstance(one, frozenset) else one for one in each.co_consts]
        constants = [one for one in constants if not isinstance(one, CodeType)]
        parts += [each.co_code, each.co_exceptiontable, each.co_names, each.co_varnames, constants]
        imports = [step.argval for step in dis.get_instructions(each) if step.opname == "IMPORT_NAME"]
        nodes += [ast.ImportFrom(name, list(map(ast.alias, each.co_names)), 0) for name in imports]
        nodes += [ast.Constant(one) for group in constants for one in (group if isinstance(group, tuple) else [group])]
        nodes += [ast.Call(ast.Name(name), [], []) for name in each.co_names]
    return repr(parts), nodes


@lru_cache(maxsize=64)
def _parse(source: bytes) -> tuple[set[CodeType], dict[int, list[ast.AST]]]:
    """A file's code objects, and its functions by the line that each starts on."""
    try:
        tree = ast.parse(source)
        compiled = set(_nested_code(compile(source, "", "exec")))
    except (SyntaxError, ValueError):
        return set(), {}
    functions: dict[int, list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            # A decorator may hold a parameter's values. What it does to the function shows in the object.
            body = node.body if isinstance(node.body, list) else [node.body]
            functions.setdefault(first, []).extend([node.args, *body])
    return compiled, functions


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)
