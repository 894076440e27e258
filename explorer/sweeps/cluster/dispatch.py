"""The sweep's side of a cluster: it submits tasks, answers them, and accepts one ending for each."""

import pickle
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker

from explorer.backends.pyfile.submission import Submission
from explorer.errors import ExplorerError, Unavailable
from explorer.measure.device import DeviceSpec
from explorer.model.problem import Problem
from explorer.results.schema import Row
from explorer.sweeps.cluster.channel import Message, SweepChannel
from explorer.sweeps.cluster.remote_problem import Files, RemoteProblem, pack
from explorer.sweeps.cluster.tasks import GpuResourcePlugin, Work, resource_prefix, run_task, why_unusable
from explorer.sweeps.request import Job

_RECOUNT_SECONDS = 1.0
_POLL_SECONDS = 0.1


@dataclass
class ClusterTask:
    model: str
    handlers: Mapping[str, Callable[..., Any]]  # The key is a message's subject.
    future: Future
    attempt: str = ""
    has_ended: bool = False
    result: Any = None
    last_rows: list[Row] = field(default_factory=list)
    error: ExplorerError | None = None


class Dispatcher:
    def __init__(
        self, client: Client, spec: DeviceSpec, against: Mapping[str, Submission], notice: Callable[[str], None]
    ) -> None:
        self._client, self._spec, self._against, self._notice = client, spec, against, notice
        self._events: SimpleQueue[Message | Future | Exception] = SimpleQueue()
        self._tasks: dict[str, ClusterTask] = {}
        self._remote_problems: dict[Problem, RemoteProblem] = {}
        self._files: dict[str, Files] = {}
        self._workers: Counter[str] = Counter()
        self._counted_at = float("-inf")
        self._missed: set[str] = set()
        self._unplaced: set[str] = set()
        self._channel = SweepChannel(client, self._events.put)
        try:
            client.register_plugin(GpuResourcePlugin(spec), name=self._channel.name)
        except (ImportError, AttributeError) as error:
            self.close()
            raise Unavailable(f"the workers need this version of explorer installed: {error}") from None

    def models(self) -> list[str]:
        """The GPU models that the workers have now. It waits for a cluster that has no worker yet."""
        while not (workers := self._count_workers()):
            if reasons := set(self._client.run(why_unusable, self._spec).values()) - {""}:
                raise Unavailable(f"no worker has a usable GPU. On one of them, {min(reasons)}")
            self._announce_wait("")
            time.sleep(_POLL_SECONDS)
        return sorted(workers)

    def has_room(self, model: str) -> bool:
        """A case is held back until a worker is free, so that it starts from what the cases before it found."""
        return sum(task.model == model for task in self._tasks.values()) < max(self._count_workers()[model], 1)

    def submit(
        self, model: str, work: Work, jobs: Sequence[Job], *arguments: Any, **handlers: Callable[..., Any]
    ) -> ClusterTask:
        remote_jobs = [
            (self._remote_problem(job.problem), job.case, job.budget, job.narrowing, job.goal) for job in jobs
        ]
        request = pickle.dumps((work, self._spec, remote_jobs, arguments))
        key, resources = f"{work.__name__}-{uuid.uuid4().hex}", {resource_prefix(self._spec) + model: 1}
        future = self._client.submit(run_task, self._channel.name, key, request, key=key, resources=resources)
        self._tasks[key] = ClusterTask(model, handlers, future)
        future.add_done_callback(self._events.put)
        return self._tasks[key]

    def call(self, model: str, work: Work, jobs: Sequence[Job], *arguments: Any) -> Any:
        task = self.submit(model, work, jobs, *arguments)
        while task.future.key in self._tasks:
            self.serve()
        if task.error:
            raise task.error
        return task.result

    def serve(self) -> None:
        """Deals with the next event, if one comes soon."""
        for model in {task.model for task in self._tasks.values()} - self._count_workers().keys():
            self._announce_wait(model)
        try:
            event = self._events.get(timeout=_POLL_SECONDS)
        except Empty:
            event = None
        if isinstance(event, Exception):
            raise ConnectionError(event)
        if isinstance(event, Message):
            self._receive(event)
        elif event and event.key in self._tasks and event.status != "finished":
            self._give_up(self._tasks[event.key])
        for key, task in list(self._tasks.items()):
            if task.has_ended and task.future.done():  # Only now does the scheduler see that worker as free.
                self._tasks.pop(key).future.release()

    def close(self) -> None:
        """Trials that are on their way are still handed over."""
        self._channel.close()
        if self._client.status == "running":
            with suppress(OSError, ValueError):
                self._client.cancel([task.future for task in self._tasks.values()])
                self._client.unregister_worker_plugin(self._channel.name)
        while not self._events.empty():
            if isinstance(event := self._events.get(), Message) and event.subject == "trials":
                self._receive(event)
        self._tasks.clear()

    def _receive(self, message: Message) -> None:
        task = self._tasks.get(message.task)
        if message.subject == "begin":
            self._channel.answer(message, task is not None and not task.has_ended)
            if task:
                task.attempt = message.attempt
        elif task is None or task.has_ended or task.attempt != message.attempt:
            return  # This worker was taken for dead, and its case has gone to another.
        elif message.subject == "files":
            self._channel.answer(message, self._files[message.details[0]])
        elif message.subject == "history":
            self._channel.answer(message, task.handlers["history"]())
        elif message.subject == "notice":
            self._notice(*message.details)
        elif message.subject == "trials":
            task.handlers["trials"](*message.details)
        elif message.subject == "end":
            task.has_ended, (task.result, task.last_rows) = True, message.details
        else:
            task.has_ended, (task.error,) = True, message.details

    def _give_up(self, task: ClusterTask) -> None:
        if task.has_ended or task.future.status in ("pending", "lost"):
            return
        if task.future.status == "cancelled":
            raise ConnectionError("its tasks were cancelled")
        error = task.future.exception()
        cause = "each worker that tried it died" if isinstance(error, KilledWorker) else repr(error)
        task.has_ended, task.error = True, ExplorerError(f"a task failed on the cluster: {cause}")

    def _remote_problem(self, problem: Problem) -> RemoteProblem:
        if problem not in self._remote_problems:
            self._remote_problems[problem], files = pack(problem, self._against)
            self._files[self._remote_problems[problem].key] = files
        return self._remote_problems[problem]

    def _count_workers(self) -> Counter[str]:
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            if self._client.status != "running":
                raise ConnectionError("it has gone away")
            workers, prefix = self._client.scheduler_info(n_workers=-1)["workers"].values(), resource_prefix(self._spec)
            names = (name for worker in workers for name in worker["resources"] if name.startswith(prefix))
            self._workers = Counter(name.removeprefix(prefix) for name in names)
            self._counted_at = time.monotonic()
            self._missed -= self._workers.keys()
            self._retry_unplaced()
        return self._workers

    def _retry_unplaced(self) -> None:
        """Dask offers a waiting task to a worker only as that joins, which is just before it gets its GPU resource."""
        placed = {key for keys in self._client.processing().values() for key in keys}
        due = {key for key, task in self._tasks.items() if task.model in self._workers and not task.future.done()}
        before, self._unplaced = self._unplaced, due - placed
        if stuck := before & self._unplaced:  # A task that is seen so only once may be on its way.
            self._client.retry([self._tasks[key].future for key in stuck])

    def _announce_wait(self, model: str) -> None:
        if model not in self._missed:
            self._missed.add(model)
            self._notice(f"Waiting for a worker{f' with an {model}' if model else ''} to join the cluster.")
