"""The files that Python code names, found without running it: the modules that it imports, and data."""

import ast
import glob  # Unlike pathlib's, it passes over hidden files.
import importlib.util
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from explorer.errors import InputError
from explorer.model.user_code import is_user_file
from explorer.paths import HEADER_SUFFIXES, read_file

_HEADER_NAME = re.compile(r'["<]([\w./+ -]{1,200})[">]')
_FILE_NAME = re.compile(r"[^\0\n]{0,400}[^\0\n/.]\.\w{1,12}")
_FOLDER_NAME = re.compile(r"[^\0\n{}*]{1,400}")
_FIELD = re.compile(r"\{[^{}]*\}|%\d*[sd]")


def nodes_in(path: Path, content: bytes | None = None) -> list[ast.AST]:
    """A module that cannot be read has none: it fails when it is imported."""
    with suppress(SyntaxError, ValueError, RecursionError, InputError):
        return list(ast.walk(ast.parse(read_file(path) if content is None else content)))
    return []


def imported_files(
    nodes: list[ast.AST], importer: Path, folders: Collection[Path], on_path: bool = True
) -> dict[Path, list[ast.AST]]:
    """The user's modules that these nodes import, directly or not, each after those that it imports itself.
    They are looked for in `folders` and, if `on_path`, wherever Python would look."""
    found: dict[Path, list[ast.AST]] = {}
    seen = set()

    def visit(nodes: list[ast.AST], importer: Path) -> None:
        for level, name in _imports(nodes):
            places = importer.parents[level - 1 : level] if level else [*folders, *_homes(name) * on_path]
            for place in places:
                for part in filter(None, name.split(".")):
                    place /= part
                    for file in filter(os.path.isfile, (place / "__init__.py", Path(f"{place}.py"))):
                        if file not in seen:
                            seen.add(file)
                            visit(own := nodes_in(file), file)
                            found[file] = own

    visit(nodes, importer)
    return found


def called_name(node: ast.AST) -> str:
    """The last name of what a call calls, as `load` for `torch.load(path)`. Any other node has none."""
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""


def texts_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Every string, and every f-string or sum of strings with `{}` for each part that is computed."""
    return {_text(node) for node in nodes if isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp)}


def named_folders(texts: Iterable[str], folders: Iterable[Path]) -> set[Path]:
    """These folders, and those that the texts name from them, as in `HERE / "data" / "large"`."""
    names, found = list(filter(_FOLDER_NAME.fullmatch, texts)), set(folders)
    for _ in range(2):
        named = (os.path.normpath(folder / name) for folder in found for name in names)
        found |= set(map(Path, filter(os.path.isdir, named)))
    return found


def named_files(text: str, folders: Iterable[Path]) -> set[Path]:
    """The files that a name with a suffix may stand for. A field such as `{}` or `%d` matches anything."""
    if not _FILE_NAME.fullmatch(text) or "**" in text:
        return set()
    matches = (
        os.path.normpath(folder / match)
        for folder in folders
        for name in {text, text.removeprefix("{}/")}
        for match in (name, *glob.glob(_FIELD.sub("*", name), root_dir=folder))  # noqa: PTH207
    )
    return set(map(Path, filter(os.path.isfile, matches)))


def source_files(definition: Path) -> set[Path]:
    """A problem's file, and the modules, CUDA sources, headers and data that it names. None of them is run."""
    if not definition.is_file():
        return set()
    nodes, home = nodes_in(definition), definition.parent
    places = named_folders(texts_in(nodes), [home, home.parent])
    modules = {definition: nodes} | imported_files(nodes, definition, places)
    texts = set().union(*map(texts_in, modules.values()))
    texts |= {word for text in texts if text.startswith("-") for word in re.split(r"""(?:^|\s)-I|[\s="'<>]""", text)}
    places = named_folders(texts, {home.parent, Path.cwd(), *(file.parent for file in modules)})
    found = list(set().union(*(named_files(text, places) for text in texts)))
    for file in found:  # It grows by the headers that each file may include.
        if file.suffix.lower() in ("", *HEADER_SUFFIXES):
            with suppress(InputError):
                names = set(_HEADER_NAME.findall(read_file(file).decode(errors="replace")))
                headers = {os.path.realpath(folder / name) for folder in (file.parent, *places) for name in names}
                found += set(map(Path, filter(os.path.isfile, headers))).difference(found)
    return {*modules, *found}


def _text(node: ast.AST) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _text(node.left) + _text(node.right)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "{}"


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[int, str]]:
    """Each name comes with the number of its leading dots. With `import_module`, any string may be a name."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None) or ""
            yield from ((getattr(node, "level", 0), f"{package}.{alias.name}".strip(".")) for alias in node.names)
        elif called_name(node) in ("import_module", "__import__"):
            yield from ((0, text) for text in sorted(texts_in(nodes)) if re.fullmatch(r"\w[\w.]{0,200}", text))


def _homes(name: str) -> list[Path]:
    """The folders that Python would import the name's top package from, unless that is an installed library."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name.partition(".")[0]):
            places = spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
            return [Path(place).parent for place in places if is_user_file(f"{place}/")]
    return []
