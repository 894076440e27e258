import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from explorer.cli import options as shared
from explorer.cli.output import refuse_source_name, refuse_to_overwrite_sources
from explorer.cli.tables import case_record, config_record, print_table
from explorer.model.goal import BURST

if TYPE_CHECKING:
    from explorer.results.compare import Change
    from explorer.results.index import Best


def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="A results folder or a JSON export.")],
    new: Annotated[Path, Argument(metavar="NEW", help="Likewise.")],
    threshold: Annotated[str, Option(metavar="PERCENT", help="The extra time that is a regression.")] = "5%",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Also write the comparison as an HTML page.")
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Compare two sets of winners. Exit 1 if a case is slower beyond the threshold, or has lost its winner."""
    from explorer.results import compare as comparison
    from explorer.sweeps.request import parse_percentage

    share = parse_percentage("--threshold", threshold) / 100
    old, new = old.expanduser(), new.expanduser()
    refuse_to_overwrite_sources(output, results=new if new.is_dir() else None)
    refuse_source_name(output)
    changes = comparison.compare(old, new, share)
    doubts, regressions = comparison.doubts(changes), sum(change.is_regression for change in changes)
    for doubt in doubts:
        print(f"warning: {doubt}", file=sys.stderr)
    if as_json:
        summary = {"format": 1, "threshold": share, "regressions": regressions, "warnings": doubts}
        print(json.dumps(summary | {"cases": [_as_record(change) for change in changes]}, indent=2))
    else:
        _print_changes(changes)
        print(comparison.tally(changes))
    if output:
        from explorer.report.page import write_comparison

        print(f"report: {write_comparison(changes, old, new, output)}", file=sys.stderr if as_json else sys.stdout)
    if regressions:
        raise Exit(1)


def _print_changes(changes: list["Change"]) -> None:
    rows = []
    for change in changes:
        old, new = (best and best.config for best in change.winners)
        figures = [each or "-" for each in change.figures]
        relative = "" if change.relative is None else f"{change.relative:+z.1%}"
        verdict = change.verdict + (": REGRESSION" if change.is_regression else "")
        rows.append([change.title(changes), *figures, relative, verdict, "same" if old and old == new else new or ""])
    print_table(["case", "old", "new", "change", "verdict", "new config"], rows)


def _as_record(change: "Change") -> dict[str, Any]:
    return {
        **case_record(change.case),
        "cache_mode": change.subject.cache_mode,
        **change.subject.goal._asdict(),
        "old": _side(change.winners[0]),
        "new": _side(change.winners[1]),
        "change": change.relative,
        "verdict": change.verdict,
        "regression": change.is_regression,
    }


def _side(best: "Best | None") -> dict[str, Any] | None:
    if best is None:
        return None
    figures = {"time_us": best.time_us, "interval_us": BURST.interval(best)}
    figures |= best.model_dump(include={"energy_mj", "interval_mj", "power_w"}, exclude_none=True)
    return {"device": best.device, **config_record(best.config), **figures}
