"""Works out which case a call is, and refuses tensors that the kernel cannot take."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from explorer.errors import InputError, match_name
from explorer.model.arguments import Scalar
from explorer.model.case import Case
from explorer.model.plan import alignment_of
from explorer.model.problem import Problem


@dataclass(frozen=True)
class CheckedCall:
    case: Case
    device: torch.device
    arguments: dict[str, Any]  # They are in declared order, with None for an output that is yet to be made.
    alignments: dict[str, int]


def read_call(problem: Problem, operands: tuple[Any, ...], keywords: Mapping[str, Any]) -> CheckedCall:
    arguments = _arguments(problem, operands, keywords)
    tensors = {name: arguments[name] for name in problem.tensors if arguments[name] is not None}
    if not tensors:
        raise InputError(f"{problem.name} has no input to take a device from: pass its output by name")
    first, device = next((name, tensor.device) for name, tensor in tensors.items())
    case = _case(problem, tensors, keywords)
    for name, tensor in tensors.items():
        declared = problem.tensors[name]
        if tensor.device != device:
            raise InputError(f"{name} is on {tensor.device}, and {first} is on {device}")
        if tensor.dtype != getattr(torch, declared.dtype(case)):
            raise InputError(f"{name} is {tensor.dtype}, and {case} takes {declared.dtype(case)}")
        if tuple(tensor.shape) != declared.shape(case):
            raise InputError(f"{name} has the shape {tuple(tensor.shape)}, and {case} takes {declared.shape(case)}")
        if tensor.layout != torch.strided or not tensor.is_contiguous():
            raise InputError(f"{name} is not contiguous: pass {name}.contiguous()")
    return CheckedCall(
        case, device, arguments, {name: alignment_of(tensor.data_ptr()) for name, tensor in tensors.items()}
    )


def _arguments(problem: Problem, operands: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    if len(operands) > len(problem.operands):
        raise InputError(f"{problem.name} takes {', '.join(problem.operands)}, not {len(operands)} arguments")
    given = dict(zip(problem.operands, operands, strict=False))
    known = [*problem.arguments, *problem.axes, *problem.options]
    for name, value in keywords.items():
        if name not in known:
            raise InputError(f"unknown keyword {name!r}; did you mean {match_name('keyword', name, known)!r}?")
        if name in given:
            raise InputError(f"{name} is given twice")
        given[name] = value
    arguments = {}
    for name, declared in problem.arguments.items():
        if isinstance(declared, Scalar):
            value = given.get(name, declared.default)
            is_valid = isinstance(value, numbers.Real)
        else:
            value = given.get(name)
            is_valid = isinstance(value, torch.Tensor) or (value is None and (declared.optional or not declared.reads))
        if not is_valid:
            wanted = "a number" if isinstance(declared, Scalar) else "a tensor"
            raise InputError(f"{problem.name} needs {wanted} as {name}, not {type(value).__name__}")
        arguments[name] = value
    return arguments


def _case(problem: Problem, tensors: dict[str, torch.Tensor], keywords: Mapping[str, Any]) -> Case:
    sizes = {name: keywords[name] for name in (*problem.axes, *problem.options) if name in keywords}
    for name, tensor in tensors.items():
        dimensions = problem.tensors[name].dimensions
        if len(dimensions) == tensor.dim():
            for dimension, size in zip(dimensions, tensor.shape, strict=True):
                if isinstance(dimension, str):
                    sizes.setdefault(dimension, size)
        elif not any(map(callable, dimensions)):
            raise InputError(f"{name} has the shape {tuple(tensor.shape)}, and {problem.name} takes {dimensions}")
    if problem.fold:
        shape = tuple(next(iter(tensors.values())).shape)
    elif missing := [axis for axis in problem.axes if axis not in sizes]:
        raise InputError(f"no tensor shows {problem.name}'s axis {missing[0]}: pass {missing[0]}=...")
    else:
        shape = tuple(sizes[axis] for axis in problem.axes)
    dtype = next((each.dtype for name, each in tensors.items() if problem.tensors[name].declared_dtype is None), None)
    return problem.case(shape, dtype, {name: sizes[name] for name in problem.options if name in sizes})
