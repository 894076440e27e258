"""A list of cases on a cluster, into one results folder. Each case runs once on each GPU model."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from distributed import Client

from explorer.backends.pyfile.submission import Submission
from explorer.errors import ExplorerError
from explorer.measure.device import Conditions, DeviceSpec
from explorer.results.nearness import distance
from explorer.results.schema import Row
from explorer.search.warm_start import MOST_CASES, Leaderboard
from explorer.sweeps.case_sweep import Observer, Run
from explorer.sweeps.cluster.dispatch import ClusterTask, Dispatcher
from explorer.sweeps.cluster.tasks import cover_cases, set_up_cases, sweep_case
from explorer.sweeps.covering import CoveredCase
from explorer.sweeps.request import Job
from explorer.sweeps.results_folder import ResultsFolder, open_results
from explorer.sweeps.session import FailedCases
from explorer.sweeps.summary import CaseResult


@dataclass(frozen=True)
class _Assignment:
    job: Job
    conditions: Conditions
    store: ResultsFolder
    observer: Observer

    def history(self) -> tuple[pa.Table, list[Leaderboard]]:
        """Each attempt asks for the stored trials, so that one which follows a dead worker repeats none."""
        gap = partial(distance, self.job.problem, self.job.case, self.conditions.device)
        nearest = sorted(self.store.leaderboards(self.job), key=lambda each: gap(each[0]))[:MOST_CASES]
        return self.store.stored(self.job, self.conditions), nearest

    def trials(self, rows: list[Row], progress: tuple[Any, ...], is_running_off: bool) -> None:
        self.store.add(*rows)
        self.observer.searching(self.job, *progress)
        if is_running_off:
            self.observer.running_off(self.job)


class Cluster:
    def __init__(self, client: Client, spec: DeviceSpec, against: Mapping[str, Submission]) -> None:
        self._client, self._spec, self._against = client, spec, against
        self._models: dict[str, str] = {}  # The key is the device's name in the results.

    def sweep_jobs(
        self, jobs: Sequence[Job], run: Run, folder: Path, observer: Observer, fresh: bool
    ) -> Generator[CaseResult, None, None]:
        """Yields the results in the order in which the cases finish."""
        failed_cases = FailedCases(observer)
        with (
            open_results(folder, jobs, run, fresh) as store,
            ExitStack() as claims,
            self._dispatcher(observer) as dispatcher,
        ):
            waiting = {
                model: deque(
                    _Assignment(replace(job), conditions, store, observer)
                    for job, conditions in zip(jobs, dispatcher.call(model, set_up_cases, jobs), strict=True)
                )
                for model in dispatcher.models()
            }
            running: list[tuple[ClusterTask, Job, ExitStack]] = []
            while running or any(waiting.values()):
                for model, queue in waiting.items():
                    while queue and dispatcher.has_room(model):
                        if (claim := store.claim(queue[0].job, queue[0].conditions)) is None:
                            failed_cases.waiting_for(queue[0].job)
                            queue.rotate(-1)
                            break
                        each, sent = queue.popleft(), replace(run, known=())
                        claims.enter_context(claim)
                        task = dispatcher.submit(
                            model, sweep_case, [each.job], sent, history=each.history, trials=each.trials
                        )
                        running.append((task, each.job, claim))
                dispatcher.serve()
                for task, job, claim in [each for each in running if each[0].has_ended]:
                    running = [each for each in running if each[0] is not task]
                    with claim:
                        store.add(*task.last_rows)
                    if task.error:
                        failed_cases.note(job, task.error, is_last=not (running or any(waiting.values())))
                    else:
                        store.learn(task.result)
                        self._models[task.result.trials[0].device] = task.model
                        yield task.result
        failed_cases.raise_any()

    def cover(
        self, jobs: Sequence[Job], results: Sequence[CaseResult], observer: Observer, percent: float, seed: int
    ) -> list[CoveredCase]:
        """One GPU of each model times that model's whole set."""
        served, by_case = [], {job.case.identity: job for job in jobs}
        with self._dispatcher(observer) as dispatcher:
            for device, model in self._models.items():
                own = [result for result in results if result.trials[0].device == device]
                served += dispatcher.call(
                    model, cover_cases, [by_case[r.case.identity] for r in own], own, percent, seed
                )
        return served

    @contextmanager
    def _dispatcher(self, observer: Observer) -> Iterator[Dispatcher]:
        try:
            with closing(Dispatcher(self._client, self._spec, self._against, observer.notice)) as dispatcher:
                yield dispatcher
        except OSError as error:
            raise ExplorerError(
                f"the connection to the scheduler was lost ({error}). Finished trials are stored, "
                "and the same command goes on from here"
            ) from None
