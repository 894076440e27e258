import json

import pytest
from user_files import FAULTS, doubling, run, searched, sweep, write_problem

import explorer


def by_fault():
    return {FAULTS[row.fault]: row for row in searched().itertuples()}


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("static_assert", "compile_error", 'twice.cu(4): error: static assertion failed with "this config'),
        ("write_past_end", "wrong", "wrote outside y"),
        ("wild_write", "crashed", ""),
        ("spin", "timeout", "still running after 1.5 s"),
    ],
)
def test_a_failing_config_gets_its_status_and_the_others_are_timed(device, fault, status, words):
    timeout = "1.5s" if fault == "spin" else "30s"
    (standing,) = sweep(doubling(fault, "none", block_sizes=[64, 128]), device, exhaustive=True, timeout=timeout)
    trials = searched()
    failed, right = trials[trials.fault != 0], trials[trials.fault == 0]
    assert list(failed.status) == [status] * 2
    assert words in failed.message.iloc[0]
    assert set(right.status) <= {"ok", "stopped"} and (right.time_us > 0).sum() == 2
    assert standing.winner.config.params["fault"] == 0


def test_each_way_of_being_wrong_is_caught_after_a_right_config_has_run(device):
    expected = {
        "half_output": "y[500] is nan, expected ",
        "no_output": "y[0] is nan",
        "zeros": "y[0] is 0, expected ",
        "nan": "y[7] is nan",
        "write_input": "wrote to the read-only input x",
        "dirty_workspace": "left the zeroed workspace zeroed dirty",
        "trusts_scratch": "y[0] is nan",
    }
    sweep(doubling("none"), device)
    sweep(doubling("none", *expected), device, exhaustive=True)
    found = by_fault()
    for fault, words in expected.items():
        assert (found[fault].status, words in found[fault].message) == ("wrong", True), found[fault].message


def test_a_config_that_spoils_the_inputs_does_not_fail_the_next(device):
    sweep(doubling("write_input"), device, params={"fault": [FAULTS.index("write_input"), 0]}, exhaustive=True)
    assert {fault: row.status for fault, row in by_fault().items()} == {"write_input": "wrong", "none": "ok"}


FOLD = """
from explorer import Input, Launch, Output, Problem
import torch
problem = Problem("fold", axes=["rows", "length"], shapes=[(2, 20000)], dtypes=["bfloat16"],
    arguments={{"x": Input("rows", "length"), "y": Output("rows")}}, reference=lambda x: x.float().{op}(-1), {more})

@problem.variant("fold.cu", {{"skipped": [0, 1], "is_sum": {is_sum}}})
def serial(case, params):
    return Launch("fold", grid=case.rows, block=1, args=[case.x, case.y, case.length, params.skipped])
"""
FOLD_CUDA = """
__global__ void fold(const scalar_t* x, scalar_t* y, int length, int dropped) {
  float total = is_sum ? 0 : -INFINITY;
  for (int i = 0; i < length - dropped; ++i) {
    const float value = x[blockIdx.x * length + i];
    total = is_sum ? total + value : fmaxf(total, value);
  }
  y[blockIdx.x] = total;
}
"""


@pytest.mark.parametrize(
    ("op", "more"), [("sum", ""), ("amax", ""), ("amax", "inputs=lambda case: torch.randn(case.shape)")]
)
def test_skipping_the_last_element_of_a_long_axis_is_wrong(device, op, more):
    sweep(write_problem("fold", FOLD.format(op=op, is_sum=op == "sum", more=more), FOLD_CUDA), device)
    assert {row.skipped: row.status == "wrong" for row in searched().itertuples()} == {0: False, 1: True}


def test_a_winner_must_pass_every_awkward_input(device):
    python = FOLD.format(
        op="amax",
        is_sum=False,
        more="awkward={'ones': lambda case: torch.ones(case.shape),"
        " 'rising': lambda case: torch.arange(case.length).eq(case.length - 1).expand(case.shape)}",
    )
    (standing,) = sweep(write_problem("fold", python.replace("[0, 1]", "[1, 0]"), FOLD_CUDA), device)
    assert [row.config.params["skipped"] for row in standing.finalists] == [0]
    (failed,) = explorer.load().query("status == 'wrong'").itertuples()
    assert (failed.phase, failed.skipped) == ("runoff", 1) and "on the inputs 'rising'" in failed.message


def test_many_wrong_configs_make_one_group(device):
    problem = doubling("none", "half_output", block_sizes=[32, 64, 96, 128])
    code, out, _ = run("sweep", problem, "--device", device, "--no-report")
    assert code == 0
    assert out.count("failed ") == 1 and "4 wrong, such as simple(" in out


def test_every_config_wrong_exits_1_with_the_first_mismatch_and_nothing_to_export(device):
    code, _, err = run("sweep", doubling("zeros", block_sizes=[64, 128]), "--device", device)
    assert code == 1 and "no config was right" in err and "y[0] is 0, expected " in err
    code, out, err = run("export")
    assert (code, out) == (1, "") and "right config" in err


def test_dynamic_shared_memory_runs_at_64_kb_and_is_ruled_out_at_300_kb(device):
    python = """
    from explorer import Input, Launch, Output, Problem
    problem = Problem("flip", axes=["n"], shapes=[(64,)], arguments={"x": Input("n"), "y": Output("n")},
                      reference=lambda x: x.flip(0))

    @problem.variant("flip.cu", {"kilobytes": [64, 300]})
    def staged(case, params):
        return Launch("flip", grid=1, block=case.n, args=[case.x, case.y], shared=params.kilobytes << 10)
    """
    cuda = """
    __global__ void flip(const float* x, float* y) {
      extern __shared__ float staged[];
      staged[kilobytes * 256 - 1 - threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      y[threadIdx.x] = staged[kilobytes * 256 - blockDim.x + threadIdx.x];
    }
    """
    code, out, _ = run("sweep", write_problem("flip", python, cuda), "--device", device, "--no-report")
    assert code == 0 and "needs 307200 bytes of shared memory" in out
    assert list(searched().kilobytes) == [64]


def test_check_reports_the_config_the_index_and_both_values(device):
    code, out, _ = run("check", doubling("none", "zeros"), "--device", device, "--shape", "100")
    assert code == 1
    assert "wrong: simple(fault=7, block_size=128) on twice length=100" in out
    assert "y[0] is 0, expected " in out and "1 of 2 right" in out


def test_only_the_sanitizer_sees_a_harmless_read_past_the_end(device):
    words = ["check", doubling("none", "read_past_end"), "--device", device, "--shape", "100", "--json"]
    assert run(*words)[0] == 0
    code, out, _ = run(*words, "--sanitize")
    right, faulty = sorted(json.loads(out), key=lambda each: each["params"]["fault"])
    assert (code, right["status"]) == (1, "ok")
    assert "twice.cu:14" in faulty["message"], faulty["message"]


@pytest.mark.gpu
def test_racecheck_finds_a_missing_barrier():
    python = """
    from explorer import Input, Launch, Output, Problem
    problem = Problem("racy", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x)

    @problem.variant("racy.cu")
    def plain(case, params):
        return Launch("racy", grid=1, block=case.n, args=[case.x, case.y])
    """
    cuda = """
    __global__ void racy(const float* x, float* y) {
      __shared__ volatile int seen[64];
      seen[threadIdx.x] = threadIdx.x;
      y[threadIdx.x] = seen[63 - threadIdx.x] == 12345678 ? 0 : x[threadIdx.x];
    }
    """
    (checked,) = explorer.check(write_problem("racy", python, cuda), [(64,)], device="cuda", sanitize=True)
    assert checked.outcome.status == "wrong" and "Race" in checked.outcome.message


def test_the_sanitized_emulator_loads_each_config_and_not_the_one_before():
    results = explorer.check(doubling("none", "zeros", "nan"), [(100,)], device="cpu", sanitize=True)
    assert [each.outcome.status for each in results] == ["ok", "wrong", "wrong"]
    assert "is 0," in results[1].outcome.message and "is nan," in results[2].outcome.message
