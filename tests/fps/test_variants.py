import json
import random

import pytest
import torch

import explorer
from explorer import paths
from explorer.catalog import find_problem
from explorer.measure.worker.makers import recipes
from explorer.model.config import Config
from explorer.model.hardware import H100, T4
from explorer.runtime.choice import choices
from explorer.runtime.kernel import emulate

FPS = find_problem("fps")


def in_rounds(variant, blocks, block_size, per_warp, per_block, **more):
    names = ("blocks_per_cloud", "block_size", "offers_per_warp", "offers_per_block")
    return Config(variant, dict(zip(names, (blocks, block_size, per_warp, per_block), strict=True)) | more)


# Three clouds on the emulator's four SMs make a team take several in turn.
CASES = [
    (in_rounds("cluster", 1, 128, 6, 16), (3, 300, 300), "float32", 3),
    (in_rounds("cluster", 3, 128, 3, 8), (1, 700, 90), "float32", 3),
    (in_rounds("cluster", 4, 64, 8, 16), (1, 520, 200), "float64", 2),
    (in_rounds("grid", 2, 128, 3, 12), (3, 4100, 40), "float32", 3),
    (in_rounds("grid", 4, 64, 4, 4), (1, 600, 150), "bfloat16", 5),
    (in_rounds("streamed", 2, 64, 4, 8, points_per_thread=2), (2, 900, 120), "float32", 3),
    (in_rounds("streamed", 1, 64, 8, 16, points_per_thread=1), (5, 70, 70), "float64", 3),
    (in_rounds("wide", 2, 64, 4, 8, points_per_thread=2, picks_at_once=8), (3, 600, 60), "float32", 21),
    (in_rounds("wide", 1, 64, 8, 16, points_per_thread=1, picks_at_once=16), (1, 70, 70), "float64", 40),
    (in_rounds("wide", 4, 64, 3, 4, points_per_thread=4, picks_at_once=8), (1, 300, 40), "bfloat16", 9),
    (Config("registers", {"block_size": 64}), (3, 150, 150), "float32", 3),
    (Config("registers", {"block_size": 32}), (3, 90, 40), "float16", 1),
    (Config("packed", {"block_size": 64, "lanes_per_cloud": 4}), (21, 30, 30), "float32", 3),
    (Config("packed", {"block_size": 64, "lanes_per_cloud": 1}), (70, 7, 4), "float64", 2),
    (Config("packed", {"block_size": 64, "lanes_per_cloud": 32}), (3, 90, 70), "float16", 3),
    (Config("memory", {"block_size": 128}), (3, 150, 150), "float32", 3),
    (Config("memory", {"block_size": 128}), (2, 140, 20), "float64", 40),
]


def assert_right_on_every_input_set(config, shape, dtype, dims, device):
    case = FPS.case(shape, dtype, {"dims": dims})
    sample = explorer.kernel(FPS).using(config)
    for name, recipe in recipes(FPS, case).items():
        operands = recipe.make(FPS, case, device, seed=shape[1]).values()
        assert torch.equal(sample(*operands, samples=case.samples, dims=dims), FPS.reference(*operands, case)), name


@pytest.mark.parametrize(("config", "shape", "dtype", "dims"), CASES, ids=str)
def test_variants_on_the_emulator(config, shape, dtype, dims, slow_configs_too):
    with emulate():
        assert_right_on_every_input_set(config, shape, dtype, dims, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize(("config", "shape", "dtype", "dims"), CASES, ids=str)
def test_variants_on_a_gpu(config, shape, dtype, dims, slow_configs_too):
    if (
        config.variant == "cluster"
        and config.params["blocks_per_cloud"] > 1
        and torch.cuda.get_device_capability()[0] < 9
    ):
        pytest.skip("clusters need sm_90")
    assert_right_on_every_input_set(config, shape, dtype, dims, "cuda")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("scale", "shift"), [(0.1, 0), (1e-23, 0), (3e18, 0), (0.07, -1e6)])
def test_streamed_skips_no_pick_that_rounding_lets_in(device, scale, shift, slow_configs_too):
    """Lattices put picks exactly on the edge of a tile's reach. Their distances underflow, overflow or lose bits."""
    points = (torch.randint(-9, 10, (1, 3000, 3), generator=torch.manual_seed(0)) * scale + shift).to(device)
    with emulate():
        got = explorer.kernel(FPS).using(CASES[5][0])(points, None, None, samples=200)
    assert torch.equal(got, FPS.reference(points, None, None, FPS.case((1, 3000, 200))))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("scale", [0.1, 1e-23, 2.9e18])
def test_wide_accepts_no_pick_that_another_order_of_summing_would_let_in(device, scale, slow_configs_too):
    """Lattices give many distances that differ only in their rounding, and these scales underflow or overflow them."""
    points = (torch.randint(-1, 2, (3, 200, 21), generator=torch.manual_seed(0)) * scale).to(device)
    with emulate():
        got = explorer.kernel(FPS).using(CASES[7][0])(points, None, None, samples=200)
    assert torch.equal(got, FPS.reference(points, None, None, FPS.case((3, 200, 200))))


def test_every_variant_is_among_the_cases():
    assert {config.variant for config, *_ in CASES} == set(FPS.variants)


def test_lengths_and_starts_out_of_range_are_clamped():
    config, shape, *_ = CASES[0]
    points = torch.randn(3, 300, 3, generator=torch.manual_seed(0))
    with emulate():
        got = explorer.kernel(FPS).using(config)(
            points, torch.tensor([-5, 1 << 40, 10]), torch.tensor([3, -1, 99]), samples=300
        )
    assert torch.equal(got, FPS.reference(points, torch.tensor([0, 300, 10]), torch.tensor([0, 0, 9]), FPS.case(shape)))


@pytest.mark.parametrize("variant", FPS.variants)
def test_every_variant_compiles_for_sm_75_without_spills(variant, slow_configs_too):
    case = FPS.bind(
        FPS.case((2, 200 if variant == "packed" else 2048, 64), options={"dims": 99 if variant == "wide" else 3}), T4
    )
    config = FPS.variants[variant].default_config(case)
    assert FPS.lower(case, config).compile().spill_bytes == 0


@pytest.mark.parametrize("device", [H100, T4], ids=["H100", "T4"])
def test_every_case_has_a_config_and_none_gets_the_slow_one(device):
    rng = random.Random(0)
    for _ in range(600):
        points, dims = int(2 ** rng.uniform(0, 24)), rng.choice([3, rng.randint(1, 12), int(2 ** rng.uniform(0, 12))])
        shape = (int(2 ** rng.uniform(0, 16)), points, rng.randint(1, points))
        case = FPS.bind(FPS.case(shape, rng.choice(FPS.dtypes), {"dims": dims}), device)
        assert next(choices(FPS, case)).config.variant != "memory", case


def test_shipped_configs_are_legal():
    for best in json.loads((paths.SHIPPED_CONFIGS / "fps.json").read_text())["configs"]:
        case = FPS.bind(FPS.case(best["shape"], best["dtype"], best["options"]), H100)
        assert FPS.why_illegal(case, Config(best["variant"], best["params"])) is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("variant", "shape", "dims"),
    [("streamed", (1, 8000, 12), 3), ("wide", (2, 300, 12), 19), ("packed", (9, 37, 12), 3)],
)
def test_memcheck_and_racecheck_find_nothing(variant, shape, dims):
    narrowed = {"dtypes": "float32", "options": {"dims": dims}, "variants": variant, "configs": 1}
    (checked,) = explorer.check(FPS, [shape], **narrowed, device="cuda:0", sanitize=True)
    assert (checked.outcome.status, checked.outcome.message) == ("ok", "")
