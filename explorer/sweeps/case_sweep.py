"""One case, from its stored trials through the search to the run-off."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Protocol

import pyarrow as pa

from explorer.measure.device import Device, Setup
from explorer.model.config import Config
from explorer.model.hardware import DeviceKind
from explorer.model.problem import MAJORITY
from explorer.model.trial import FLOORS, Outcome, Phase, Status, differing_output
from explorer.results.index import Best
from explorer.results.nearness import distance
from explorer.results.schema import Row
from explorer.results.standing import standings
from explorer.search.draws import GIVE_UP_AFTER
from explorer.search.runoff import RunOff, run_off
from explorer.search.stopping import StoppingRule
from explorer.search.warm_start import Leaderboard, hints, untried_values, with_default
from explorer.sweeps.majority import Verdicts, elect
from explorer.sweeps.probes import failed_shapes
from explorer.sweeps.proposals import EveryConfig, Proposals, nothing_legal, ruled_out
from explorer.sweeps.request import Job
from explorer.sweeps.rows import CaseRows
from explorer.sweeps.summary import CaseResult

_EXPLAINED_SPACE = 2_000  # A space this small is listed, to say what was ruled out.
_UNSTEERED = 32  # Later trials get no vote, since a search avoids the configs that disagree with the stand-in.

Store = Callable[..., None]


@dataclass(frozen=True)
class Run:
    """What all the cases of one sweep share."""

    run_id: str
    seed: int = 0
    sampler: str = "default"
    timeout_s: float = 10.0
    known: Sequence[Best] = ()  # Searches also start from these configs, from outside the results folder.


class Observer(Protocol):
    def searching(self, job: Job, done: int, total: int | None, best_us: float | None) -> None: ...

    def running_off(self, job: Job) -> None: ...

    def notice(self, text: str) -> None: ...


class CaseSweep:
    def __init__(self, job: Job, setup: Setup, device: Device, run: Run, store: Store, observer: Observer) -> None:
        """`store` takes rows. Those given together must be kept together."""
        self.job, self.device, self.run, self.store, self.observer = job, device, run, store, observer
        self.setup = setup
        self.space = job.narrowing.apply(setup.space)
        self.default = next(setup.space.untuned(), None)
        self.rows = CaseRows(job, setup, run.run_id, run.timeout_s)
        self.tried: dict[Config, Row] = {}
        self.stopping: StoppingRule | None = None
        self.total = job.budget.trials

    def complete(self, stored: pa.Table, leaderboards: Sequence[Leaderboard] = ()) -> CaseResult:
        job, space = self.job, self.space
        held = self.rows.reusable(stored)
        reusable = {config: row for config, row in held.items() if space.spans(config) and space.is_legal(config)}
        if len(stored) and self.rows.reads_unknown_files:
            self.observer.notice(
                f"{job.problem.name} reads a file that its code does not name, so its trials run again."
            )
        if unranked := job.problem.work_parameters.keys() - self.rows.unit_of_work.keys():
            names = ", ".join(sorted(unranked))
            self.observer.notice(
                f"Configs rank by time for one call. If {names} changes the work, let `flops` take it."
            )
        if job.problem.reference == MAJORITY and self.default:
            result = self._tune_by_majority(reusable, leaderboards)
        else:
            self.device.open(job.problem, job.case, self.run.seed, job.goal)
            result = self._tune(reusable, leaderboards, self.store)
        reused = sum(self.tried.get(config) is row for config, row in reusable.items())
        winner, hardware = next(iter(result.finalists), None), self.setup.hardware
        fails_at = failed_shapes(self.device, job.problem, job.case, hardware, winner) if winner and hardware else []
        final = self.rows.run_off(result, self.default, self.tried, fails_at)
        self.store(*final)
        verdicts = self.tried | {row.config: row for row in final[: len(result.failed)]}
        is_replay = DeviceKind.of(self.setup.conditions.device) is DeviceKind.REPLAY  # A recording keeps no reasons.
        reasons = ruled_out(space) if space.size <= _EXPLAINED_SPACE and not is_replay else {}
        standing = next(iter(standings(final)), None)
        left_out = {name: each.message for name, each in result.rivals.items() if each.status is Status.UNAVAILABLE}
        rivals = [row for row in final if row.phase == Phase.RIVAL and row.variant not in FLOORS]
        return CaseResult(job.stored_case, list(verdicts.values()), reused, standing, left_out, reasons, rivals)

    def _tune(self, known: Mapping[Config, Row], leaderboards: Sequence[Leaderboard], store: Store) -> RunOff:
        job, self.tried = self.job, {}
        self.stopping = None if job.budget.is_given else StoppingRule(self.device.read_us)
        for config, row in known.items():
            self._note(config, row)
        proposals = self._proposals(leaderboards)
        for config, row in known.items():
            proposals.recall(config, row.time_if_right)
        self._search(proposals, store)
        if not self.tried:
            raise nothing_legal(job.case, self.space, self.space.size if job.budget.exhaustive else GIVE_UP_AFTER)
        self.observer.running_off(job)
        return run_off(self.device, self._times_us(), self.default, job.goal)

    def _tune_by_majority(self, known: Mapping[Config, Row], leaderboards: Sequence[Leaderboard]) -> RunOff:
        """No trial is stored until the vote is won, since another stand-in would judge it otherwise."""
        job, rows, results = self.job, list[Row](), list[RunOff]()
        first = next((config for config, row in known.items() if row.is_right), self.default)

        def tune_against(stand_in: Config) -> Verdicts:
            rows.clear()
            self.device.open(job.problem, job.case, self.run.seed, job.goal, stand_in)
            results.append(result := self._tune(known if stand_in == first else {}, leaderboards, rows.append))
            voters: Verdicts = dict(islice(self.tried.items(), None if job.budget.exhaustive else _UNSTEERED))
            if any(differing_output(each.message) for each in result.failed.values()):  # All vote on the harder inputs.
                return {**voters, **self.device.verify([each for each in voters if voters[each].status.is_right])}
            return voters

        elect(job.case, self.space, first, tune_against)
        if rows:
            self.store(*rows)
        return results[-1]

    def _proposals(self, leaderboards: Sequence[Leaderboard]) -> Proposals:
        if self.job.budget.exhaustive:
            everything = EveryConfig(self.space)
            self.total = everything.size
            return everything
        from explorer.search.study import Search

        hinted, voters = self._hints(leaderboards), _UNSTEERED * (self.job.problem.reference == MAJORITY)
        return Search(self.space, sampler=self.run.sampler, seed=self.run.seed, hints=hinted, unsteered=voters)

    def _hints(self, leaderboards: Sequence[Leaderboard]) -> list[Config]:
        job, device, times_us = self.job, self.rows.columns["device"], self._times_us()
        untried = untried_values(self.space, self.tried, sorted(times_us, key=times_us.__getitem__)) if times_us else []
        if self.stopping:
            self.stopping.insist_on(len(untried))
        # The emulator's times say nothing of a GPU's.
        usable = (each for each in leaderboards if each[0].device == device or each[0].device != DeviceKind.EMULATOR)
        lent = hints(self.space, usable, partial(distance, job.problem, job.case, device))
        lent = lent[: (job.budget.trials + 1) // 2] if job.budget.trials else lent
        return [*job.start_from, *untried, *with_default(lent, self.default)]

    def _search(self, proposals: Proposals, store: Store) -> None:
        pending: dict[Future[Outcome], Config] = {}
        ended: SimpleQueue[Future[Outcome]] = SimpleQueue()
        seconds, ends_at = self.job.budget.seconds, float("inf")
        try:
            while True:
                depth = self.device.greatest_depth if self.job.budget.exhaustive else self.device.depth
                total = self.stopping.limit() if self.stopping else self.total
                self.observer.searching(self.job, len(self.tried), total, self.device.best_us)
                room = (depth if total is None else min(depth, total - len(self.tried))) - len(pending)
                if time.monotonic() >= ends_at:
                    pending = {future: config for future, config in pending.items() if not future.cancel()}
                elif room > 0:
                    for config in proposals.ask(room):
                        future = self.device.submit(config)
                        pending[future] = config
                        future.add_done_callback(ended.put)
                if not pending:
                    return
                finished = [ended.get(), *(ended.get() for _ in range(ended.qsize()))]
                if seconds:  # It counts from the first result, so that starting up does not use the budget.
                    ends_at = min(ends_at, time.monotonic() + seconds)
                for config, time_us in self._collect(finished, pending, store):
                    proposals.tell(config, time_us)
        except BaseException:
            ran = [future for future in pending if not future.cancel()]  # None may spill into the next case.
            self._collect([future for future in ran if future.done() and not future.exception()], pending, store)
            raise

    def _collect(
        self, finished: list[Future[Outcome]], pending: dict[Future[Outcome], Config], store: Store
    ) -> list[tuple[Config, float | None]]:
        results = []
        for future in finished:
            if not future.cancelled():
                config = pending.pop(future)
                row = self.rows.trial(config, future.result())
                store(row)
                results.append((config, self._note(config, row)))
        return results

    def _times_us(self) -> dict[Config, float]:
        return {config: time_us for config, row in self.tried.items() if (time_us := row.time_if_right)}

    def _note(self, config: Config, row: Row) -> float | None:
        self.tried[config] = row
        time_us = row.time_if_right
        if self.stopping:
            self.stopping.observe(time_us)
        if time_us is not None:
            self.device.best_us = min(time_us, self.device.best_us or time_us)
        return time_us
