"""A kernel as a torch op, for torch.compile, dispatch modes and gradients. It is registered when first needed."""

import itertools
import threading
import uuid
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import torch
from torch.autograd.forward_ad import unpack_dual

from explorer.errors import InputError
from explorer.model.arguments import Scalar
from explorer.model.fingerprint import interface_digest
from explorer.model.identifiers import free_identifier
from explorer.model.problem import Option, Problem
from explorer.model.reachable import reachable
from explorer.runtime.call import given_tensors, request_of, require_names
from explorer.runtime.dispatch import differentiable, is_plain, register
from explorer.runtime.gradients import Backward, Differentiated
from explorer.torch_internals import below_autograd, constant_when_compiled, is_forward_mode

if TYPE_CHECKING:
    from explorer.runtime.kernel import Kernel

_kernels: WeakValueDictionary[str, "Kernel"] = WeakValueDictionary()
_operators: dict[str, "Operator"] = {}
_numbers = itertools.count()
_registering = threading.RLock()


def token_of(kernel: "Kernel") -> str:
    """torch.compile can pass a string to `_signature`, and not the kernel itself."""
    _kernels[token := f"kernel {next(_numbers)}"] = kernel
    return token


def operator_of(token: str) -> "Operator":
    with _registering:
        if token not in _operators:
            operator = _operators[token] = Operator(_kernels[token])
            if operator.backward and isinstance(operator.backward.source, Problem):
                operator_of(operator.backward.run.token)  # A cached backward graph calls it without being traced again.
    return _operators[token]


def through_dispatcher(token: str, operands: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """torch.compile traces this function, so it works on plain names alone."""
    name, operand_names, size_names, texts, results, shown = _signature(token, len(operands), tuple(keywords))
    given = dict(zip(operand_names, operands, strict=False)) | keywords
    for size_name, output, dim in shown:
        if given.get(output) is not None:
            given.setdefault(size_name, given[output].shape[dim])
    passed = [
        str(given[each]) if each in texts and each in given else given.get(each) for each in operand_names + size_names
    ]
    made = getattr(torch.ops.explorer, name).default(*passed)
    outputs = [each for each in results if each not in operand_names]
    for each, tensor in zip(outputs, (made,) if len(outputs) == 1 else made or (), strict=True):
        if given.get(each) is None:
            given[each] = tensor
        elif (given[each].shape, given[each].dtype) != (tensor.shape, tensor.dtype):
            raise InputError(f"{each} must be {tensor.dtype}, with the shape {tuple(tensor.shape)}")
        else:
            given[each].copy_(tensor)
    return given[results[0]] if len(results) == 1 else tuple([given.get(each) for each in results])


@constant_when_compiled
def _signature(token: str, count: int, keywords: tuple[str, ...]) -> tuple[Any, ...]:
    operator = operator_of(token)
    problem = operator.kernel.problem
    require_names(problem, count, keywords)
    # The op never sees the caller's outputs, so it is told the sizes that only they show.
    of_operands = [size for each in problem.tensors.values() if each.reads for size in each.dimensions]
    shown = tuple(
        (size, name, dim)
        for name in operator.outputs
        if not any(map(callable, problem.tensors[name].dimensions))
        for dim, size in enumerate(problem.tensors[name].dimensions)
        if isinstance(size, str) and size not in of_operands
    )
    return operator.name, tuple(problem.operands), operator.sizes, operator.texts, tuple(problem.results), shown


class Operator:
    """The op takes the operands, the axes and the options, each of which may be None. It returns the outputs."""

    def __init__(self, kernel: "Kernel") -> None:
        self.kernel, problem = kernel, kernel.problem
        self.backward = Backward(kernel) if problem.backward else None
        self.sizes = (*problem.axes, *problem.options)
        self.parameters = (*problem.operands, *self.sizes)
        self.outputs = [name for name in problem.results if name not in problem.operands]
        self.texts = tuple(name for name, option in problem.options.items() if _option_type(option) == "str")
        stem = f"{free_identifier(problem.name)}_{_version(kernel, self.backward)}"
        self.name: str = stem + "_" * sum(each.name.rstrip("_") == stem for each in _operators.values())
        schema = f"{self.name}({', '.join(_parameters(problem))}) -> ({', '.join(['Tensor'] * len(self.outputs))})"
        self.overload = register(schema, self._real, self._fake, autograd=self._autograd)

    def named(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return {name: each for name, each in zip(self.parameters, arguments, strict=False) if each is not None}

    def _real(self, *arguments: Any) -> Any:
        named, results = self.named(arguments), self.kernel.problem.results
        returned = self.kernel.prepared((), named).run(list(named.values()))
        if results == self.outputs:
            return returned
        by_name = dict(zip(results, returned if results[1:] else [returned], strict=True))
        return _as_returned([by_name[name] for name in self.outputs])

    def _fake(self, *arguments: Any) -> Any:
        problem, named = self.kernel.problem, self.named(arguments)
        tensors = given_tensors(problem, {name: named.get(name) for name in problem.tensors})
        case, like = problem.case_of_sizes(*request_of(problem, tensors, named)), next(iter(tensors.values()))
        declared = (problem.tensors[name] for name in self.outputs)
        return _as_returned(
            [like.new_empty(each.shape(case), dtype=getattr(torch, each.dtype(case))) for each in declared]
        )

    def _autograd(self, *arguments: Any) -> Any:
        tensors = {name: each for name, each in self.named(arguments).items() if isinstance(each, torch.Tensor)}
        if is_forward_mode() and any(unpack_dual(each).tangent is not None for each in tensors.values()):
            raise InputError(f"{self.kernel.problem.name} has no derivative in forward mode")
        if all(map(is_plain, tensors.values())):  # In compiled code, this spares a second trip through the dispatcher.
            return self._real(*arguments)
        wanted = [name for name, each in tensors.items() if each.requires_grad and torch.is_grad_enabled()]
        if not wanted:
            with below_autograd():
                return self.overload(*arguments)
        if not self.backward:
            raise InputError(
                f"{wanted[0]} requires a gradient, and {self.kernel.problem.name} has no `backward`: "
                "give it one, or call it under torch.no_grad()"
            )
        return differentiable(Differentiated, self, *arguments)


def _version(kernel: "Kernel", backward: Backward | None) -> str:
    """torch.compile's caches know an op by its name alone, so an edit to the problem must change that."""
    if backward and not isinstance(backward.source, Problem):
        for value in reachable(backward.source):
            if type(value) is type(kernel) or (type(value) is FunctionType and "kernel" in value.__code__.co_names):
                return uuid.uuid4().hex[:8]  # A cached graph would call that kernel's op before it is registered.
    return interface_digest(kernel.problem, backward and backward.source)


def _parameters(problem: Problem) -> list[str]:
    """They are numbered, since a problem's names need not suit a schema."""
    types = [
        "Scalar" if isinstance(each, Scalar) else f"Tensor(a{number}!)" if each.writes else "Tensor"
        for number, each in enumerate(map(problem.arguments.__getitem__, problem.operands))
    ]
    types += ["SymInt"] * len(problem.axes) + list(map(_option_type, problem.options.values()))
    return [f"{kind}? argument{number}=None" for number, kind in enumerate(types)]


def _option_type(option: Option) -> str:
    kinds = {int} if isinstance(option.allowed, range) else set(map(type, option.allowed))
    return kinds.pop().__name__ if kinds in ({int}, {float}, {bool}) else "str"


def _as_returned(outputs: list[torch.Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
