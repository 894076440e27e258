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
    """`state` says what the worker has open, if that can serve again, and `nbytes` how large it is. The caller
    needs the GPU's memory too, so large inputs are freed, and the worker ends if no sweep comes."""
    with suppress(ChildDied):
        if state is None or (nbytes > MOST_IDLE_BYTES and not _is_held):
            state = child.call("release")
        child.call("has_stale_modules")  # This notes the modules as they are now.
        end()
        _waiting.append(waiting := _Waiting(child, _surroundings(spec), state))
        if not _is_held:
            timer = threading.Timer(IDLE_SECONDS, end, [waiting])
            timer.daemon = True
            timer.start()


def take(spec: DeviceSpec) -> tuple[Child | None, Any]:
    """The waiting worker and its state, if a new worker would be no different."""
    with _lock, suppress(ChildDied):
        for child, surroundings, state in _waiting:
            if surroundings == _surroundings(spec) and not child.call("has_stale_modules"):
                _waiting.clear()
                return child, state
    end()
    return None, None


def end(only: _Waiting | None = None) -> None:
    with _lock:
        while _waiting and (only is None or _waiting[0] is only):
            _waiting.pop().child.kill()


@contextmanager
def held() -> Iterator[None]:
    """In this block, the worker waits for as long as it takes, with inputs of any size."""
    global _is_held
    _is_held = True
    try:
        yield
    finally:
        _is_held = False
        end()


def _surroundings(spec: DeviceSpec) -> tuple[object, ...]:
    return (
        replace(spec, most_compilers=None, compiler_modules=()),
        os.getpid(),
        Path.cwd(),
        dict(os.environ),
        list(sys.path),
    )
