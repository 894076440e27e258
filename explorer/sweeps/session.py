"""A list of cases on one device, into one results folder."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path

from explorer.errors import ExplorerError, InputError
from explorer.measure.device import Device, Setup
from explorer.model.hardware import DeviceKind
from explorer.results.store import WriteFailure
from explorer.sweeps.case_sweep import CaseSweep, Observer, Run
from explorer.sweeps.request import Job
from explorer.sweeps.results_folder import open_results
from explorer.sweeps.summary import CaseResult

CLAIM_RETRY_SECONDS = 0.1


class FailedCases:
    """One case that runs out of memory must not cost a night's other cases."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._failed: list[tuple[Job, ExplorerError]] = []
        self._waited_for: set[int] = set()

    def note(self, job: Job, error: ExplorerError, is_last: bool) -> None:
        if isinstance(error, InputError | WriteFailure):
            raise error
        self._failed.append((job, error))
        if not is_last:
            self._observer.notice(f"{job.case} failed, and the other cases go on: {error}")

    def waiting_for(self, job: Job) -> None:
        if id(job) not in self._waited_for:
            self._waited_for.add(id(job))
            self._observer.notice(f"Another sweep is at {job.case}, so this one takes it up afterwards.")

    def raise_any(self) -> None:
        if len(self._failed) == 1:
            raise self._failed[0][1]
        if self._failed:
            cases = "".join(f"\n  {job.case}" for job, _ in self._failed)
            raise ExplorerError(f"{self._failed[-1][1]}\n{len(self._failed)} cases did not finish:{cases}")


def set_up_all(jobs: Sequence[Job], device: Device) -> list[Setup]:
    """A mistake in the last case is refused before the first one runs."""
    setups = [device.set_up(job.problem, job.case) for job in jobs]
    for job, setup in zip(jobs, setups, strict=True):
        job.narrowing.apply(setup.space)
        if job.goal.is_sustained and DeviceKind.of(setup.conditions.device) is not DeviceKind.GPU:
            raise InputError(
                f"a sustained load and energy need a real GPU, and the device is {setup.conditions.device}"
            )
    return setups


def sweep_jobs(
    jobs: Sequence[Job], device: Device, run: Run, folder: Path, observer: Observer, fresh: bool
) -> Generator[CaseResult, None, None]:
    """Sweeps the jobs in order, except that a case which another sweep has claimed goes to the end."""
    waiting = deque(zip(jobs, set_up_all(jobs, device), strict=True))
    failed_cases = FailedCases(observer)
    with open_results(folder, jobs, run, fresh) as store:
        while waiting:
            job, setup = waiting.popleft()
            if (claim := store.claim(job, setup.conditions)) is None:
                failed_cases.waiting_for(job)
                waiting.append((job, setup))
                time.sleep(CLAIM_RETRY_SECONDS)
                continue
            with claim:
                try:
                    sweep = CaseSweep(job, setup, device, run, store.add, observer)
                    result = sweep.complete(store.stored(job, setup.conditions), store.leaderboards(job))
                except ExplorerError as error:
                    failed_cases.note(job, error, is_last=not waiting)
                    continue
            store.learn(result)
            yield result
    failed_cases.raise_any()
