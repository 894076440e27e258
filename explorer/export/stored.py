"""What the results hold on the cases being exported, and the definitions that those results came from."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow.compute as pc

from explorer.errors import InputError
from explorer.model.fingerprint import variant_digests
from explorer.model.problem import Problem
from explorer.model.trial import Phase
from explorer.results.schema import CASE_COLUMNS, Row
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
    newest = {row.variant: row.source_digest for row in rows}
    latest = {row.config: row for row in rows if row.source_digest == newest[row.variant]}
    return sorted(latest.values(), key=lambda row: row.timestamp)


def last_run_off(folder: Path, standing: Standing) -> list[Row]:
    """With the rivals, and the configs that failed it."""
    in_run_off = pc.field("phase").isin([Phase.RUNOFF.value, Phase.RIVAL.value])
    return _rows_of_case(folder, standing, in_run_off & (pc.field("run_id") == standing.winner.run_id))


def changed_variants(problem: Problem, rows: Iterable[Row]) -> list[str]:
    """Those whose source or definition is no longer what these rows measured. It warns of them too."""
    digests = variant_digests(problem)
    changed = sorted({row.variant for row in rows if row.source_digest != digests.get(row.variant)})
    if changed:
        message = f"the source of {', '.join(changed)} has changed since it was checked and timed: sweep again"
        warnings.warn(message, ExportWarning, stacklevel=2)
    return changed


def _rows_of_case(folder: Path, standing: Standing, where: pc.Expression) -> list[Row]:
    for column in CASE_COLUMNS:
        where &= pc.field(column) == getattr(standing.winner, column)
    return read_rows(folder, where)
