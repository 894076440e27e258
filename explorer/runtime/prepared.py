"""A call that has been checked once, so that a repeat only gathers its arguments and launches."""

from operator import itemgetter
from typing import Any

import torch

from explorer.errors import InputError
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import Problem
from explorer.runtime.call import CheckedCall
from explorer.runtime.launcher import Launcher
from explorer.runtime.memory import allocator


def traits(value: Any) -> Any:
    """All that `read_call` looks at. Calls whose arguments agree on these share a PreparedCall."""
    if isinstance(value, torch.Tensor) and value.is_contiguous():
        device = value.get_device() if value.is_cuda else value.device  # A number is quicker to make and to hash.
        return value.shape, value.dtype, device, value.data_ptr() % MAX_ALIGNMENT, value.requires_grad
    return type(value)


class PreparedCall:
    def __init__(self, problem: Problem, call: CheckedCall, launcher: Launcher, given: list[str]) -> None:
        """`given` names what the caller passes, in order. `run` appends the defaults and the new outputs to those."""
        tensors = {name: value for name, value in call.arguments.items() if isinstance(value, torch.Tensor)}
        made = {name: problem.tensors[name] for name in problem.results if name not in tensors}
        defaulted = [name for name in problem.arguments if name not in given and name not in made]
        position = {name: index for index, name in enumerate([*given, *defaulted, *made])}
        self._launch = launcher.run
        self._defaults = [call.arguments[name] for name in defaulted]
        self._allocators = [
            allocator(tensor.shape(call.case), getattr(torch, tensor.dtype(call.case)), call.device)
            for tensor in made.values()
        ]
        # Given one index, itemgetter returns the bare item: right for a result, but not for the arguments.
        order = [position[name] for name in problem.arguments]
        self._in_declared_order = itemgetter(*order) if len(order) > 1 else itemgetter(slice(order[0], order[0] + 1))
        self._results = itemgetter(*(position[name] for name in problem.results))
        self._tensors = {name: position[name] for name in tensors}
        self._overwritten = [name for name in problem.results if name in tensors]
        self._wants_gradient = next((name for name, tensor in tensors.items() if tensor.requires_grad), None)

    def run(self, values: list[Any]) -> Any:
        if self._wants_gradient and torch.is_grad_enabled():
            raise InputError(
                f"{self._wants_gradient} requires a gradient, which a kernel does not give: "
                "call it under torch.no_grad(), or from a torch.autograd.Function"
            )
        if self._overwritten:
            self._before_overwriting(values)
        values += self._defaults
        for allocate in self._allocators:
            values.append(allocate())
        self._launch(*self._in_declared_order(values))
        return self._results(values)

    def _before_overwriting(self, values: list[Any]) -> None:
        for name in self._overwritten:
            written = values[self._tensors[name]]
            start = written.data_ptr()
            for other_name, index in self._tensors.items():
                other = values[index]
                if other_name != name and -other.nbytes < other.data_ptr() - start < written.nbytes:
                    raise InputError(f"{name} is written, and shares memory with {other_name}")
            torch.autograd.graph.increment_version(written)  # Autograd must notice, if it saved the old values.
