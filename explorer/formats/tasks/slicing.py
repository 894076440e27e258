"""The part of a Python file that some of its names need. The rest, such as a `load_inline` call, is left out."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from explorer.backends.pyfile.python_files import HARNESS, HARNESS_STAND_IN, bound_names, parse_file
from explorer.errors import InputError

DEFAULT_DEVICE = "torch.get_default_device()"


@dataclass
class FileSlice:
    imports: list[ast.stmt] = field(default_factory=list)
    statements: list[ast.stmt] = field(default_factory=list)


def slice_file(path: Path, wanted: Iterable[str], neighbours: Mapping[str, Path]) -> FileSlice:
    """What it imports from `neighbours`, by module name, is taken in too."""
    body = [_Portable().visit(each) for each in parse_file(path).body if not _is_main_block(each)]
    defined = {name for statement in body for name in bound_names(statement)}
    needed = set(wanted)
    if missing := needed - defined:
        raise InputError(f"{path} does not define {' or '.join(sorted(missing))}")
    kept: list[ast.stmt] = []
    while more := [each for each in body if each not in kept and _is_needed(each, needed)]:
        kept += more
        needed |= {name for statement in more for name in _used_names(statement)}
    found = FileSlice()
    if HARNESS in needed - defined:
        kept += (stand_in := ast.parse(HARNESS_STAND_IN).body)
        body, needed = stand_in + body, needed | {"types"}
    for statement in (each for each in body if each in kept):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            _take_import(statement, needed, path, neighbours, found)
        else:
            found.statements.append(statement)
    return found


def _take_import(
    statement: ast.Import | ast.ImportFrom,
    needed: set[str],
    path: Path,
    neighbours: Mapping[str, Path],
    into: FileSlice,
) -> None:
    statement.names = [alias for alias in statement.names if {*bound_names(alias)} & {*needed, "*"}]
    modules = [statement.module] if isinstance(statement, ast.ImportFrom) else [alias.name for alias in statement.names]
    if not (local := [module for module in modules if module and module in neighbours]):
        into.imports.append(statement)
        return
    if isinstance(statement, ast.Import) or any(alias.name == "*" or alias.asname for alias in statement.names):
        raise InputError(f"{path}:{statement.lineno}: write this import as `from {local[0]} import` and plain names")
    others = {name: each for name, each in neighbours.items() if name != local[0]}
    inner = slice_file(neighbours[local[0]], [alias.name for alias in statement.names], others)
    into.imports += inner.imports
    into.statements += inner.statements


def _is_needed(statement: ast.stmt, needed: set[str]) -> bool:
    """A statement is also needed if it changes a needed object in place, as `sizes.append(3)` does."""
    changed: ast.AST = statement
    if isinstance(statement, ast.Assign):
        changed = statement.targets[0]
    elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        changed = statement.value.func if isinstance(statement.value.func, ast.Attribute) else statement
    while isinstance(changed, ast.Attribute | ast.Subscript):
        changed = changed.value
    # Settings of torch itself belong to whoever runs the reference.
    changes = {changed.id} - {"torch", "os", "sys"} if isinstance(changed, ast.Name) else set()
    return not {*needed, "*"}.isdisjoint({*bound_names(statement), *changes})


def _used_names(node: ast.AST) -> Iterator[str]:
    """The names that a statement reads, apart from a function's own locals."""
    names = (name for child in ast.iter_child_nodes(node) for name in _used_names(child))
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.FunctionDef):
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        own |= {name for statement in node.body for name in bound_names(statement)}
        yield from (name for name in names if name not in own)
        yield from (name for outer in (node.args, *node.decorator_list) for name in _used_names(outer))
    else:
        yield from names


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _used_names(statement.test)


class _Portable(ast.NodeTransformer):
    """Drops the annotations, which need the harness's types, and lets the caller choose the device."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.parse(DEFAULT_DEVICE, mode="eval").body if node.value in ("cuda", "cuda:0") else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        picks_a_device = ast.unparse(node.test) == "torch.cuda.is_available()" and "'cuda'" in ast.unparse(node.body)
        return self.visit(node.body) if picks_a_device else self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_about_devices = any(isinstance(each, ast.Constant) and each.value == "cuda" for each in node.comparators)
        return node if is_about_devices else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if "autocast" in ast.unparse(node.func):  # autocast takes the kind of device, as text.
            return node
        if isinstance(node.func, ast.Attribute) and node.func.attr == "cuda" and not node.args:
            node.func.attr, node.args = "to", [ast.Constant("cuda")]
        self.generic_visit(node)
        if ast.unparse(node.func) == "torch.Generator" and (given := [*node.args, *(k.value for k in node.keywords)]):
            # The meta device has no generators, and takes the CPU's.
            return ast.parse(f"torch.Generator(str({ast.unparse(given[0])}).replace('meta', 'cpu'))", mode="eval").body
        return node
