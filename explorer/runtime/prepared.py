"""A call that has been checked once, so that a repeat only gathers its arguments and launches."""

from operator import itemgetter
from typing import Any

import torch

from explorer.errors import InputError
from explorer.model.layouts import span
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import Problem
from explorer.runtime.call import CheckedCall
from explorer.runtime.launcher import Launcher
from explorer.runtime.memory import allocator


def traits(value: Any) -> Any:
    """All that `read_call` looks at. Calls whose arguments agree on these share a PreparedCall."""
    if isinstance(value, torch.Tensor):
        device = value.get_device() if value.is_cuda else value.device  # A number is quicker to make and to hash.
        try:
            place = value.data_ptr() % MAX_ALIGNMENT
            return value.shape, value.stride(), value.dtype, device, place, value.requires_grad, value.is_neg()
        except RuntimeError:  # It is sparse or nested, which `read_call` refuses.
            pass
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
        self._copied = [(position[name], name in problem.results) for name in call.copied]
        self._extents = {
            name: (
                position[name],
                each.itemsize * span(each.shape, call.strides[name]) if name in call.strides else each.nbytes,
            )
            for name, each in tensors.items()
        }
        self._overwritten = [name for name in problem.results if name in tensors]
        self.choice = launcher.choice
        self.wants_gradient = any(tensor.requires_grad for tensor in tensors.values())

    def run(self, values: list[Any]) -> Any:
        values += self._defaults
        for allocate in self._allocators:
            values.append(allocate())
        if self._copied or self._overwritten:
            self._launch_copying_or_overwriting(values)
        else:
            self._launch(*self._in_declared_order(values))
        return self._results(values)

    def _launch_copying_or_overwriting(self, values: list[Any]) -> None:
        passed = list(values)
        for index, _ in self._copied:
            passed[index] = values[index].detach().clone(memory_format=torch.contiguous_format)
        for name in self._overwritten:
            self._before_overwriting(name, passed)
        self._launch(*self._in_declared_order(passed))
        for index, is_written in self._copied:
            if is_written:
                values[index].detach().copy_(passed[index])

    def _before_overwriting(self, name: str, values: list[Any]) -> None:
        written = values[self._extents[name][0]]
        for other, (index, nbytes) in self._extents.items():
            if other != name and -nbytes < values[index].data_ptr() - written.data_ptr() < written.nbytes:
                raise InputError(f"{name} is written, and shares memory with {other}")
        torch.autograd.graph.increment_version(written)  # Autograd must notice, if it saved the old values.
