"""The sweep's end of the worker. A crash or a hang becomes a trial's status, and the next call gets a new worker."""

import time
from concurrent.futures import CancelledError
from typing import Any

from explorer.errors import ExplorerError
from explorer.measure.backends import BENCH, Backend
from explorer.model.trial import Status, TrialFailure
from explorer.processes import Child, ChildDied, ChildTimedOut

_MESSAGE_LINES = 12
_TOOL_OUTPUT_DELAY_S = 0.03  # a sanitizer prints from another process


class WorkerHandle:
    def __init__(self, backend: Backend, timeout_s: float) -> None:
        self._backend = backend
        self._timeout_s = timeout_s
        self._child: Child | None = None
        self._opening: tuple[Any, ...] = ()
        self._inputs: list[str] | None = None
        self._closed = False

    def open(self, *opening: Any) -> list[str]:
        self._opening, self._inputs = (*opening, self._timeout_s), None
        return self.input_names()

    def input_names(self) -> list[str]:
        self._ready()
        assert self._inputs is not None
        return self._inputs

    def call(self, method: str, *args: Any) -> Any:
        """Raises TrialFailure."""
        child = self._ready()
        failure = None
        try:
            result = child.call(method, *args)
        except TrialFailure as raised:
            failure = raised
        except ChildTimedOut:
            failure = TrialFailure(Status.TIMEOUT, f"still running after {self._timeout_s:g} s")
        except ChildDied as death:
            if self._closed:
                raise CancelledError from None
            failure = TrialFailure(Status.CRASHED, _shorten(f"the worker {death}"))
        is_lost = failure is not None and failure.status in (Status.CRASHED, Status.TIMEOUT)
        if found := self._finding(child, said_before=failure.message if failure else ""):
            failure = TrialFailure(Status.CRASHED if is_lost else Status.WRONG, found)
            is_lost = True  # so that the rest of that report is not laid on the next config
        if is_lost:
            self.replace()
        if failure:
            raise failure
        return result

    def replace(self) -> None:
        """The next call gets a new worker."""
        if self._child:
            self._child.kill()
        self._child = None

    def close(self, orderly: bool) -> None:
        self._closed = True
        child = self._child
        if child and orderly and self._backend.finding:
            child.finish()
            if found := self._finding(child):
                raise ExplorerError(f"the sanitizer found a fault in one of these configs:\n{found}")
        elif child:
            child.kill()

    def _finding(self, child: Child, said_before: str = "") -> str | None:
        if self._backend.finding is None:
            return None
        time.sleep(_TOOL_OUTPUT_DELAY_S)
        return self._backend.finding(f"{said_before}\n{child.new_output()}")

    def _ready(self) -> Child:
        backend = self._backend
        try:
            if self._child is None:
                self._child, self._inputs = backend.spawn(), None
                if self._closed:
                    self._child.kill()
                self._child.create(f"{BENCH}:Bench", backend.executor, backend.executor_arguments, backend.sanitized)
            if self._inputs is None:
                self._inputs = self._child.call("open", *self._opening)
        except (ChildDied, TrialFailure, ExplorerError) as error:
            self.replace()
            if self._closed:
                raise CancelledError from None
            if isinstance(error, ExplorerError):
                raise
            cause = error.message if isinstance(error, TrialFailure) else f"it {error}"
            raise ExplorerError(_shorten(f"the worker could not prepare the case: {cause}")) from None
        return self._child


def _shorten(message: str) -> str:
    return "\n".join([line for line in message.splitlines() if line.strip("= ")][:_MESSAGE_LINES])
