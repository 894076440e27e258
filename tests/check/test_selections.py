"""Maxima and their indices: ties have several right answers, and random data hides a skipped element."""

import json
from pathlib import Path

import pytest
import torch
from user_files import doubling, sweep, write_problem

import explorer
from explorer import Input, Output, Problem
from explorer.measure.worker.changes import walking_changes
from explorer.measure.worker.fixture import first_fault
from explorer.measure.worker.fixtures import Fixtures
from explorer.measure.worker.timer import Timer


def fault_of(kernel, reference, count, dtype, seed, **fields):
    arguments = {"x": Input("rows", "columns"), "picks": Output("rows", *count, dtype="int32")}
    fields = {"inputs": lambda case: torch.randint(0, 9, case.shape), "reference": reference} | fields
    problem = Problem("p", axes=["rows", "columns"], arguments=arguments, dtypes=[dtype], **fields)
    timed = Fixtures(problem, problem.case((7, 40)), seed, True, Timer(), 16).timed
    return first_fault(timed.checks(kernel(timed.operands["x"])))


def first_five(x):
    return x.argsort(stable=True, descending=True)[:, :5]


def last_five(x):
    return 39 - first_five(x.flip(1))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int32"])
@pytest.mark.parametrize("seed", range(2))
def test_indices_may_break_ties_any_way(dtype, seed):
    assert not fault_of(last_five, first_five, [5], dtype, seed)
    assert not fault_of(lambda x: 39 - x.flip(1).argmin(1), lambda x: x.argmin(1), [], dtype, seed)
    assert fault_of(last_five, first_five, [5], dtype, seed, tolerance=0)


@pytest.mark.parametrize(
    ("kernel", "reference", "count"),
    [
        (lambda x: first_five(x)[:, [0, 0, 2, 3, 4]], first_five, [5]),  # It picks one element twice.
        (lambda x: first_five(x[:, :20]), first_five, [5]),
        (lambda x: first_five(x) + 40, first_five, [5]),
        (lambda x: 39 - (x.flip(1) == 8).int().argmax(1), lambda x: (x >= 7.5).int().argmax(1), []),
    ],
)
def test_equal_values_excuse_no_other_fault(kernel, reference, count):
    assert fault_of(kernel, reference, count, "float32", 0)


@pytest.mark.parametrize(("shape", "result"), [((3, 100), (3,)), ((2, 70, 5), (2, 5)), ((9, 11), ())])
def test_the_extreme_walks_through_every_position_of_a_line(shape, result):
    problem = Problem("p", axes=["n"], arguments={"x": Input(shape), "y": Output(result)})
    met = set()
    for change in walking_changes(problem, problem.case(1)):
        x = change({"x": torch.randn(shape)}, ())["x"]
        lines = x.view(1, -1) if not result else x
        assert (lines.abs() == 8).sum(1).eq(1).all()
        met |= set((lines == 8).nonzero()[:, 1].tolist())
    assert len(met) == lines.shape[1]


def test_a_long_maximum_that_skips_an_inner_element_is_wrong(device):
    python = """
    from explorer import Input, Launch, Output, Problem

    problem = Problem("top", axes=["n"], arguments={"x": Input("n"), "y": Output()}, reference=lambda x: x.max())

    @problem.variant("top.cu", {"skipped": [-1, 2500, 2499]})
    def serial(case, params):
        return Launch("top", grid=1, block=1, args=[case.x, case.y, case.n, params.skipped])
    """
    cuda = """
    __global__ void top(const float* x, float* y, int n, int gap) {
      *y = -INFINITY;
      for (int i = 0; i < n; ++i) if (i != gap) *y = fmaxf(*y, x[i]);
    }
    """
    (standing,) = sweep(write_problem("top", python, cuda), device, shapes=[5000], exhaustive=True)
    wrong = explorer.load().query("status == 'wrong'")
    assert [row.config.params for row in standing.finalists] == [{"skipped": -1}]
    assert {json.loads(each)["skipped"] for each in wrong.params} == {2499, 2500}


def test_a_rival_that_fails_on_derived_inputs_is_flagged():
    file = Path(f"{doubling()}.py")
    rivals = "rivals={'clamps': lambda x: 2 * x.clamp(-50, 50), 'adds': lambda x: x + x},"
    file.write_text(file.read_text().replace("inputs=tiny,", rivals))
    (standing,) = sweep(file, exhaustive=True)
    assert {row.variant: row.status for row in standing.rivals} == {"clamps": "wrong", "adds": "ok"}
