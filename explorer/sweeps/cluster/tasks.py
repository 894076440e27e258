"""What runs on a Dask worker."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from distributed import Worker, WorkerPlugin

from explorer.backends.cuda import driver
from explorer.errors import ExplorerError
from explorer.measure.device import Device, DeviceSpec
from explorer.measure.opening import open_device
from explorer.measure.replay import recorded_devices
from explorer.model.case import Case
from explorer.model.goal import Goal
from explorer.model.hardware import DeviceKind
from explorer.results.schema import Row
from explorer.results.standing import standings
from explorer.sweeps.case_sweep import CaseSweep, Run
from explorer.sweeps.cluster.channel import TaskCancelled, TaskChannel
from explorer.sweeps.cluster.remote_problem import RemoteProblem
from explorer.sweeps.covering import cover
from explorer.sweeps.request import Budget, Job, Narrowing
from explorer.sweeps.session import set_up_all
from explorer.sweeps.summary import CaseResult

STREAM_SECONDS = 0.25


RemoteJob = tuple[RemoteProblem, Case, Budget, Narrowing, Goal]


@dataclass(frozen=True)
class TaskContext:
    """What a task has on its worker."""

    channel: TaskChannel
    device: Device
    jobs: list[Job]
    as_sent: Callable[[str], str]


TaskResult = tuple[Any, list[Row]]  # A task ends with its result, and the rows that are stored with it or not at all.
Work = Callable[..., TaskResult]


class GpuResourcePlugin(WorkerPlugin):
    """Gives each worker, a late or restarted one too, one unit of a Dask resource that is named after its GPU model.
    So Dask runs one case at a time there, and only a case that is meant for that model."""

    def __init__(self, spec: DeviceSpec) -> None:
        self.spec = spec

    async def setup(self, worker: Worker) -> None:
        with suppress(ExplorerError):  # A worker with no GPU gets no case.
            resource = resource_prefix(self.spec) + model_of(self.spec)
            if resource not in worker.state.total_resources:
                await worker.set_resources(**{resource: 1})


def resource_prefix(spec: DeviceSpec) -> str:
    return f"explorer {spec.kind}:{spec.index} "


def model_of(spec: DeviceSpec) -> str:
    if spec.kind is DeviceKind.GPU:
        return driver.describe(spec.index).name
    return ", ".join(recorded_devices()) if spec.kind is DeviceKind.REPLAY else spec.kind.value


def why_unusable(spec: DeviceSpec) -> str:
    try:
        model_of(spec)
    except ExplorerError as error:
        return str(error)
    return ""


def run_task(sweep_queue: str, task: str, request: bytes) -> None:
    """The request is pickled so that the scheduler, which loads every task, never loads a user's code."""
    work, spec, remote_jobs, arguments = pickle.loads(request)
    with closing(TaskChannel(sweep_queue, task)) as channel, suppress(TaskCancelled):
        if not channel.ask("begin"):
            return
        as_sent = partial(_as_sent, {str(remote.root) for remote, *_ in remote_jobs})
        try:
            with (
                _opened(channel, remote_jobs) as jobs,
                closing(open_device(spec, remote_jobs[0][0].rivals())) as device,
            ):
                ending = work(TaskContext(channel, device, jobs, as_sent), *arguments)
        except ExplorerError as error:
            channel.tell("fail", type(error)(as_sent(str(error))))
        else:
            channel.tell("end", *ending)


def set_up_cases(context: TaskContext) -> TaskResult:
    return [setup.conditions for setup in set_up_all(context.jobs, context.device)], []


def sweep_case(context: TaskContext, run: Run) -> TaskResult:
    (job,) = context.jobs
    setup = context.device.set_up(job.problem, job.case)
    with closing(_Stream(context)) as stream:
        result = CaseSweep(job, setup, context.device, run, stream.add, stream).complete(
            *context.channel.ask("history")
        )
    run_off = stream.hand_over()
    return replace(result, standing=next(iter(standings(run_off)), None)), run_off


def cover_cases(context: TaskContext, results: Sequence[CaseResult], percent: float, seed: int) -> TaskResult:
    return cover(context.jobs, results, context.device, percent, seed), []


class _Stream:
    """Sends rows and progress to the sweep a few times a second. The run-off's rows go with the result."""

    def __init__(self, context: TaskContext) -> None:
        self._channel, self._as_sent = context.channel, context.as_sent
        self._rows: list[Row] = []
        self._progress: tuple[Any, ...] = (0, None, None)
        self._is_running_off = False
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)
        self._thread.start()

    def add(self, *rows: Row) -> None:
        sent = [replace(row, extra=self._as_sent(row.extra), message=self._as_sent(row.message)) for row in rows]
        with self._lock:
            self._rows += sent

    def searching(self, job: Job, *progress: Any) -> None:
        self._channel.require_wanted()
        self._progress = progress

    def running_off(self, job: Job) -> None:
        self._is_running_off = True
        self.close()

    def notice(self, text: str) -> None:
        self._channel.tell("notice", text)

    def hand_over(self) -> list[Row]:
        with self._lock:
            rows, self._rows = self._rows, []
        return rows

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._thread.join()
            self._send()

    def _send(self) -> None:
        self._channel.tell("trials", self.hand_over(), self._progress, self._is_running_off)

    def _keep_sending(self) -> None:
        with suppress(TaskCancelled):
            while not self._closing.wait(STREAM_SECONDS):
                self._send()


@contextmanager
def _opened(channel: TaskChannel, remote_jobs: Sequence[RemoteJob]) -> Iterator[list[Job]]:
    """Each problem is loaded, and a case runs, in a copy of the sender's working folder."""
    remotes = {id(each[0]): each[0] for each in remote_jobs}
    problems = {}
    for number, remote in remotes.items():
        remote.unpack(partial(channel.ask, "files", remote.key))
        with chdir(remote.mirrored(remote.working_folder)):
            problems[number] = remote.open()
    with chdir(remote.mirrored(remote.working_folder)):
        yield [Job(problems[id(each[0])], *each[1:]) for each in remote_jobs]


def _as_sent(roots: set[str], text: str) -> str:
    """Paths in a worker's copy become the sender's again."""
    for root in roots:
        text = text.replace(root, "")
    return text
