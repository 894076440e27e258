"""Trials that really run, on a GPU or on the emulator: a compile pool feeding one worker."""

import functools
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from itertools import islice
from typing import Any

from explorer.backends.cuda.binary import Binary
from explorer.backends.cuda.unit import make_unit
from explorer.build.pool import CompilePool
from explorer.catalog import Bundle
from explorer.errors import ExplorerError, InputError
from explorer.measure.backends import Backend
from explorer.measure.device import Conditions, Stage
from explorer.measure.outside import OutsideRival
from explorer.measure.worker_handle import WorkerHandle
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.dtypes import DTYPES
from explorer.model.fingerprint import variant_digests
from explorer.model.plan import MAX_ALIGNMENT, Plan
from explorer.model.problem import Problem
from explorer.model.trial import PLAIN_READ, Outcome, Status, TrialFailure

Compiling = tuple[Future[Binary], Plan]
_AHEAD_FOR_EACH_COMPILER = 16  # about a second's work


class LiveDevice:
    def __init__(self, backend: Backend, cache: str, timeout_s: float, against: Sequence[OutsideRival] = ()) -> None:
        self._against = {rival.name: rival for rival in against}
        self.hardware = backend.hardware
        self._pool = CompilePool(backend.toolchain)
        for unit in backend.own_units:
            self._pool.submit(unit)
        self._setting = Conditions(self.hardware.name, cache, backend.driver, self._pool.identity, version("torch"))
        self._worker = WorkerHandle(backend, timeout_s)
        self._lane = ThreadPoolExecutor(1, thread_name_prefix="device")  # every call to the worker goes through it
        self.depth = self._pool.size + 4
        self.greatest_depth = 128 * self._pool.size
        self.best_us: float | None = None
        self._digests = functools.cache(variant_digests)

    def stage(self, problem: Problem, case: Case) -> Stage:
        bound = problem.bind(case, self.hardware)
        # A result is held twice, as written and as expected, and an in-place one also as it was before.
        needed = sum(tensor.nbytes(case) * (tensor.reads + 2 * tensor.writes) for tensor in problem.tensors.values())
        if needed > self.hardware.memory_bytes:
            sizes = f"{needed / 1e9:,.1f} GB, and {self.hardware.name} has {self.hardware.memory_bytes / 1e9:,.1f} GB"
            raise InputError(f"{case} needs {sizes}")
        return Stage(self._setting, problem.space(bound), self._digests(problem), self.hardware)

    def compile_ahead(self, problem: Problem, case: Case, configs: Iterable[Config]) -> None:
        """Starts on the first few of these, which will be submitted later."""
        bound = problem.bind(case, self.hardware)
        for config in islice(configs, _AHEAD_FOR_EACH_COMPILER * self._pool.size):
            self._compile(problem, bound, config)

    def open(self, problem: Problem, case: Case, seed: int) -> None:
        self._problem, self._case, self.best_us = problem, case, None
        self._bound = problem.bind(case, self.hardware)
        self._opened = self._lane.submit(self._worker.open, Bundle.of(problem), case, seed)

    def submit(self, config: Config) -> Future[Outcome]:
        outcome: Future[Outcome] = Future()
        compiling = self._compile(self._problem, self._bound, config)

        def enqueue(_: object) -> None:
            with suppress(RuntimeError):  # closed meanwhile
                self._lane.submit(self._run_trial, outcome, compiling, self._opened)

        compiling[0].add_done_callback(enqueue)
        return outcome

    def verify(self, configs: Sequence[Config]) -> dict[Config, Outcome]:
        aligned = {config: self._compile(self._problem, self._bound, config) for config in configs}
        itemsizes = {name: DTYPES[tensor.dtype(self._case)].size for name, tensor in self._problem.tensors.items()}
        off_alignment = self._problem.bind(self._case, self.hardware, itemsizes)
        shifted = {
            config: self._compile(self._problem, off_alignment, config)
            for config in configs
            if self._problem.variants[config.variant].alignment < MAX_ALIGNMENT
            and self._problem.why_illegal(off_alignment, config) is None
        }
        outcomes = dict.fromkeys(configs, Outcome(Status.OK))
        names = self._opened.result()
        passes = [*((name, aligned) for name in names), (names[0], shifted)]  # a huge set is made again for each
        for inputs, group in passes:
            for config, compiling in group.items():
                if outcomes[config].status.is_right:
                    call = self._lane.submit(self._attempt, "check", compiling, inputs, group is shifted)
                    outcomes[config] = call.result()
        return outcomes

    def read_us(self) -> float | None:
        return self.race([PLAIN_READ], 0, 5, 5)[0].time_us if PLAIN_READ in self._call("rival_names") else None

    def rivals(self) -> dict[str, Outcome | str]:
        found: dict[str, Outcome | str] = {}
        for name in [*self._call("rival_names"), *self._against]:
            try:
                found[name] = self._call("check_rival", self._against.get(name, name))
            except TrialFailure as failure:
                found[name] = Outcome(failure.status, failure.message)
        return found

    def race(self, entrants: Sequence[Config | str], seconds: float, least: int, most: int) -> list[Outcome]:
        def run(some: Sequence[Config | str], *rounds: float) -> list[Outcome]:
            return self._call("race", self._for_worker(some), *rounds) if some else []

        outcomes: dict[Config | str, Outcome] = {}
        try:
            return run(entrants, seconds, least, most)
        except TrialFailure:
            for entrant in entrants:  # one of them fails only now and then: find which
                try:
                    run([entrant], seconds, least, most)
                except TrialFailure as failure:
                    outcomes[entrant] = Outcome(failure.status, failure.message)
        survivors = [entrant for entrant in entrants if entrant not in outcomes]
        try:
            outcomes |= zip(survivors, run(survivors, seconds, least, most), strict=True)
        except TrialFailure as failure:
            raise ExplorerError(
                f"the run-off failed twice, though each entrant runs alone: {failure.message}"
            ) from None
        return [outcomes[entrant] for entrant in entrants]

    def close(self) -> None:
        self._lane.shutdown(wait=False, cancel_futures=True)
        self._pool.close()
        self._worker.close(orderly=sys.exception() is None)

    def _for_worker(self, entrants: Sequence[Config | str]) -> list[Any]:
        compiling = {
            each: self._compile(self._problem, self._bound, each) for each in entrants if isinstance(each, Config)
        }
        return [
            self._against.get(each, each)
            if isinstance(each, str)
            else (compiling[each][0].result(), compiling[each][1])
            for each in entrants
        ]

    def _compile(self, problem: Problem, bound: Case, config: Config) -> Compiling:
        plan = problem.plan(bound, config)
        return self._pool.submit(make_unit(problem.variants[config.variant], bound, config, plan)), plan

    def _call(self, method: str, *args: Any) -> Any:
        self._opened.result()
        return self._lane.submit(self._worker.call, method, *args).result()

    def _run_trial(self, outcome: Future[Outcome], compiling: Compiling, opened: Future[list[str]]) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                opened.result()
                outcome.set_result(self._attempt("trial", compiling, self.best_us))
            except Exception as error:
                outcome.set_exception(error)

    def _attempt(self, method: str, compiling: Compiling, *args: Any) -> Outcome:
        binary, plan = None, compiling[1]
        try:
            binary = compiling[0].result()
            outcome = self._worker.call(method, binary, plan, *args)
        except TrialFailure as failure:
            outcome = Outcome(failure.status, failure.message)
        if binary:
            outcome.registers, outcome.spill_bytes = binary.registers, binary.spill_bytes
            outcome.shared_bytes = binary.static_shared_bytes + max((each.shared for each in plan.launches), default=0)
            outcome.compile_ms = binary.compile_ms
        return outcome
