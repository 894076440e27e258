"""Random calls, and their right results from torch on a contiguous copy in a wide type."""

import math
from dataclasses import dataclass, field

import torch

from explorer import ops

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, *FLOAT8]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
ARITHMETIC = ["sum", "mean", "prod"]
ONE_DIM = ["min", "max", "argmin", "argmax"]
NAMES = [*ARITHMETIC, "amin", "amax", "any", "all", *ONE_DIM]


@dataclass
class Call:
    name: str
    x: torch.Tensor
    dim: object = None
    options: dict = field(default_factory=dict)

    def __str__(self):
        x = self.x
        layout = f"shape={tuple(x.shape)} strides={x.stride()} offset={x.storage_offset()}"
        return f"{self.name}({x.dtype} {layout}, {self.dim}, {self.options})"

    def check(self):
        found = getattr(ops, self.name)(self.x, self.dim, **self.options)
        wanted = self.expected()
        assert isinstance(found, tuple) == isinstance(wanted, tuple), self
        for one, right in zip(found, wanted, strict=True) if isinstance(wanted, tuple) else [(found, wanted)]:
            assert one.is_contiguous() and one._base is None, self
            assert one.dtype == right.dtype, self
            close = {"rtol": 4 * torch.finfo(one.dtype).eps, "atol": 1e-6} if self.name == "mean" else {}
            close = {"rtol": 0, "atol": 0} | close
            torch.testing.assert_close(wide(one), wide(right), equal_nan=True, msg=lambda m: f"{self}: {m}", **close)

    def expected(self):
        name, dim, keepdim = self.name, self.dim, self.options.get("keepdim", False)
        dtype = self.options.get("dtype")
        x = wide(self.x.contiguous().to(dtype or self.x.dtype))
        if name in ("min", "max") and dim is not None:
            values, indices = getattr(torch, name)(x, dim, keepdim)
            return values.to(self.x.dtype), indices
        if name in ("min", "max"):
            return getattr(torch, name)(x).to(self.x.dtype)
        if name == "prod" and not isinstance(dim, int):
            shape = torch.sum(x, dim, keepdim).shape
            for each in dim or range(x.dim()):
                x = x.prod(each, keepdim=True)
            return x.view(shape).to(dtype or self.result_dtype())
        return getattr(torch, name)(x, dim, keepdim).to(dtype or self.result_dtype())

    def result_dtype(self):
        is_upcast = self.x.dtype in FLOAT8 or (self.x.dtype == torch.bool and self.name.startswith("arg"))
        answer = getattr(torch, self.name)(torch.ones(1, dtype=torch.float32 if is_upcast else self.x.dtype), 0)
        return self.x.dtype if self.name in ("amin", "amax") else answer.dtype


def wide(x):
    return x.double() if x.is_floating_point() else x.long()


def values(rng, name, dtype, count, device):
    """Every sum and product of these is exact in any order, ties are many, and single elements decide any and all."""
    generator = torch.Generator(device).manual_seed(rng.getrandbits(32))

    def draw(low, high):
        return torch.randint(low, high, [count], generator=generator, device=device)

    def plant(x, value, most):
        x[draw(0, max(count, 1))[:most]] = value

    signed = dtype not in (torch.uint8, torch.bool)
    if name in ("any", "all") or dtype == torch.bool:
        is_set = name in ("all", "prod", "amin", "min", "argmin")
        x = torch.full([count], float(is_set), device=device)
        plant(x, float(not is_set), rng.choice([0, 1, count // 50 + 1]))
    elif name == "prod":
        x = draw(0, 2).float() * 2 - 1 if signed else torch.ones(count, device=device)
        plant(x, 2, 3)
    else:
        x = draw(-4 * signed, 5).float()
    if dtype in FLOATS and rng.random() < 0.3:
        plant(x, math.nan, 2)
    return x.to(dtype)


def strided(rng, name, dtype, shape, device):
    """At times offset, permuted, expanded or sliced."""
    order = list(range(len(shape)))
    if rng.random() < 0.5:
        rng.shuffle(order)
    expands, slices = rng.random() < 0.25, rng.random() < 0.2
    strides, span = [0] * len(shape), 1
    for dim in reversed(order):
        if not (expands and rng.random() < 0.4):
            strides[dim] = span * (rng.choice([1, 1, 2]) if slices else 1)
            span = strides[dim] * (shape[dim] + (rng.choice([0, 1]) if slices else 0)) or 1
    offset = rng.choice([0, 0, 1, 3])
    return values(rng, name, dtype, span + offset, device).as_strided(shape, strides, offset)


def random_call(rng, name, dtype, shape, device):
    dims = [dim - rng.choice([0, len(shape)]) for dim in range(len(shape))] or [rng.choice([0, -1])]
    several = tuple(rng.sample(dims, rng.randint(1, len(dims))))
    dim = rng.choice([None, dims[0], dims[-1], *[rng.choice(dims) if name in ONE_DIM else several] * 3])
    if name in ("any", "all") and rng.random() < 0.1:
        dim = ()
    options = {} if dim is None and name in ("min", "max") else {"keepdim": rng.random() < 0.5}
    return Call(name, strided(rng, name, dtype, shape, device), dim, options)
