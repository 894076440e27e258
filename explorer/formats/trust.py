"""Which configs a code export may use at shapes where no sweep checked them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow.compute as pc

from explorer.model.config import Config
from explorer.model.fingerprint import variant_digests
from explorer.model.problem import Problem
from explorer.model.trial import Status
from explorer.results.schema import IS_RIGHT
from explorer.results.standing import Standing
from explorer.results.store import read_rows, read_table

_HAS_FAILED = pc.field("status").isin([Status.WRONG.value, Status.CRASHED.value, Status.TIMEOUT.value])


def trusted_configs(
    folder: Path, problem: Problem, standings: Sequence[Standing], is_built_in: bool
) -> tuple[Callable[[Config], bool], list[str]]:
    """A test for a config, and a note on each variant that it restricts. Every stored case counts, exported or not."""
    digests = {*variant_digests(problem).values(), *(each.winner.source_digest for each in standings)}
    is_current = (pc.field("problem") == problem.name) & pc.field("source_digest").isin(digests)
    failures = read_rows(folder, is_current & (_HAS_FAILED | pc.match_substring(pc.field("extra"), '"fails_at"')))
    failed = {row.config for row in failures if not row.is_right}
    # A winner that fails at an unswept shape shows that its source assumes something which the plan does not require.
    doubted = dict.fromkeys(row.variant for row in failures if row.extras.get("fails_at"))
    checked = set(read_table(folder, is_current & IS_RIGHT, columns=["variant"])["variant"].unique().to_pylist())
    unchecked = [] if is_built_in else [name for name in problem.variants if name not in checked]

    def is_trusted(config: Config) -> bool:
        return config not in failed and config.variant not in (*doubted, *unchecked)

    notes = [f"variant {name} gives no fallback, since a winner of it failed at an unswept shape" for name in doubted]
    notes += [f"variant {name} is left out until a sweep has checked its source" for name in unchecked]
    return is_trusted, notes
