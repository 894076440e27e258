"""What the results hold on the cases being exported, and the definitions that those results came from."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import pyarrow.compute as pc

from explorer.errors import InputError
from explorer.model.config import Config
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import H100, Hardware
from explorer.model.problem import Problem
from explorer.model.trial import Phase, Status
from explorer.results.schema import CASE_COLUMNS, Row, where_equal
from explorer.results.standing import Standing
from explorer.results.store import read_rows

_MOST_LISTED = 8


class ExportWarning(UserWarning):
    """The file was written, and differs from what was measured."""


def only_case(standings: Sequence[Standing], format_name: str) -> Standing:
    if len(standings) > 1:
        cases = "".join(f"\n  {each.winner.case} on {each.winner.device}" for each in standings[:_MOST_LISTED])
        raise InputError(
            f"a {format_name} file holds one case, and the results have {len(standings)}: "
            f"pick one with PROBLEM, --shape, --dtype, --option, --device or --cache{cases}"
        )
    return standings[0]


def searched(folder: Path, standing: Standing) -> list[Row]:
    """The latest search trial of each config, oldest first, on the source that its variant was last tried with."""
    rows = _rows_of_case(folder, standing, pc.field("phase") == Phase.SEARCH.value)
    newest = {row.variant: row.version for row in [*rows, *standing.finalists]}
    latest = {row.config: row for row in rows if row.version == newest[row.variant]}
    return sorted(latest.values(), key=lambda row: row.timestamp)


def last_run_off(folder: Path, standing: Standing) -> list[Row]:
    """With the rivals, and the configs that failed it."""
    in_run_off = pc.field("phase").isin([Phase.RUNOFF.value, Phase.RIVAL.value])
    return _rows_of_case(folder, standing, in_run_off & (pc.field("run_id") == standing.winner.run_id))


def changed_variants(problem: Problem, rows: Iterable[Row]) -> list[str]:
    """Those whose source or definition is no longer what these rows measured."""
    digests = variant_digests(problem)
    return sorted({row.variant for row in rows if row.source_digest != digests.get(row.variant)})


def judged(folder: Path, standing: Standing) -> list[Row]:
    """The search trials, with the run-off's verdict on those that failed there."""
    failed = {row.config: row for row in last_run_off(folder, standing) if not Status(row.status).is_right}
    return [failed.get(row.config, row) for row in searched(folder, standing)]


def change_note(variants: Sequence[str]) -> str:
    return f"the source of {', '.join(variants)} has changed since it was checked and timed: sweep again"


def right_times(folder: Path, standing: Standing) -> dict[Config, float]:
    """The finalists in their order, then the other configs that were right, fastest first."""
    others = [row for row in judged(folder, standing) if Status(row.status).is_right]
    times_us: dict[Config, float] = {}
    for row in [*standing.finalists, *sorted(others, key=lambda row: row.time_us or 0)]:
        if row.time_us:
            times_us.setdefault(row.config, row.time_us)
    return times_us


def failed_configs(folder: Path, problem: Problem) -> set[Config]:
    """Those that gave a wrong result or crashed in any case, with the source as it is now."""
    statuses = [Status.WRONG.value, Status.CRASHED.value, Status.TIMEOUT.value]
    rows = read_rows(folder, (pc.field("problem") == problem.name) & pc.field("status").isin(statuses))
    digests = variant_digests(problem)
    return {row.config for row in rows if row.source_digest == digests.get(row.variant)}


def hardware_of(row: Row) -> Hardware:
    """A replay stores none. Plans are exported for any GPU, and this only settles which constants get compiled."""
    stored = row.extras.get("hardware")
    return Hardware(**stored) if stored else replace(H100, name=row.device.removeprefix("replay:"))


def _rows_of_case(folder: Path, standing: Standing, where: pc.Expression) -> list[Row]:
    return read_rows(folder, where & where_equal(CASE_COLUMNS, asdict(standing.winner)))
