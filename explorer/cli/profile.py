import json
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from explorer.cli import options as shared
from explorer.cli.tables import case_record, config_record, print_table
from explorer.errors import InputError
from explorer.paths import existing_results

if TYPE_CHECKING:
    from explorer.results.schema import Row


def profile(
    problem: shared.Problem,
    shape: shared.Shapes = None,
    dtype: shared.Dtypes = None,
    option: shared.Options = None,
    cache: Annotated[str, Option(metavar="cold|hot", help="The cache mode of the sweep to profile.")] = "cold",
    device: Annotated[str, Option(metavar="cuda:N", help="The GPU.")] = "cuda:0",
    no_report: shared.NoReport = False,
    results: shared.Results = None,
    as_json: shared.Json = False,
) -> None:
    """Run each case's winner under Nsight Compute, and add the figures to the report."""
    from explorer.backends.cuda.tools import require_tool
    from explorer.catalog import find_problem
    from explorer.measure.device import DeviceSpec
    from explorer.measure.profiling import profile_winners
    from explorer.model.hardware import DeviceKind
    from explorer.sweeps.request import cases_of

    definition = find_problem(problem)
    cases = cases_of(definition, shape, shared.split_commas(dtype), shared.assignments("--option", option))
    spec = DeviceSpec.parse(device, DeviceKind.GPU, cache)
    if spec.kind is not DeviceKind.GPU:
        raise InputError(f"Nsight Compute profiles a GPU, and --device {spec.kind} is not one")
    program, folder = require_tool("ncu"), existing_results(results)
    rows = []
    for row in profile_winners(program, definition, cases, folder, spec.index, spec.cache):
        rows.append(row)
        if not as_json:
            _print_profile(row)
    if as_json:
        print(json.dumps({"format": 1, "profiles": list(map(_as_record, rows))}, indent=2))
    if not no_report:
        from explorer.report.page import write_report

        print(f"report: {write_report(folder, definition.name)}", file=sys.stderr if as_json else sys.stdout)


def _print_profile(row: "Row") -> None:
    from explorer.measure.gpu.nsight import SHARE_LABELS, STALL_MEANINGS
    from explorer.units import duration

    print(f"{row.case} on {row.device}: {row.config}")
    for kernel in row.extras["profile"]:
        print(f"  {kernel['name']}: {duration(kernel['duration_us'])} under the profiler")
        lines = [("  ", SHARE_LABELS[key], f"{share:4.0%}", "") for key, share in kernel["shares"].items()]
        for reason, share in kernel["stalls"].items():
            lines.append(("  ", f"Stall: {reason}", f"{share:4.0%}", STALL_MEANINGS.get(reason, "")))
        print_table([], lines)


def _as_record(row: "Row") -> dict[str, object]:
    return {
        **case_record(row.case),
        "device": row.device,
        **config_record(row.config),
        "kernels": row.extras["profile"],
    }
