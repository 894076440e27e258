from pathlib import Path
from typing import Annotated

from typer import Option

from explorer.cli import options as shared
from explorer.cli.stored import under_stored_name
from explorer.paths import existing_results


def report(
    problem: shared.AnyProblem = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="[default: reports/PROBLEM.html, or all.html]")
    ] = None,
    results: shared.Results = None,
) -> None:
    """Write the stored trials as one HTML page, and print its path."""
    folder = existing_results(results)

    from explorer.report.page import write_report

    print(under_stored_name(problem, folder, lambda name: write_report(folder, name, output)))
