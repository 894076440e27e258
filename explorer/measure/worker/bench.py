"""The object that the worker process holds: it checks and times programs on one case at a time."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

import torch

from explorer.build.interface import Artifact, Build
from explorer.catalog import PackedProblem
from explorer.measure import sampling
from explorer.measure.device import DeviceSpec
from explorer.measure.input_sets import TIMED, InputSet, SetNames
from explorer.measure.worker.buffers import GUARD_BYTES
from explorer.measure.worker.fixture import NAN_BYTE, Fixture, first_fault
from explorer.measure.worker.fixtures import Fixtures
from explorer.measure.worker.loaded import Loaded
from explorer.measure.worker.references import References
from explorer.measure.worker.sustained import SustainedLoad
from explorer.measure.worker.timer import Timer
from explorer.measure.worker.workspaces import GuardedWorkspaces
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.goal import BURST, Goal
from explorer.model.hardware import DeviceKind
from explorer.model.reloading import edited_modules
from explorer.model.trial import Outcome, Status, TrialFailure
from explorer.processes import deadline
from explorer.torch_internals import poisoned_allocations
from explorer.units import duration, size

HUGE_BYTE = 0x7B  # This second poison is a large positive number in every dtype, for results that are NaN or -1.
_SLOW_CHECK_US = 100_000
_SLOW_SAMPLES = 5

Compiled = tuple[Build, Artifact]


class Bench:
    def __init__(self, spec: DeviceSpec) -> None:
        torch.set_grad_enabled(False)
        self.spec, self.timer, self.timeout_s = spec, _timer(spec), spec.timeout_s
        self.guard = 0 if spec.sanitizer else GUARD_BYTES  # A sanitizer must see the true edges.

    def open(
        self,
        packed: PackedProblem,
        case: Case,
        seed: int,
        is_general: bool = True,
        goal: Goal = BURST,
        stand_in: Config | None = None,
    ) -> SetNames:
        vars(self).pop("fixtures", None)  # The last case's memory is needed for this one.
        self.problem, self.case, self._slowest_s = packed.open(), case, 0.0
        references = References(self.problem, self.timer, self.timeout_s, bool(self.spec.sanitizer), stand_in)
        references.get(case)  # A compile must not hold up other sweeps.
        with self.timer.turn():
            self.sustained = SustainedLoad(self.timer, self.spec, goal) if goal.is_sustained else None
            self.fixtures = Fixtures(self.problem, case, seed, is_general, self.timer, self.guard, references)
        return self.fixtures.names

    def release(self) -> None:
        """Frees the case's memory, for a worker that waits for the next sweep."""
        for name in ("fixtures", "sustained"):
            vars(self).pop(name, None)
        gc.collect()
        torch.cuda.empty_cache()

    def has_stale_modules(self) -> bool:
        return bool(edited_modules())

    def prepare(self, inputs: InputSet) -> bool:
        with self.timer.turn():
            try:
                return self.fixtures.get(inputs) is not None
            except TrialFailure as failure:  # A stand-in that is plainly wrong at a probe's shape must fail the probe.
                if inputs.case and failure.status is Status.WRONG:
                    return True
                raise

    def trial(self, compiled: Compiled, names: Sequence[str], best_us: float | None) -> Outcome:
        with self._loaded([compiled]) as (loaded,):
            best_us = best_us and best_us * loaded.build.work.units
            check_us = min(filter(None, [self._check(loaded, InputSet(name)) for name in names]))
            if best_us is not None and check_us > max(_SLOW_CHECK_US, 10 * best_us):
                outcome = Outcome(Status.STOPPED, samples_us=[check_us])  # At this length the host's clock will do.
            else:
                with self._sampler(loaded) as take:
                    status, samples = sampling.sample(take, best_us)
                outcome = Outcome(status, samples_us=samples)
                self._require_possible(outcome)
            outcome.occupancy = loaded.program.occupancy()
        (self.sustained or self.timer).note_conditions(outcome)
        return _for_one_unit(outcome, loaded)

    def check(self, compiled: Compiled, inputs: InputSet) -> Outcome:
        with self._loaded([compiled], inputs) as (loaded,):
            self._check(loaded, inputs)
        return Outcome(Status.OK)

    def run_for_profiler(self, compiled: Compiled) -> None:
        """Makes one call on the timed inputs, between the profiler's start and stop, after a check."""
        with self._loaded([compiled]) as (loaded,):
            self._check(loaded, InputSet())
            self.fixtures.timed.restore()
            with deadline(self.timeout_s), torch.cuda.profiler.profile():
                loaded.call(self.fixtures.timed)()
                self.timer.synchronize()

    def race(self, entrants: list[Compiled], seconds: float, least: int, most: int, recheck: bool) -> list[Outcome]:
        """Times everyone in turn, for as many rounds as fit."""
        with self._loaded(entrants) as everyone:
            everyone[0].workspaces.poison(NAN_BYTE)  # They all share these.
            if not self.sustained:
                outcomes = self._race_in_turn(everyone, seconds, least, most)
            elif seconds:
                calls_us = [self._time([self._ready_to_time(each)] * 2)[1] for each in everyone]
                outcomes = self.sustained.race(everyone, self.fixtures.timed, calls_us, least)
            else:  # A race of no length is a quick look, as the search takes.
                with self._sampler(everyone[0]) as take:
                    outcomes = [Outcome(Status.OK, samples_us=take(least))]
            if recheck:
                self._recheck([pair for pair in zip(everyone, outcomes, strict=True) if pair[0].program.gives_results])
        return list(map(_for_one_unit, outcomes, everyone))

    def _race_in_turn(self, everyone: list[Loaded], seconds: float, least: int, most: int) -> list[Outcome]:
        calls = list(map(self._ready_to_time, everyone))
        began = time.perf_counter()
        for timed in calls:  # This shows how long a round takes.
            self._time([timed])
        rounds = max(least, min(most, int(seconds / (time.perf_counter() - began))))
        samples = sampling.interleaved(self._time, self.timer.idle, calls, rounds)
        outcomes = [Outcome(Status.OK, samples_us=each) for each in samples]
        for outcome in outcomes:
            self.timer.note_conditions(outcome)
        return outcomes

    @contextmanager
    def _sampler(self, loaded: Loaded) -> Iterator[Callable[[int], list[float]]]:
        """The function takes that many samples of one call. Under a sustained load, each is a short graph's mean."""
        timed = self._ready_to_time(loaded)
        if not self.sustained:
            yield lambda count: self._time([timed] * count)
            return
        with self.sustained.loop(loaded, self.fixtures.timed, self._time([timed])[0]) as loop:
            yield lambda count: [each / loop.calls for each in self._time([(timed[0], loop.replay)] * count)]

    def _recheck(self, timed: list[tuple[Loaded, Outcome]]) -> None:
        """A program may have kept its results, or have state that the timing used up."""
        for loaded, outcome in timed:
            with _noting_wrong(outcome):
                self._require_possible(outcome)
                self._run_and_compare(loaded, self.fixtures.timed, NAN_BYTE, ", after it was timed")
        weights = {name for each, _ in timed for name in each.program.weights}
        renewed, fixture = partial(self.fixtures.renewed, weights), None
        for loaded, outcome in timed:
            if outcome.status.is_right:
                with _noting_wrong(outcome):
                    self._require_no_shortcut(loaded, renewed, outcome)
                    fixture = fixture if fixture and fixture.is_intact() else renewed()
                    self._run_and_compare(loaded, fixture, HUGE_BYTE, ", on new values at the same addresses")
        for step in self.fixtures.walk(fixture, weights) if fixture else ():
            for loaded, outcome in timed:
                if outcome.status.is_right and step.is_intact():
                    with _noting_wrong(outcome):
                        self._run_and_compare(loaded, step, NAN_BYTE, ", with an extreme inside each reduced line")

    def _require_possible(self, outcome: Outcome) -> None:
        """Only the outputs count, since a sound kernel may skip most of its inputs, as a gather does."""
        nbytes = sum(tensor.nbytes(self.case) for tensor in self.problem.tensors.values() if not tensor.reads)
        if (time_us := outcome.time_us or 0) < self.timer.least_us(nbytes):
            raise TrialFailure(Status.WRONG, f"took {duration(time_us)}, too little to write {size(nbytes)}")

    def _require_no_shortcut(self, loaded: Loaded, renewed: Callable[[], Fixture], outcome: Outcome) -> None:
        """A time that is too short to read the inputs must hold for new values too. One slow sample may be noise."""
        nbytes, time_us = self.problem.traffic(self.case), outcome.time_us or 0
        if time_us >= (least_us := self.timer.least_us(nbytes)):
            return
        for _ in range(_SLOW_SAMPLES):
            fixture = renewed()
            timed = (fixture.restore, loaded.call(fixture))
            _, first_us, second_us = self._time([(sampling.nothing, self.timer.idle), timed, timed])
            if first_us <= max(least_us, 1.5 * second_us):
                return
        too_short = f"{duration(time_us)}, too little to move {size(nbytes)}"
        raise TrialFailure(Status.WRONG, f"took {too_short}, and {duration(first_us)} on new values")

    def _check(self, loaded: Loaded, inputs: InputSet) -> float:
        fixture, names = self.fixtures.get(inputs), self.fixtures.names
        if fixture is None:
            return 0.0
        where = "" if inputs.name == TIMED else f", on the inputs '{inputs.name}'"
        is_guessed = self.problem.inputs or inputs.name.startswith("another")
        if inputs.shifted:
            where = ", with each tensor starting one element past an aligned address"
        elif inputs.case and (others := inputs.case.options.items() - self.case.options.items()):
            where += "".join(f", with {name}={value}" for name, value in others)
        elif is_guessed and inputs.name not in names.declared and not self.problem.harness:
            where += " (if no real inputs are like those, give the problem `awkward={}`)"
        poison = HUGE_BYTE if names.every.index(inputs.name) % 2 or inputs.shifted else NAN_BYTE
        return self._run_and_compare(loaded, fixture, poison, where)

    def _run_and_compare(self, loaded: Loaded, fixture: Fixture, poison: int, where: str) -> float:
        """Returns how long a run took, by the host's clock."""
        if not fixture.expect(loaded.build.work):
            return 0.0
        call, allocates = loaded.call(fixture), loaded.build.runs_host_code
        for _ in range(loaded.program.runs_per_check):
            fixture.poison(poison)
            loaded.workspaces.poison(poison)
            if allocates:
                self.timer.synchronize()  # Its other streams would not wait for the poison.
            began = time.perf_counter()
            with (
                deadline(self.timeout_s + loaded.build.setup_s),
                poisoned_allocations() if allocates else nullcontext(),
            ):
                returned = call()
                self.timer.synchronize()
            elapsed_s = time.perf_counter() - began
            if fault := first_fault([*loaded.workspaces.checks(), *fixture.checks(returned)]):
                self.fixtures.drop_damaged()
                raise TrialFailure(Status.WRONG, fault + where)
        return elapsed_s * 1e6

    def _ready_to_time(self, loaded: Loaded) -> sampling.Timed:
        timed = (self.fixtures.timed.restore, loaded.call(self.fixtures.timed))
        if loaded.build.runs_host_code or not loaded.program.gives_results:
            with deadline(10 * self.timeout_s + loaded.build.setup_s):
                timed[1]()  # A first call on these tensors may set things up.
                if loaded.build.runs_host_code:
                    self.timer.watch_streams(timed)
        return timed

    def _time(self, calls: list[sampling.Timed]) -> list[float]:
        with deadline(self.timeout_s + 2 * len(calls) * (self._slowest_s or self.timeout_s)):
            samples = self.timer.time(calls)
        self._slowest_s = max(self._slowest_s, max(samples) / 1e6 + 0.02)
        return samples

    @contextmanager
    def _loaded(self, entrants: Sequence[Compiled], inputs: InputSet | None = None) -> Iterator[list[Loaded]]:
        """The block has the device's turn. Loading takes none, since a build in it would hold up other sweeps."""
        bound = self.problem.bind((inputs and inputs.case) or self.case, self.timer.hardware)
        with ExitStack() as stack:
            programs = []
            try:
                for build, artifact in entrants:
                    fixture = self.fixtures.get(inputs or InputSet()) if build.runs_host_code else None
                    with deadline(self.timeout_s + build.setup_s):
                        programs.append(build.load(artifact, self.problem, bound))
                        stack.callback(programs[-1].close)
                        if fixture and not programs[-1].workspaces:
                            fixture.restore()
                            with poisoned_allocations():
                                programs[-1].run(fixture.arguments)
                            self.timer.synchronize()
                del fixture
                with self.timer.turn():
                    shared = GuardedWorkspaces(programs, self.timer.torch_device, self.guard)
                    yield [Loaded(build, each, shared) for (build, _), each in zip(entrants, programs, strict=True)]
            except TrialFailure as failure:
                if failure.status is Status.LAUNCH_ERROR:
                    with deadline(self.timeout_s):
                        self.timer.synchronize()  # This raises if the context has a sticky error.
                    self.fixtures.drop_damaged()
                raise


def _for_one_unit(outcome: Outcome, loaded: Loaded) -> Outcome:
    for samples in (outcome.samples_us, outcome.samples_mj):
        samples[:] = [each / loaded.build.work.units for each in samples]
    return outcome


@contextmanager
def _noting_wrong(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except TrialFailure as failure:
        if failure.status is not Status.WRONG:
            raise
        outcome.status, outcome.message = failure.status, failure.message


def _timer(spec: DeviceSpec) -> Timer:
    if spec.kind is not DeviceKind.GPU:
        return Timer()
    from explorer.measure.gpu.timer import GpuTimer

    return GpuTimer(spec.index, cold=spec.cache == "cold" and not spec.sanitizer)
