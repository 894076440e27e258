"""Problems that are checked against their own configs, and parameters that change the work."""

import json
from pathlib import Path

import pytest
from user_files import run, searched, sweep, write_problem

from explorer.errors import ExplorerError
from explorer.model.problem import NoMajority

SOUND, OFF_BY_ONE, DROPS_LAST, CRASHES, OWN_RESULT, SATURATES = range(6)
CUDA = """
__global__ void halve(const float* x, float* y, int length, int fault, int block_size, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (fault == 3 && i == 0) y[1ll << 44] = 1;
  if (i >= length - (fault == 2)) return;
  float value = fault == 5 ? fmaxf(x[i], -50) : x[i];
  for (int step = 0; step < steps; ++step) value = value / 2 + 1;
  y[i] = value + (fault == 1) + (fault == 4) * block_size;
}
"""
PYTHON = """
from explorer import Input, Launch, Output, Problem, ceil_div, require

problem = Problem(
    "halve", axes=["length"], shapes=[(256,)], arguments={{"x": Input("length"), "y": Output("length")}}, {fields}
)

@problem.variant("halve.cu", {{"mode": {modes}, "threads": {threads}, "repeats": {repeats}}})
def simple(case, params):
    require(params.mode == 0 or params.threads == {threads}[0] or {faults_everywhere}, "one config has each fault")
    args = [case.x, case.y, case.length, params.mode, params.threads, {steps}]
    return Launch("halve", grid=ceil_div(case.length, params.threads), block=params.threads, args=args)
"""


def halving(modes, fields="", threads=(32,), repeats=(1,), faults_everywhere=False, steps="params.repeats"):
    return write_problem("halve", PYTHON.format(**locals()), CUDA)


def statuses(name):
    return {json.loads(row.params)[name]: row.status for row in searched().itertuples()}


def test_configs_are_checked_against_the_default_and_every_output_says_so(device):
    problem = halving([SOUND, OFF_BY_ONE, DROPS_LAST], threads=[32, 64])
    code, out, _ = run("sweep", problem, "--device", device, "--exhaustive")
    assert not code and "2 wrong" in out and "2 ok" in out.replace("1 ok, 1 stopped", "2 ok")
    said = "checked against the default config"
    outputs = [out, run("best")[1], run("check", problem, "--device", device, "--shape", 64)[1]]
    outputs += [Path("reports/halve.html").read_text().lower(), run("export", "--format", "t4")[2]]
    assert all(said in each and "weaker" in each for each in outputs)
    assert json.loads(run("best", "--json")[1])["configs"][0]["checked_against"] == "the default config"
    assert json.loads(run("export", "--format", "t4")[1])["metadata"]["checked_against"] == "the default config"


def test_verdicts_do_not_outlive_the_default_that_gave_them():
    sweep(halving([OFF_BY_ONE, SOUND]), exhaustive=True)
    (standing,) = sweep(halving([SOUND, OFF_BY_ONE]), exhaustive=True)
    assert standing.winner.config.params["mode"] == SOUND and statuses("mode")[OFF_BY_ONE] == "wrong"


def test_a_default_that_leaves_outputs_unwritten_cannot_stand_in():
    with pytest.raises(ExplorerError, match=r"stands in for a reference, left elements of y unwritten \(1 of 256\)"):
        sweep(halving([DROPS_LAST, SOUND]), exhaustive=True)


@pytest.mark.parametrize("first", [OFF_BY_ONE, CRASHES, SATURATES])
def test_the_majority_outvotes_a_faulty_first_config(first):
    problem = halving([first, SOUND], 'reference="majority"', threads=[32, 64, 96])
    (standing,) = sweep(problem, exhaustive=True)
    assert {row.config.params["mode"] for row in standing.finalists} == {SOUND}
    assert len(standing.finalists) == 3 and len(searched()) == 4


def test_results_that_depend_on_the_config_have_no_majority():
    problem = halving([OWN_RESULT], 'reference="majority"', threads=[32, 64, 96], faults_everywhere=True)
    with pytest.raises(NoMajority, match="no majority of configs agrees on y") as raised:
        sweep(problem, exhaustive=True)
    assert raised.value.outputs == ["y"]


STEPPED = "reference=lambda x, repeats: (x - 2) / 2**repeats + 2, "
COUNTED = "flops=lambda case, repeats: 2 * case.length * repeats"


@pytest.mark.parametrize("fields", [STEPPED + COUNTED, COUNTED])
def test_configs_rank_by_time_for_a_unit_of_work(device, fields):
    problem = halving([SOUND, OFF_BY_ONE], fields, repeats=[1, 2, 16])
    (standing,) = sweep(problem, device, exhaustive=True)
    assert searched().status.isin(["ok", "stopped"]).sum() == 3
    assert standing.winner.config.params == {"mode": SOUND, "threads": 32, "repeats": 16}
    assert (standing.winner.flops, standing.winner.extras["work"]) == (512, 16)
    assert standing.speedup_over(standing.default) > 4
    assert "the work of one call at repeats=1: a call of simple does 16x that" in run("best")[1]


def test_the_summary_names_a_parameter_that_seems_to_change_the_work():
    out = run("sweep", halving([SOUND], threads=[32, 64], repeats=[1, 2]), "--device", "cpu", "--no-report")[1]
    assert "2 wrong" in out and "`flops=lambda case, repeats: ...`" in out


def test_a_config_that_skips_its_extra_work_is_wrong():
    sweep(halving([SOUND], STEPPED + COUNTED, repeats=[1, 2], steps="1"), exhaustive=True)
    assert statuses("repeats") == {1: "ok", 2: "wrong"}


def test_a_problems_own_check_takes_the_place_of_the_tolerance():
    check = "check=lambda y, expected: (y - expected['y']).abs().max() < 1.5, reference=lambda x: x / 2 + 1"
    sweep(halving([SOUND, OFF_BY_ONE, OWN_RESULT, DROPS_LAST], check), exhaustive=True)
    verdicts = {mode: status != "wrong" for mode, status in statuses("mode").items()}
    assert verdicts == {SOUND: True, OFF_BY_ONE: True, OWN_RESULT: False, DROPS_LAST: False}


def test_a_check_that_gives_no_verdict_passes_nothing():
    with pytest.raises(ExplorerError, match="must give True, False, None or a message"):
        sweep(halving([SOUND], "check=lambda y: (False, 'bad'), reference=lambda x: x / 2 + 1"))


def test_tensor_core_code_with_no_reference_is_compiled_and_not_run():
    problem = halving([SOUND])
    Path("halve.cu").write_text(
        CUDA.replace("  float value", '  asm volatile("prefetch.global.L2 [%0];" :: "l"(x));\n  float value')
    )
    _, out, error = run("check", problem, "--device", "cpu", "--shape", 64)
    assert "was not run" in out and not error
