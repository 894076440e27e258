"""`explorer.trace`: the cases that a program runs, with their counts and GPU times."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from explorer.acceleration import aten
from explorer.acceleration.gpu_times import LABEL, gpu_times_us
from explorer.acceleration.overrides import Arguments, Keywords, Override, overriding
from explorer.acceleration.plan import Tally, TracedPlan, file_of, require_replaceable
from explorer.catalog import definition_of
from explorer.errors import ExplorerError, Unavailable
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.paths import write_atomically
from explorer.runtime import launcher
from explorer.runtime.choice import forget_choices
from explorer.runtime.kernel import is_emulating, kernel
from explorer.torch_internals import is_in_backward, profiled_events, profiled_range

# A profile grows without end, so a long program is sampled from its start. Its first calls wait for compilers.
MOST_CALLS, MOST_SECONDS, _WARM_CALLS = 20_000, 60, 100


@contextmanager
def trace(path: str | os.PathLike[str] = "plan.toml", *, quiet: bool = False) -> Iterator[None]:
    """Writes a plan of what runs inside, even if that ends with an error or with Ctrl-C."""
    plan_path = Path(path).expanduser().absolute()  # The program may change the current folder.
    require_replaceable(plan_path)
    if not (is_emulating() or torch.cuda.is_available()):
        raise Unavailable("a trace measures a program on a GPU, and torch finds none")
    recorder, is_whole = _Recorder(), False
    try:
        with recorder.recording():
            yield
            is_whole = True
    except SystemExit as leaving:
        is_whole = not leaving.code
        raise
    finally:
        if is_whole or recorder.tallies:  # A program that failed at its start must not cost an earlier plan.
            plan = recorder.plan()
            write_atomically(plan_path, plan.text(plan_path.parent).encode())
            if not quiet:
                print(f"{plan.summary()}\nplan: {path}", file=sys.stderr)


class _Recorder:
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}  # The key is the label of its calls in the profile.
        self._labels: dict[object, str] = {}
        self._profile = profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (not is_emulating())])
        self._profiling, self._thread = ExitStack(), threading.get_ident()
        self._is_on, self._is_cut_short, self._calls, self._ends_at = False, False, 0, float("inf")

    @contextmanager
    def recording(self) -> Iterator[None]:
        launcher.watchers.append(self._watch_launches)
        forget_choices()  # Each launcher is then made again, with the watcher and afterwards without.
        try:
            with overriding(aten.OPS, self._watch_op), self._profiling:
                with warnings.catch_warnings(action="ignore"):  # torch warns of schedules, and this has none.
                    self._profiling.enter_context(self._profile)
                self._is_on = True
                yield
        finally:
            self._is_on = False
            launcher.watchers.remove(self._watch_launches)
            forget_choices()

    def plan(self) -> TracedPlan:
        times_us = gpu_times_us(profiled_events(self._profile))
        if self.tallies and not times_us:
            raise ExplorerError("torch's profiler saw nothing on the GPU: is another profiler or a debugger attached?")
        tallies = [replace(each, gpu_us=times_us.pop(label, 0)) for label, each in self.tallies.items() if each.count]
        return TracedPlan(tallies, times_us, self._is_cut_short)

    def _watch_op(self, op: str, arguments: Arguments, keywords: Keywords) -> Override | None:
        if not (found := aten.read(op, arguments, keywords)):
            return lambda by_torch, *_: self._run("", by_torch)
        served, case = found
        label = self._label(kernel(served.problem).problem, case, arguments[0].device, f"aten::{op.partition('.')[0]}")
        return lambda by_torch, *_: self._run(label, by_torch)

    def _watch_launches(self, problem: Problem, case: Case, device: torch.device, enqueue: Any) -> Any:
        label = self._label(problem, replace(case, bound={}), device, "")
        return lambda *arguments: self._run(label, lambda: enqueue(*arguments))

    def _label(self, problem: Problem, case: Case, device: torch.device, replaces: str) -> str:
        key = definition_of(problem), case.identity
        label = self._labels.setdefault(key, f"{LABEL}{len(self._labels)}")
        self.tallies.setdefault(label, Tally(problem, case, device, replaces, file_of(problem)))
        return label

    def _run(self, label: str, call: Callable[[], Any]) -> Any:
        if self._is_on:
            self._calls += 1
            if self._calls == _WARM_CALLS:
                self._ends_at = time.monotonic() + MOST_SECONDS
            if (self._calls > MOST_CALLS or time.monotonic() > self._ends_at) and self._can_stop():
                self._is_on, self._is_cut_short = False, True
                self._profiling.close()
        if not (self._is_on and label):
            return call()
        self.tallies[label].count += 1
        with profiled_range(label):
            return call()

    def _can_stop(self) -> bool:
        """The profiler belongs to its thread, and waits for the GPU when it stops."""
        is_capturing = not is_emulating() and torch.cuda.is_current_stream_capturing()
        return threading.get_ident() == self._thread and not (is_capturing or is_in_backward())
