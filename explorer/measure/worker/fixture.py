"""One set of inputs on the device, with its expected results and the buffers that a check watches."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from explorer.errors import InputError
from explorer.measure.worker.buffers import Checksum, GuardedTensor
from explorer.measure.worker.changes import nudged
from explorer.measure.worker.comparison import Expected
from explorer.model.case import Case
from explorer.model.problem import Problem, Tolerance
from explorer.model.trial import Status, TrialFailure
from explorer.model.user_code import blaming_user_code, in_declared_order, passing_arguments
from explorer.processes import deadline

NAN_BYTE = 0xFF
_MOST_NUDGES = 12
_NUDGE_SECONDS = 60

# The flag says whether something may be amiss. The function then says what, or gives None if all is well after all.
Check = tuple[torch.Tensor, Callable[[], str | None]]


class Fixture:
    def __init__(self, problem: Problem, case: Case, device: str, guard: int, roomy: bool, shifted: bool) -> None:
        """Inputs are copied between guard bands only if memory is `roomy`."""
        self.problem, self.case = problem, case
        self._reference = passing_arguments(problem.reference, problem, case)
        self._buffers: dict[str, GuardedTensor] = {}
        for name, argument in problem.tensors.items():
            if argument.writes or roomy:
                dtype = getattr(torch, argument.dtype(case))
                self._buffers[name] = GuardedTensor(
                    argument.shape(case), dtype, device, guard, dtype.itemsize * shifted
                )
                self._buffers[name].poison(NAN_BYTE)  # A read past the end then spoils the result.
        self.arguments: dict[str, Any] = {}
        self.clear()

    def clear(self) -> None:
        """Frees the memory of the values, and keeps the buffers."""
        self.arguments.clear()
        self.operands: dict[str, Any] = {}  # In-place tensors are here as they were before any call.
        self.expected: list[Expected] = []
        self._checksums: dict[str, Checksum] = {}
        self._own_checksums: list[Checksum] = []
        self._written: dict[str, GuardedTensor] = {}

    def fill(
        self,
        operands: dict[str, Any],
        tolerance: Tolerance | float | None,
        lenient: bool = False,
        least_scales: Mapping[str, float] | None = None,
    ) -> None:
        """Puts these values in the buffers, and runs the reference on them."""
        self.clear()
        self.operands, self._nudges = operands, 0
        for name, argument in self.problem.tensors.items():
            buffer = self._buffers.get(name)
            if argument.reads and operands[name] is None:
                continue
            if argument.writes and buffer:
                self._written[name] = buffer
            else:
                operands[name] = buffer.tensor.copy_(operands[name]) if buffer else operands[name]
                self._checksums[name] = Checksum(buffer.raw if buffer else operands[name])
        self.arguments |= operands | {name: buffer.tensor for name, buffer in self._written.items()}
        self.poison(NAN_BYTE)
        began = time.perf_counter()
        results = self._run_reference(self.arguments)
        for name, checksum in self._checksums.items():
            if checksum.changed():
                remedy = "declare it InPlace, or work on a copy"
                raise InputError(f"the reference of {self.problem.name} changes its input {name}: {remedy}")
        self.reference_s = time.perf_counter() - began
        ours = {buffer.raw.untyped_storage().data_ptr() for buffer in self._buffers.values()}
        for name, values in zip(self._written, results, strict=True):
            values = values.clone() if values.untyped_storage().data_ptr() in ours else values
            self.expected.append(Expected(name, values, tolerance, lenient, (least_scales or {}).get(name)))
        kept = [*(operands[name] for name in self._written if name in operands), *(e.values for e in self.expected)]
        self._own_checksums = list(map(Checksum, kept))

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
        try:
            results = self._as_results(returned, self.arguments, "it")
        except InputError as error:
            raise TrialFailure(Status.WRONG, str(error)) from None
        changed = "wrote to the read-only input {}, or just outside it".format
        return [
            *(stray_write(name, buffer) for name, buffer in self._written.items()),
            *((checksum.changed(), partial(changed, name)) for name, checksum in self._checksums.items()),
            *(
                (expected.mismatched(actual), partial(self._mismatch, expected, actual))
                for expected, actual in zip(self.expected, results, strict=True)
            ),
        ]

    def is_intact(self) -> bool:
        """It is False once a stray write has reached the inputs or the expected results."""
        return not any(checksum.changed() for checksum in (*self._checksums.values(), *self._own_checksums))

    def results_for(self, operands: Mapping[str, Any]) -> list[torch.Tensor]:
        """The reference's results on other operands. The buffers stay as they are."""
        written = {
            name: operands[name].clone() if name in operands else torch.empty_like(buffer.tensor)
            for name, buffer in self._written.items()
        }
        return self._run_reference({**operands, **written})

    def _mismatch(self, expected: Expected, actual: torch.Tensor) -> str | None:
        """Scales only grow, and a failure is final only after the last nudge. So no verdict depends on the order
        in which configs are checked."""
        if expected.may_pass(actual):
            while expected.mismatched(actual) and self._nudges < _MOST_NUDGES:
                self._nudges += 1
                try:
                    with deadline(_NUDGE_SECONDS + 20 * self.reference_s):
                        sides = [self.results_for(nudged(self.operands, self._nudges, each)) for each in (1, -1)]
                except (InputError, torch.OutOfMemoryError):  # The scales then come from the results alone.
                    sides = [[each.values for each in self.expected]] * 2
                for each, up, down in zip(self.expected, *sides, strict=True):
                    if each.has_scales:
                        each.widen(up, down)
            if not expected.mismatched(actual):
                return None
        if expected.is_derived and self._reference_is_unstable(expected):
            return None
        return expected.describe_mismatch(actual)

    def _reference_is_unstable(self, expected: Expected) -> bool:
        """Whether the reference disagrees with itself in float64, as a formula that saturates does on large inputs."""
        floats = {
            name: each.double()
            for name, each in self.operands.items()
            if torch.is_tensor(each) and each.is_floating_point()
        }
        try:
            precise = self.results_for(self.operands | floats)[self.expected.index(expected)]
        except (InputError, torch.OutOfMemoryError):
            return False
        return bool(expected.mismatched(precise))

    def _run_reference(self, arguments: Mapping[str, Any]) -> list[torch.Tensor]:
        who = f"the reference of {self.problem.name}"
        with blaming_user_code(who), torch.no_grad():
            return self._as_results(self._reference(arguments), arguments, who)

    def _as_results(self, returned: Any, arguments: Mapping[str, Any], who: str) -> list[torch.Tensor]:
        """The results in the declared dtypes. A function that returns None has written them into its arguments."""
        if returned is None:
            return [arguments[name] for name in self._written]
        results = in_declared_order(returned, list(self._written), who)
        for index, (name, buffer) in enumerate(self._written.items()):
            with blaming_user_code(f"turning {name} from {who} into a tensor"):
                results[index] = torch.as_tensor(results[index]).detach().to(buffer.tensor).contiguous()
            if results[index].shape != buffer.tensor.shape:
                shapes = f"{tuple(results[index].shape)}, not {tuple(buffer.tensor.shape)}"
                raise InputError(f"{self.case}: {who} gives {name} the shape {shapes}")
        return results


def first_fault(checks: list[Check]) -> str | None:
    flags = torch.stack([flag for flag, _ in checks]).tolist()
    return next(filter(None, (describe() for flag, (_, describe) in zip(flags, checks, strict=True) if flag)), None)


def stray_write(name: str, buffer: GuardedTensor) -> Check:
    return buffer.bands_damaged(), lambda: f"wrote outside {name}"
