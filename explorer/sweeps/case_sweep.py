"""One case, from its stored trials through the search to the run-off."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from explorer.devices.device import Device, Stage
from explorer.model.config import Config
from explorer.model.trial import Outcome, Status
from explorer.results.schema import Row
from explorer.results.standing import standings
from explorer.results.summary import CaseResult
from explorer.search.runoff import run_off
from explorer.sweeps.proposals import EveryConfig, Proposals, nothing_legal, ruled_out
from explorer.sweeps.request import Job
from explorer.sweeps.rows import CaseRows

DEFAULT_TRIALS = 120
_EXPLAINED_SPACE = 2_000  # a space this small is listed, to say what was ruled out


@dataclass(frozen=True)
class Settings:
    run_id: str
    seed: int = 0
    sampler: str = "default"
    timeout_s: float = 10.0


class Observer(Protocol):
    def searching(self, job: Job, done: int, total: int | None, best_us: float | None) -> None: ...

    def running_off(self, job: Job) -> None: ...


class CaseSweep:
    def __init__(
        self, job: Job, stage: Stage, device: Device, settings: Settings, store: Callable[..., None], observer: Observer
    ) -> None:
        """`store` takes rows. Those given together must be kept together."""
        self.job, self.device, self.settings, self.store, self.observer = job, device, settings, store, observer
        self.space = job.narrowing.apply(stage.space)
        self.default = next(stage.space.untuned(), None)
        self.rows = CaseRows(job, stage, settings.run_id, settings.timeout_s)
        self.tried: dict[Config, Row] = {}
        self.total: int | None = None

    def run(self, stored: pa.Table) -> CaseResult:
        job, space = self.job, self.space
        self.device.open(job.problem, job.case, self.settings.seed)
        proposals = self._proposals()
        for config, row in self.rows.reusable(stored).items():
            if space.spans(config) and space.is_legal(config):
                proposals.recall(config, self._note(config, row))
        reused = len(self.tried)
        self._search(proposals)
        if not self.tried:
            raise nothing_legal(job.case, space)

        self.observer.running_off(job)
        times_us = {config: time_us for config, row in self.tried.items() if (time_us := _time_if_right(row))}
        result = run_off(self.device, times_us, self.default)
        final = self.rows.run_off(result, self.default, self.tried)
        self.store(*final)
        verdicts = self.tried | {row.config: row for row in final[: len(result.failed)]}
        reasons = ruled_out(space) if space.size <= _EXPLAINED_SPACE else {}
        standing = next(iter(standings(final)), None)
        return CaseResult(job.case, list(verdicts.values()), reused, standing, result.left_out, reasons)

    def _proposals(self) -> Proposals:
        budget = self.job.budget
        if budget.exhaustive:
            everything = EveryConfig(self.space)
            self.total = everything.size
            return everything
        from explorer.search.study import Search

        self.total = budget.trials if budget.is_given else DEFAULT_TRIALS
        return Search(self.space, sampler=self.settings.sampler, seed=self.settings.seed)

    def _search(self, proposals: Proposals) -> None:
        pending: dict[Future[Outcome], Config] = {}
        seconds, ends_at = self.job.budget.seconds, float("inf")
        try:
            while True:
                self.observer.searching(self.job, len(self.tried), self.total, self.device.best_us)
                room = self.device.depth - len(pending)
                if self.total is not None:
                    room = min(room, self.total - len(self.tried) - len(pending))
                if time.monotonic() >= ends_at:
                    pending = {future: config for future, config in pending.items() if not future.cancel()}
                elif room > 0:
                    pending |= {self.device.submit(config): config for config in proposals.ask(room)}
                if not pending:
                    return
                wait(pending, return_when=FIRST_COMPLETED)
                if seconds:  # counted from the first result, so that starting up does not use the budget
                    ends_at = min(ends_at, time.monotonic() + seconds)
                for config, time_us in self._collect(pending):
                    proposals.tell(config, time_us)
        except KeyboardInterrupt:
            self._collect(pending)
            raise

    def _collect(self, pending: dict[Future[Outcome], Config]) -> list[tuple[Config, float | None]]:
        finished = []
        for future in [future for future in pending if future.done() and not future.cancelled()]:
            config = pending.pop(future)
            row = self.rows.trial(config, future.result())
            self.store(row)
            finished.append((config, self._note(config, row)))
        return finished

    def _note(self, config: Config, row: Row) -> float | None:
        self.tried[config] = row
        time_us = _time_if_right(row)
        if time_us is not None:
            self.device.best_us = min(time_us, self.device.best_us or time_us)
        return time_us


def _time_if_right(row: Row) -> float | None:
    return row.time_us if Status(row.status).is_right else None
