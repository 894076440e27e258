from pathlib import Path
from typing import Annotated

from typer import Option

from explorer.cli import options as shared
from explorer.cli.output import refuse_source_name, refuse_to_overwrite_sources
from explorer.cli.stored import stored_rows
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
    refuse_to_overwrite_sources(output, problem, folder)
    refuse_source_name(output)

    from explorer.report.page import write_report
    from explorer.results.store import problem_rows

    rows = stored_rows(problem, folder, problem_rows)
    print(write_report(folder, rows[0].problem if problem else None, output, rows=rows))
