"""A case's stored rows, sorted out: which trials still count, and which config won."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from explorer.model.trial import Phase, cause_of
from explorer.results.schema import Row
from explorer.results.standing import Standing, standings


@dataclass(frozen=True)
class FailureGroup:
    status: str
    rows: list[Row]  # The first one's message stands for all.


def group_failures(rows: Iterable[Row]) -> list[FailureGroup]:
    """Groups failed configs by cause, the most common first."""
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.phase != Phase.RIVAL and not row.is_right:
            groups[row.status, cause_of(row.message)].append(row)
    return sorted((FailureGroup(status, rows) for (status, _), rows in groups.items()), key=lambda g: -len(g.rows))


@dataclass(frozen=True)
class Timed:
    """A right config's time, and when the search came to it."""

    row: Row
    time_us: float
    number: int  # The first trial is 1.
    seconds: float  # The case had been swept for this long, over all its runs.


@dataclass(frozen=True)
class History:
    rows: list[Row]  # They are of one case on one device, and the oldest comes first.
    winners: Mapping[tuple[str, ...], Standing] | None = None  # These take the failures at other shapes into account.

    @property
    def latest(self) -> Row:
        return self.rows[-1]

    @cached_property
    def standing(self) -> Standing | None:
        return (_winners(self.rows) if self.winners is None else self.winners).get(self.latest.case_key)

    @cached_property
    def trials(self) -> list[Row]:
        """The searched configs of each variant's newest source, compiler and driver."""
        return [row for row in self.rows if row.phase == Phase.SEARCH and self.is_current(row)]

    @property
    def outdated_count(self) -> int:
        return sum(row.phase == Phase.SEARCH for row in self.rows) - len(self.trials)

    @cached_property
    def failures(self) -> list[FailureGroup]:
        return group_failures([*self.trials, *self.rejected_finalists])

    @cached_property
    def rejected_finalists(self) -> list[Row]:
        """Configs that passed their trial and then failed a run-off's harder checks."""
        last_word = {row.config: row for row in self.rows if row.phase != Phase.RIVAL and self.is_current(row)}
        return [row for row in last_word.values() if row.phase == Phase.RUNOFF and not row.is_right]

    @cached_property
    def timed(self) -> list[Timed]:
        rejected = {row.config for row in self.rejected_finalists}
        seconds_by_run: dict[str, float] = {}
        timed, seconds = [], 0.0
        for number, row in enumerate(self.trials, 1):
            seconds += max(row.elapsed_s - seconds_by_run.get(row.run_id, 0.0), 0.0)
            seconds_by_run[row.run_id] = max(row.elapsed_s, seconds_by_run.get(row.run_id, 0.0))
            if row.time_us and row.is_right and row.config not in rejected:
                timed.append(Timed(row, row.time_us, number, seconds))
        return timed

    @cached_property
    def by_variant(self) -> dict[str, list[Timed]]:
        """Each config's latest time, fastest first, under its variant; the fastest variant comes first."""
        latest = {trial.row.config: trial for trial in self.timed}
        groups = defaultdict(list)
        for trial in sorted(latest.values(), key=lambda trial: trial.time_us):
            groups[trial.row.variant].append(trial)
        return dict(groups)

    @property
    def leader(self) -> Row | None:
        """The run-off's winner or, where there is none, the fastest trial."""
        if self.standing:
            return self.standing.winner
        return next((trials[0].row for trials in self.by_variant.values()), None)

    @cached_property
    def profile(self) -> Row | None:
        """The latest profile of the current source, which is the leader's if that has one."""
        profiles = [row for row in reversed(self.rows) if row.phase == Phase.PROFILE and self.is_current(row)]
        return min(profiles, key=lambda row: not self.leader or row.config != self.leader.config, default=None)

    def is_current(self, row: Row) -> bool:
        return self._newest_versions.get(row.variant) == row.version

    @cached_property
    def _newest_versions(self) -> dict[str, tuple[object, ...]]:
        return {row.variant: row.version for row in self.rows if row.phase in (Phase.SEARCH, Phase.RUNOFF)}


def histories(rows: Sequence[Row]) -> list[History]:
    """Each case and device has one. They come in the order of their problems and sizes."""
    by_case = defaultdict(list)
    for row in rows:
        by_case[row.case_key].append(row)
    winners = _winners(rows)
    return sorted((History(own, winners) for own in by_case.values()), key=_reading_order)


def _winners(rows: Sequence[Row]) -> dict[tuple[str, ...], Standing]:
    return {standing.winner.case_key: standing for standing in standings(rows)}


def _reading_order(history: History) -> tuple[object, ...]:
    row = history.latest
    return (
        not row.is_measured,
        row.device,
        row.problem,
        row.dtype,
        row.case.shape,
        row.options,
        row.cache_mode,
        row.goal,
    )
