"""The object that the worker process holds: it checks and times configs and rivals on one case at a time."""

import pkgutil
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from explorer.backends.cuda.binary import Binary
from explorer.catalog import Bundle
from explorer.errors import ExplorerError, Unavailable
from explorer.measure import sampling
from explorer.measure.executor import Executor, Program
from explorer.measure.outside import Deferred, OutsideRival
from explorer.measure.worker.buffers import GUARD_BYTES
from explorer.measure.worker.fixture import NAN_BYTE, Fixture, first_fault
from explorer.measure.worker.makers import PLANTED, TIMED, recipes
from explorer.measure.worker.workspaces import Workspaces
from explorer.model.case import Case
from explorer.model.floor import floor_of
from explorer.model.plan import Plan
from explorer.model.trial import FLOORS, Outcome, Status, TrialFailure
from explorer.model.user_code import blaming_user_code
from explorer.processes import deadline

HUGE_BYTE = 0x7B  # a large positive number in every dtype: the second poison, for results that are NaN or -1
RESIDENT_BYTES = 1 << 30
RIVAL_SETUP_SECONDS = 600  # its first call may build an extension
_SLOW_CHECK_US = 100_000

Entrant = tuple[Binary, Plan] | str | OutsideRival  # a config, or a rival


@dataclass(frozen=True)
class Loaded:
    program: Program
    plan: Plan
    workspaces: Workspaces

    def call(self, fixture: Fixture) -> Callable[[], None]:
        return partial(self.program.run, fixture.values | self.workspaces.addresses(self.plan))


class Bench:
    def __init__(self, executor: str, arguments: Sequence[Any], sanitized: bool) -> None:
        torch.set_grad_enabled(False)
        self.executor: Executor = pkgutil.resolve_name(executor)(*arguments)
        self.guard = 0 if sanitized else GUARD_BYTES  # a sanitizer must see the true edges
        self._fixtures: dict[tuple[str, bool], Fixture] = {}

    def open(self, bundle: Bundle, case: Case, seed: int, timeout_s: float) -> list[str]:
        """Makes the inputs that every trial is checked on. Returns the names of all the case's inputs."""
        self._fixtures.clear()
        self.problem, self.case, self.seed, self.timeout_s = bundle.open(), case, seed, timeout_s
        self.recipes = recipes(self.problem, case)
        self._slowest_s = 0.0
        self._floor = None if self.executor.torch_device == "cpu" else floor_of(self.problem, case)
        footprint = sum(tensor.nbytes(case) * (1 + tensor.writes) for tensor in self.problem.tensors.values())
        self.roomy = footprint * 5 < self.executor.free_bytes()
        self._every_trial = list(self.recipes)[: 2 if self.roomy and footprint <= RESIDENT_BYTES else 1]
        with self.executor.turn():
            for name in self._every_trial:
                self._fixture(name)
        return list(self.recipes)

    def trial(self, binary: Binary, plan: Plan, best_us: float | None) -> Outcome:
        with self.executor.turn(), self._loaded(binary, plan) as loaded:
            for name in self._every_trial:
                check_us = self._check(loaded, name)
            if best_us is not None and check_us > max(_SLOW_CHECK_US, 10 * best_us):
                outcome = Outcome(Status.STOPPED, samples_us=[check_us])  # at this length the host's clock will do
            else:
                fixture = self._fixture(TIMED)
                pair = (fixture.restore, loaded.call(fixture))
                status, samples = sampling.sample(lambda count: self._time([pair] * count), best_us)
                outcome = Outcome(status, samples_us=samples)
            outcome.occupancy = loaded.program.occupancy()
        self.executor.note_conditions(outcome)
        return outcome

    def check(self, binary: Binary, plan: Plan, inputs: str, shifted: bool) -> Outcome:
        with self.executor.turn(), self._loaded(binary, plan) as loaded:
            if self.roomy or not shifted:
                self._check(loaded, inputs, shifted)
        return Outcome(Status.OK)

    def run_for_profiler(self, binary: Binary, plan: Plan) -> None:
        """One call on the timed inputs, between the profiler's start and stop, after a check."""
        with self.executor.turn(), self._loaded(binary, plan) as loaded:
            self._check(loaded, TIMED)
            fixture = self._fixture(TIMED)
            fixture.restore()
            with deadline(self.timeout_s), torch.cuda.profiler.profile():
                loaded.call(fixture)()
                self.executor.synchronize()

    def rival_names(self) -> list[str]:
        return [*self._rivals(), *([self._floor.name] if self._floor else [])]

    def check_rival(self, rival: str | OutsideRival) -> Outcome | str | Deferred:
        """Its outcome, or the reason why it is left out. It takes no turn: a build would hold up other sweeps."""
        if rival in FLOORS:
            return Outcome(Status.OK)
        fixture = self._fixture(TIMED)
        try:
            with self._bound_rival(rival, fixture) as (name, call):
                fixture.poison(NAN_BYTE)
                with nullcontext() if isinstance(rival, str) else _poisoned_allocations():
                    returned = call()
                self.executor.synchronize()
                fault = first_fault(fixture.verdicts(fixture.as_results(returned, name)))
        except Deferred as work:
            return work
        except Unavailable as reason:
            return str(reason)
        except ExplorerError as error:
            self.executor.synchronize()  # raises if the rival has spoilt the context
            return Outcome(Status.LAUNCH_ERROR, str(error))
        if fault:
            self._drop_damaged_fixtures()
        return Outcome(Status.WRONG if fault else Status.OK, fault or "")

    def race(self, entrants: list[Entrant], seconds: float, least: int, most: int) -> list[Outcome]:
        """Times everyone in turn, for as many rounds as fit."""
        fixture = self._fixture(TIMED)
        with self.executor.turn(), ExitStack() as stack:
            shared = self._workspaces(entrant[1] for entrant in entrants if isinstance(entrant, tuple))
            shared.poison(NAN_BYTE)
            pairs = [(fixture.restore, self._call(entrant, fixture, shared, stack)) for entrant in entrants]
            began = time.perf_counter()
            for pair in pairs:  # warms up, and shows how long a round takes
                self._time([pair])
            rounds = max(least, min(most, int(seconds / (time.perf_counter() - began))))
            samples = sampling.interleaved(self._time, self.executor.idle, pairs, rounds)
        outcomes = [Outcome(Status.OK, samples_us=each) for each in samples]
        for outcome in outcomes:
            self.executor.note_conditions(outcome)
        return outcomes

    def _call(self, entrant: Entrant, fixture: Fixture, shared: Workspaces, stack: ExitStack) -> Callable[[], object]:
        if self._floor and entrant in FLOORS:
            target = fixture.written[self._floor.target].tensor if self._floor.target else None
            return self.executor.floor(fixture.operands[self._floor.source], target)
        if not isinstance(entrant, tuple):
            with self._bound_rival(entrant, fixture) as (_, call):
                call()
            return call
        return stack.enter_context(self._loaded(*entrant, shared)).call(fixture)

    @contextmanager
    def _bound_rival(self, rival: str | OutsideRival, fixture: Fixture) -> Iterator[tuple[str, Callable[[], Any]]]:
        name, seconds = (rival, RIVAL_SETUP_SECONDS) if isinstance(rival, str) else (rival.name, rival.setup_seconds)
        with deadline(seconds), blaming_user_code(name):
            if isinstance(rival, str):
                yield name, fixture.bind(self._rivals()[name])
            else:
                buffers = {each: buffer.tensor for each, buffer in fixture.written.items()}
                fixture.restore()
                yield name, rival.bind(self.problem, self.case, fixture.operands | buffers)

    def _check(self, loaded: Loaded, inputs: str, shifted: bool = False) -> float:
        """Returns how long a run took, by the host's clock."""
        fixture = self._fixture(inputs, shifted)
        poison = HUGE_BYTE if list(self.recipes).index(inputs) % 2 or shifted else NAN_BYTE
        for _ in range(self.executor.runs_per_check):
            fixture.poison(poison)
            loaded.workspaces.poison(poison)
            call = loaded.call(fixture)
            began = time.perf_counter()
            with deadline(self.timeout_s):
                call()
                self.executor.synchronize()
            elapsed_s = time.perf_counter() - began
            if fault := first_fault([*loaded.workspaces.verdicts(), *fixture.verdicts()]):
                self._drop_damaged_fixtures()
                raise TrialFailure(Status.WRONG, fault + self._where(inputs, shifted))
        return elapsed_s * 1e6

    def _where(self, inputs: str, shifted: bool) -> str:
        if shifted:
            return ", with each tensor starting one element past an aligned address"
        if inputs in PLANTED and self.problem.awkward is None and self.problem.inputs:
            return (
                f", on the inputs '{inputs}' (if moving two values makes them invalid, give the problem `awkward={{}}`)"
            )
        return "" if inputs == TIMED else f", on the inputs '{inputs}'"

    def _time(self, pairs: list[sampling.Timed]) -> list[float]:
        with deadline(self.timeout_s + 2 * len(pairs) * (self._slowest_s or self.timeout_s)):
            samples = self.executor.time(pairs)
        self._slowest_s = max(self._slowest_s, max(samples) / 1e6 + 0.02)
        return samples

    @contextmanager
    def _loaded(self, binary: Binary, plan: Plan, shared: Workspaces | None = None) -> Iterator[Loaded]:
        with closing(self.executor.load(binary, plan)) as program:
            yield Loaded(program, plan, shared or self._workspaces([plan]))

    def _workspaces(self, plans: Iterable[Plan]) -> Workspaces:
        return Workspaces(plans, self.executor.torch_device, self.guard)

    def _fixture(self, inputs: str, shifted: bool = False) -> Fixture:
        key = (inputs, shifted)
        if key not in self._fixtures:
            stays = [(name, False) for name in self._every_trial if self.roomy]
            self._fixtures = {each: fixture for each, fixture in self._fixtures.items() if each in stays}
            seed = self.seed + list(self.recipes).index(inputs)
            setting = (self.executor.torch_device, seed, self.guard)
            try:
                fixture = Fixture(
                    self.problem, self.case, self.recipes[inputs], *setting, roomy=self.roomy, shifted=shifted
                )
            except (torch.OutOfMemoryError, ExplorerError) as error:
                if not isinstance(error.__cause__ or error, torch.OutOfMemoryError):
                    raise
                free = f"{self.executor.free_bytes() / 1e9:.1f} GB were free"
                raise ExplorerError(
                    f"the GPU ran out of memory for the inputs and results of {self.case}: {free}"
                ) from None
            self._fixtures[key] = fixture
        return self._fixtures[key]

    def _drop_damaged_fixtures(self) -> None:
        """So that one config's stray write cannot fail the next."""
        self._fixtures = {key: fixture for key, fixture in self._fixtures.items() if fixture.is_intact()}

    def _rivals(self) -> dict[str, Callable[..., Any]]:
        return dict(self.problem.rivals) or {"reference": self.problem.reference}


@contextmanager
def _poisoned_allocations() -> Iterator[None]:
    """In this mode `torch.empty` fills its memory, so a launch that fails unnoticed cannot return an earlier result."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # the public switch imports the compiler
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch._C._set_deterministic_algorithms(before[0], warn_only=before[1])
