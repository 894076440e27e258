"""What the results hold on the cases being exported, and the definitions that those results came from."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from functools import cache
from itertools import filterfalse
from pathlib import Path

from explorer.catalog import edited_at
from explorer.model.config import Config
from explorer.model.fingerprint import is_same_source, variant_digests
from explorer.model.problem import Problem
from explorer.results.history import History, histories
from explorer.results.schema import CASE_COLUMNS, Row, where_equal
from explorer.results.standing import Standing
from explorer.results.store import read_rows


class ExportWarning(UserWarning):
    """The file was written, and differs from what was measured."""


def history(folder: Path, standing: Standing) -> History:
    cases = histories(read_rows(folder, where_equal(CASE_COLUMNS, asdict(standing.winner))))
    return next(each for each in cases if any(row.trial_id == standing.winner.trial_id for row in each.rows))


def searched(case: History) -> list[Row]:
    """The latest current trial of each config, oldest first."""
    return sorted({row.config: row for row in case.trials}.values(), key=lambda row: row.timestamp)


def judged(case: History) -> list[Row]:
    """The searched trials, with the run-off's verdict on those that failed there."""
    rejected = {row.config: row for row in case.rejected_finalists}
    return [rejected.get(row.config, row) for row in searched(case)]


def current_test(problem: Problem) -> Callable[[Row], bool]:
    """A test of whether a row measured the source and the definition as they are now."""
    digests, edited = variant_digests(problem), edited_at(problem)
    return lambda row: is_same_source(row.source_digest, row.timestamp, digests.get(row.variant), edited)


def changed_variants(problem: Problem, rows: Iterable[Row]) -> list[str]:
    return sorted({row.variant for row in filterfalse(current_test(problem), rows)})


def trust_test(standings: Sequence[Standing], unchecked: Collection[str]) -> Callable[[Config], bool]:
    """A test of whether a config may run at shapes where no sweep checked it. Failures at every stored shape count."""
    failures = [record for each in standings for record in each.failures]
    won_with = {each.winner.config: each.winner.source_digest for each in standings}
    # A winner that fails at an unswept shape shows that its source assumes something which the plan does not require.
    barred = {*unchecked, *(each.variant for each in failures if each.fails_at and not each.superseded)}
    return cache(
        lambda config: (
            config.variant not in barred and not any(each.objection(config, won_with.get(config)) for each in failures)
        )
    )


def change_note(variants: Sequence[str]) -> str:
    return f"the source of {', '.join(variants)} has changed since it was checked and timed: sweep again"


def ranking(folder: Path, standing: Standing) -> list[Row]:
    """The finalists in their order, then the other configs that were right, fastest first."""
    others = [row for row in judged(history(folder, standing)) if row.time_if_right]
    by_config: dict[Config, Row] = {}
    for row in [*standing.finalists, *sorted(others, key=lambda row: row.time_us or 0)]:
        by_config.setdefault(row.config, row)
    return list(by_config.values())
