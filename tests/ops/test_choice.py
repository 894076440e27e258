"""A reduction borrows a tuned config only from a case near its own."""

import pytest

from explorer.catalog import find_problem
from explorer.model.hardware import H100, T4
from explorer.runtime.choice import choices, forget_choices


@pytest.mark.parametrize("device", [H100, T4], ids=["H100", "T4"])
@pytest.mark.parametrize(("shape", "origin"), [((3_000_000, 16), "shipped for the nearest"), ((16, 16), "the default")])
def test_a_far_case_takes_the_default(device, shape, origin):
    forget_choices()
    problem = find_problem("sum_dim1")
    assert next(choices(problem, problem.bind(problem.case(shape), device))).reason.startswith(origin)
