"""Times programs under a sustained load: back to back, on enough copies of their tensors to keep L2 cold."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from explorer.build.interface import Program
from explorer.errors import Unavailable
from explorer.measure import settling
from explorer.measure.device import DeviceSpec
from explorer.measure.gpu import energy, graphs
from explorer.measure.worker.fixture import NAN_BYTE, Fixture, first_fault
from explorer.measure.worker.loaded import Loaded
from explorer.measure.worker.timer import Timer
from explorer.model.goal import Goal
from explorer.model.layouts import span
from explorer.model.plan import ceil_div
from explorer.model.trial import POWER_CAPPED, SHARED_GPU, Outcome, Status, TrialFailure
from explorer.model.user_code import in_declared_order
from explorer.processes import deadline

_L2_MULTIPLE = 3
_ALIGNMENT = 512
_MOST_COPIES = 1 << 15
_LONGEST_CYCLE_US = 50_000  # A kernel that is this slow on so little data gains next to nothing from L2.
# A graph lasts at least this long or has this many calls, so that its own launch counts for little.
_SCREENING_GRAPH, _LONG_GRAPH = (400, 32), (4000, 1000)
_SETTLING_SECONDS, _WARMING_SECONDS = 0.3, 1.5
_SAMPLES_IN_A_ROW = 3
_UNCAPTURED = "a graph could not hold a rival's calls, so its host time counted"


@dataclass(frozen=True)
class Loop:
    replay: Callable[[], object]
    calls: int
    call_us: float  # This is a rough figure, from a single call.
    is_graph: bool


class SustainedLoad:
    def __init__(self, timer: Timer, spec: DeviceSpec, goal: Goal) -> None:
        self._timer, self._spec, self._goal = timer, spec, goal
        self._read_mj = energy.energy_counter(spec.index)
        self._ran_at = -math.inf
        self._pools: tuple[Any, dict[str, torch.Tensor]] = (None, {})
        if goal.is_energy and not self._read_mj:
            raise Unavailable(f"the {timer.hardware.name} has no energy counter of its own: use --load sustained")
        self.note_conditions(Outcome(Status.OK))

    @contextmanager
    def loop(self, loaded: Loaded, fixture: Fixture, call_us: float, is_long: bool = False) -> Iterator[Loop]:
        """A short loop meets each copy once, so it is cold if L2 was evicted before it. A long one is cold for ever."""
        least_us, most_calls = _LONG_GRAPH if is_long else _SCREENING_GRAPH
        call_us = max(call_us, 1.0)
        calls = min(math.ceil(least_us / call_us), most_calls)
        copies = min(self._copies(fixture), math.ceil(_LONGEST_CYCLE_US / call_us) if is_long else calls)
        calls = ceil_div(calls, copies) * copies
        addresses = loaded.workspaces.addresses(loaded.program)
        arguments = [self._copy(fixture, loaded.program, number) | addresses for number in range(copies)]
        returned: deque[Any] = deque(maxlen=copies - 1)  # Holding them makes a rival's results rotate too.

        def queue(stream: int = 0) -> None:
            for number in range(calls):
                returned.append(loaded.program.run(arguments[number % copies], stream))

        with ExitStack() as resources:
            with deadline(self._spec.timeout_s + 60):
                is_graph = not loaded.build.runs_host_code or self._can_capture(loaded, fixture)
                replay = graphs.captured(queue, resources) if is_graph else queue
            yield Loop(replay, calls, call_us, is_graph)

    def race(
        self, everyone: Sequence[Loaded], fixture: Fixture, calls_us: Sequence[float], count: int
    ) -> list[Outcome]:
        """Each entrant gets that many samples, a few at a time. Later rounds run in the other order, so that the
        GPU's warming favours nobody."""
        outcomes = [Outcome(Status.OK) for _ in everyone]
        with ExitStack() as stack:
            loops = [
                stack.enter_context(self.loop(each, fixture, us, True))
                for each, us in zip(everyone, calls_us, strict=True)
            ]
            order = list(zip(loops, outcomes, strict=True))
            for taken in range(0, count, _SAMPLES_IN_A_ROW):
                for loop, outcome in order:
                    self._restore(fixture)
                    self._run(loop, outcome, min(count - taken, _SAMPLES_IN_A_ROW))
                order.reverse()
        if any(SHARED_GPU in outcome.warnings for outcome in outcomes):  # The counter has the other process's work too.
            for outcome in outcomes:
                outcome.samples_mj = []
        return outcomes

    def _run(self, loop: Loop, outcome: Outcome, count: int) -> None:
        has_rested = time.monotonic() - self._ran_at > _WARMING_SECONDS
        settling_s = _WARMING_SECONDS if has_rested else _SETTLING_SECONDS
        with (
            deadline((self._spec.timeout_s + 20 * loop.calls * loop.call_us / 1e6) * (count + 2)),
            energy.watching(self._read_mj) if self._read_mj else nullcontext() as steps,
            closing(graphs.batches(loop.replay, loop.calls, loop.call_us, not loop.is_graph)) as batches,
        ):
            for time_us, energy_mj in islice(
                settling.samples(batches, steps, settling.settle(batches, settling_s)), count
            ):
                outcome.samples_us.append(time_us)
                outcome.samples_mj += [energy_mj] if energy_mj else []
            self.note_conditions(outcome)
        self._ran_at = time.monotonic()
        outcome.warnings += [_UNCAPTURED] * (not loop.is_graph)

    def note_conditions(self, outcome: Outcome) -> None:
        earlier = [each for each in outcome.warnings if each != _UNCAPTURED]
        self._timer.note_conditions(outcome)
        # A sustained load is meant to reach the power limit.
        outcome.warnings = [each for each in dict.fromkeys(earlier + outcome.warnings) if each != POWER_CAPPED]
        if self._goal.is_energy and SHARED_GPU in outcome.warnings:
            raise Unavailable("another process is using the GPU, and the energy counter would count its work too")

    def _can_capture(self, loaded: Loaded, fixture: Fixture) -> bool:
        """Host code may wait for the GPU, which fails a capture, or launch on a stream of its own, which escapes it."""
        call, results = loaded.call(fixture), list[Any]()
        fixture.expect(loaded.build.work)
        with suppress(TrialFailure), ExitStack() as resources:
            self._timer.synchronize()
            graphs.warm_up(call)
            replay = graphs.captured(lambda stream: results.append(call(stream)), resources)
            self._timer.synchronize()
            if results[0] is not None:
                for tensor in in_declared_order(results[0], fixture.problem.results, "it"):
                    torch.as_tensor(tensor).zero_()
            fixture.poison(NAN_BYTE)
            replay()
            return first_fault(fixture.checks(results[0])) is None
        return False

    def _copies(self, fixture: Fixture) -> int:
        nbytes = max(sum(each.nbytes for each in _tensors(fixture).values()), 1)
        needed = ceil_div(_L2_MULTIPLE * self._timer.hardware.l2_bytes, nbytes)
        return min(needed, _MOST_COPIES) if self._spec.cache == "cold" else 1

    def _copy(self, fixture: Fixture, program: Program, number: int) -> dict[str, Any]:
        """The first copy is the fixture itself, so a large case needs no more memory."""
        if number == 0:
            return fixture.arguments
        if self._pools[0] is not fixture.operands:  # Each filling of a fixture has a dict of its own.
            pools = {}
            for name, tensor in _tensors(fixture).items():
                nbytes = span(tensor.shape, tensor.stride()) * tensor.itemsize
                pitch = ceil_div(nbytes, _ALIGNMENT) * _ALIGNMENT // tensor.itemsize
                rows = tensor.new_empty(self._copies(fixture) - 1, pitch)
                pools[name] = rows.as_strided((len(rows), *tensor.shape), (pitch, *tensor.stride())).copy_(tensor)
            self._pools = fixture.operands, pools
        rotating = {name: pool[number - 1] for name, pool in self._pools[1].items() if name not in program.weights}
        return fixture.arguments | rotating

    def _restore(self, fixture: Fixture) -> None:
        fixture.restore()
        for name, pool in self._pools[1].items() if self._pools[0] is fixture.operands else ():
            pool.copy_(fixture.arguments[name])


def _tensors(fixture: Fixture) -> dict[str, torch.Tensor]:
    return {name: each for name, each in fixture.arguments.items() if isinstance(each, torch.Tensor)}
