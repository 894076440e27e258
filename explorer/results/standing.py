"""What a case's run-offs say: who won, by how much, and how near the hardware's limit."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from explorer.model.fingerprint import is_same_source
from explorer.model.floor import LAUNCH_US, peak_teraflops
from explorer.model.hardware import H100, DeviceKind, gpu_name
from explorer.model.trial import FLOORS, Phase, Status
from explorer.results.failures import UNSAFE, Failures, failures_after
from explorer.results.index import Best, configs_json
from explorer.results.schema import IS_RIGHT, Row
from explorer.results.store import problem_rows
from explorer.units import duration, rate

# Winners depend only on the run-offs and the failures. A folder may have millions more rows.
IS_DECIDING = (pc.field("phase") != Phase.SEARCH.value) | ~IS_RIGHT


@dataclass(frozen=True, repr=False)
class Standing:
    finalists: list[Row]  # The winner comes first.
    rivals: list[Row]  # The plain read or copy is not among them. One that is `wrong` may still have a time.
    read: Row | None
    failures: Sequence[Failures] = ()  # These are the problem's, at every shape.
    heat: Sequence[Row] = ()  # A sustained run-off measured the energy of all these.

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
    def cost(self) -> float:
        return self.winner.goal.cost(self.winner)

    @property
    def energies(self) -> list[Row]:
        """The configs whose energies were measured side by side, the fastest first."""
        return sorted((row for row in self.heat or self.finalists if row.energy_mj), key=lambda row: row.time_us or 0)

    @property
    def pareto_front(self) -> list[Row]:
        """The configs that no other beats on both time and energy, the fastest first."""
        front: list[Row] = []
        for row in self.energies:
            front += [row] * (not front or (row.energy_mj or 0) < (front[-1].energy_mj or 0))
        return front

    @property
    def ties(self) -> list[Row]:
        return [row for row in self.finalists[1:] if row.extras.get("tie")]

    @property
    def default(self) -> Row | None:
        return next((row for row in self.finalists if row.extras.get("default")), None)

    @property
    def fastest_rival(self) -> Row | None:
        """A rival whose result was wrong does not count."""
        right = [row for row in self.rivals if row.time_us and row.is_right]
        return min(right, key=lambda row: row.time_us or 0, default=None)

    @property
    def gigabytes_per_s(self) -> float:
        return (self.winner.bytes_moved or 0) / self.time_us / 1e3

    @property
    def teraflops(self) -> float | None:
        return self.winner.flops / self.time_us / 1e6 if self.winner.flops else None

    @property
    def peak_teraflops(self) -> float | None:
        winner = self.winner
        # A replay keeps no hardware, and its recordings come from this GPU.
        hardware = winner.extras.get("hardware") or (vars(H100) if gpu_name(winner.device) == H100.name else None)
        if not hardware or winner.device_kind is DeviceKind.EMULATOR:
            return None
        return peak_teraflops(hardware["arch"], hardware["sm_count"], winner.dtype)

    @property
    def memory_floor_us(self) -> float | None:
        """The plain read's or copy's time, with all but its launch scaled to the bytes of a call."""
        if not (self.read and self.read.time_us and self.read.bytes_moved):
            return None
        launch_us = min(LAUNCH_US, self.read.time_us)
        moving_us = (self.read.time_us - launch_us) * (self.winner.bytes_moved or 0) / self.read.bytes_moved
        return moving_us + launch_us / self.winner.extras.get("work", 1)

    @property
    def compute_floor_us(self) -> float | None:
        if not (self.winner.flops and (peak := self.peak_teraflops)):
            return None
        return self.winner.flops / peak / 1e6 + LAUNCH_US / self.winner.extras.get("work", 1)

    @property
    def is_compute_bound(self) -> bool:
        return (self.compute_floor_us or 0) > (self.memory_floor_us or 0)

    @property
    def floor_us(self) -> float | None:
        return self.compute_floor_us if self.is_compute_bound else self.memory_floor_us

    @property
    def floor_name(self) -> str:
        """It reads after "a"."""
        if self.is_compute_bound:
            return f"kernel at the peak of {rate(self.peak_teraflops or 0)} TFLOP/s"
        return self.read.variant if self.read else ""

    @property
    def share_of_floor(self) -> float | None:
        return self.floor_us / self.time_us if self.floor_us else None

    def speedup_over(self, other: Row) -> float | None:
        return other.time_us / self.time_us if other.time_us else None

    def is_outrun_by(self, earlier: Row | Best) -> bool:
        """Whether this sweep was narrowed, and an earlier winner is faster and of a source that has not changed."""
        narrowed = self.winner.extras.get("narrowed")
        if not narrowed or (self.winner.goal.cost(earlier) or math.inf) >= self.cost:
            return False
        digest_then = narrowed["digests"].get(earlier.variant)
        return is_same_source(earlier.source_digest, earlier.timestamp, digest_then, narrowed["edited_at"])


def standings(rows: Iterable[Row]) -> list[Standing]:
    """The winner of each case and device, if it has one that may still be used. The rows come oldest first."""
    sweeps = _by_sweep(rows)
    failures, by_case = defaultdict(list), defaultdict(list)
    for each in failures_after(sweeps):
        failures[each.problem, each.definition].append(each)
    for sweep in sweeps:
        by_case[sweep[0].case_key].append(sweep)
    wrong_at = {_on_any_device(row): row.timestamp for sweep in sweeps for row in sweep if row.status in UNSAFE}
    found = (_current(own, failures[own[0][0].problem, own[0][0].definition]) for own in by_case.values())
    return [each for each in found if each and wrong_at.get(_on_any_device(each.winner), 0) <= each.winner.timestamp]


def deciding_rows(folder: Path, problem: str | None = None) -> list[Row]:
    return problem_rows(folder, problem, IS_DECIDING)


def read_standings(folder: Path, problem: str | None = None) -> list[Standing]:
    return standings(deciding_rows(folder, problem))


def winners_json(found: Sequence[Standing]) -> str:
    """A configs file of these winners, with the failures that limit where they may be used."""
    return configs_json(map(Best.of, found), (record for each in found for record in each.failures))


def failures_in(rows: Iterable[Row]) -> list[Failures]:
    return failures_after(_by_sweep(rows))


def _by_sweep(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows of each case in each sweep, in the order in which those ended."""
    sweeps = defaultdict(list)
    for row in rows:
        if row.is_verdict:
            sweeps[row.run_id, row.case_key].append(row)
    return sorted(sweeps.values(), key=lambda sweep: sweep[-1].timestamp)


def _on_any_device(row: Row) -> tuple[str, ...]:
    return row.problem, row.definition, row.shape, row.dtype, row.options, row.variant, row.params


def _current(sweeps: list[list[Row]], failures: Sequence[Failures]) -> Standing | None:
    """The winner of a case's latest sweep of the whole space, or of a narrowed one since if that is faster."""
    candidates: list[Standing] = []
    for sweep in sweeps:
        if any(row.phase == Phase.RUNOFF and not row.extras.get("narrowed") for row in sweep):
            candidates = []
        failed = {row.config for row in sweep if not row.is_right}
        candidates = [each for each in candidates if each.winner.config not in failed]
        candidates += _standing(sweep, failures)
    valid = [
        each
        for each in candidates
        if not any(record.outdates(each.winner.config, each.winner.source_digest) for record in failures)
    ]
    faster = [each for each in valid if valid[-1].is_outrun_by(each.winner) and _is_comparable(each, valid[-1])]
    return min([*valid[-1:], *faster], key=lambda each: each.cost, default=None)


def _is_comparable(one: Standing, other: Standing) -> bool:
    old, new = one.winner, other.winner
    # The brackets hold a digest of explorer's own headers, which any release may change.
    compilers = {re.sub(r" \(\w+\)", "", each.compiler) for each in (old, new)}
    return old.driver == new.driver and (len(compilers) == 1 or old.variant != new.variant)


def _standing(sweep: list[Row], failures: Sequence[Failures]) -> Iterator[Standing]:
    others = [row for row in sweep if row.phase == Phase.RIVAL]
    if finalists := [row for row in sweep if row.phase == Phase.RUNOFF and row.status == Status.OK]:
        yield Standing(
            finalists=sorted(finalists, key=lambda row: row.extras["rank"]),
            rivals=[row for row in others if row.variant not in FLOORS],
            read=next((row for row in others if row.variant in FLOORS), None),
            failures=failures,
            heat=[row for row in sweep if row.phase == Phase.HEAT],
        )
