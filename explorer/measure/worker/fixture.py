"""One set of inputs on the device, with its expected results and the buffers that a check watches."""

from collections.abc import Callable
from typing import Any

import torch

from explorer.errors import InputError
from explorer.measure.worker.buffers import Checksum, Guarded
from explorer.measure.worker.comparison import Expected
from explorer.measure.worker.makers import Recipe, with_arguments
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.user_code import blaming_user_code

NAN_BYTE = 0xFF

Verdict = tuple[torch.Tensor, Callable[[], str]]  # whether something is amiss, and how to say so


class Fixture:
    def __init__(
        self,
        problem: Problem,
        case: Case,
        recipe: Recipe,
        device: str,
        seed: int,
        guard: int,
        *,
        roomy: bool,
        shifted: bool,
    ) -> None:
        """Inputs are copied between guard bands only if memory is `roomy`. `shifted` starts each an element late."""
        self.problem = problem
        self.case = case
        self.operands = recipe.make(problem, case, device, seed)
        self.written: dict[str, Guarded] = {}
        self._pristine: dict[str, torch.Tensor] = {}
        self._checksums: dict[str, Checksum] = {}
        for name, argument in problem.tensors.items():
            made: Any = self.operands.get(name)
            if argument.reads and made is None:
                continue
            if argument.writes or roomy:
                dtype = getattr(torch, argument.dtype(case))
                buffer = Guarded(argument.shape(case), dtype, device, guard, dtype.itemsize * shifted)
                buffer.poison(NAN_BYTE)  # a read past the end then spoils the result
            if argument.writes:
                self.written[name] = buffer
                if made is not None:
                    self._pristine[name], self.operands[name] = made, buffer.tensor
            else:
                if roomy:
                    self.operands[name] = buffer.tensor.copy_(made)
                self._checksums[name] = Checksum(buffer.raw if roomy else made)
        del made
        self.expected = self._run_reference(recipe)
        self._own_checksums = [
            Checksum(each) for each in (*self._pristine.values(), *(e.values for e in self.expected))
        ]
        self.values = {name: _value(operand) for name, operand in self.operands.items()}
        self.values |= {name: buffer.address for name, buffer in self.written.items()}

    def restore(self) -> None:
        for name, pristine in self._pristine.items():
            self.written[name].tensor.copy_(pristine)

    def poison(self, byte: int) -> None:
        for buffer in self.written.values():
            buffer.poison(byte)
        self.restore()

    def bind(self, function: Callable[..., Any]) -> Callable[[], Any]:
        buffers = {name: buffer.tensor for name, buffer in self.written.items()}
        return with_arguments(function, self.operands, {**buffers, "case": self.case})

    def verdicts(self, results: list[torch.Tensor] | None = None) -> list[Verdict]:
        """On the buffers as a kernel left them, or on the results that a rival returned."""
        results = results or [buffer.tensor for buffer in self.written.values()]
        return [
            *(stray_write(name, buffer) for name, buffer in self.written.items()),
            *(_changed_input(name, checksum) for name, checksum in self._checksums.items()),
            *(_mismatch(expected, actual) for expected, actual in zip(self.expected, results, strict=True)),
        ]

    def is_intact(self) -> bool:
        """False once a stray write has reached the inputs or the expected results."""
        return not any(checksum.changed() for checksum in (*self._checksums.values(), *self._own_checksums))

    def as_results(self, returned: Any, who: str) -> list[torch.Tensor]:
        """What a reference or a rival returned, in the declared dtypes. None stands for what it wrote in place."""
        if returned is None:
            return [buffer.tensor for buffer in self.written.values()]
        if isinstance(returned, dict):
            returned = [returned.get(name) for name in self.written]
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(self.written):
            raise InputError(
                f"{who} returns {len(results)} result(s), not {len(self.written)}: {', '.join(self.written)}"
            )
        for index, (name, buffer) in enumerate(self.written.items()):
            with blaming_user_code(f"turning {name} from {who} into a tensor"):
                results[index] = torch.as_tensor(results[index]).detach().to(buffer.tensor).contiguous()
            if results[index].shape != buffer.tensor.shape:
                shapes = f"{tuple(results[index].shape)}, not {tuple(buffer.tensor.shape)}"
                raise InputError(f"{self.case}: {who} gives {name} the shape {shapes}")
        return results

    def _run_reference(self, recipe: Recipe) -> list[Expected]:
        who = f"the reference of {self.problem.name}"
        self.poison(NAN_BYTE)
        with blaming_user_code(who), torch.no_grad():
            results = self.as_results(self.bind(self.problem.reference)(), who)
        for name, checksum in self._checksums.items():
            if checksum.changed():
                raise InputError(f"{who} changes its input {name}: declare it InPlace, or work on a copy")
        ours = {buffer.raw.untyped_storage().data_ptr() for buffer in self.written.values()}
        results = [each.clone() if each.untyped_storage().data_ptr() in ours else each for each in results]
        tolerance = recipe.tolerance(self.problem, self.case)
        return [Expected(name, values, tolerance) for name, values in zip(self.written, results, strict=True)]


def first_fault(verdicts: list[Verdict]) -> str | None:
    flags = torch.stack([flag for flag, _ in verdicts]).tolist()
    return next((describe() for flag, (_, describe) in zip(flags, verdicts, strict=True) if flag), None)


def stray_write(name: str, buffer: Guarded) -> Verdict:
    return buffer.bands_damaged(), lambda: f"wrote outside {name}"


def _changed_input(name: str, checksum: Checksum) -> Verdict:
    return checksum.changed(), lambda: f"wrote to the read-only input {name}, or just outside it"


def _mismatch(expected: Expected, actual: torch.Tensor) -> Verdict:
    return expected.mismatched(actual), lambda: expected.describe_mismatch(actual)


def _value(operand: Any) -> int | float:
    return 0 if operand is None else operand.data_ptr() if isinstance(operand, torch.Tensor) else operand
