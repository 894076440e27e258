"""One problem's part of a results folder, for the commands that show or export it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from explorer.errors import ExplorerError, match_name
from explorer.paths import existing_results

if TYPE_CHECKING:
    from explorer.results.standing import Standing

T = TypeVar("T")


def under_stored_name(problem: str | None, folder: Path, act: Callable[[str | None], T]) -> T:
    """Users may also give a problem's path, or other letter case. That is looked into only if `act` fails."""
    try:
        return act(problem)
    except ExplorerError:
        if problem is None or (name := _stored_name(problem, folder)) == problem:
            raise
    return act(name)


def stored_standings(problem: str | None, results: Path | None) -> list["Standing"]:
    folder = existing_results(results)
    return under_stored_name(problem, folder, partial(_standings, folder))


def _standings(folder: Path, problem: str | None) -> list["Standing"]:
    from explorer.results.standing import read_standings

    if not (found := read_standings(folder, problem)):
        raise ExplorerError(f"no sweep{f' of {problem}' if problem else ''} in {folder} has ended with a right config")
    return found


def _stored_name(problem: str, folder: Path) -> str:
    from explorer.catalog import definition_path, find_problem
    from explorer.results.store import read_table

    names = read_table(folder, columns=["problem"])["problem"].unique().to_pylist()
    name = find_problem(problem).name if problem not in names and definition_path(problem) else problem
    return match_name("problem", name, names, f" in {folder}")
