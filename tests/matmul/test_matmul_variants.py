import random

import pytest
import torch

import explorer
from explorer.build.cache import compiled
from explorer.catalog import find_problem
from explorer.model.hardware import H100
from explorer.model.plan import ignoring_preferences

PROBLEM = find_problem("matmul")
SIZES = [1, 2, 7, 8, 24, 63, 64, 72, 129, 136, 200, 264, 301]


def drawn_call(rng, device, dtype, options, most_rows):
    """Small whole numbers, whose sums are exact, in tensors at any offset with NaN all around them."""
    m, n, k = (rng.choice([size for size in SIZES if size <= most]) for most in (most_rows, 999, 999))
    k *= rng.choice([1, 1, 5])
    if device == "cuda":
        m, n = m * rng.choice([1, 13] if most_rows > 64 else [1]), n * rng.choice([1, 21])
    case = PROBLEM.case((m, n * (2 if options["activation"] == "swiglu" else 1), k), dtype, options)
    tensors, surroundings = {}, {}
    for name, declared in PROBLEM.tensors.items():
        size, offset = torch.Size(declared.shape(case)).numel(), rng.choice([8, 8, 8, 9, 12, 15])
        surroundings[name] = torch.full((size + 32,), torch.nan, dtype=case.torch_dtype, device=device)
        tensors[name] = surroundings[name][offset : offset + size].view(declared.shape(case))
        if declared.reads:
            tensors[name].copy_(torch.randint(-2, 3, tensors[name].shape) / (8 if name == "b" else 1))
    return case, tensors | ({} if case.biased else {"bias": None}), surroundings["c"]


def drawn_config(rng, variant, fixed, case):
    space = PROBLEM.variants[variant].params
    with ignoring_preferences():
        for _ in range(200):
            config = explorer.Config(variant, {name: rng.choice(values) for name, values in space.items()} | fixed)
            if not PROBLEM.why_illegal(PROBLEM.bind(case, H100), config):
                return config
    raise AssertionError(f"no config is legal for {case}")


BUILDS = [
    ("persistent", "bfloat16", "nt", False, "none", {"tile_m": 128, "tile_n": 96, "tile_k": 64, "store_turns": 2}),
    ("persistent", "float16", "tn", True, "swiglu", {"tile_m": 128, "tile_n": 128, "tile_k": 64, "store_turns": 1}),
    ("few_rows", "bfloat16", "nt", True, "swiglu", {"tile_m": 8, "tile_n": 48, "tile_k": 128}),
    ("portable", "bfloat16", "nt", True, "gelu", {"tile_m": 32, "tile_n": 64, "warps_m": 2, "warps_n": 2, "stages": 3}),
    (
        "portable",
        "float16",
        "tn",
        False,
        "swiglu",
        {"tile_m": 64, "tile_n": 64, "warps_m": 2, "warps_n": 2, "stages": 2},
    ),
]
ON_A_GPU_ONLY = [
    ("persistent", "bfloat16", "nn", True, "gelu", {"tile_m": 128, "tile_n": 256, "tile_k": 64, "store_turns": 2}),
    ("persistent", "float16", "tt", False, "relu", {"tile_m": 64, "tile_n": 160, "tile_k": 128}),
    ("few_rows", "float16", "nn", True, "none", {"tile_m": 32, "tile_n": 64, "tile_k": 256}),
    (
        "portable",
        "float16",
        "nn",
        True,
        "relu",
        {"tile_m": 128, "tile_n": 128, "warps_m": 2, "warps_n": 2, "stages": 3},
    ),
]


def check_drawn_calls(device, variant, dtype, layout, biased, activation, fixed, calls):
    rng, options = random.Random(0), {"layout": layout, "biased": biased, "activation": activation}
    torch.manual_seed(0)
    for _ in range(calls):
        most_rows = fixed["tile_m"] if variant == "few_rows" else 999
        case, tensors, around_c = drawn_call(rng, device, dtype, options, most_rows)
        config = drawn_config(rng, variant, fixed, case)
        explorer.kernel("matmul").using(config)(**tensors, **case.axes, **options)
        expected = PROBLEM.reference(tensors["a"], tensors["b"], tensors["bias"], case).to(case.torch_dtype)
        is_exact = activation in ("none", "relu")
        limits = {"rtol": 0, "atol": 0} if is_exact else {"rtol": torch.finfo(expected.dtype).eps, "atol": 1e-5}
        torch.testing.assert_close(tensors["c"], expected, **limits, msg=f"{case}, {config}: {{}}".format)
        assert around_c.isnan().sum() == 32, f"{case}, {config} wrote outside c"


@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize("build", BUILDS, ids=lambda build: "-".join(map(str, build[:5])))
def test_any_size_alignment_cluster_and_split_is_right(call_device, build):
    check_drawn_calls(call_device, *build, calls=5 if call_device == "cpu" else 12)


@pytest.mark.gpu
@pytest.mark.usefixtures("slow_configs_too")
@pytest.mark.parametrize("build", ON_A_GPU_ONLY, ids=lambda build: "-".join(map(str, build[:5])))
def test_the_other_layouts_and_epilogues_are_right(build):
    check_drawn_calls("cuda", *build, calls=12)


@pytest.mark.compiles
def test_the_largest_tile_keeps_its_sums_in_registers():
    case = PROBLEM.bind(PROBLEM.case((4096, 4096, 4096), options={"biased": True, "activation": "gelu"}), H100)
    default = PROBLEM.variants["persistent"].default_config(case)
    config = explorer.Config("persistent", {**default.params, "tile_m": 128, "tile_n": 256, "tile_k": 64})
    assert compiled(PROBLEM.lower(case, config)).spill_bytes == 0
