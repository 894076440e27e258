"""Trials that really run, on a GPU or on the emulator: a compile pool feeding one worker."""

import functools
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from itertools import islice
from typing import Any

from explorer.backends.cuda import driver
from explorer.build.interface import Build
from explorer.build.pool import CompilePool
from explorer.catalog import PackedProblem
from explorer.errors import ExplorerError, InputError, Unavailable
from explorer.measure.device import Conditions, Device, DeviceSpec, Setup
from explorer.measure.gpu.timing_kernels import timing_build
from explorer.measure.input_sets import TIMED, InputSet, SetNames
from explorer.measure.rivals import rivals_of
from explorer.measure.worker_handle import WorkerHandle
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.dtypes import DTYPES
from explorer.model.fingerprint import problem_digest, variant_digests
from explorer.model.goal import BURST, Goal
from explorer.model.hardware import EMULATED, DeviceKind, host_memory_bytes
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import Problem
from explorer.model.trial import FLOORS, PLAIN_READ, Outcome, Status, TrialFailure

_AHEAD_FOR_EACH_COMPILER = 16  # That is about a second's work.


class LiveDevice(Device):
    def __init__(self, spec: DeviceSpec, against: Mapping[str, Build], keeps_worker: bool = False) -> None:
        self._spec, self._against, self.has_against = spec, against, bool(against)
        self._worker = WorkerHandle(spec)  # It starts first, since its import of torch is the longest wait.
        self.hardware = driver.describe(spec.index) if spec.kind is DeviceKind.GPU else EMULATED
        self._pool = CompilePool(*spec.compiler_modules, size=spec.most_compilers)
        self._driver = ""
        if spec.kind is DeviceKind.GPU:
            from explorer.measure.gpu.monitor import driver_version

            self._pool.submit(timing_build(self.hardware))
            self._driver = driver_version()
        self._lane = ThreadPoolExecutor(1, thread_name_prefix="device")  # Every call to the worker goes through it.
        self.depth, self.greatest_depth = self._pool.size + 4, 128 * self._pool.size
        self.best_us: float | None = None
        self._keeps_worker, self._open_bytes = keeps_worker, 0
        self._versions = functools.cache(self._read_variants)

    def set_up(self, problem: Problem, case: Case) -> Setup:
        bound = problem.bind(case, self.hardware)
        # A result is held twice, as written and as expected, and an in-place one also as it was before.
        needed = sum(tensor.nbytes(case) * (tensor.reads + 2 * tensor.writes) for tensor in problem.tensors.values())
        held = self.hardware.memory_bytes if self._spec.kind is DeviceKind.GPU else host_memory_bytes()
        if needed > held:
            sizes = f"{needed / 1e9:,.1f} GB, and {self.hardware.name} has {held / 1e9:,.1f} GB"
            raise InputError(f"{case} needs {sizes}")
        conditions, digests = self._versions(problem)
        return Setup(conditions, problem.space(bound), digests, self.hardware)

    def compile_ahead(self, problem: Problem, case: Case, configs: Iterable[Config]) -> None:
        bound = problem.bind(case, self.hardware)
        for config in islice(configs, _AHEAD_FOR_EACH_COMPILER * self._pool.size):
            self._pool.submit(problem.lower(bound, config, bool(self._spec.sanitizer)))

    def open(self, problem: Problem, case: Case, seed: int, goal: Goal = BURST, stand_in: Config | None = None) -> None:
        self._problem, self._case, self.best_us = problem, case, None
        self._bound = problem.bind(case, self.hardware)
        self._rivals = {**rivals_of(problem, case, self._spec.kind), **self._against}
        is_general = all(variant.is_general for variant in problem.variants.values())
        compiling = None
        if problem.checked_against:  # The worker then finds it in the cache.
            stand_in = stand_in and problem.stand_in(self._bound, elected=stand_in)
            compiling = self._pool.submit(self._build(stand_in or problem.stand_in(self._bound)))
        packed = PackedProblem.of(problem)  # It comes last, since a variant may carry the builds lowered so far.
        self._open_bytes = sum(tensor.nbytes(case) for tensor in problem.tensors.values())
        is_plain = self._keeps_worker and not (problem.checked_against or goal.is_sustained)
        opening = (packed, case, seed, is_general, goal, stand_in)
        self._opened = self._lane.submit(self._open, compiling, opening, is_plain and problem_digest(problem))

    def submit(self, config: Config) -> Future[Outcome]:
        outcome: Future[Outcome] = Future()
        build, opened = self._build(config), self._opened
        compiling = self._pool.submit(build)
        if build.group is not None:  # Each compiler then takes two builds at once.
            self.depth = 2 * self._pool.size + 4

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    result = self._attempt("trial", build, compiling, opened.result().resident, self.best_us)
                    if result.status is Status.UNAVAILABLE:
                        raise Unavailable(f"{config}: {result.message}")
                    outcome.set_result(result)
                except Exception as error:
                    outcome.set_exception(error)

        def enqueue(_: object) -> None:
            with suppress(RuntimeError):  # The device has been closed meanwhile.
                self._lane.submit(run)

        compiling.add_done_callback(enqueue)
        return outcome

    def verify(self, configs: Sequence[Config]) -> dict[Config, Outcome]:
        aligned = {config: self._build(config) for config in configs}
        itemsizes = {name: DTYPES[tensor.dtype(self._case)].size for name, tensor in self._problem.tensors.items()}
        off_alignment = self._problem.bind(self._case, self.hardware, itemsizes)
        shiftable = [each for each in configs if self._problem.variants[each.variant].alignment < MAX_ALIGNMENT]
        others = [(InputSet(shifted=True), self._legal_builds(shiftable, off_alignment))]
        for other in self._problem.in_other_layouts(self._case):
            others.append((InputSet(case=other), self._legal_builds(configs, self._problem.bind(other, self.hardware))))
        for builds in (aligned, *(builds for _, builds in others)):
            for build in builds.values():
                self._pool.submit(build)
        passes = [*((InputSet(name), aligned) for name in self._opened.result().every), *others]
        outcomes = dict.fromkeys(configs, Outcome(Status.OK))
        for together in _by_process(aligned):
            for inputs, builds in passes:  # This loop is the outer one, since a huge input set is slow to make.
                for config in together:
                    if config in builds and outcomes[config].status.is_right:
                        outcomes[config] = self._check(builds[config], inputs) or outcomes[config]
        return outcomes

    def probe(self, config: Config, other: Case) -> Outcome | None:
        build, outcome = self._build(config, self._problem.bind(other, self.hardware)), None
        for name in self._opened.result().every[:2]:
            if outcome is None or outcome.status.is_right:
                outcome = self._check(build, InputSet(name, case=other)) or outcome
        return outcome

    def read_us(self) -> float | None:
        return self.race([PLAIN_READ], 0, 5, 5)[0].time_us if PLAIN_READ in self._rivals else None

    def rivals(self) -> dict[str, Outcome]:
        problem, outcomes = self._problem, dict.fromkeys(self._rivals, Outcome(Status.OK))
        for inputs in self._opened.result().for_rivals:
            for name, build in self._rivals.items():
                is_own = name not in self._against and problem.rivals.get(name, problem.reference) is problem.reference
                if name not in FLOORS and (inputs == TIMED or not is_own) and outcomes[name].status.is_right:
                    outcomes[name] = self._check(build, InputSet(inputs)) or outcomes[name]
        return outcomes

    def race(
        self, entrants: Sequence[Config | str], seconds: float, least: int, most: int, recheck: bool = False
    ) -> list[Outcome]:
        builds = {each: self._rivals[each] if isinstance(each, str) else self._build(each) for each in entrants}
        compiling = {each: self._pool.submit(build) for each, build in builds.items()}
        outcomes: dict[Config | str, Outcome] = {}
        self._opened.result()

        def run(some: Sequence[Config | str]) -> list[Outcome]:
            ready = [(builds[each], compiling[each].result()) for each in some]
            self._worker.make_room_for(builds[each] for each in some)
            return self._worker.call("race", ready, seconds, least, most, recheck) if some else []

        def run_together(some: Sequence[Config | str]) -> None:
            with suppress(TrialFailure):
                return outcomes.update(zip(some, run(some), strict=True))
            for entrant in some:  # One of them fails only now and then.
                try:
                    run([entrant])
                except TrialFailure as failure:
                    outcomes[entrant] = Outcome(failure.status, failure.message)
            survivors = [entrant for entrant in some if entrant not in outcomes]
            try:
                outcomes.update(zip(survivors, run(survivors), strict=True))
            except TrialFailure as failure:
                cause = f"though each entrant runs alone: {failure.message}"
                raise ExplorerError(f"the run-off failed twice, {cause}") from None

        for together in _by_process(builds):
            self._lane.submit(run_together, together).result()
        return [outcomes[entrant] for entrant in entrants]

    def close(self) -> None:
        self._lane.shutdown(wait=False, cancel_futures=True)
        self._pool.close()
        is_orderly = sys.exception() is None
        if self._keeps_worker and (is_orderly or isinstance(sys.exception(), ExplorerError)):
            self._worker.keep(self._open_bytes)
        self._worker.close(is_orderly)

    def _read_variants(self, problem: Problem) -> tuple[Conditions, dict[str, str]]:
        """The files are read once for each sweep, so that an edit counts in the next and cannot split this one."""
        for variant in problem.variants.values():
            variant.reload()
        compilers = ", ".join(sorted({variant.compiler(self.hardware) for variant in problem.variants.values()}))
        conditions = Conditions(self.hardware.name, self._spec.cache, self._driver, compilers, version("torch"))
        return conditions, variant_digests(problem)

    def _build(self, config: Config, bound: Case | None = None) -> Build:
        return self._problem.lower(bound or self._bound, config, bool(self._spec.sanitizer))

    def _legal_builds(self, configs: Iterable[Config], bound: Case) -> dict[Config, Build]:
        return {each: self._build(each, bound) for each in configs if self._problem.why_illegal(bound, each) is None}

    def _open(self, stand_in: Future[Any] | None, opening: tuple[Any, ...], digest: object) -> SetNames:
        try:
            if stand_in:
                stand_in.result()
        except TrialFailure as failure:
            cause = f"the config that stands in for a reference failed: {failure.message}"
            raise ExplorerError(cause) from failure
        names = self._worker.open(*opening, digest=digest)
        return names._replace(resident=[name for name in names.resident if self._worker.prepare(InputSet(name))])

    def _check(self, build: Build, inputs: InputSet) -> Outcome | None:
        """Returns None if these inputs can prove nothing."""
        compiling = self._pool.submit(build)
        self._opened.result()

        def run() -> Outcome | None:
            self._worker.make_room_for([build])
            return self._attempt("check", build, compiling, inputs) if self._worker.prepare(inputs) else None

        return self._lane.submit(run).result()

    def _attempt(self, method: str, build: Build, compiling: Future[Any], *args: Any) -> Outcome:
        artifact = None
        try:
            artifact = compiling.result()
            self._worker.make_room_for([build])
            outcome = self._worker.call(method, (build, artifact), *args)
        except TrialFailure as failure:
            outcome = Outcome(failure.status, failure.message)
        if artifact:
            build.note_resources(artifact, outcome)
        return outcome


def _by_process(builds: Mapping[Any, Build]) -> list[list[Any]]:
    """The keys, in groups that one worker can hold at once."""
    alone = [[key] for key, build in builds.items() if build.needs_own_process]
    others = [key for key, build in builds.items() if not build.needs_own_process]
    return [[*alone[0], *others], *alone[1:]] if alone else [others]
