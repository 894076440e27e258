"""The winners in a results folder, for the commands that show or export them."""

from pathlib import Path
from typing import TYPE_CHECKING

from explorer.errors import ExplorerError, InputError, match_name
from explorer.paths import results_folder

if TYPE_CHECKING:
    from explorer.results.standing import Standing


def stored_name(problem: str | None, folder: Path) -> str | None:
    """The name that a problem has in the results, where the user gave its name or its path."""
    import pyarrow.compute as pc

    from explorer.catalog import definition_path, find_problem
    from explorer.results.store import read_table

    names = pc.unique(read_table(folder)["problem"]).to_pylist() if problem else []
    if not problem or problem in names:
        return problem
    name = find_problem(problem).name if definition_path(problem) else problem
    return match_name(f"problem in {folder}", name, names)


def existing_results(results: Path | None) -> Path:
    folder = results_folder(results)
    if not folder.exists():
        raise InputError(f"there are no results at {folder}: run `explorer sweep`, or give --results")
    return folder


def stored_standings(problem: str | None, results: Path | None) -> list["Standing"]:
    from explorer.results.standing import read_standings

    folder = existing_results(results)
    found = read_standings(folder, problem) or (problem and read_standings(folder, stored_name(problem, folder)))
    if not found:
        raise ExplorerError(f"no sweep{f' of {problem}' if problem else ''} in {folder} has ended with a right config")
    return found
