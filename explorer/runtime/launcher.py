"""One config on one case and device, ready to launch. This is the hot path: every call's host time is spent here."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from explorer.backends.cuda import driver
from explorer.backends.cuda.driver import checked
from explorer.backends.cuda.nvrtc import Nvrtc
from explorer.backends.cuda.program import CudaProgram, Module
from explorer.backends.cuda.unit import Unit, make_unit
from explorer.build.cache import build_here
from explorer.errors import ExplorerError
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.trial import TrialFailure
from explorer.runtime.choice import Choice
from explorer.runtime.memory import Workspaces

# Argument buffers are shared, and a call's launches must not interleave with another thread's on one stream.
_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
# Never unloaded, because a queued launch or a captured graph may still use them.
_modules: dict[tuple[int, Unit], Module] = {}


class Launcher:
    def __init__(self, problem: Problem, case: Case, choice: Choice) -> None:
        self.case, self.choice = case, choice
        self.plan = problem.plan(case, choice.config)
        self._unit = make_unit(problem.variants[choice.config.variant], case, choice.config, self.plan)
        self._slots = [(name, at, name in problem.tensors) for at, name in enumerate(problem.arguments)]

    def run(self, *arguments: Any) -> None:
        """Takes every argument in declared order, and trusts each to be like those that this was specialised for."""
        raise NotImplementedError

    def _values(self, arguments: tuple[Any, ...]) -> dict[str, int | float]:
        values = {}
        for name, at, is_tensor in self._slots:
            argument = arguments[at]
            values[name] = 0 if argument is None else argument.data_ptr() if is_tensor else argument
        return values

    def _failure(self, failure: TrialFailure) -> ExplorerError:
        return ExplorerError(f"{self.case}, {self.choice.config}: {failure.message}")


class CudaLauncher(Launcher):
    def __init__(self, problem: Problem, case: Case, choice: Choice, index: int) -> None:
        super().__init__(problem, case, choice)
        self._index, self._lock = index, _locks[index]
        self._context = int(driver.primary_context(index))
        self._current_context = driver.api().cuCtxGetCurrent
        # torch.cuda.current_stream() builds an object, which takes longer than the launch.
        self._current_stream = torch._C._cuda_getCurrentRawStream
        self._workspaces = Workspaces(self.plan, torch.device("cuda", index)) if self.plan.workspaces else None
        key = (index, self._unit)
        binary = None if key in _modules else build_here(Nvrtc(), self._unit)
        with self._lock, self._in_context():
            if key not in _modules and binary:
                _modules[key] = Module(binary)
            self._enqueue = CudaProgram(_modules[key], self.plan, case.device).run

    def run(self, *arguments: Any) -> None:
        if int(self._current_context()[1]) != self._context:  # a new thread, or another GPU is current
            with self._in_context():
                return self.run(*arguments)
        values = self._values(arguments)
        stream = self._current_stream(self._index)
        try:
            with self._lock:
                _keep_alive = self._workspaces and self._workspaces.place(values, stream)
                self._enqueue(values, stream)
        except TrialFailure as failure:
            raise self._failure(failure) from None

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        cu, context = driver.api(), driver.primary_context(self._index)
        with torch.cuda.device(self._index):
            checked(cu.cuCtxPushCurrent(context))
            try:
                yield
            finally:
                cu.cuCtxPopCurrent()


class EmulatedLauncher(Launcher):
    def __init__(self, problem: Problem, case: Case, choice: Choice) -> None:
        from explorer.backends.cuda.emulator.program import Emulator
        from explorer.backends.cuda.emulator.toolchain import Gxx

        super().__init__(problem, case, choice)
        self._program = Emulator().load(build_here(Gxx(), self._unit), self.plan)
        self._workspaces = {
            each.name: torch.full([each.nbytes], 0 if each.zeroed else 0xFF, dtype=torch.uint8)
            for each in self.plan.workspaces
        }

    def run(self, *arguments: Any) -> None:
        try:
            with _locks[-1]:
                addresses = {name: memory.data_ptr() for name, memory in self._workspaces.items()}
                self._program.run(self._values(arguments) | addresses)
        except TrialFailure as failure:
            raise self._failure(failure) from None
