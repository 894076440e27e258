import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from explorer.cli import options as shared
from explorer.cli.stored import stored_standings
from explorer.errors import ExplorerError, InputError, match_name


def export(
    problem: shared.AnyProblem = None,
    format_name: Annotated[str, Option("--format", metavar="NAME", help="json.")] = "json",
    output: Annotated[Path | None, Option("--output", "-o", help="[default: standard output]")] = None,
    results: shared.Results = None,
) -> None:
    """Write the best configs out."""
    from explorer.paths import write_atomically
    from explorer.results.index import Best, configs_json

    match_name("format", format_name, ["json"])
    standings = [each for each in stored_standings(problem, results) if each.winner.device != "cpu"]
    if not standings:
        raise ExplorerError("these results are the emulator's, whose times cannot pick a config for a GPU")
    text = configs_json(map(Best.of, standings))
    if output is None:
        print(text, end="")
        return
    try:
        write_atomically(output, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    print(f"wrote {output}", file=sys.stderr)
