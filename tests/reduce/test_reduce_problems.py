"""The problems' shapes, inputs and references, and which configs they allow."""

import math
import random
import sys

import pytest
import torch

from explorer import InputError
from explorer.catalog import find_problem
from explorer.model.hardware import H100, T4
from explorer.paths import SHIPPED
from explorer.results.index import read_index
from explorer.sweeps.plan_file import read_plan


@pytest.mark.parametrize(
    ("name", "axes", "result"),
    [
        ("sum_dim0", (1, 2, 60), (3, 4, 5)),
        ("sum_dim2", (6, 4, 5), (2, 3, 5)),
        ("sum_dim-1", (24, 5, 1), (2, 3, 4)),
        ("sum_dim-4", (1, 2, 60), (3, 4, 5)),
        ("sum_all", (1, 120, 1), ()),
    ],
)
def test_a_shape_folds_around_the_axis(name, axes, result):
    problem = find_problem(name)
    case = problem.case((2, 3, 4, 5))
    assert (case.outer, case.length, case.inner) == axes
    assert problem.tensors["values"].shape(case) == result


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("sum_dim2", (4, 5), "float32", "has no dim 2"),
        ("sum_dim-3", (4, 5), "float32", "has no dim -3"),
        ("min_dim1", (4, 0), "float32", "an empty axis has no min"),
        ("mean_dim1", (4, 5), "int32", "not int32"),
    ],
)
def test_bad_cases_are_refused(name, shape, dtype, message):
    with pytest.raises(InputError, match=message):
        find_problem(name).case(shape, dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("op", ["sum", "mean", "max", "argmin", "any", "all"])
def test_losing_an_end_of_the_axis_changes_the_result(op, dtype):
    torch.manual_seed(0)
    problem = find_problem(f"{op}_dim1")
    case = problem.case((3, 50_000, 2), dtype)
    x = problem.inputs(case)
    (expected,) = problem.reference(x, case)
    for row in (0, -1):
        damaged = x.double()
        damaged[:, row] = op == "all"
        (result,) = problem.reference(damaged.to(x.dtype), case)
        assert not torch.allclose(result.double(), expected.double(), rtol=2**-6 * (op == "mean"), atol=0)


@pytest.mark.parametrize("shape", [(40, 6, 5), (3, 70, 5), (3, 6, 50)])
@pytest.mark.parametrize("op", ["sum", "prod", "min", "maxidx", "all"])
def test_a_reference_in_chunks_equals_the_whole(monkeypatch, op, shape):
    torch.manual_seed(0)
    problem = find_problem(f"{op}_dim1")
    case = problem.case(shape)
    x = problem.awkward(case)["NaN"](case)
    whole = problem.reference(x, case)
    monkeypatch.setattr(sys.modules["explorer_family_reduce.reference"], "CHUNK_ELEMENTS", 100)
    torch.testing.assert_close(problem.reference(x, case), whole, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("hardware", [H100, T4], ids=["H100", "T4"])
def test_every_case_has_a_legal_default(hardware):
    rng = random.Random(0)
    for _ in range(5000):
        problem = find_problem(rng.choice(["sum_dim1", "min_dim1", "maxidx_dim1"]))
        weights = [rng.random() * (rng.random() > 0.3) + 1e-9 for _ in range(3)]
        bits = rng.uniform(rng.choice([0, 20]), 33)
        shape = [round(2 ** (bits * weight / math.fsum(weights))) for weight in weights]
        case = problem.case([size + -size % rng.choice([1, 1, 1, 8]) for size in shape], rng.choice(problem.dtypes))
        alignment = rng.choice([16, 16, case.itemsize])
        space = problem.space(problem.bind(case, hardware, {"x": alignment}))
        assert any(map(space.is_legal, space.defaults)), f"{case}, aligned to {alignment}"


@pytest.mark.parametrize("hardware", [H100, T4], ids=["sm_90", "sm_75"])
@pytest.mark.parametrize(
    ("variant", "name", "shape", "dtype"),
    [
        ("rows", "argmax_dim1", (4096, 50257), "bfloat16"),
        ("staged", "mean_dim1", (1 << 20, 3), "float8_e5m2"),
        ("narrow", "sum_dim1", (64, 262144, 5), "int8"),
        ("folded", "min_dim1", (128, 4096, 4095), "float32"),
        ("columns", "minidx_dim1", (64, 1024, 1024), "float16"),
    ],
)
def test_defaults_compile_without_spills(hardware, variant, name, shape, dtype):
    problem = find_problem(name)
    case = problem.bind(problem.case(shape, dtype), hardware)
    config = problem.variants[variant].default_config(case)
    assert problem.lower(case, config).compile().spill_bytes == 0


@pytest.mark.parametrize("plan", ["kernelbench.toml", "reductions.toml"])
def test_every_planned_case_ships_a_legal_config(plan):
    configs = read_index(SHIPPED / "sweeps/configs/reduce.json").configs
    shipped = {(best.problem, tuple(best.shape), best.dtype): best.config for best in configs}
    for job in read_plan(SHIPPED / "sweeps" / plan):
        config = shipped[job.problem.name, job.case.shape, job.case.dtype]
        space = job.problem.space(job.problem.bind(job.case, H100))
        assert space.spans(config)
        assert space.is_legal(config)
