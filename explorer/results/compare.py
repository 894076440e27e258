"""Compares two sets of results, and says of each case whether it is faster, slower or too close to call."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import pyarrow.compute as pc

from explorer.errors import InputError
from explorer.model.case import Case, shape_text
from explorer.model.goal import BURST, Goal
from explorer.results.history import History, histories
from explorer.results.index import Best, read_index
from explorer.results.schema import CASE_COLUMNS, CASE_KEY, Row, is_measured, to_rows
from explorer.results.standing import IS_DECIDING
from explorer.results.store import read_table

RESOLUTION = 0.01  # An interval covers one run's noise, and two runs of one config can differ by this much more.
_COLUMNS = [
    *(*CASE_COLUMNS, "axes", "run_id", "phase", "variant", "params", "status", "message", "extra"),
    *("time_us", "time_low_us", "time_high_us", "source_digest", "compiler", "driver", "definition"),
    *(*Goal._fields, "energy_mj", "energy_low_mj", "energy_high_mj", "power_w"),
]


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    LESS_ENERGY = "less energy"
    MORE_ENERGY = "more energy"
    TOO_CLOSE = "too close to call"
    BROKEN = "no winner now"
    ONLY_OLD = "only in old"
    ONLY_NEW = "only in new"
    NEITHER = "no winner in either"


def verdict(old: Best, new: Best, resolution: float = RESOLUTION, goal: Goal = BURST) -> Verdict:
    (old_low, old_high), (new_low, new_high) = goal.interval(old), goal.interval(new)
    if new_low > old_high and goal.cost(new) > goal.cost(old) * (1 + resolution):
        return Verdict.MORE_ENERGY if goal.is_energy else Verdict.SLOWER
    if old_low > new_high and goal.cost(old) > goal.cost(new) * (1 + resolution):
        return Verdict.LESS_ENERGY if goal.is_energy else Verdict.FASTER
    return Verdict.TOO_CLOSE


@dataclass(frozen=True)
class Change:
    """A side is None where it lacks the case, and has no time where the case was swept and has no winner."""

    old: Best | None
    new: Best | None
    threshold: float

    @property
    def subject(self) -> Best:
        best = self.new or self.old
        assert best
        return best

    @property
    def case(self) -> Case:
        best = self.subject
        axes = best.axes or {f"axis{index}": size for index, size in enumerate(best.shape)}
        return Case(best.problem, tuple(best.shape), best.dtype, axes, best.options)

    def title(self, among: list["Change"]) -> str:
        """Names the case, and its device where the comparison has several."""
        best = self.subject
        several_devices = any(change.subject.device != best.device for change in among)
        conditions = ", hot cache" * (best.cache_mode == "hot") + best.goal.label
        return f"{self.case}{conditions}{f' on {best.device}' * several_devices}"

    @property
    def winners(self) -> list[Best | None]:
        return [best if best and best.time_us else None for best in (self.old, self.new)]

    @property
    def relative(self) -> float | None:
        """This is 0.1 where the new winner takes 10% longer."""
        old, new = (best.goal.cost(best) if best else None for best in self.winners)
        return round(new / old - 1, 9) if old and new else None

    @property
    def figures(self) -> list[str]:
        return [best.goal.text(best.goal.cost(best)) if best else "" for best in self.winners]

    @property
    def verdict(self) -> Verdict:
        old, new = self.winners
        if old and new:
            return verdict(old, new, min(RESOLUTION, self.threshold), new.goal)
        if old:
            return Verdict.BROKEN if self.new else Verdict.ONLY_OLD
        return Verdict.ONLY_NEW if new else Verdict.NEITHER

    @property
    def is_regression(self) -> bool:
        return self.verdict == Verdict.BROKEN or (
            self.verdict in (Verdict.SLOWER, Verdict.MORE_ENERGY) and (self.relative or 0) > self.threshold
        )


def compare(old: Path, new: Path, threshold: float) -> list[Change]:
    """Each path is a results folder or a JSON export. `threshold` is the share of extra time that is a regression."""
    sides: dict[tuple[object, ...], tuple[dict[str, Best], dict[str, Best]]] = defaultdict(lambda: ({}, {}))
    winners = [_read_winners(old), _read_winners(new)]
    # A problem's folder may differ between the sides, so it counts only where one side has two problems of that name.
    names = [Counter(name for name, _ in {(best.problem, best.definition) for best in each}) for each in winners]
    for side, each in enumerate(winners):
        for best in each:
            folder = Path(best.definition).parent.name * any(counts[best.problem] > 1 for counts in names)
            key = best.problem, folder, tuple(best.shape), best.dtype, frozenset(best.options.items()), best.cache_mode
            sides[*key, best.goal][side][best.device] = best
    changes = [Change(*pair, threshold) for by_device in sides.values() for pair in _pairs(*by_device)]
    if not any(change.old and change.new for change in changes):
        raise InputError(
            f"{old} and {new} share no case (problem, shape, dtype, options, cache mode, load and objective)"
        )
    return changes


def tally(changes: list[Change]) -> str:
    regressions, compared = sum(c.is_regression for c in changes), sum(bool(c.old and c.new) for c in changes)
    return f"{regressions} of {compared} regressed beyond {100 * changes[0].threshold:g}%"


def holds_trials(path: Path) -> bool:
    """Any other side is a JSON export, which holds only winners."""
    return path.is_dir() or (path.suffix == ".parquet" and path.exists())


def doubts(changes: list[Change]) -> list[str]:
    """Lists reasons why the differences may not be the kernels' own."""
    devices = dict.fromkeys((each.old.device, each.new.device) for each in changes if each.old and each.new)
    return [
        f"the devices differ: old is {old}, new is {new}" if old != new else f"times from {new} are not a GPU's own"
        for old, new in devices
        if old != new or not is_measured(new)
    ]


def _pairs(old: dict[str, Best], new: dict[str, Best]) -> Iterator[tuple[Best | None, Best | None]]:
    """A device is paired with itself. Only where a case shares no device are two compared, real GPUs first."""
    if old and new and not old.keys() & new.keys():
        old, new = dict(old), dict(new)
        yield old.pop(max(old, key=is_measured)), new.pop(max(new, key=is_measured))
    yield from ((old.get(device), new.get(device)) for device in old | new)


def _read_winners(path: Path) -> list[Best]:
    if holds_trials(path):
        winners = [_current_winner(history) for history in histories(_deciding_rows(path))]
    else:
        winners = read_index(path).configs
        if untimed := next((best for best in winners if min(best.time_us or 0, best.goal.cost(best)) <= 0), None):
            raise InputError(f"{path} has no {untimed.objective} for {untimed.problem} at {shape_text(untimed.shape)}")
    if not winners:
        raise InputError(f"there are no results in {path}")
    return winners


def _deciding_rows(path: Path) -> list[Row]:
    """Only the run-offs, the failures and each variant's last trial, which names the current source, are kept."""
    table = read_table(path, columns=_COLUMNS)
    keys = [*CASE_KEY, "variant", "phase"]
    lasts = table.group_by(keys, use_threads=False).aggregate([("trial_id", "last")])["trial_id_last"]
    is_last = pc.field("trial_id").isin(lasts.combine_chunks())
    return to_rows(table.filter(IS_DECIDING | is_last))


def _current_winner(history: History) -> Best:
    # A run-off from before an edit must not vouch for source whose own sweep found nothing right.
    if history.standing and history.is_current(history.standing.winner):
        return Best.of(history.standing)
    return Best.of_row(history.latest).model_copy(update={"time_us": None})
