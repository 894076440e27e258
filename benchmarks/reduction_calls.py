"""Random calls of the reductions, for benchmarks/ops.py."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import torch

from explorer import ops
from explorer.model.dtypes import dtype_name
from explorer.ops.reduce.reduction import ARITHMETIC, FLOAT8, INDEX_ONLY

Sizes = tuple[int, int]  # the least and most bytes
TINY, USUAL, MIDDLE, HUGE = (8, 1 << 9), (1 << 10, 1 << 30), (1 << 20, 1 << 30), (2 << 30, 5 << 30)
POOL_BYTES = 8 << 30  # no call reads and writes more
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
DTYPES = [*FLOATS, *FLOAT8, torch.int16, *INTEGERS]
SEVERAL_DIMS = ["sum", "mean", "amin", "amax", "any", "all"]
NAMES = [*SEVERAL_DIMS, "prod", "min", "max", "argmin", "argmax"]


@dataclass(frozen=True)
class Call:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    dim: int | tuple[int, ...] | None
    order: tuple[int, ...] | None = None  # the dims are permuted like this before the call

    def __str__(self) -> str:
        permuted = f" permuted {self.order}" if self.order else ""
        return f"{self.name} {dtype_name(self.dtype)} {'x'.join(map(str, self.shape))}{permuted} dim={self.dim}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def arguments(self) -> tuple[Any, ...]:
        x = pool()[: self.nbytes].view(self.dtype).view(self.shape)
        x = x.permute(self.order) if self.order else x
        return (x,) if self.dim is None else (x, self.dim)

    def ours(self) -> Callable[[], Any]:
        return partial(getattr(ops, self.name), *self.arguments())

    def torchs(self) -> Callable[[], Any]:
        """What torch cannot reduce is converted first, as its users must."""
        function, (x, *dim) = getattr(torch, self.name), self.arguments()
        if self.dtype in FLOAT8:
            return lambda: function(x.float(), *dim)
        return partial(function, x.view(torch.uint8) if x.dtype == torch.bool and self.name in INDEX_ONLY else x, *dim)

    def check(self) -> int:
        """A wrong result must not count as a fast one. Returns the bytes of the results."""
        _fill_pool(self.dtype)
        found, expected = _tensors(self.ours()()), _tensors(self.torchs()())
        for ours, theirs in zip(found, expected, strict=True):
            ours = ours.float() if ours.dtype in FLOAT8 else ours
            if self.name in ARITHMETIC and ours.is_floating_point():
                precision = max(torch.finfo(ours.dtype).eps * 2, 1e-4)
                spread = math.sqrt(math.prod(self.shape) / ours.numel()) if self.name == "sum" else 1
                torch.testing.assert_close(ours, theirs, rtol=precision, atol=1e-4 * spread, msg=f"{self} is wrong")
            else:
                assert ours.dtype == theirs.dtype and torch.equal(ours, theirs), f"{self} is wrong"
        return sum(each.nbytes for each in found)


def _tensors(result: Any) -> tuple[torch.Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


@cache
def pool() -> torch.Tensor:
    """Every input is the start of this."""
    return torch.zeros(POOL_BYTES, dtype=torch.uint8, device="cuda")


@lru_cache(maxsize=1)
def _fill_pool(dtype: torch.dtype) -> None:
    for chunk in pool().view(dtype).chunk(8):
        if dtype in FLOAT8:
            chunk.copy_(torch.randn_like(chunk, dtype=torch.float16))
        elif dtype.is_floating_point:
            chunk.normal_()
        else:
            chunk.random_(-100 * dtype.is_signed, 2 if dtype == torch.bool else 100)


def draw(rng: random.Random, name: str, dtype: torch.dtype, sizes: Sizes, strided: bool = False) -> Call:
    """The bytes are log-uniform, and so is their split among one to four dims. A third of the sizes are round."""
    while True:
        count = math.exp(rng.uniform(*map(math.log, sizes))) / dtype.itemsize
        weights = [rng.random() for _ in range(rng.choice([3, 4] if strided else [1, 2, 2, 2, 3, 3, 3, 4]))]
        parts = [count ** (weight / sum(weights)) for weight in weights]
        shape = tuple(2 ** int(math.log2(part)) if rng.random() < 1 / 3 else round(part) for part in parts)
        dims = range(len(shape))
        axis = None if rng.random() < 0.1 else rng.choice(dims)
        call = Call(name, dtype, shape, axis)
        if strided:
            several = tuple(sorted(rng.sample(dims, rng.randint(1, len(shape) - 1))))
            dim = several if name in SEVERAL_DIMS and axis is not None else axis
            call = Call(name, dtype, shape, dim, tuple(rng.sample(dims, len(shape))))
        most_written = 0 if axis is None else math.prod(shape) // (min(shape) if strided else shape[axis]) * 16
        if call.nbytes >= sizes[0] and call.nbytes + most_written <= POOL_BYTES:
            return call


def any_that_torch_has(rng: random.Random, strided: bool = False) -> Call:
    name = rng.choice(NAMES)
    dtype = rng.choice(FLOATS + INTEGERS * (name != "mean"))
    return draw(rng, name, dtype, USUAL, strided)


def each_op_and_dtype(rng: random.Random, sizes: Sizes) -> list[Call]:
    pairs = [(name, dtype) for dtype in DTYPES for name in NAMES if name != "mean" or dtype.is_floating_point]
    return [draw(rng, name, dtype, sizes) for name, dtype in pairs]
