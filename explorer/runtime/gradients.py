"""A kernel's gradients, from its problem's `backward`. Everything is passed by name: the call's arguments and results,
and `grad_y` for the gradient of `y`."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from explorer.catalog import backward_of
from explorer.errors import InputError
from explorer.model.arguments import Scalar
from explorer.model.problem import Problem, layout_option
from explorer.model.user_code import in_declared_order, needed_names
from explorer.runtime.call import given_tensors, request_of
from explorer.runtime.dispatch import record_again
from explorer.torch_internals import SingleLevelFunction

if TYPE_CHECKING:
    from explorer.runtime.kernel import Kernel
    from explorer.runtime.registration import Operator


class Backward:
    def __init__(self, forward: "Kernel") -> None:
        self._problem = problem = forward.problem
        self.source = source = backward_of(problem)
        if isinstance(source, Problem):
            self.run: Any = type(forward)(source, tune=forward.tune)
            self.takes = [*source.operands, *source.axes, *source.options]
            needed = [name for name, each in source.tensors.items() if each.reads and not each.optional]
        else:
            self.run, self.takes, needed = source, list(inspect.signature(source).parameters), needed_names(source)
        known = [*problem.arguments, *map(_gradient_of, problem.results), *problem.axes, *problem.options]
        if unknown := [name for name in needed if name not in known]:
            raise InputError(f"`backward` of {problem.name} takes {unknown[0]}, which is none of {', '.join(known)}")
        # The backward kernel's own tensors show their layouts.
        self.takes = [name for name in self.takes if name in known and name not in map(layout_option, problem.strided)]

    def taken_from(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """What it needs of a forward call's arguments and results."""
        problem = self._problem
        values: dict[str, Any] = {
            name: each.default if isinstance(each, Scalar) else None for name, each in problem.arguments.items()
        }
        values |= named
        if not {*problem.axes, *problem.options}.isdisjoint(self.takes):
            case = problem.case_of_sizes(*request_of(problem, given_tensors(problem, values), named))
            values |= {**case.axes, **case.options}
        return {name: values[name] for name in self.takes if name in values}

    def gradients(self, taken: Mapping[str, Any], of_results: Mapping[str, torch.Tensor]) -> Mapping[str, Any]:
        """They are named as the inputs are."""
        returned = self.run(**taken, **{name: each for name, each in of_results.items() if name in self.takes})
        if isinstance(self.source, Problem):
            returned = dict(zip(self.source.results, in_declared_order(returned, self.source.results, ""), strict=True))
        inputs = [name for name, each in self._problem.tensors.items() if each.reads]
        if isinstance(returned, dict):
            return {name: returned.get(_gradient_of(name)) for name in inputs}
        return dict(
            zip(inputs, in_declared_order(returned, inputs, f"`backward` of {self._problem.name}"), strict=True)
        )


class Differentiated(SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, operator: "Operator", *arguments: Any) -> Any:
        assert operator.backward
        returned = record_again(operator.overload, *arguments)
        results = dict(zip(operator.outputs, in_declared_order(returned, operator.outputs, ""), strict=True))
        taken = operator.backward.taken_from(operator.named(arguments) | results)
        tensors = {name: each for name, each in taken.items() if isinstance(each, torch.Tensor)}
        ctx.operator, ctx.tensor_names = operator, list(tensors)
        ctx.others = {name: each for name, each in taken.items() if name not in tensors}
        ctx.save_for_backward(*tensors.values())
        # A result whose gradient goes unused, such as a saved mean, must not seem to pass one on.
        unused = (each for name, each in results.items() if _gradient_of(name) not in operator.backward.takes)
        ctx.mark_non_differentiable(*unused)
        return returned

    @staticmethod
    def backward(ctx: Any, *of_results: torch.Tensor) -> Any:
        operator, taken = ctx.operator, ctx.others | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
        found = operator.backward.gradients(
            taken, dict(zip(map(_gradient_of, operator.outputs), of_results, strict=True))
        )
        wanted = dict(zip(operator.parameters, ctx.needs_input_grad[1:], strict=False))
        for name, is_wanted in wanted.items():
            if is_wanted and found[name] is None:
                missing = f"`backward` of {operator.kernel.problem.name} gives no {_gradient_of(name)}"
                raise InputError(f"{name} requires a gradient, and {missing}")
        return None, *(found[name] if is_wanted else None for name, is_wanted in wanted.items())


def _gradient_of(name: str) -> str:
    return f"grad_{name}"
