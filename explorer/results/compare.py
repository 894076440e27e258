"""Two sets of results, case by case: faster, slower or too close to call."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import pyarrow.compute as pc

from explorer.errors import InputError
from explorer.model.case import Case, shape_text
from explorer.model.config import Config
from explorer.model.trial import Phase
from explorer.results.history import History, histories
from explorer.results.index import Best, read_index
from explorer.results.schema import CASE_COLUMNS, Row, is_measured, to_rows
from explorer.results.store import read_table

RESOLUTION = 0.01  # an interval covers one run's noise; two runs of one config can differ by this much more
_COLUMNS = [
    *(*CASE_COLUMNS, "axes", "run_id", "phase", "variant", "params", "status", "extra"),
    *("time_us", "time_low_us", "time_high_us", "source_digest", "compiler", "driver"),
]


@dataclass(frozen=True)
class Timing:
    time_us: float
    low_us: float
    high_us: float

    @classmethod
    def of(cls, row: Row) -> "Timing":
        assert row.time_us
        return cls(row.time_us, row.time_low_us or row.time_us, row.time_high_us or row.time_us)


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    TOO_CLOSE = "too close to call"
    BROKEN = "no winner now"
    ONLY_OLD = "only in old"
    ONLY_NEW = "only in new"
    NEITHER = "no winner in either"


def verdict(old: Timing, new: Timing, resolution: float = RESOLUTION) -> Verdict:
    if new.low_us > old.high_us and new.time_us > old.time_us * (1 + resolution):
        return Verdict.SLOWER
    if old.low_us > new.high_us and old.time_us > new.time_us * (1 + resolution):
        return Verdict.FASTER
    return Verdict.TOO_CLOSE


@dataclass(frozen=True)
class Entry:
    """A case on one side. One that was swept and has no winner has no config and no timing."""

    case: Case
    device: str
    cache_mode: str
    config: Config | None = None
    timing: Timing | None = None

    @property
    def key(self) -> tuple[object, ...]:
        case = self.case
        return case.problem, case.shape, case.dtype, frozenset(case.options.items()), self.cache_mode


@dataclass(frozen=True)
class Change:
    old: Entry | None
    new: Entry | None
    threshold: float

    @property
    def subject(self) -> Entry:
        entry = self.new or self.old
        assert entry
        return entry

    @property
    def timings(self) -> tuple[Timing | None, Timing | None]:
        return self.old.timing if self.old else None, self.new.timing if self.new else None

    @property
    def relative(self) -> float | None:
        """0.1 where the new winner takes 10% longer."""
        old, new = self.timings
        return round(new.time_us / old.time_us - 1, 9) if old and new else None

    @property
    def verdict(self) -> Verdict:
        old, new = self.timings
        if old and new:
            return verdict(old, new, min(RESOLUTION, self.threshold))
        if old:
            return Verdict.BROKEN if self.new else Verdict.ONLY_OLD
        return Verdict.ONLY_NEW if new else Verdict.NEITHER

    @property
    def is_regression(self) -> bool:
        return self.verdict == Verdict.BROKEN or (
            self.verdict == Verdict.SLOWER and (self.relative or 0) > self.threshold
        )


def compare(old: Path, new: Path, threshold: float) -> list[Change]:
    """Each path is a results folder or a JSON export. `threshold` is the share of extra time that is a regression."""
    sides: dict[tuple[object, ...], tuple[dict[str, Entry], dict[str, Entry]]] = defaultdict(lambda: ({}, {}))
    for side, path in enumerate([old, new]):
        for entry in _read_entries(path):
            sides[entry.key][side][entry.device] = entry
    changes = [Change(*pair, threshold) for by_device in sides.values() for pair in _pairs(*by_device)]
    if not any(change.old and change.new for change in changes):
        raise InputError(f"{old} and {new} share no case (problem, shape, dtype, options and cache mode)")
    return changes


def doubts(changes: list[Change]) -> list[str]:
    """Reasons why the differences may not be the kernels' own."""
    devices = dict.fromkeys((each.old.device, each.new.device) for each in changes if each.old and each.new)
    return [
        f"the devices differ: old is {old}, new is {new}" if old != new else f"times from {new} are not a GPU's own"
        for old, new in devices
        if old != new or not is_measured(new)
    ]


def _pairs(old: dict[str, Entry], new: dict[str, Entry]) -> Iterator[tuple[Entry | None, Entry | None]]:
    """Like with like. Only where a case shares no device is one compared with another, real GPUs first."""
    if old and new and not old.keys() & new.keys():
        old, new = dict(old), dict(new)
        yield old.pop(max(old, key=is_measured)), new.pop(max(new, key=is_measured))
    yield from ((old.get(device), new.get(device)) for device in old | new)


def _read_entries(path: Path) -> list[Entry]:
    if path.is_dir() or (path.suffix == ".parquet" and path.exists()):
        entries = [_from_history(history) for history in histories(_deciding_rows(path))]
    else:
        entries = [_from_export(best, path) for best in read_index(path).configs]
    if not entries:
        raise InputError(f"there are no results in {path}")
    return entries


def _deciding_rows(path: Path) -> list[Row]:
    """The run-offs, and each variant's last trial, which says what source is current. A folder has millions more."""
    table = read_table(path, columns=_COLUMNS)
    is_search = pc.equal(table["phase"], Phase.SEARCH.value)
    keys = [*CASE_COLUMNS, "variant", "phase"]
    lasts = table.group_by(keys, use_threads=False).aggregate([("trial_id", "last")])["trial_id_last"]
    return to_rows(table.filter(pc.or_(pc.invert(is_search), pc.is_in(table["trial_id"], lasts.combine_chunks()))))


def _from_history(history: History) -> Entry:
    row, standing = history.latest, history.standing
    # A run-off from before an edit must not vouch for source whose own sweep found nothing right.
    if standing is None or not history.is_current(standing.winner):
        return Entry(row.case, row.device, row.cache_mode)
    return Entry(row.case, row.device, row.cache_mode, standing.winner.config, Timing.of(standing.winner))


def _from_export(best: Best, path: Path) -> Entry:
    axes = best.axes or {f"axis{index}": size for index, size in enumerate(best.shape)}
    case = Case(best.problem, tuple(best.shape), best.dtype, axes, best.options)
    if best.time_us is None or best.time_us <= 0:
        raise InputError(f"{path} has no time for {best.problem} at {shape_text(best.shape)}")
    # The median is inside its interval; where the file says otherwise, the time was edited and the interval was not.
    low, high = best.interval_us or (0, 0)
    timing = Timing(best.time_us, *((low, high) if low <= best.time_us <= high else (best.time_us, best.time_us)))
    return Entry(case, best.device, best.cache_mode, best.config, timing)
