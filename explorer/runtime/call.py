"""Works out which case a call is, and refuses tensors that the kernel cannot take."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from explorer.errors import InputError, match_name
from explorer.model.arguments import Scalar
from explorer.model.case import Case, Shape
from explorer.model.layouts import CONTIGUOUS, nearest_layout
from explorer.model.plan import MAX_ALIGNMENT, alignment_of
from explorer.model.problem import Problem, layout_option


@dataclass(frozen=True)
class CheckedCall:
    case: Case
    device: torch.device
    arguments: dict[str, Any]  # They are in declared order, with None for an output that is yet to be made.
    alignments: dict[str, int]
    strides: dict[str, Shape]  # These inputs are not contiguous, and the kernel reads them in place.
    copied: list[str]  # The kernel gets a contiguous copy of these.


def read_call(
    problem: Problem, operands: tuple[Any, ...], keywords: Mapping[str, Any], copies_all: bool = False
) -> CheckedCall:
    """With `copies_all`, each tensor is copied unless it is contiguous and aligned."""
    arguments = _arguments(problem, operands, keywords)
    tensors = given_tensors(problem, arguments)
    first, device = next((name, tensor.device) for name, tensor in tensors.items())
    alignments, strides, copied = {}, {}, []
    for name, tensor in tensors.items():
        if tensor.device != device:
            raise InputError(f"{name} is on {tensor.device}, and {first} is on {device}")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise InputError(f"{name} is sparse or nested, and {problem.name} takes dense tensors")
        alignment, is_dense = alignment_of(tensor.data_ptr()), tensor.is_contiguous()
        # No check has a stride of 0, so an expanded tensor is copied too.
        is_strided = not (is_dense or copies_all) and problem.tensors[name].strided and 0 not in tensor.stride()
        if tensor.is_neg() or not (is_dense or is_strided) or (copies_all and alignment < MAX_ALIGNMENT):
            copied.append(name)
            continue
        alignments[name] = alignment
        if is_strided:
            strides[name] = tensor.stride()
    case = problem.case(*request_of(problem, tensors, _layouts(problem, tensors, strides) | dict(keywords)))
    for name, tensor in tensors.items():
        declared = problem.tensors[name]
        if tensor.dtype != getattr(torch, declared.dtype(case)):
            raise InputError(f"{name} is {tensor.dtype}, and {case} takes {declared.dtype(case)}")
        if tuple(tensor.shape) != declared.shape(case):
            raise InputError(f"{name} has the shape {tuple(tensor.shape)}, and {case} takes {declared.shape(case)}")
    return CheckedCall(case, device, arguments, alignments, strides, copied)


def given_tensors(problem: Problem, arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    if not (tensors := {name: arguments[name] for name in problem.tensors if arguments[name] is not None}):
        raise InputError(f"{problem.name} has no input to take a device from: pass its output by name")
    return tensors


def _layouts(problem: Problem, tensors: dict[str, torch.Tensor], strides: dict[str, Shape]) -> dict[str, str]:
    nearest = {
        layout_option(name): nearest_layout(tuple(tensors[name].shape), strides[name])
        if name in strides
        else CONTIGUOUS
        for name in problem.strided
    }
    return {option: layout for option, layout in nearest.items() if layout in problem.options[option].allowed}


def require_names(problem: Problem, count: int, keywords: Iterable[str]) -> None:
    """Checks a call with this many operands in order, and then these keywords."""
    if count > len(problem.operands):
        raise InputError(f"{problem.name} takes {', '.join(problem.operands)}, not {count} arguments")
    known = [*problem.arguments, *problem.axes, *problem.options]
    for name in keywords:
        if name not in known:
            raise InputError(f"unknown keyword {name!r}; did you mean {match_name('keyword', name, known)!r}?")
        if name in problem.operands[:count]:
            raise InputError(f"{name} is given twice")


def _arguments(problem: Problem, operands: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    require_names(problem, len(operands), keywords)
    given = {**dict(zip(problem.operands, operands, strict=False)), **keywords}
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


def request_of(
    problem: Problem, tensors: dict[str, torch.Tensor], keywords: Mapping[str, Any]
) -> tuple[Shape, Any, dict[str, Any]]:
    """The shape, dtype and options that a call asks for. Sizes that torch.compile leaves open stay so."""
    sizes = {name: keywords[name] for name in (*problem.axes, *problem.options) if name in keywords}
    for name, tensor in tensors.items():
        dimensions = problem.tensors[name].dimensions
        if len(dimensions) == tensor.dim():
            for dimension, size in zip(dimensions, tensor.shape, strict=True):
                if isinstance(dimension, str):
                    sizes.setdefault(dimension, int(size) if dimension in problem.options else size)
        elif not any(map(callable, dimensions)):
            raise InputError(f"{name} has the shape {tuple(tensor.shape)}, and {problem.name} takes {dimensions}")
    if problem.fold:
        shape = tuple(next(iter(tensors.values())).shape)
    elif missing := [axis for axis in problem.axes if axis not in sizes]:
        raise InputError(f"no tensor shows {problem.name}'s axis {missing[0]}: pass {missing[0]}=...")
    else:
        shape = tuple(sizes[axis] for axis in problem.axes)
    dtype = next((each.dtype for name, each in tensors.items() if problem.tensors[name].declared_dtype is None), None)
    return shape, dtype, {name: sizes[name] for name in problem.options if name in sizes}
