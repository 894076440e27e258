"""How a running task reaches the sweep that sent it: through Dask's queues, so only the scheduler need be reachable."""

import pickle
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Queue, get_client, get_worker

_PATIENCE_SECONDS = 1.0


class TaskCancelled(Exception):
    """The sweep no longer wants this task: it was stopped, or has died."""


@dataclass(frozen=True)
class Message:
    task: str
    attempt: str  # Dask runs a task again when its worker dies. This also names the queue for the answer.
    subject: str
    details: tuple[Any, ...]


class TaskChannel:
    """The task's end of the channel."""

    def __init__(self, sweep_queue: str, task: str) -> None:
        self._task, self._attempt = task, f"explorer-{uuid.uuid4().hex}"
        self._worker, client = get_worker(), get_client()
        self._out, self._in = Queue(sweep_queue, client), Queue(self._attempt, client)

    def tell(self, subject: str, *details: Any) -> None:
        """When it returns, the scheduler has the message, whatever then becomes of this worker."""
        self.require_wanted()
        self._out.put(pickle.dumps(Message(self._task, self._attempt, subject, details)))

    def ask(self, subject: str, *details: Any) -> Any:
        self.tell(subject, *details)
        while True:
            with suppress(TimeoutError):
                return pickle.loads(self._in.get(timeout=_PATIENCE_SECONDS))
            self.require_wanted()

    def require_wanted(self) -> None:
        """Dask cannot interrupt a task's thread, and only marks it."""
        state = self._worker.state.tasks.get(self._task)
        if state is None or state.state == "cancelled":
            raise TaskCancelled

    def close(self) -> None:
        self._out.close()
        self._in.close()


class SweepChannel:
    """The sweep's end of the channel. `deliver` gets each Message, or the exception that ended the connection."""

    def __init__(self, client: Client, deliver: Callable[[Message | Exception], None]) -> None:
        self.name = f"explorer-{uuid.uuid4().hex}"
        self._client, self._queue = client, Queue(self.name, client)
        self._thread = threading.Thread(target=self._listen, args=[deliver], daemon=True)
        self._thread.start()

    def answer(self, message: Message, value: Any) -> None:
        queue = Queue(message.attempt, self._client)
        queue.put(pickle.dumps(value))
        queue.close()

    def close(self) -> None:
        """Delivers what has reached the scheduler so far."""
        if self._thread.is_alive() and self._client.status == "running":
            with suppress(OSError):
                self._queue.put(b"")
                self._thread.join(5 * _PATIENCE_SECONDS)
                self._queue.close()

    def _listen(self, deliver: Callable[[Message | Exception], None]) -> None:
        try:
            while content := self._queue.get():
                deliver(pickle.loads(content))
        except Exception as error:
            deliver(error)
