"""One config on one case and device, ready to launch. This is the hot path: every call's host time is spent here."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch

from explorer.backends.cuda import driver
from explorer.backends.cuda.driver import checked
from explorer.build.cache import compiled
from explorer.build.interface import Artifact
from explorer.errors import ExplorerError
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.trial import TrialFailure
from explorer.model.user_code import in_declared_order
from explorer.runtime.choice import Choice
from explorer.runtime.memory import Workspaces
from explorer.torch_internals import current_raw_stream

# Argument buffers are shared, and a call's launches must not interleave with another thread's on one stream.
_locks: dict[int | None, threading.Lock] = defaultdict(threading.Lock)
_artifacts: dict[str | None, Artifact] = {}
# During a trace, this has a function that wraps each new launcher's `enqueue`.
watchers: list[Callable[[Problem, Case, torch.device, Any], Any]] = []
_TOO_MANY_AT_ONCE = ("CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", "CUDA_ERROR_INVALID_CLUSTER_SIZE")


class Launcher:
    """Its program is never closed, because a queued launch or a captured graph may still use it."""

    def __init__(
        self,
        problem: Problem,
        case: Case,
        choice: Choice,
        device: torch.device,
        smaller: Callable[[], Self | None],
    ) -> None:
        """`smaller` gives the launcher that takes over if the driver cannot run all of a launch's blocks at once."""
        self.case, self.choice, self._smaller = case, choice, smaller
        self._names, self._results = tuple(problem.arguments), problem.results
        self._index, self._lock = device.index, _locks[device.index]
        self._context = int(driver.primary_context(device.index)) if device.type == "cuda" else 0
        self._current_context: Any = self._context and driver.api().cuCtxGetCurrent
        build = problem.lower(case, choice.config)
        if build.key not in _artifacts:
            _artifacts[build.key] = compiled(build)
        with self._lock, self._in_context() if self._context else nullcontext():
            program = build.load(_artifacts[build.key], problem, case)
        self._enqueue = watchers[-1](problem, case, device, program.run) if watchers else program.run
        self._workspaces = Workspaces(program.workspaces, device) if program.workspaces else None

    def run(self, *arguments: Any) -> None:
        """Takes every argument in declared order, and trusts each to be like those that this was specialised for."""
        stream = 0
        if self._context:
            if int(self._current_context()[1]) != self._context:  # This thread is new, or another GPU is current.
                with self._in_context():
                    return self.run(*arguments)
            stream = current_raw_stream(self._index)
        named = dict(zip(self._names, arguments))  # noqa: B905 (the keyword would cost a tenth of a microsecond)
        try:
            with self._lock:
                if self._workspaces:
                    returned = self._workspaces.lend(self._enqueue, named, stream)
                else:
                    returned = self._enqueue(named, stream)
        except TrialFailure as failure:
            if failure.message.startswith(_TOO_MANY_AT_ONCE) and (smaller := self._smaller()):
                with self._lock:
                    vars(self).update(vars(smaller))
                return self.run(*arguments)
            raise ExplorerError(f"{self.case}, {self.choice.config}: {failure.message}") from None
        if returned is not None:
            results = in_declared_order(returned, self._results, self.choice.config.variant)
            for name, result in zip(self._results, results, strict=True):
                named[name].copy_(result)

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        cu, context = driver.api(), driver.primary_context(self._index)
        with torch.cuda.device(self._index):
            checked(cu.cuCtxPushCurrent(context))
            try:
                yield
            finally:
                cu.cuCtxPopCurrent()
