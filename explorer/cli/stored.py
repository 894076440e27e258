"""One problem's part of a results folder, for the commands that show or export it."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from explorer.errors import ExplorerError, InputError, match_name
from explorer.paths import existing_results

if TYPE_CHECKING:
    from explorer.results.schema import Row
    from explorer.results.standing import Standing


def stored_standings(problem: str | None, results: Path | None) -> list["Standing"]:
    from explorer.results.standing import deciding_rows, standings

    folder = existing_results(results)
    if not (found := standings(stored_rows(problem, folder, deciding_rows))):
        raise ExplorerError(f"no sweep{f' of {problem}' if problem else ''} in {folder} has ended with a right config")
    return found


def stored_rows(problem: str | None, folder: Path, read: Callable[[Path, str | None], list["Row"]]) -> list["Row"]:
    """What `read` finds of the problem that the user means. They may also give its path, or other letter case."""
    rows = read(folder, problem)
    if problem is None or not (rows := rows or read(folder, _stored_name(problem, folder))):
        return rows
    definition = _definition(problem, rows[0].problem, {row.definition for row in rows})
    return [row for row in rows if row.definition == definition]


def _stored_name(problem: str, folder: Path) -> str:
    from explorer.catalog import definition_path, find_problem
    from explorer.results.store import read_table

    names = read_table(folder, columns=["problem"])["problem"].unique().to_pylist()
    name = find_problem(problem).name if problem not in names and definition_path(problem) else problem
    return match_name("problem", name, names, f" in {folder}")


def _definition(problem: str, name: str, stored: Collection[str]) -> str:
    """Which of the stored problems of this name the user means. A built-in one comes first, as it does in a sweep."""
    from explorer.catalog import ambiguous, built_in, definition_path

    is_bare = problem.strip().lower() == name.lower()
    if is_bare and len(stored) == 1:
        return next(iter(stored))
    meant = "" if built_in(problem.strip()) else str(definition_path(problem))
    if meant in stored:
        return meant
    present = [each for each in stored if (Path(each).exists() if each else built_in(name))]
    gone = [each for each in stored if each not in present]  # The file that the user names may have been moved.
    if not (candidates := (is_bare and present) or gone):
        raise InputError(f"{problem} has not been swept: the results of {name} are from {present[0] or 'the built-in'}")
    if len(candidates) > 1:
        raise ambiguous(name, candidates)
    return candidates[0]
