"""The launches that make one call. The GPU worker, the emulator, the runtime and the exports all follow this plan."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from explorer.errors import InputError
from explorer.model.config import Value, plain
from explorer.model.dtypes import DTYPES, dtype_name
from explorer.model.hardware import Hardware
from explorer.model.layouts import dense_strides

MAX_ALIGNMENT = 16
MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_BLOCK = (1024, 1024, 64)
MAX_CLUSTER = 16
SWIZZLES = (0, 32, 64, 128)  # Their order is that of CUtensorMapSwizzle.
_IGNORED_PREFERENCES: ContextVar[list[Any] | None] = ContextVar("ignored preferences", default=None)


class Illegal(InputError):
    """A config that cannot serve a case, with the reason."""


def require(condition: object, reason: str) -> None:
    """Rule this config out, for this case and device, unless the condition holds."""
    if not condition:
        raise Illegal(reason)


def prefer(condition: object, reason: str, slowdown: float = 2) -> None:
    """Like `require`, this rules out a config, here one that would be right but about `slowdown` times too slow. Where
    none of an export's configs meets its preferences, the one with the least slowdown serves the call.
    """
    if condition is True:
        return
    if (ignored := _IGNORED_PREFERENCES.get()) is None:
        require(condition, reason)
    else:
        ignored.append((condition, reason, slowdown))


@contextmanager
def ignoring_preferences() -> Iterator[list[tuple[Any, str, Any]]]:
    """Inside, `prefer` rules nothing out. The list gets its arguments unless the condition is plainly true."""
    ignored: list[tuple[Any, str, Any]] = []
    token = _IGNORED_PREFERENCES.set(ignored)
    try:
        yield ignored
    finally:
        _IGNORED_PREFERENCES.reset(token)


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    """Picks one of two numbers without a branch. An export traces a plan once for each way that its `if`s go."""
    if type(condition) is not bool and hasattr(condition, "choose_between"):  # An export passes symbols.
        return condition.choose_between(then, otherwise)
    return then if condition else otherwise


def minimum(first: int, second: int) -> int:
    """Returns the `min` without a branch for an export to trace."""
    is_less = first < second
    return first if is_less is True else second if is_less is False else where(is_less, first, second)


def maximum(first: int, second: int) -> int:
    """Returns the `max` without a branch for an export to trace."""
    is_less = first < second
    return second if is_less is True else first if is_less is False else where(is_less, second, first)


def alignment_of(address: int) -> int:
    """The largest power of two, up to MAX_ALIGNMENT, that divides an address."""
    address |= MAX_ALIGNMENT
    return address & -address


@dataclass(frozen=True)
class Pointer:
    """A tensor argument as a plan sees it."""

    name: str
    nbytes: int
    alignment: int
    shape: tuple[int, ...] = ()
    dtype: str = "uint8"
    given_strides: tuple[int, ...] | None = field(default=None, repr=False)

    @property
    def strides(self) -> tuple[int, ...]:
        return self.given_strides or dense_strides(self.shape)


@dataclass(frozen=True)
class Number:
    """A scalar argument as a plan sees it: it can be passed on, but its value comes with each call."""

    name: str
    default: Any = field(default=0, compare=False)


@dataclass(frozen=True)
class StreamHandle:
    """The stream of the call, for a host function's `cudaStream_t` parameter."""

    name: str = "the stream"


Stream = StreamHandle()


@dataclass(frozen=True)
class Workspace:
    """Memory that the launches share. Scratch holds anything at first; a zeroed one must be left zero again."""

    name: str
    nbytes: int
    zeroed: bool = False
    dtype: str = "uint8"  # A Triton kernel's pointer has this element type.


class Struct:
    """A struct passed by value. `layout` has one of Python's `struct` codes for each field, and `P` for a pointer."""

    def __init__(self, layout: str, *fields: Any) -> None:
        self.layout = layout
        self.fields = fields


class TensorMap:
    """A TMA descriptor, for a `const __grid_constant__ CUtensorMap` parameter. `box`, `sizes` and `strides` are in
    torch's order, the innermost last. They and `offset` count elements, and `swizzle` counts bytes."""

    NBYTES = 128

    def __init__(
        self,
        tensor: Pointer | Workspace,
        box: Sequence[int],
        swizzle: int = 0,
        sizes: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        dtype: object = None,
    ) -> None:
        if isinstance(tensor, Pointer):
            dtype = dtype or tensor.dtype
            if sizes is None and DTYPES[dtype_name(dtype)].size == DTYPES[tensor.dtype].size:
                sizes, strides = tensor.shape, tensor.given_strides if strides is None else strides
        if not isinstance(tensor, Pointer | Workspace) or sizes is None or dtype is None:
            raise TypeError(
                "TensorMap takes a tensor of the case. A Workspace, or another element size, needs `sizes` and `dtype`"
            )
        self.tensor, self.dtype, self.swizzle = tensor, dtype_name(dtype), plain(swizzle)
        self.box, self.sizes = tuple(map(plain, box)), tuple(map(plain, sizes))
        if strides is None:
            strides = dense_strides(self.sizes)
        if not 1 <= len(self.box) == len(self.sizes) == len(strides) <= 5:
            raise TypeError(f"the TensorMap of {tensor.name} needs as many sizes as strides and box sides, from 1 to 5")
        if self.swizzle not in SWIZZLES:
            raise TypeError(f"the TensorMap of {tensor.name} has the swizzle {swizzle}, not one of {SWIZZLES}")
        self.itemsize = DTYPES[self.dtype].size
        self.byte_offset = plain(offset) * self.itemsize
        self.byte_strides = tuple(plain(stride) * self.itemsize for stride in strides[:-1])
        self._require_encodable(strides[-1])

    def _require_encodable(self, inner_stride: int) -> None:
        def needs(condition: object, what: str) -> None:
            require(condition, f"the TensorMap of {self.tensor.name} needs {what}")

        is_aligned = isinstance(self.tensor, Workspace) or self.tensor.alignment >= 16
        needs(is_aligned & (self.byte_offset % 16 == 0), "an address that is a multiple of 16 bytes")
        needs(inner_stride == 1, "an innermost stride of 1")
        for stride in self.byte_strides:
            needs(stride % 16 == 0, "strides that are multiples of 16 bytes")
            needs((stride >= 0) & (stride < 1 << 40), "strides from 0 to under 2^40 bytes")
        for size, side in zip(self.sizes, self.box, strict=True):
            needs((size >= 1) & (size <= 1 << 32), "sizes from 1 to 2^32")
            needs((side >= 1) & (side <= 256), "a box with sides from 1 to 256")
        row_bytes = self.box[-1] * self.itemsize
        needs(row_bytes % 16 == 0, "a box whose rows are a multiple of 16 bytes")
        needs(not self.swizzle or row_bytes <= self.swizzle, f"a box whose rows fit the {self.swizzle}-byte swizzle")


@dataclass(frozen=True)
class Zero:
    """Fill an output or a workspace with zeros. It is timed with the rest of the call."""

    target: Pointer | Workspace

    def __post_init__(self) -> None:
        if not isinstance(self.target, Pointer | Workspace):
            raise TypeError(f"Zero takes a tensor of the case, as in Zero(case.y), or a Workspace, not {self.target!r}")

    @property
    def args(self) -> tuple[Any, ...]:
        return (self.target,)


@dataclass(frozen=True)
class Symbol:
    """Fill a `__constant__` or `__device__` variable from a tensor, a workspace, a number or a Struct. A pointer
    variable gets the address, and any other the contents. It is timed with the rest of the call."""

    name: str
    value: Any

    def __post_init__(self) -> None:
        if not isinstance(plain(self.value), Pointer | Workspace | Number | Struct | int | float):
            raise TypeError(f"Symbol takes a tensor of the case, a Workspace, a number or a Struct, not {self.value!r}")

    @property
    def args(self) -> tuple[Any, ...]:
        return (self.value,)


class Call:
    """A host function of the source, which queues the work. Its name may have template arguments."""

    def __init__(self, name: str, *, args: Sequence[Any] = ()) -> None:
        self.name = name
        self.args = tuple(map(plain, args))


def _three(sizes: int | Sequence[int]) -> tuple[int, ...]:
    return (*map(plain, sizes), 1, 1)[:3] if isinstance(sizes, Sequence) else (plain(sizes), 1, 1)


class Launch:
    """One kernel launch. Numbers in `args` are converted to the types that the kernel declares."""

    def __init__(
        self,
        kernel: Any = None,
        *,
        grid: int | Sequence[int],
        block: int | Sequence[int] | None = None,
        args: Sequence[Any],
        shared: int = 0,
        cluster: int | Sequence[int] = 1,
        cooperative: bool = False,
        overlap: bool = False,
    ) -> None:
        self.kernel = kernel  # In CUDA this is a C++ name, with template arguments if it has any.
        self.grid = _three(grid)
        self.block = () if block is None else _three(block)  # Triton's follows from `num_warps`.
        self.args = tuple(args)
        self.shared = plain(shared)  # This is dynamic shared memory, in bytes.
        self.cluster = _three(cluster)
        self.cooperative = cooperative
        self.overlap = overlap  # A programmatic dependent launch may start before the previous kernel ends.

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1] * self.grid[2]

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1] * self.cluster[2]

    @property
    def has_tensor_maps(self) -> bool:
        return TensorMap in map(type, self.args)

    def require_fits(self, device: Hardware) -> None:
        if not (isinstance(self.kernel, str) and self.block):
            raise InputError("a CUDA launch needs the kernel's name and `block`")
        if not all(isinstance(size, int) for size in (*self.grid, *self.block, *self.cluster, self.shared)):
            raise InputError(f"the launch of {self.kernel} has a size that is no integer: divide with // or ceil_div")
        require(0 < self.threads <= MAX_THREADS, f"a block must have 1 to {MAX_THREADS} threads")
        require(all(n <= most for n, most in zip(self.block, MAX_BLOCK, strict=True)), "the block is too deep")
        require(all(0 <= n <= most for n, most in zip(self.grid, MAX_GRID, strict=True)), "the grid is too large")
        require(
            self.shared <= device.shared_per_block,
            f"needs {self.shared} bytes of shared memory, and a block can have {device.shared_per_block}",
        )
        require(device.arch >= 90 or not self.overlap, "overlapped launches need sm_90")
        require(device.arch >= 90 or not self.has_tensor_maps, "a TensorMap needs sm_90")
        if self.cluster_size > 1:
            require(device.arch >= 90, "clusters need sm_90")
            require(self.cluster_size <= MAX_CLUSTER, f"a cluster can have {MAX_CLUSTER} blocks")
            require(
                all(n % c == 0 for n, c in zip(self.grid, self.cluster, strict=True)), "clusters must tile the grid"
            )


Step = Launch | Call | Zero | Symbol


@dataclass(frozen=True)
class Plan:
    """Steps in stream order. `constants` reach the source like parameters: use them to specialise on a size."""

    steps: Sequence[Step]
    constants: Mapping[str, Value] = field(default_factory=dict)

    @classmethod
    def of(cls, returned: Any) -> "Plan":
        """What a variant's function returned, which may be one step or a list of them."""
        plan = (
            returned if isinstance(returned, cls) else cls(returned if isinstance(returned, Sequence) else [returned])
        )
        if not all(isinstance(step, Step) for step in plan.steps):
            raise TypeError(f"it must return a Launch, a list of steps or a Plan, not {returned!r}")
        return plan

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    @property
    def calls(self) -> list[Call]:
        return [step for step in self.steps if isinstance(step, Call)]

    @property
    def symbols(self) -> list[Symbol]:
        return [step for step in self.steps if isinstance(step, Symbol)]

    @property
    def workspaces(self) -> list[Workspace]:
        used = (arg for step in self.steps for arg in flatten(step.args))
        return list({arg.name: arg for arg in used if isinstance(arg, Workspace)}.values())


def flatten(args: Sequence[Any]) -> Iterator[Any]:
    for arg in args:
        yield from arg.fields if isinstance(arg, Struct) else [arg.tensor if isinstance(arg, TensorMap) else arg]
