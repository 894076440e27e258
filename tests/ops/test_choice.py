"""A reduction borrows a tuned config only from a case near its own."""

import random

import pytest

from explorer.catalog import find_problem
from explorer.model.hardware import H100, T4
from explorer.results.nearness import OTHER_DEVICE, distance
from explorer.runtime.choice import TunedConfigs, choices, forget_choices


@pytest.mark.parametrize("device", [H100, T4], ids=["H100", "T4"])
@pytest.mark.parametrize(("shape", "origin"), [((3_000_000, 16), "shipped for the nearest"), ((16, 16), "the default")])
def test_a_far_case_takes_the_default(device, shape, origin):
    forget_choices()
    problem = find_problem("sum_dim1")
    assert next(choices(problem, problem.bind(problem.case(shape), device))).reason.startswith(origin)


def chosen(name, shape, dtype):
    problem = find_problem(name)
    return next(choices(problem, problem.bind(problem.case(shape, dtype), H100))).config


def test_long_rows_are_read_as_vectors_whatever_their_neighbour_ships():
    assert chosen("minidx_dim1", (32768, 2228), "float32").variant == "rows"


@pytest.mark.parametrize("shape", [(64, 3, 89401), (4, 700, 5871), (1, 32768, 510), (8, 650, 4547)])
def test_odd_rows_of_bytes_are_read_as_words(shape):
    config = chosen("max_dim1", shape, "uint8")
    assert config.variant == "columns" and config.params["vector_bytes"] >= 4


def test_tuned_cases_come_in_the_order_of_their_distances():
    known, rng = TunedConfigs([]), random.Random(0)
    for _ in range(200):
        problem, device = find_problem(rng.choice(["sum_dim1", "maxidx_dim1"])), rng.choice([H100, T4])
        shape = [round(size * 4 ** rng.uniform(0, 1)) for size in rng.choice([(64, 1024, 1024), (4096, 50257, 1)])]
        case = problem.bind(problem.case(shape, rng.choice(problem.dtypes)), device)
        gaps = sorted(distance(problem, case, device.name, best) for _, best in known.configs)
        wanted = [gap for gap in gaps if gap <= problem.borrows_within + OTHER_DEVICE * (device != H100)]
        assert [gap for gap, *_ in known.nearest(problem, case)[0]] == wanted


@pytest.mark.parametrize("shape", [(57, 1397, 411), (1, 4096, 15454)])
def test_odd_rows_borrow_no_deep_batch_from_aligned_ones(shape):
    params = chosen("maxidx_dim1", shape, "float16").params
    assert params["unroll"] * params.get("vector_bytes", 8) <= 64
