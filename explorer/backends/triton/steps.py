"""The steps of a Triton build, with stand-ins for the tensors and scalars that come with each call."""

import copy
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import triton

from explorer.backends.triton import internals
from explorer.backends.triton.source import KernelSource
from explorer.build.interface import Arguments
from explorer.errors import InputError
from explorer.model.plan import MAX_ALIGNMENT, Number

LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@dataclass(frozen=True)
class Address:
    """Triton takes any object with a `dtype` and a `data_ptr` as a pointer."""

    dtype: str
    value: int

    def data_ptr(self) -> int:
        return self.value


@dataclass(frozen=True)
class View:
    """A tensor inside an argument or a workspace."""

    name: str
    dtype: str
    offset: int = 0  # It counts bytes.
    alignment: int = MAX_ALIGNMENT
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    reinterpreted: str = ""  # `triton.reinterpret` gave it this type of Triton's.

    def address(self, arguments: Arguments) -> int:
        given = arguments[self.name]
        return 0 if given is None else self.offset + (given if type(given) is int else given.data_ptr())

    def at(self, address: int) -> Address:
        return Address(self.reinterpreted or self.dtype, address)

    def tensor(self, arguments: Arguments) -> Any:
        import torch

        memory, dtype = arguments[self.name].view(-1).view(torch.uint8)[self.offset :], getattr(torch, self.dtype)
        tensor = memory[: len(memory) - len(memory) % dtype.itemsize].view(dtype).as_strided(self.shape, self.strides)
        return triton.reinterpret(tensor, triton.language.dtype(self.reinterpreted)) if self.reinterpreted else tensor


@dataclass(frozen=True)
class TritonLaunch:
    source: KernelSource
    grid: tuple[int, ...]
    args: tuple[Any, ...]  # Each of the kernel's parameters has one.
    options: dict[str, Any]

    def example_args(self) -> list[Any]:
        """Arguments for which Triton compiles a kernel that serves every call."""
        return [mapped(arg, _example) for arg in self.args]


@dataclass(frozen=True)
class Hook:
    """A `triton.Config`'s `pre_hook`, which is timed with its kernel."""

    pickled_function: bytes  # Unpickling it may import torch, which a compile process does without.
    args: dict[str, Any]


@dataclass
class Kernel:
    """A `@triton.jit` function with its heuristics, in the process that defines it."""

    decorated: Any
    function: Any = field(init=False)
    source: KernelSource = field(init=False)

    def __post_init__(self) -> None:
        self.function, self.heuristics = internals.unwrap(self.decorated)
        self.source = KernelSource(self.function)

    def launch(self, grid: Any, given: Mapping[str, Any], stand_in: Callable[[Any], Any]) -> TritonLaunch:
        """`given` holds arguments and options by name, as Triton's `run` gets them."""
        named, parameters = dict(given), self.function.signature.parameters
        for name, heuristic in self.heuristics:
            named[name] = heuristic(dict(named))
        bound = {name: named.get(name, each.default) for name, each in parameters.items()}
        if missing := [name for name, each in parameters.items() if bound[name] is each.empty]:
            raise InputError(f"the kernel {self.source.name} gets no value for {', '.join(missing)}")
        for name in internals.constexpr_names(self.function):
            if isinstance(bound[name], Number):
                raise InputError(f"{name} of {self.source.name} is a constexpr, and a Scalar comes with each call")
        sizes = tuple(map(operator.index, grid(dict(bound)) if callable(grid) else grid))
        # An option that the kernel also takes, as some take `num_stages`, is both.
        options = {name: each for name, each in named.items() if name in LAUNCH_OPTIONS or name not in parameters}
        args = tuple(mapped(arg, stand_in) for arg in bound.values())
        return TritonLaunch(self.source, (*sizes, 1, 1)[:3], args, options)

    def interpret(self, *args: Any, grid: Any, **keywords: Any) -> None:
        """Takes what Triton's `run` takes, with CPU tensors."""
        launch = self.launch(grid, dict(zip(self.function.arg_names, args, strict=False)) | keywords, lambda arg: arg)
        internals.interpret(self.function, launch.grid, launch.args)


def is_descriptor(value: Any) -> bool:
    return hasattr(value, "block_shape") and hasattr(value, "base")


def mapped(arg: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of an argument, with a change to each value in its tuples and to the tensor of each descriptor."""
    if isinstance(arg, tuple):
        items: Iterable[Any] = (mapped(each, change) for each in arg)
        return type(arg)(*items) if hasattr(arg, "_fields") else tuple(items)
    if not is_descriptor(arg):
        return change(arg)
    descriptor = copy.copy(arg)
    descriptor.base = change(arg.base)
    descriptor.shape, descriptor.strides, descriptor.block_shape = map(list, (arg.shape, arg.strides, arg.block_shape))
    return descriptor


def with_tensors(args: Mapping[str, Any], arguments: Arguments) -> dict[str, Any]:
    def tensor(value: Any) -> Any:
        return value.tensor(arguments) if isinstance(value, View) else value

    return {name: mapped(arg, tensor) for name, arg in args.items()}


def _example(value: Any) -> Any:
    if isinstance(value, View):
        return value.at(value.alignment + value.offset)
    if isinstance(value, Number) and type(value.default) is int:  # Triton specialises on 1, and on multiples of 16.
        return 3 if abs(value.default) < 1 << 31 else (1 << 32) + 3
    return value.default if isinstance(value, Number) else value
