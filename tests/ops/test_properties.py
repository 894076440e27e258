"""Seeded random ops, dtypes, shapes and strides against torch."""

import math
import random

import pytest
import torch
from ops.calls import ARITHMETIC, FLOAT8, FLOATS, INTEGERS, NAMES, random_call, strided

from explorer import ops
from explorer.ops.reduce.layout import lay_out
from explorer.runtime.kernel import emulate

PAIRS = [(name, dtype) for name in NAMES for dtype in FLOATS + INTEGERS if name != "mean" or dtype in FLOATS]


def small_shape(rng):
    return [rng.choice([1, 2, 3, 5]) for _ in range(rng.randint(0, 5))]


def test_passes_over_memory_give_the_sum_of_any_layout():
    rng, dense = random.Random(0), 0
    for _ in range(1500):
        x = strided(rng, "sum", torch.int64, small_shape(rng), "cpu")
        axes = [dim for dim in range(x.dim()) if rng.random() < 0.5]
        if layout := lay_out(x.shape, x.stride(), axes):
            dense += 1
            memory = x.as_strided([math.prod(layout.passes[0])], [1])
            for block in layout.passes:
                memory = memory.view(block).sum(1)
            expected = x.sum(axes, keepdim=True) if axes else x
            found = (memory * layout.repeats).as_strided(expected.shape, layout.result_strides)
            assert torch.equal(found, expected)
            assert found.is_contiguous() == layout.is_in_order
    assert dense > 1200


def test_every_call_on_a_cpu_tensor():
    rng = random.Random(1)
    for name, dtype in PAIRS * 3:
        random_call(rng, name, dtype, small_shape(rng), "cpu").check()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("sum", torch.float32),
        ("mean", torch.float32),
        ("prod", torch.int32),
        ("amax", torch.float8_e4m3fn),
        ("min", torch.int8),
        ("argmax", torch.float32),
        ("all", torch.uint8),
    ],
    ids=str,
)
def test_strides_and_dims_on_the_emulator(as_if_large, name, dtype):
    """Like sizes share a kernel, which keeps the compiles few."""
    rng = random.Random(name)
    with emulate():
        for _ in range(14):
            shape = [17, 1, 17] if rng.random() < 0.5 else [17, 17, 17]
            random_call(rng, name, dtype, shape, "cpu").check()


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "dtype"), PAIRS, ids=str)
def test_every_op_and_dtype_on_a_gpu(request, name, dtype):
    rng = random.Random(f"{name} {dtype}")
    for turn in range(6):
        if turn == 1:
            request.getfixturevalue("as_if_large")
        weights = [rng.random() ** 2 for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 3, 4, 4, 5]))]
        elements = 2 ** rng.uniform(4, 22)
        shape = [round(elements ** (weight / sum(weights))) for weight in weights]
        call = random_call(rng, name, dtype, shape, "cuda")
        if name in ARITHMETIC and rng.random() < 0.3:
            keeps_its_values = FLOATS if dtype in FLOATS else FLOATS + INTEGERS
            call.options["dtype"] = rng.choice([each for each in keeps_its_values if each not in FLOAT8])
        elif name in ARITHMETIC:
            call.options["accumulate"] = rng.choice(["auto", "auto", "fp32", "fp64"])
        call.check()


@pytest.mark.gpu
def test_a_repeated_call_gives_the_same_bits():
    x = torch.randn(3, 1 << 20, device="cuda")
    first = ops.sum(x, 1)
    assert all(torch.equal(ops.sum(x, 1), first) for _ in range(20))
