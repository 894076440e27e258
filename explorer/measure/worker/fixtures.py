"""A case's input sets: which there are, which stay in memory, and which can prove nothing."""

import itertools
import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext, suppress

import torch

from explorer.errors import ExplorerError, InputError
from explorer.measure.input_sets import TIMED, InputSet, SetNames
from explorer.measure.worker.buffers import Checksum
from explorer.measure.worker.changes import FIRST_EXTREME, Change, walking_changes
from explorer.measure.worker.comparison import count_not_finite, usual_size
from explorer.measure.worker.fixture import Fixture, first_fault
from explorer.measure.worker.makers import InputRecipe, recipes
from explorer.measure.worker.references import References
from explorer.measure.worker.timer import Timer
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.work import UNIT
from explorer.processes import deadline

RESIDENT_BYTES = 1 << 30
_SECONDS_TO_MAKE = 30  # A reference may never end on inputs that it was not written for.
_SECONDS_TO_WALK, _LEAST_STEPS = 0.25, 4
_RENEWED = InputSet("renewed")


class Fixtures:
    def __init__(
        self,
        problem: Problem,
        case: Case,
        seed: int,
        is_general: bool,
        timer: Timer,
        guard: int,
        references: References | None = None,
    ) -> None:
        self._references = references or References(problem, timer)
        self._problem, self._case, self._seed, self._timer, self._guard = problem, case, seed, timer, guard
        self._recipes = recipes(problem, case, with_awkward=is_general)
        footprint = sum(tensor.nbytes(case) * (1 + tensor.writes) for tensor in problem.tensors.values())
        self._roomy = footprint * 5 < timer.free_bytes()
        every, declared = list(self._recipes), [name for name, each in self._recipes.items() if not each.changes]
        self.names = SetNames(every, declared, every[: 2 if self._roomy and footprint <= RESIDENT_BYTES else 1])
        self._new_seeds = itertools.count(seed + len(every))
        self._made: list[tuple[InputSet, Fixture]] = []
        self._takes_extremes = False  # A reference that failed on the first such set would end a run-off.
        self._least_scales: dict[str, float] = {}
        timed = self.timed
        self._reference_s = timed.reference_s
        self._scalars = {name: each for name, each in timed.operands.items() if not isinstance(each, torch.Tensor)}
        self._not_finite = sum(count_not_finite(each.values) for each in timed.expected)
        # Derived inputs may make every result tiny, and a sound formula still errs by a share of the usual ones.
        # The size of a long sum says nothing of that error.
        terms = max(math.prod(tensor.shape(case)) for tensor in problem.tensors.values())
        for each in timed.expected if every != declared else ():
            size = usual_size(each.values) if each.values.is_floating_point() else 0.0
            self._least_scales[each.name] = size / 32 * each.values.numel() / max(terms, 1)

    @property
    def timed(self) -> Fixture:
        fixture = self.get(InputSet())
        assert fixture
        return fixture

    def get(self, inputs: InputSet) -> Fixture | None:
        """Returns None for a set that can prove nothing: the reference refuses it, or gives NaN or infinity on it."""
        if fixture := self._find(inputs):
            return fixture
        if inputs.shifted and not self._roomy:
            return None
        staying = [InputSet(name) for name in self.names.resident if self._roomy]
        self._made = [(each, fixture) for each, fixture in self._made if each in staying]
        is_declared = inputs.case is None and inputs.name in self.names.declared
        try:
            with nullcontext() if is_declared else deadline(_SECONDS_TO_MAKE + 20 * self._reference_s):
                fixture = self._make(inputs, is_declared)
        except (torch.OutOfMemoryError, ExplorerError) as error:
            if not is_declared:
                return None
            if not isinstance(error.__cause__ or error, torch.OutOfMemoryError):
                raise
            free = f"{self._timer.free_bytes() / 1e9:.1f} GB were free"
            raise ExplorerError(
                f"the GPU ran out of memory for the inputs and results of {self._case}: {free}"
            ) from None
        self._made += [(inputs, fixture)] if fixture else []
        self._takes_extremes |= bool(fixture and inputs == InputSet(FIRST_EXTREME))
        return fixture

    def renewed(self, weights: Collection[str]) -> Fixture:
        """The timed inputs' buffers with new values in them. The timed inputs are made again when they are needed."""
        fixture = self._find(InputSet()) or self._find(_RENEWED) or self.timed
        recipe, seed = self._recipes[TIMED], next(self._new_seeds)
        self._made = [*(each for each in self._made if each[1] is not fixture), (_RENEWED, fixture)]
        kept = {name: fixture.operands[name] for name in weights}
        fixture.expect(UNIT)
        before = [Checksum(each.values) for each in fixture.expected]
        fixture.clear()
        operands = recipe.make(self._problem, self._case, self._timer.torch_device, seed)
        fixture.fill(operands | kept, recipe.tolerance(self._problem, self._case), lenient=True)
        # Saved tensors are the same for any seed, so they need a change.
        if all(old.matches(new.values) for old, new in zip(before, fixture.expected, strict=True)):
            for other in self._recipes.values():
                if any(self._fill(fixture, other, each, self._seed, kept) for each in other.changes):
                    return fixture
            self._fill(fixture, recipe, None, self._seed, kept)
        return fixture

    def walk(self, fixture: Fixture, weights: Collection[str]) -> Iterator[Fixture]:
        """Fills a renewed fixture again and again, with an extreme at other positions, for as long as there is time."""
        kept, ends_at = {name: fixture.operands[name] for name in weights}, time.monotonic() + _SECONDS_TO_WALK
        for number, change in enumerate(walking_changes(self._problem, self._case) if self._takes_extremes else ()):
            if number >= _LEAST_STEPS and time.monotonic() > ends_at:
                return
            if self._fill(fixture, self._recipes[TIMED], change, self._seed, kept):
                yield fixture
            else:  # It is no longer whole, and the other steps would prove as little.
                self._made = [each for each in self._made if each[1] is not fixture]
                return

    def drop_damaged(self) -> None:
        """One config's stray write must not fail the next."""
        self._made = [(inputs, fixture) for inputs, fixture in self._made if fixture.is_intact()]

    def _find(self, inputs: InputSet) -> Fixture | None:
        return next((fixture for each, fixture in self._made if each == inputs), None)

    def _make(self, inputs: InputSet, is_declared: bool) -> Fixture | None:
        problem, case, device = self._problem, inputs.case or self._case, self._timer.torch_device
        recipe = (recipes(problem, case) if inputs.case else self._recipes).get(inputs.name)
        seed = self._seed + self.names.every.index(inputs.name)
        roomy = self._roomy or bool(inputs.case)
        fixture = Fixture(problem, case, self._references.get, device, self._guard, roomy, inputs.shifted)
        if recipe and is_declared:
            fixture.fill(recipe.make(problem, case, device, seed), recipe.tolerance(problem, case))
            return fixture
        changes: Sequence[Change | None] = (recipe and recipe.changes) or [None]
        return fixture if recipe and any(self._fill(fixture, recipe, each, seed, {}) for each in changes) else None

    def _fill(
        self, fixture: Fixture, recipe: InputRecipe, change: Change | None, seed: int, kept: dict[str, object]
    ) -> bool:
        """Fills it for a lenient check, and says whether that can prove anything."""
        problem, case = self._problem, fixture.case
        fixture.clear()
        with suppress(InputError):
            operands = recipe.make(
                problem, case, self._timer.torch_device, seed, change, None if case is self._case else self._case
            )
            if change and not operands:
                return False
            scales = self._least_scales if change else None
            fixture.fill(operands | kept, recipe.tolerance(problem, case), True, scales)
            if sum(count_not_finite(each.values) for each in fixture.expected) > self._not_finite:
                return False
            if not recipe.scalar:
                return True
            unmoved = fixture.results_for(fixture.operands | {recipe.scalar: self._scalars[recipe.scalar]})
            return first_fault(fixture.comparisons(unmoved)) is not None
        return False
