"""Answers each trial from a recording of a real GPU, so that the search loop runs on a machine with none."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import fields
from functools import lru_cache
from pathlib import Path

from explorer import paths
from explorer.errors import InputError
from explorer.measure.device import Conditions, Device, Setup
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.goal import BURST, Goal
from explorer.model.hardware import DeviceKind
from explorer.model.problem import Problem
from explorer.model.trial import PLAIN_READ, Outcome, Status
from explorer.results.recording import Recording
from explorer.results.schema import Row


class ReplayDevice(Device):
    depth = greatest_depth = 8

    def __init__(self, cache: str) -> None:
        self.best_us: float | None = None
        self._cache = cache
        self._recordings = _recordings()

    def set_up(self, problem: Problem, case: Case) -> Setup:
        recording = self._find(case)
        row = recording.sample_row
        conditions = Conditions(
            f"{DeviceKind.REPLAY}:{row.device}", row.cache_mode, row.driver, row.compiler, row.torch_version
        )
        return Setup(
            conditions, recording.space, {each.variant: each.source_digest for each in recording.trials.values()}
        )

    def open(self, problem: Problem, case: Case, seed: int, goal: Goal = BURST, stand_in: Config | None = None) -> None:
        self._recording = self._find(case)

    def submit(self, config: Config) -> Future[Outcome]:
        outcome: Future[Outcome] = Future()
        outcome.set_result(_outcome(self._recording.trials[config]))
        return outcome

    def verify(self, configs: Sequence[Config]) -> dict[Config, Outcome]:
        return {config: _outcome(self._row(config)) for config in configs}

    def read_us(self) -> float | None:
        return read.time_us if (read := self._recording.rivals.get(PLAIN_READ)) else None

    def rivals(self) -> dict[str, Outcome]:
        return {name: _outcome(row) for name, row in self._recording.rivals.items()}

    def race(
        self, entrants: Sequence[Config | str], seconds: float, least: int, most: int, recheck: bool = False
    ) -> list[Outcome]:
        outcomes = [_outcome(self._row(entrant)) for entrant in entrants]
        for outcome in outcomes:
            outcome.status = Status.OK if outcome.samples_us else outcome.status
        return outcomes

    def close(self) -> None:
        pass

    def _row(self, entrant: Config | str) -> Row:
        if isinstance(entrant, str):
            return self._recording.rivals[entrant]
        return self._recording.finalists.get(entrant) or self._recording.trials[entrant]

    def _find(self, case: Case) -> Recording:
        rows = [recording.sample_row for recording in self._recordings]
        for recording, row in zip(self._recordings, rows, strict=True):
            if row.case == case and row.cache_mode == self._cache and not row.goal.is_sustained:
                return recording
        raise InputError(
            f"{case} ({self._cache} cache) was not recorded, so timing it needs an NVIDIA GPU. "
            "`explorer check --device cpu` checks it without one. These cases can be replayed:"
            + "".join(f"\n  {row.problem} --shape {row.shape}  ({row.case}, {row.device})" for row in rows)
        )


class PacedReplayDevice(ReplayDevice):
    """Takes as long over each answer as the recorded samples took, which makes it a stand-in for a busy GPU."""

    def __init__(self, cache: str) -> None:
        super().__init__(cache)
        self._lane = ThreadPoolExecutor(1)

    def submit(self, config: Config) -> Future[Outcome]:
        return self._lane.submit(_paced, super().submit(config).result())

    def race(
        self, entrants: Sequence[Config | str], seconds: float, least: int, most: int, recheck: bool = False
    ) -> list[Outcome]:
        return list(map(_paced, super().race(entrants, seconds, least, most)))

    def close(self) -> None:
        self._lane.shutdown(wait=False, cancel_futures=True)


def recorded_devices() -> list[str]:
    return sorted({recording.sample_row.device for recording in _recordings()})


def _recordings() -> list[Recording]:
    return [_recording(path, path.stat().st_mtime_ns) for path in sorted(paths.RECORDINGS.glob("*.parquet"))]


@lru_cache(maxsize=256)
def _recording(path: Path, changed_at: int) -> Recording:
    """A cluster's worker opens the device again for each case."""
    return Recording.read(path)


def _paced(outcome: Outcome) -> Outcome:
    time.sleep(sum(outcome.samples_us) / 1e6)
    return outcome


def _outcome(row: Row) -> Outcome:
    return Outcome(**{each.name: getattr(row, each.name) for each in fields(Outcome)})
