import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from explorer.cli import options as shared
from explorer.cli.output import refuse_source_name, refuse_to_overwrite_sources
from explorer.cli.stored import stored_standings
from explorer.errors import InputError, match_name

if TYPE_CHECKING:
    from explorer.results.schema import Row

_FORMATS = "json, kernelbench, gpumode, header, t4, optuna or recording."


def export(
    problem: shared.AnyProblem = None,
    format_name: Annotated[str, Option("--format", metavar="NAME", help=_FORMATS)] = "json",
    output: Annotated[Path | None, Option("--output", "-o", help="[default: standard output]")] = None,
    shape: shared.Shapes = None,
    dtype: shared.Dtypes = None,
    option: shared.Options = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Only GPUs with this in their name.")] = None,
    cache: Annotated[str | None, Option(metavar="cold|hot", help="Only sweeps in this mode.")] = None,
    load: shared.Load = None,
    objective: shared.Objective = None,
    results: shared.Results = None,
) -> None:
    """Write the best configs, or the trials, for use elsewhere."""
    from explorer.catalog import ambiguous
    from explorer.formats.exports import CODE_FORMATS, FORMATS, ExportRequest, case_lines
    from explorer.formats.stored import ExportWarning
    from explorer.measure.device import CACHE_MODES
    from explorer.model.case import parse_shape
    from explorer.model.dtypes import dtype_name
    from explorer.model.goal import Load, Objective
    from explorer.paths import results_folder, write_file

    format_name = match_name("format", format_name, FORMATS)
    cache = cache and match_name("cache mode", cache, CACHE_MODES)
    load, objective = (
        load and match_name("load", load, Load),
        objective and match_name("objective", objective, Objective),
    )
    shapes, dtypes = list(map(parse_shape, shape or [])), list(map(dtype_name, shared.split_commas(dtype)))
    options = shared.assignments("--option", option)

    def is_wanted(row: "Row") -> bool:
        return (
            row.case.shape in (shapes or [row.case.shape])
            and row.dtype in (dtypes or [row.dtype])
            and all(str(row.case.options.get(name)) in values for name, values in options.items())
            and (device or "").lower() in row.device.lower()
            and cache in (None, row.cache_mode)
            and load in (None, row.load)
            and objective in (None, row.objective)
        )

    stored = stored_standings(problem, results)
    standings = [each for each in stored if is_wanted(each.winner)]
    if not standings:
        raise InputError(f"no swept case is like that. The results have:{case_lines(stored[:20])}")
    for name in {each.winner.problem for each in standings if format_name != "json"}:
        if len(namesakes := {each.winner.definition for each in standings if each.winner.problem == name}) > 1:
            raise ambiguous(name, namesakes)
    request = ExportRequest(format_name, standings, results_folder(results), problem, output)
    if format_name not in CODE_FORMATS:
        refuse_source_name(output, f"give --format ({', '.join(CODE_FORMATS)})")
    refuse_to_overwrite_sources(output, problem, results, format_name=format_name)
    with warnings.catch_warnings(record=True, action="always", category=ExportWarning) as caught:
        text = FORMATS[format_name](request)
    if text is not None and output:
        write_file(output, text.encode())
    for warning in caught or []:
        print(f"warning: {warning.message}", file=sys.stderr)
    for caveat in dict.fromkeys(
        each for one in standings if format_name not in CODE_FORMATS for each in one.winner.caveats
    ):
        print(f"warning: {caveat}", file=sys.stderr)
    if output:
        print(f"wrote {output}", file=sys.stderr)
    else:
        print(text, end="")
