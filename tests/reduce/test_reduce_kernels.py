"""Every variant against torch, on the emulator and on a GPU."""

import math
import random

import pytest
import torch

import explorer
from explorer.backends.cuda import driver
from explorer.catalog import find_problem
from explorer.model.config import Config
from explorer.model.hardware import EMULATED
from explorer.model.plan import alignment_of

OPS = ["sum", "mean", "prod", "min", "max", "argmin", "argmax", "minidx", "maxidx", "any", "all"]
# For each variant, ranges of outer, length and inner.
SIZES = {
    "rows": ((1, 9), (1, 9000), (1, 1)),
    "staged": ((1, 700), (1, 40), (1, 6)),
    "narrow": ((1, 3), (1, 9000), (2, 13)),
    "folded": ((1, 2), (1, 1100), (130, 530)),
    "columns": ((1, 3), (1, 400), (1, 200)),
}
# A shape for each variant, at which its default applies to every dtype that these tests give it.
SHAPES = {
    "rows": (2, 20011, 1),
    "staged": (40, 9, 3),
    "narrow": (2, 9001, 3),
    "folded": (2, 1100, 267),
    "columns": (2, 700, 24),
}
nan, inf = math.nan, math.inf


@pytest.fixture
def device(call_device):
    return call_device


def space_for(op, x, **options):
    problem = find_problem(f"{op}_dim1")
    hardware = driver.describe(0) if x.is_cuda else EMULATED
    case = problem.bind(problem.case(x.shape, x.dtype, options), hardware, {"x": alignment_of(x.data_ptr())})
    return problem.space(case)


def run(op, x, variant=None, **options):
    kernel = explorer.kernel(f"{op}_dim1")
    if variant:
        space = space_for(op, x, **options)
        kernel = kernel.using(space.nearest_legal(next(each for each in space.defaults if each.variant == variant)))
    return kernel(x, **options)


def by_torch(op, x):
    is_float8 = x.dtype.is_floating_point and x.itemsize == 1
    wide = x.cpu().float() if is_float8 else x.cpu()
    if op.endswith("idx") or op.startswith("arg"):
        values, indices = wide.max(1) if "max" in op else wide.min(1)
        return indices if op.startswith("arg") else (values.to(x.dtype), indices)
    if op in ("min", "max"):
        return getattr(wide, f"a{op}")(1).to(x.dtype)
    if op in ("sum", "mean") and x.is_floating_point():
        return getattr(wide.double(), op)(1).to(wide.dtype)
    return getattr(wide, op)(1)


def assert_same(ours, theirs, rtol=0.0, context=""):
    for one, other in zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]:
        assert one.dtype == other.dtype, context
        one, other = (each.cpu().double() if each.is_floating_point() else each.cpu() for each in (one, other))
        torch.testing.assert_close(one, other, rtol=rtol, atol=0, equal_nan=True, msg=lambda text: f"{context}: {text}")


def placed(x, device, offset):
    """A copy that starts `offset` elements into its storage."""
    return torch.empty(x.numel() + offset, dtype=x.dtype, device=device)[offset:].view(x.shape).copy_(x)


@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize("variant", SIZES)
def test_random_configs_ops_dtypes_and_addresses(device, variant):
    rng = random.Random(variant)
    torch.manual_seed(0)
    ops = OPS.copy()
    while ops:
        problem = find_problem(f"{ops[-1]}_dim1")
        shape = [rng.randint(*limits) for limits in SIZES[variant]]
        if variant == "columns" and rng.random() < 0.7:
            shape[2] += -shape[2] % 16
        case = problem.case(shape, rng.choice(problem.dtypes))
        offset = rng.choice([0, 0, 1, 3, 16, 21])
        space = space_for(ops[-1], placed(torch.empty(shape, dtype=case.torch_dtype), device, offset))
        config = next(filter(space.is_legal, (space.draw(variant, rng) for _ in range(300))), None)
        if config:
            op = ops.pop()
            makers = [problem.inputs, *filter(callable, problem.awkward(case).values())]
            for x in (make(case) for make in makers):
                ours = explorer.kernel(problem.name).using(config)(placed(x, device, offset))
                rtol = 2 * torch.finfo(ours.dtype).eps if op == "mean" else 0
                assert_same(ours, by_torch(op, x), rtol, f"{case} {config} offset {offset}")


@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("maxidx", "int8"),
        ("min", "uint8"),
        ("minidx", "float8_e4m3fn"),
        ("max", "float8_e5m2"),
        ("sum", "int8"),
        ("sum", "float8_e5m2"),
        ("all", "float8_e4m3fn"),
        ("any", "float16"),
        ("prod", "bool"),
    ],
)
def test_small_elements_in_vectors_that_start_anywhere(device, op, dtype):
    rng = random.Random(op + dtype)
    torch.manual_seed(0)
    problem = find_problem(f"{op}_dim1")
    params = {"block_size": 128, "threads_across": rng.choice([4, 128]), "vector_bytes": rng.choice([4, 8, 16])}
    kernel = explorer.kernel(problem.name).using(Config("columns", {"blocks_per_sm": 1, "unroll": 2, **params}))
    for shape in [(1, 1, 17), (3, 2, 19), (1, 300, 33), (2, 5, 2049), (40, 3, 63)]:
        case = problem.case(shape, dtype)
        for make in (problem.inputs, *(each for each in problem.awkward(case).values() if callable(each))):
            x, offset = make(case), rng.randrange(4)
            assert_same(kernel(placed(x, device, offset)), by_torch(op, x), context=f"{case} {params} offset {offset}")


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8])
def test_every_pair_of_bytes_is_ordered_as_torch_orders_it(device, dtype):
    every = torch.arange(256, dtype=torch.uint8)
    x = torch.cartesian_prod(every, every).T.contiguous().view(dtype)[None]
    assert_same(run("maxidx", x.to(device), "columns"), by_torch("maxidx", x))


@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize("variant", SHAPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_first_of_ties_and_of_nans_wins(device, variant, dtype):
    torch.manual_seed(0)
    for choices in ([0, 1], [0, 1, inf, nan], [-inf], [-0.0, 0.0, -1], [1e-39, 2e-39, 0]):
        x = torch.tensor(choices, dtype=dtype)[torch.randint(len(choices), SHAPES[variant])]
        x[:, : x.size(1) * 2 // 3] = -inf  # so that the winner is not in the first thread or block
        assert_same(run("maxidx", placed(x, device, 1), variant), by_torch("maxidx", x), context=str(choices))


@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize("variant", SHAPES)
def test_a_sum_has_the_same_bits_every_run(device, variant):
    x = torch.randn(SHAPES[variant], generator=torch.Generator().manual_seed(0)).to(device)
    first = run("sum", x, variant)
    torch.testing.assert_close(first.cpu(), by_torch("sum", x), rtol=1e-5, atol=1e-3)
    assert all(torch.equal(run("sum", x, variant), first) for _ in range(3))


@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_atomic_keys_order_every_value(device, op, dtype):
    torch.manual_seed(0)
    problem = find_problem(f"{op}_dim1")
    case = problem.case((2, 600, 267), dtype)
    for make in (problem.inputs, *problem.awkward(case).values()):
        for x in (make(case), -make(case)):
            config = problem.variants["folded"].default_config(case)
            assert config.params["use_atomics"]
            assert_same(explorer.kernel(problem.name).using(config)(placed(x, device, 3)), by_torch(op, x))


@pytest.mark.parametrize(
    ("op", "values", "dtype", "expected"),
    [
        ("argmax", [0, 1, 1, 1], torch.float32, 1),
        ("argmax", [nan, 4.6], torch.float32, 0),
        ("min", [1, nan], torch.float32, nan),
        ("argmax", [-inf] * 4, torch.float32, 0),
        ("min", [inf, inf], torch.float32, inf),
        ("min", [inf, inf], torch.float8_e5m2, inf),
        ("min", [3 * 2.0**-149, 2.0**-149], torch.float32, 2.0**-149),
        ("sum", [32000] * 4 + [-32000] * 4, torch.float16, 0),
        ("any", [0, nan], torch.float32, True),
        ("sum", [], torch.float32, 0),
        ("prod", [], torch.int32, 1),
        ("mean", [], torch.float32, nan),
        ("all", [], torch.bool, True),
    ],
)
def test_known_results(device, op, values, dtype, expected):
    result = run(op, torch.tensor([values]).to(dtype).to(device)).item()
    assert result == expected or (math.isnan(result) and math.isnan(expected))


@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize(
    ("dtype", "values", "accumulate", "expected"),
    [
        (torch.float16, [2048, 1, -2048], "auto", 1),
        (torch.float16, [2048, 1, -2048], "native", 0),
        (torch.bfloat16, [256, 1, -256], "bf16", 0),
        (torch.bfloat16, [2**24, 1, -(2**24)], "fp64", 1),
        (torch.float32, [2**24, 1, -(2**24)], "native", 0),
        (torch.float32, [2**24, 1, -(2**24)], "fp64", 1),
        (torch.float8_e4m3fn, [256, 1, -256], "native", 1),
        (torch.float8_e4m3fn, [256, 1, -256], "bf16", 0),
        (torch.int8, [100, 100, 1], "auto", 201),
        (torch.int8, [100, 100, 1], "native", -55),
    ],
)
def test_the_accumulator_is_the_one_asked_for(device, dtype, values, accumulate, expected):
    x = torch.tensor([values]).to(dtype).to(device)
    assert run("sum", x, "staged", accumulate=accumulate).item() == expected


@pytest.mark.parametrize("shape", [(0, 5, 3), (4, 5, 0), (0, 500, 1), (3, 0, 5000)])
def test_empty_tensors(device, shape):
    x = torch.empty(shape, device=device)
    assert_same(run("sum", x), by_torch("sum", x))


@pytest.mark.parametrize("shape", [(70_001, 2, 1), (1, 2, 70_001)])
def test_more_outputs_than_a_grid_is_high(device, shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert_same(run("argmax", x.to(device)), by_torch("argmax", x))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("variant", "shape", "dtype"),
    [
        ("folded", (129, 4096, 4095), torch.float32),
        ("columns", (129, 4096, 4096), torch.bfloat16),
        ("rows", (1, 2**32 + 77, 1), torch.int8),
        ("narrow", (1, 2**31 + 77, 3), torch.int8),
        ("narrow", (1, 2**27 + 77, 24), torch.bfloat16),
        ("staged", (2**26 + 77, 33, 1), torch.int8),
    ],
)
def test_past_two_billion_elements(variant, shape, dtype):
    outer, length, inner = shape
    if torch.cuda.mem_get_info()[0] < 11 << 30:
        pytest.skip("needs 11 GiB of device memory")
    x = torch.zeros(shape, dtype=dtype, device="cuda")
    rows = length - 1 - torch.randint(min(length, 70), (outer, 1, inner), device="cuda")
    values, indices = run("minidx", x.scatter_(1, rows, -7), variant)
    assert torch.equal(indices, rows[:, 0])
    assert (values == -7).all()
    del x, values, indices, rows
    torch.cuda.empty_cache()


def test_check_reaches_every_variant():
    checked = explorer.check("min_dim1", dtypes=["float32"], configs=1, device="cpu")
    assert {(each.config.variant, each.outcome.status) for each in checked} == {(variant, "ok") for variant in SHAPES}


@pytest.mark.gpu
def test_memcheck_and_racecheck_find_nothing():
    checked = explorer.check("maxidx_dim1", dtypes=["bfloat16"], configs=1, device="cuda:0", sanitize=True)
    assert {(each.config.variant, each.outcome.status) for each in checked} == {(variant, "ok") for variant in SHAPES}
