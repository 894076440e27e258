"""The sweep's end of the worker. A crash or a hang becomes a trial's status, and the next call gets a new worker."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from explorer.backends.cuda import driver
from explorer.build.interface import Build
from explorer.errors import ExplorerError
from explorer.locks import Turns
from explorer.measure import fork_servers, idle_worker
from explorer.measure.device import DeviceSpec
from explorer.measure.gpu import sanitizer
from explorer.measure.input_sets import InputSet, SetNames
from explorer.model.hardware import DeviceKind
from explorer.model.trial import Status, TrialFailure
from explorer.processes import Child, ChildDied, ChildTimedOut, spawn_under

_MESSAGE_LINES = 12
_TOOL_OUTPUT_DELAY_S = 0.03  # A sanitizer prints from another process.


class WorkerHandle:
    def __init__(self, spec: DeviceSpec) -> None:
        self._spec, self._spawn = spec, _spawner(spec)
        self._is_under_tool = spec.kind is DeviceKind.GPU and spec.sanitizer is not None
        self._child, state = idle_worker.take(spec)
        self._opening: tuple[Any, ...] = ()
        self._digest: object = None
        self._opened: Any = None  # This is the worker's answer to `open`.
        self._void: list[InputSet] = []
        if state:
            self._opening, self._digest, self._opened, self._void = state
        self._in_use = threading.RLock()
        self._sole_build: Build | None = None
        self._callers_seat: Turns | None = None
        self._closed = False

    def open(self, *opening: Any, digest: object = None) -> SetNames:
        """Each new worker opens this case again. One that has it open, with the same `digest`, keeps its inputs."""
        if not digest or (opening, digest) != (self._opening, self._digest):
            self._opening, self._digest, self._opened, self._void = opening, digest, None, []
        if self._spec.kind is DeviceKind.GPU and not self._callers_seat and driver.has_context(self._spec.index):
            self._callers_seat = Turns(driver.uuid(self._spec.index))  # The caller only waits, so it disturbs nobody.
        with self._in_use:
            self._ready()
        return self._opened

    def prepare(self, inputs: InputSet) -> bool:
        """Whether the set can prove anything. This is a call of its own, so that no config is blamed for a
        reference that crashes."""
        try:
            if inputs not in self._void and self.call("prepare", inputs):
                return True
        except TrialFailure as failure:
            if inputs.case is None and inputs.name in self._opened.declared:
                raise ExplorerError(f"making the inputs '{inputs.name}' failed: {failure.message}") from None
        self._void.append(inputs)
        return False

    def make_room_for(self, builds: Iterable[Build]) -> None:
        for build in builds:
            if build.needs_own_process and build != self._sole_build:
                self._replace()
                self._sole_build = build

    def call(self, method: str, *args: Any) -> Any:
        """Raises TrialFailure."""
        with self._in_use:
            return self._call(method, *args)

    def keep(self, nbytes: int) -> None:
        """Leaves the worker for this process's next sweep, unless it is busy or would stand in the caller's way."""
        if self._child and not (self._spec.sanitizer or self._sole_build) and self._in_use.acquire(blocking=False):
            if self._spec.kind is not DeviceKind.GPU or driver.is_shareable(self._spec.index):
                child, self._child, self._closed = self._child, None, True
                state = (self._opening, self._digest, self._opened, self._void)
                idle_worker.keep(child, self._spec, state if self._digest else None, nbytes)
            self._in_use.release()

    def _call(self, method: str, *args: Any, may_retry: bool = True) -> Any:
        child = self._ready()
        failure = None
        try:
            result = child.call(method, *args)
        except TrialFailure as raised:
            failure = raised
        except ChildTimedOut:
            failure = TrialFailure(Status.TIMEOUT, f"still running after {self._spec.timeout_s:g} s")
        except ChildDied as death:
            if self._closed:
                raise CancelledError from None
            if death.is_from_outside:  # That says nothing of the config.
                self._replace()
                if may_retry:
                    return self._call(method, *args, may_retry=False)
                raise ExplorerError("the worker was killed twice in a row: is the machine out of memory?") from None
            failure = TrialFailure(Status.CRASHED, _shorten(f"the worker {death}"))
        is_lost = failure is not None and failure.status in (Status.CRASHED, Status.TIMEOUT)
        if found := self._finding(child, said_before=failure.message if failure else ""):
            failure = TrialFailure(Status.CRASHED if is_lost else Status.WRONG, found)
            is_lost = True  # Otherwise the rest of that report would be blamed on the next config.
        if is_lost:
            self._replace()
        if failure:
            raise failure
        return result

    def close(self, orderly: bool) -> None:
        self._closed = True
        child, seat, self._callers_seat = self._child, self._callers_seat, None
        if seat:
            seat.close()
        if child and orderly and self._is_under_tool:
            child.finish()
            if found := self._finding(child):
                raise ExplorerError(f"the sanitizer found a fault in one of these configs:\n{found}")
        elif child:
            child.kill()

    def _replace(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None

    def _finding(self, child: Child, said_before: str = "") -> str | None:
        if not self._is_under_tool:
            return None
        time.sleep(_TOOL_OUTPUT_DELAY_S)
        return sanitizer.finding(f"{said_before}\n{child.new_output()}")

    def _ready(self) -> Child:
        try:
            if self._child is None:
                self._child, self._opened = self._spawn(), None
                if self._closed:
                    self._child.kill()
                self._child.create(f"{fork_servers.BENCH}:Bench", self._spec)
                if found := self._finding(self._child):  # No config has run yet.
                    raise sanitizer.cannot_check(found)
            if self._opened is None:
                self._opened = self._child.call("open", *self._opening)
        except (ChildDied, ChildTimedOut, TrialFailure, ExplorerError) as error:
            self._replace()
            if self._closed:
                raise CancelledError from None
            if isinstance(error, ExplorerError):
                raise
            cause = error.message if isinstance(error, TrialFailure) else f"it {error}"
            if isinstance(error, ChildTimedOut):
                cause = f"it was still running after {self._spec.timeout_s:g} s"
            raise ExplorerError(_shorten(f"the worker could not prepare the case: {cause}")) from error
        return self._child


def _spawner(spec: DeviceSpec) -> Callable[[], Child]:
    if spec.kind is DeviceKind.EMULATOR:
        return fork_servers.for_emulator(spec.sanitizer is not None).spawn
    if spec.sanitizer:
        return partial(spawn_under, sanitizer.command(spec.sanitizer), sanitizer.ENVIRONMENT | fork_servers.ONE_THREAD)
    return fork_servers.for_gpu().spawn


def _shorten(message: str) -> str:
    return "\n".join([line for line in message.splitlines() if line.strip("= ")][:_MESSAGE_LINES])
