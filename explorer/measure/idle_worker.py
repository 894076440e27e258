"""The worker between two sweeps of one process. It keeps its CUDA context, its loaded kernels and maybe its inputs."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from explorer.measure.device import DeviceSpec
from explorer.processes import Child, ChildDied

IDLE_SECONDS = 60
MOST_IDLE_BYTES = 1 << 30


class _Waiting(NamedTuple):
    child: Child
    surroundings: tuple[object, ...]
    state: Any


_waiting: list[_Waiting] = []  # It holds at most one.
_lock = threading.Lock()
_is_held = False


def keep(child: Child, spec: DeviceSpec, state: Any, nbytes: int) -> None:
    """`state` says what the worker has open, and `nbytes` how large that is. The caller's own work needs the GPU's
    memory too, so large inputs are freed, and the worker ends if no sweep comes."""
    with suppress(ChildDied):
        if nbytes > MOST_IDLE_BYTES and not _is_held:
            state = child.call("release")
        child.call("has_stale_modules")  # This notes the modules as they are now.
        with _lock:
            _end(*_waiting)
            _waiting.append(waiting := _Waiting(child, _surroundings(spec), state))
        if not _is_held:
            timer = threading.Timer(IDLE_SECONDS, _end_if_waiting, [waiting])
            timer.daemon = True
            timer.start()


def take(spec: DeviceSpec) -> tuple[Child | None, Any]:
    """The waiting worker and its state, if a new worker would be no different."""
    with _lock:
        for waiting in list(_waiting):
            with suppress(ChildDied):
                if waiting.surroundings == _surroundings(spec) and not waiting.child.call("has_stale_modules"):
                    _waiting.clear()
                    return waiting.child, waiting.state
            _end(waiting)
    return None, None


@contextmanager
def held() -> Iterator[None]:
    """In this block, the worker waits for as long as it takes, with inputs of any size."""
    global _is_held
    _is_held = True
    try:
        yield
    finally:
        _is_held = False
        with _lock:
            _end(*_waiting)


def _surroundings(spec: DeviceSpec) -> tuple[object, ...]:
    return (
        replace(spec, most_compilers=None, compiler_modules=()),
        os.getpid(),
        Path.cwd(),
        dict(os.environ),
        list(sys.path),
    )


def _end_if_waiting(waiting: _Waiting) -> None:
    with _lock:
        _end(*(each for each in _waiting if each is waiting))


def _end(*ending: _Waiting) -> None:
    for waiting in ending:
        waiting.child.kill()
        _waiting.clear()
