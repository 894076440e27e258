"""One set of inputs on the device, with its expected results and the buffers that a check watches."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from explorer.errors import InputError
from explorer.measure.worker.buffers import Checksum, GuardedTensor, as_bytes
from explorer.measure.worker.changes import nudged
from explorer.measure.worker.comparison import Expected, count_not_finite
from explorer.measure.worker.ties import tie_breaks
from explorer.model.case import Case
from explorer.model.problem import Problem, Tolerances
from explorer.model.trial import Status, TrialFailure
from explorer.model.user_code import blaming_user_code, in_declared_order, needed_names, passing_arguments
from explorer.model.work import UNIT, Work
from explorer.processes import deadline

NAN_BYTE = 0xFF
_MOST_NUDGES = 12
_NUDGE_SECONDS = 60
_KEPT_ANSWER_BYTES = 1 << 30

# The flag says whether something may be amiss. The function then says what, or gives None if all is well after all.
Check = tuple[torch.Tensor, Callable[[], str | None]]


class Reference(NamedTuple):
    name: str
    run: Callable[[Mapping[str, Any]], Any]


@dataclass
class _Answer:
    """The expected results for one amount of work."""

    expected: list[Expected] = field(default_factory=list)
    nudges: int = 0

    @property
    def not_finite(self) -> int:
        return sum(count_not_finite(each.values) for each in self.expected)


class Fixture:
    def __init__(
        self,
        problem: Problem,
        case: Case,
        references: Callable[[Case, Work], Reference],
        device: str,
        guard: int,
        roomy: bool,
        shifted: bool,
    ) -> None:
        """Inputs are copied between guard bands only if memory is `roomy`."""
        self.problem, self.case, self._references, self._device = problem, case, references, device
        self._buffers: dict[str, GuardedTensor] = {}
        self._strides = problem.strides(case)
        for name, argument in problem.tensors.items():
            if argument.writes or roomy or name in self._strides:
                dtype = getattr(torch, argument.dtype(case))
                self._buffers[name] = GuardedTensor(
                    argument.shape(case), dtype, device, guard, dtype.itemsize * shifted, self._strides.get(name)
                )
                self._buffers[name].poison(NAN_BYTE)  # A read past the end then spoils the result.
        self.arguments: dict[str, Any] = {}
        self.clear()

    def clear(self) -> None:
        """Frees the memory of the values, and keeps the buffers."""
        self.arguments.clear()
        self.operands: dict[str, Any] = {}  # These are contiguous, and as they were before any call.
        self._work = UNIT
        self._answers: dict[Work, _Answer] = {}
        self._checksums: dict[str, Checksum] = {}
        self._own_checksums: dict[Work | None, list[Checksum]] = {}
        self._written: dict[str, GuardedTensor] = {}

    @property
    def expected(self) -> list[Expected]:
        return self._answers[self._work].expected

    def fill(
        self,
        operands: dict[str, Any],
        tolerance: Tolerances,
        lenient: bool = False,
        least_scales: Mapping[str, float] | None = None,
    ) -> None:
        """Puts these values in the buffers, and runs the reference on them."""
        self.clear()
        self.operands, self._tolerance, self._lenient, self._least_scales = operands, tolerance, lenient, least_scales
        given = [name for name, each in self.problem.tensors.items() if not each.reads or operands[name] is not None]
        self._written = {name: self._buffers[name] for name in given if self.problem.tensors[name].writes}
        self.problem.adjust_inputs(operands, self.results_for)
        copied = [name for name in given if name in self._written or name in self._strides]
        for name in given:
            if name not in self._written:
                buffer = self._buffers.get(name)
                placed = buffer.tensor.copy_(operands[name]) if buffer else operands[name]
                operands[name] = operands[name] if name in copied else placed
                self._checksums[name] = Checksum(buffer.raw if buffer else placed)
        self.arguments |= operands | {name: self._buffers[name].tensor for name in copied}
        self._own_checksums[None] = [Checksum(operands[name]) for name in copied if name in operands]
        self._add_answer(UNIT)

    def expect(self, work: Work) -> bool:
        """Checks are for this work from now on. It says whether they can prove anything, as `Fixtures.get` does."""
        if work not in self._answers:
            if sum(each.values.nbytes for each in self.expected) * len(self._answers) > _KEPT_ANSWER_BYTES:
                for other in self._answers.keys() - {UNIT}:
                    del self._answers[other], self._own_checksums[other]
            self._work = UNIT
            try:
                self._add_answer(work)
            except InputError:
                if self._lenient:
                    return False
                raise
        self._work = work
        return work == UNIT or not self._lenient or self._answers[work].not_finite <= self._answers[UNIT].not_finite

    def restore(self) -> None:
        for name, buffer in self._written.items():
            if name in self.operands:
                buffer.tensor.copy_(self.operands[name])

    def poison(self, byte: int) -> None:
        for buffer in self._written.values():
            buffer.poison(byte)
        self.restore()

    def checks(self, returned: Any) -> list[Check]:
        """These judge what a program returned, or else what it left in the buffers."""
        changed = "wrote to the read-only input {}, or just outside it".format
        return [
            *(stray_write(name, buffer) for name, buffer in self._written.items()),
            *((checksum.changed(), partial(changed, name)) for name, checksum in self._checksums.items()),
            *self._verdicts(returned),
        ]

    def comparisons(self, results: Mapping[str, torch.Tensor]) -> list[Check]:
        pairs = ((each, results[each.name]) for each in self.expected)
        return [(each.mismatched(actual), partial(self._mismatch, each, actual)) for each, actual in pairs]

    def is_intact(self) -> bool:
        """It is False once a stray write has reached the inputs or the expected results."""
        own = (checksum for each in self._own_checksums.values() for checksum in each)
        return not any(checksum.changed() for checksum in (*self._checksums.values(), *own))

    def results_for(self, operands: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """The reference's results on other operands. The buffers stay as they are."""
        written = {
            name: operands[name].clone() if name in operands else torch.empty_like(buffer.tensor)
            for name, buffer in self._written.items()
        }
        laid_out = {  # A config that stands in for the reference has these strides built in.
            name: given.new_empty_strided(given.shape, strides).copy_(given)
            for name, strides in self._strides.items()
            if (given := operands[name]) is not None
        }
        return self._run(self._references(self.case, self._work), {**operands, **laid_out, **written})

    def _add_answer(self, work: Work) -> None:
        answer, reference = _Answer(), self._references(self.case, work)
        self.poison(NAN_BYTE)
        began = time.perf_counter()
        results = self._run(reference, self.arguments)
        for name, checksum in self._checksums.items():
            if checksum.changed():
                raise InputError(f"{reference.name} changes its input {name}: declare it InPlace, or work on a copy")
        self.reference_s = time.perf_counter() - began
        if self.problem.checked_against and (flaw := self._flaw(results)):
            raise TrialFailure(Status.WRONG, f"{reference.name} {flaw}")
        ours = {buffer.raw.untyped_storage().data_ptr() for buffer in self._buffers.values()}
        for name, values in results.items():
            if self.problem.tensors[name].checked:
                values = values.clone() if values.untyped_storage().data_ptr() in ours else values
                least_scale = (self._least_scales or {}).get(name)
                tolerance = self._tolerance.get(name) if isinstance(self._tolerance, Mapping) else self._tolerance
                answer.expected.append(Expected(name, values, tolerance, self._lenient, least_scale))
        self._answers[work], self._own_checksums[work] = answer, [Checksum(each.values) for each in answer.expected]

    def _flaw(self, results: Mapping[str, torch.Tensor]) -> str | None:
        """What shows, with no reference, that a stand-in's results are not the right ones."""
        for name, values in results.items():
            argument = self.problem.tensors[name]
            if self._written[name].bands_damaged():
                return f"wrote outside {name}"
            if argument.checked and not argument.reads and values.is_floating_point() and values.itemsize > 1:
                if unwritten := int((as_bytes(values).view(-1, values.itemsize) == NAN_BYTE).all(1).sum()):
                    count = f"{unwritten:,} of {values.numel():,}"
                    return f"left elements of {name} unwritten ({count}), or read outside an input"
                if not self._lenient and count_not_finite(values) == values.numel() > 0:
                    return f"gives only NaN or infinity in {name}, so nothing can be checked on these inputs"
        as_before = (name in self.operands and torch.equal(each, self.operands[name]) for name, each in results.items())
        if self.problem.reference is None and not self._lenient and all(as_before):
            return "changes nothing, so nothing can be checked on these inputs"
        return None

    def _verdicts(self, returned: Any) -> list[Check]:
        """A problem's `check` decides. It was not written for derived inputs, so on those a near result passes."""
        check = self.problem.check
        try:
            results = self._as_results(returned, self.arguments, "it")
        except InputError as error:
            if "returned" not in needed_names(check):
                raise TrialFailure(Status.WRONG, str(error)) from None
            results = {}
        if check is None:
            return self.comparisons(results)

        def fault() -> str | None:
            is_near = results and self._least_scales is not None and not first_fault(self.comparisons(results))
            return None if is_near else self._own_verdict(check, returned, results)

        return [(torch.tensor(True, device=self._device), fault)]

    def _own_verdict(self, check: Callable[..., Any], returned: Any, results: Mapping[str, torch.Tensor]) -> str | None:
        others = {
            "operands": self.operands,
            "expected": {each.name: each.values for each in self.expected},
            "returned": returned,
            "written": {name: buffer.tensor for name, buffer in self._written.items()},
        }
        others = {name: each for name, each in others.items() if name not in self.arguments}
        call = passing_arguments(check, self.problem, self.case, others | dict(self._work.changes))
        try:
            with blaming_user_code(f"`check` of {self.problem.name}"), deadline(_NUDGE_SECONDS + 20 * self.reference_s):
                verdict = call({**self.arguments, **results})
                verdict = verdict.item() if hasattr(verdict, "item") else verdict
        except InputError as error:  # It may assert, or fail on a result of the wrong kind.
            return str(error)
        if isinstance(verdict, bool):
            return None if verdict else "the problem's `check` refuses the results"
        if not isinstance(verdict, str | None):  # A pair such as (False, "why") must not count as true.
            raise InputError(
                f"`check` of {self.problem.name} must give True, False, None or a message, not {verdict!r}"
            )
        return verdict or None

    def _mismatch(self, expected: Expected, actual: torch.Tensor) -> str | None:
        """Scales only grow, and a failure is final only after the last nudge. So no verdict depends on the order
        in which configs are checked."""
        answer = self._answers[self._work]
        if self._differs_only_in_ties(expected, actual):
            return None
        if expected.may_pass(actual):
            while expected.mismatched(actual) and answer.nudges < _MOST_NUDGES:
                answer.nudges += 1
                try:
                    with deadline(_NUDGE_SECONDS + 20 * self.reference_s):
                        sides = [self.results_for(nudged(self.operands, answer.nudges, each)) for each in (1, -1)]
                except (InputError, torch.OutOfMemoryError):  # The scales then come from the results alone.
                    sides = [{each.name: each.values for each in self.expected}] * 2
                for each in self.expected:
                    if each.has_scales:
                        each.widen(*(side[each.name] for side in sides))
            if not expected.mismatched(actual):
                return None
        if expected.is_derived and self._reference_is_unstable(expected):
            return None
        return expected.describe_mismatch(actual)

    def _differs_only_in_ties(self, expected: Expected, actual: torch.Tensor) -> bool:
        """Whether the reference itself picks these indices once the ties among its inputs are broken their way."""
        if expected.is_exact:
            return False
        precise = (self._in_float64(each) for each in tie_breaks(self.operands, actual, expected.values))
        with suppress(torch.OutOfMemoryError):
            return any(each and torch.equal(each[expected.name], actual) for each in precise)
        return False

    def _reference_is_unstable(self, expected: Expected) -> bool:
        """Whether the reference disagrees with itself in float64, as a formula that saturates does on large inputs."""
        precise = self._in_float64(self.operands)
        return bool(precise and expected.mismatched(precise[expected.name]))

    def _in_float64(self, operands: Mapping[str, Any]) -> dict[str, torch.Tensor] | None:
        if self.problem.checked_against:  # A config takes only the declared dtypes.
            return None
        floats = (name for name, each in operands.items() if torch.is_tensor(each) and each.is_floating_point())
        with suppress(InputError, torch.OutOfMemoryError):
            return self.results_for({**operands, **{name: operands[name].double() for name in floats}})
        return None

    def _run(self, reference: Reference, arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        with blaming_user_code(reference.name), torch.no_grad():
            return self._as_results(reference.run(arguments), arguments, reference.name)

    def _as_results(self, returned: Any, arguments: Mapping[str, Any], who: str) -> dict[str, torch.Tensor]:
        """The results in the declared dtypes. A function that returns None has written them into its arguments."""
        if returned is None:
            return {name: arguments[name] for name in self._written}
        results = dict(zip(self._written, in_declared_order(returned, list(self._written), who), strict=True))
        for name, buffer in self._written.items():
            with blaming_user_code(f"turning {name} from {who} into a tensor"):
                results[name] = torch.as_tensor(results[name]).detach().to(buffer.tensor).contiguous()
            if results[name].shape != buffer.tensor.shape:
                shapes = f"{tuple(results[name].shape)}, not {tuple(buffer.tensor.shape)}"
                raise InputError(f"{self.case}: {who} gives {name} the shape {shapes}")
        return results


def first_fault(checks: list[Check]) -> str | None:
    flags = torch.stack([flag for flag, _ in checks]).tolist() if checks else []
    return next(filter(None, (describe() for flag, (_, describe) in zip(flags, checks, strict=True) if flag)), None)


def stray_write(name: str, buffer: GuardedTensor) -> Check:
    return buffer.bands_damaged(), lambda: f"wrote outside {name}"
