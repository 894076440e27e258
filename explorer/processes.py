"""Child processes that can be killed and replaced, never import the caller's main module, and die with their parent.

`multiprocessing` starts every child by importing the main module, which runs an unguarded script again."""

import gc
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NoReturn

from explorer.errors import ExplorerError, machine_error

_parent: Connection | None = None  # It is set only in a child.
_limit_s: float | None = None
_servers: dict[object, "ForkServer"] = {}


class ChildDied(Exception):
    """Its text says how the child ended, and the last of what it wrote to standard error."""

    @property
    def is_from_outside(self) -> bool:
        """No fault in a program raises these signals. The kernel sends the first when memory runs out."""
        return str(self).startswith(("was killed by SIGKILL", "was killed by SIGTERM", "was killed by SIGHUP"))


class ChildTimedOut(Exception):
    pass


class Child:
    """A process that holds one object, whose methods `call` runs. One thread calls; any thread may `kill`."""

    def __init__(self, channel: socket.socket, log: IO[bytes], pid: int, wait: Callable[[], int]) -> None:
        self.pid = pid
        self._connection = Connection(channel.detach())
        self._log = log
        self._log_read = 0
        self._wait = wait
        self._exit_code: int | None = None
        self._ending = threading.Lock()

    def create(self, factory: str, *args: Any) -> None:
        """Makes the object, from `module:name`."""
        self.call(factory, *args)

    def call(self, method: str, *args: Any) -> Any:
        limit = None
        try:
            self._connection.send((method, args))
            while True:
                if not self._connection.poll(limit):
                    self.kill()
                    raise ChildTimedOut
                kind, payload = self._connection.recv()
                if kind != "deadline":
                    break
                limit = payload
        except (EOFError, OSError):
            code = self.kill()
            ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            raise ChildDied(f"{ending}\n{self.new_output()}".strip()) from None
        if kind == "raise":
            raise payload
        return payload

    def new_output(self) -> str:
        text = os.pread(self._log.fileno(), 1 << 20, self._log_read)
        self._log_read += len(text)
        return text.decode(errors="replace")

    def finish(self) -> None:
        """Lets the process exit by itself, so that a tool wrapped around it can print its report."""
        with suppress(OSError):
            self._connection.send(None)
        with self._ending:
            if self._exit_code is None:
                self._exit_code = self._wait()

    def kill(self) -> int:
        self.begin_killing()
        with self._ending:
            if self._exit_code is None:
                self._exit_code = self._wait()
            return self._exit_code

    def begin_killing(self) -> None:
        """A process takes tens of milliseconds to end, so several are best told before any is waited for."""
        with self._ending:
            if self._exit_code is None:
                for send in (os.killpg, os.kill):  # A fresh fork may not lead its group yet.
                    with suppress(ProcessLookupError):
                        send(self.pid, signal.SIGKILL)


class ForkServer:
    """Imports the slow modules once. A child forked from it is ready in milliseconds."""

    def __init__(self, preload: Sequence[str], environment: Mapping[str, str]) -> None:
        self._channel, theirs = socket.socketpair()
        self._connection = Connection(os.dup(self._channel.fileno()))
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the server)
        self._environment = environment
        self.process = _start([], "_serve_forks", theirs, preload, environment, None, self._log)

    def spawn(self) -> Child:
        ours, theirs = socket.socketpair()
        log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the child)
        with self._lock, theirs:
            try:
                self._connection.send(("fork", (Path.cwd(), {**os.environ, **self._environment}, _import_path())))
                self._connection.recv()  # It has read that message, so the descriptors cannot be taken for part of it.
                socket.send_fds(self._channel, [b"\0"], [theirs.fileno(), log.fileno()])
                pid = self._connection.recv()
            except (EOFError, OSError):
                output = os.pread(self._log.fileno(), 1 << 16, 0).decode(errors="replace").strip()
                raise ExplorerError(f"a helper process could not start: {output or 'it was killed'}") from None
        return Child(ours, log, pid, lambda: self._wait(pid))

    def _wait(self, pid: int) -> int:
        with self._lock:
            try:
                self._connection.send(("wait", pid))
                return self._connection.recv()
            except (EOFError, OSError):
                return -signal.SIGKILL


def fork_server(*preload: str, **environment: str) -> ForkServer:
    """The server for these modules. It stays for this process's later sweeps, and never touches a GPU."""
    key = (preload, tuple(environment.items()))
    if key not in _servers or _servers[key].process.poll() is not None:
        _servers[key] = ForkServer(preload, environment)
    return _servers[key]


def spawn_under(tool: Sequence[str], environment: Mapping[str, str]) -> Child:
    """A child that runs under a tool such as compute-sanitizer, whose output comes through `new_output`."""
    ours, theirs = socket.socketpair()
    log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the child)
    process = _start(tool, "_serve_calls", theirs, [], environment, log, log)
    return Child(ours, log, process.pid, process.wait)


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """In a child: the parent kills this process unless the block ends in time. An outer limit then starts afresh."""
    global _limit_s
    outer, _limit_s = _limit_s, seconds
    if _parent:
        _parent.send(("deadline", seconds))
    try:
        yield
    finally:
        _limit_s = outer
        if _parent:
            _parent.send(("deadline", outer))


def _import_path() -> list[str]:
    return list(dict.fromkeys([*(str(Path(each).absolute()) for each in sys.path), str(Path(__file__).parent.parent)]))


def _start(
    tool: Sequence[str],
    entry: str,
    channel: socket.socket,
    preload: Sequence[str],
    environment: Mapping[str, str],
    stdout: IO[bytes] | None,
    stderr: IO[bytes],
) -> subprocess.Popen[bytes]:
    program = f"from explorer.processes import {entry}; {entry}({channel.fileno()}, *{list(preload)!r})"
    with channel:
        return subprocess.Popen(
            [*tool, sys.executable, "-P", "-c", program],
            pass_fds=[channel.fileno()],
            env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(_import_path())},
            stdin=subprocess.DEVNULL,
            stdout=stdout or 2,  # A kernel's printf reaches the user, but never the data on standard output.
            stderr=stderr,
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )


def _serve_forks(descriptor: int, *preload: str) -> NoReturn:
    gc.disable()  # Imports are never freed, and a child that searched them for cycles would copy every page.
    for module in preload:
        import_module(module)
    gc.freeze()
    gc.enable()
    channel = socket.socket(fileno=descriptor)
    connection = Connection(os.dup(descriptor))
    with suppress(EOFError, OSError):
        while True:
            request, detail = connection.recv()
            if request == "wait":
                connection.send(os.waitstatus_to_exitcode(os.waitpid(detail, 0)[1]))
                continue
            connection.send(None)
            _, (theirs, log), _, _ = socket.recv_fds(channel, 1, 2)
            if (pid := os.fork()) == 0:
                channel.close()
                connection.close()
                os.setsid()
                os.dup2(log, 2)
                folder, environment, sys.path[:] = detail
                os.chdir(folder)
                os.environ.clear()
                os.environ.update(environment)
                _serve_calls(theirs)
            os.close(theirs)
            os.close(log)
            connection.send(pid)
    os._exit(0)


def _serve_calls(descriptor: int) -> NoReturn:
    global _parent
    _parent = Connection(descriptor)
    threading.Thread(target=_die_with_parent, args=[descriptor], daemon=True).start()
    served = None
    try:
        while request := _parent.recv():
            name, args = request
            try:
                if served is None:
                    served, result = pkgutil.resolve_name(name)(*args), None
                else:
                    result = getattr(served, name)(*args)
                reply: tuple[str, object] = ("return", result)
            except Exception as error:
                # Only our own errors are sent as they are: unpickling torch's would import it in the parent.
                is_ours = type(error).__module__.startswith("explorer.")
                unexpected = RuntimeError(f"in a child process:\n{traceback.format_exc()}")
                reply = ("raise", error if is_ours else machine_error(error) or unexpected)
            sys.stdout.flush()
            _parent.send(reply)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _die_with_parent(descriptor: int) -> None:
    hangup = select.poll()
    hangup.register(descriptor, select.POLLHUP)
    hangup.poll()
    os.killpg(0, signal.SIGKILL)
