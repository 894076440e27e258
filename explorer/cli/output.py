"""The guard on every command's `-o`."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from explorer.errors import InputError
from explorer.paths import VARIANTS, read_file, results_folder

# This matches the start of a file that explorer wrote, which may always be replaced.
_WRITTEN_BY_EXPLORER = re.compile(rb'\{"format": \d|<!doctype html|[^\n]*(?:exported by|explorer export)', re.I)
_BINARY_FORMATS = {"optuna": b"SQLite format 3", "recording": b"PAR1"}
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".h", ".hpp")
_DEFINES_A_PROBLEM = re.compile(rb"\bProblem\s*\(|\.variant\s*\(")


def refuse_source_name(output: Path | None, remedy: str = "give -o another name") -> None:
    """For an output that is no code, `-o softmax.py` is a slip, whether or not that file belongs to a problem."""
    if output and output.suffix.lower() in _SOURCE_SUFFIXES:
        raise InputError(f"{output} is named like source code, and this output is data: {remedy}")


def refuse_to_overwrite_sources(
    output: Path | None,
    problem: str | None = None,
    results: Path | None = None,
    also: Path | None = None,
    format_name: str = "",
) -> None:
    """Refuses to replace a file of the named problem, of one that was swept, or of one that lies near the output.
    `also` is another Python file whose sources count. None of these files is run to find out.
    A binary file is refused too, unless it is of the format that is being written."""
    if output is None or not (target := output.expanduser()).is_file():
        return
    from explorer.model.named_files import source_files

    if target.resolve().is_relative_to(VARIANTS):
        raise InputError(f"{output} is a source of a built-in problem: give -o another name")
    with target.open("rb") as file:
        start = file.read(256)
    held = next((name for name, magic in _BINARY_FORMATS.items() if start.startswith(magic)), None)
    if held and held != format_name:
        raise InputError(
            f"{output} holds what `export --format {held}` writes, which would be lost: give -o another name"
        )
    if not held and b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{output} is a binary file, which would be lost: give -o another name")
    if held or _WRITTEN_BY_EXPLORER.match(start):
        return
    for definition in [*_definitions(target, problem, results_folder(results)), *([also.resolve()] if also else [])]:
        if any(map(target.samefile, source_files(definition))):
            raise InputError(f"{output} is a source of {definition.stem}: give -o another name")


def _definitions(target: Path, problem: str | None, folder: Path) -> list[Path]:
    from explorer.catalog import definition_path
    from explorer.results.index import read_user_index
    from explorer.results.store import read_table

    named = [problem] if problem else []
    with suppress(InputError):  # An unreadable index must not stop a report.
        named += read_user_index().definitions.values()
    if folder.exists():
        named += read_table(folder, columns=["problem"])["definition"].drop_null().unique().to_pylist()
    found = list(filter(None, map(definition_path, named)))
    for near in {Path.cwd(), *target.absolute().parents[:2], *target.resolve().parents[:2]}:
        for file in near.glob("*.py"):
            with suppress(InputError):
                content = read_file(file) if file.is_file() else b""
                found += [file.resolve()] if b"explorer" in content and _DEFINES_A_PROBLEM.search(content) else []
    return list(dict.fromkeys(found))
