"""What a case's latest run-off says: who won, by how much, and how near the hardware's limit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from explorer.model.trial import FLOORS, Phase, Status
from explorer.results.schema import Row
from explorer.results.store import read_rows
from explorer.units import duration


@dataclass(frozen=True, repr=False)
class Standing:
    finalists: list[Row]  # the winner first
    rivals: list[Row]  # without the plain read or copy; one that is `wrong` may still have a time
    read: Row | None

    def __repr__(self) -> str:
        return (
            f"<Standing of {self.winner.case} on {self.winner.device}: {self.winner.config}, {duration(self.time_us)}>"
        )

    @property
    def winner(self) -> Row:
        return self.finalists[0]

    @property
    def time_us(self) -> float:
        assert self.winner.time_us is not None
        return self.winner.time_us

    @property
    def ties(self) -> list[Row]:
        return [row for row in self.finalists[1:] if row.extras.get("tie")]

    @property
    def default(self) -> Row | None:
        return next((row for row in self.finalists if row.extras.get("default")), None)

    @property
    def fastest_rival(self) -> Row | None:
        """Of those that gave the right result."""
        right = [row for row in self.rivals if row.time_us and row.is_right]
        return min(right, key=lambda row: row.time_us or 0, default=None)

    @property
    def gigabytes_per_s(self) -> float:
        return (self.winner.bytes_moved or 0) / self.time_us / 1e3

    @property
    def teraflops(self) -> float | None:
        return self.winner.flops / self.time_us / 1e6 if self.winner.flops else None

    @property
    def floor_us(self) -> float | None:
        """The plain read's or copy's time, scaled to all the bytes of a call. A compute-bound problem has none."""
        if self.winner.flops or not (self.read and self.read.time_us and self.read.bytes_moved):
            return None
        return self.read.time_us * (self.winner.bytes_moved or 0) / self.read.bytes_moved

    @property
    def share_of_read_speed(self) -> float | None:
        return self.floor_us / self.time_us if self.floor_us else None

    def speedup_over(self, other: Row) -> float | None:
        return other.time_us / self.time_us if other.time_us else None


def standings(rows: Iterable[Row]) -> list[Standing]:
    """One for each case and device, from its latest run-off. If nothing passed that run-off, the case has none."""
    runs: dict[tuple[str, ...], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.phase in (Phase.RUNOFF, Phase.RIVAL):
            runs[row.case_key][row.run_id].append(row)
    latest = (max(by_run.values(), key=lambda run: max(row.timestamp for row in run)) for by_run in runs.values())
    return [standing for run in latest if (standing := _standing(run))]


def read_standings(folder: Path, problem: str | None = None) -> list[Standing]:
    where = pc.field("phase") != Phase.SEARCH.value
    return standings(read_rows(folder, where & (pc.field("problem") == problem) if problem else where))


def _standing(run: list[Row]) -> Standing | None:
    finalists = [row for row in run if row.phase == Phase.RUNOFF and row.status == Status.OK]
    others = [row for row in run if row.phase == Phase.RIVAL]
    if not finalists:
        return None
    return Standing(
        finalists=sorted(finalists, key=lambda row: row.extras["rank"]),
        rivals=[row for row in others if row.variant not in FLOORS],
        read=next((row for row in others if row.variant in FLOORS), None),
    )
