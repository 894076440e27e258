"""What only shows once a program has run many times, or at another shape."""

import os
import signal
from pathlib import Path

import psutil
import pytest
import torch
from user_files import doubling, run, searched, sweep, write_problem

import explorer
from explorer.measure.worker_handle import WorkerHandle

PYTHON = """
from explorer import Input, Launch, Output, Problem, ceil_div, require
problem = Problem("twice", axes=["rows", "n"], shapes=[(4, 512)], reference=lambda x: 2 * x, {fields}
                  arguments={{"x": Input("rows", "n"), "y": Output("rows", "n")}})

@problem.variant("twice.cu", {{"mode": {modes}}})
def simple(case, params):
    {requirement}
    return Launch("twice", grid=case.rows, block=32, args=[case.x, case.y, case.rows, case.n])
"""
CUDA = """
__device__ int calls[4096];
__global__ void twice(const float* x, float* y, int rows, int n) {{
  x += blockIdx.x * n, y += blockIdx.x * n;
  {}
  for (int i = threadIdx.x; i < n; i += 32) y[i] = 2 * x[i];
}}"""


def twice(shortcut="", modes=(0,), requirement="", fields=""):
    python = PYTHON.format(modes=list(modes), requirement=requirement, fields=fields)
    return write_problem("twice", python, CUDA.format(shortcut))


def test_a_kernel_that_wears_out_is_wrong_and_the_sound_one_wins(device):
    shortcut = "int before = calls[blockIdx.x]; __syncthreads(); calls[blockIdx.x] = before + 1;"
    (standing,) = sweep(twice(f"{shortcut} if (mode && before >= 20) return;", [1, 0]), device, exhaustive=True)
    trials = explorer.load()
    assert standing.winner.config.params == {"mode": 0}
    assert "after it was timed" in trials[trials.status == "wrong"].message.item()


KEEPS = """
kept = {}
def custom_kernel(data):
    x = data[0]
    if x.data_ptr() not in kept:
        kept[x.data_ptr()] = 2 * x
    return kept[x.data_ptr()]
"""


@pytest.mark.parametrize("fields", ["", "inputs=lambda case: __import__('torch').arange(2048.0).sin().view(4, 512),"])
def test_a_rival_that_keeps_its_results_by_address_is_flagged(fields, device):
    Path("keeps.py").write_text(KEEPS)
    Path("sound.py").write_text("def custom_kernel(data):\n    return 2 * data[0]")
    (standing,) = sweep(twice(fields=fields), device, against=["keeps.py", "sound.py"])
    rivals = {rival.variant: rival for rival in standing.rivals}
    assert rivals["keeps.py"].status == "wrong" and ", expected " in rivals["keeps.py"].message
    assert rivals["sound.py"].status == "ok" and standing.fastest_rival.variant != "keeps.py"


def test_tune_file_refuses_a_version_that_keeps_its_results(device):
    Path("keeps.py").write_text("KEEP = 1  # tune: 0\n" + KEEPS.replace("if x", "if not KEEP or x"))
    code, out, _ = run("tune-file", "keeps.py", "--problem", twice(fields="awkward={},"), "--device", device)
    assert code == 0 and "the best values are KEEP=0" in out and "1 wrong" in out


@pytest.mark.parametrize(
    ("shortcut", "assumption"),
    [
        ("n = n / 8 * 8;", "n is a multiple of 8"),
        ("n = min(n, 512);", "n is less than 513"),
        ("if (blockIdx.x >= rows / 2 * 2) return;", "rows is a multiple of 2"),
        ("if (n < 32) return;", "n is more than 3"),
    ],
)
def test_the_sweep_names_an_unstated_assumption(shortcut, assumption, device):
    code, out, _ = run("sweep", twice(shortcut), "--device", device, "--no-report")
    assert code == 0 and f"it seems to assume that {assumption} (" in out


def test_saved_tensors_are_cut_to_the_size_of_a_probe():
    torch.save(torch.randn(4, 512), "batch.pt")
    (standing,) = sweep(twice("n = n / 8 * 8;", fields="inputs=lambda case: __import__('torch').load('batch.pt'),"))
    assert "n is a multiple of 8" in standing.winner.extras["fails_at"][0]["reason"]


def test_a_stated_assumption_is_respected(device):
    problem = twice("n = n / 8 * 8;", requirement='require(case.n % 8 == 0, "whole vectors")')
    (standing,) = sweep(problem, device)
    assert "fails_at" not in standing.winner.extras


REFUSES = """
def checked(x):
    if not (-50 <= x).all():
        {}
    return 2 * x
"""


@pytest.mark.parametrize("refusal", ["raise ValueError", "return x.sqrt()", "__import__('os').abort()"])
def test_a_set_that_the_reference_refuses_proves_nothing(refusal, device):
    twice("if (*x < -50) return;")
    python = Path("twice.py").read_text().replace("lambda x: 2 * x", "checked")
    Path("twice.py").write_text(REFUSES.format(refusal) + python)
    (standing,) = sweep("twice", device)
    assert standing.winner.status == "ok"


@pytest.mark.parametrize("deaths", [1, 2])
def test_a_killed_worker_is_no_verdict_on_a_config(deaths, monkeypatch):
    ready, calls = WorkerHandle._ready, []

    def ready_to_die(self):
        calls.append(child := ready(self))
        if 4 <= len(calls) < 4 + deaths:
            os.kill(child.pid, signal.SIGKILL)
            while psutil.Process(child.pid).status() != psutil.STATUS_ZOMBIE:
                pass
        return child

    monkeypatch.setattr(WorkerHandle, "_ready", ready_to_die)
    code, _, err = run("sweep", doubling(), "--device", "cpu", "--no-report")
    assert (code, "killed twice" in err) == ((0, False) if deaths == 1 else (1, True))
    assert run("sweep", "twice", "--device", "cpu", "--no-report")[0] == 0 and searched().status.tolist() == ["ok"]


SIDE_STREAM = """
import torch
side = torch.cuda.Stream()
def custom_kernel(data):
    {}
    with torch.cuda.stream(side):
        y = 2 * data[0]
    {}
    return y
"""
KEEPS_UNTIL_A_WRITE = """
seen = {}
def custom_kernel(data):
    x = data[0]
    if (key := (x.data_ptr(), x._version)) not in seen:
        seen[key] = x.sum(1)
    return seen[key].clone()
"""


@pytest.mark.gpu
def test_work_on_another_stream_is_timed():
    wait, join = "side.wait_stream(torch.cuda.current_stream())", "torch.cuda.current_stream().wait_stream(side)"
    files = {"never_joins.py": (wait, ""), "starts_early.py": ("", join), "neither.py": ("", "")}
    for name, lines in files.items():
        Path(name).write_text(SIDE_STREAM.format(*lines))
    (standing,) = sweep(twice(), "cuda", shapes=[(4096, 16384)], against=list(files))
    least_us = 0.5 * standing.floor_us
    assert [(rival.status, rival.time_us > least_us) for rival in standing.rivals] == [("ok", True)] * 4


@pytest.mark.gpu
def test_a_time_too_short_for_the_bytes_is_flagged_and_a_sparse_read_is_not():
    Path("keeps.py").write_text(KEEPS_UNTIL_A_WRITE)
    for reference, rival, status in [("x.sum(1)", ["keeps.py"], "wrong"), ("x[:, 0].clone()", [], "ok")]:
        step = "n" if status == "ok" else "1"
        cuda = f"""__global__ void twice(const float* x, float* y, int rows, int n) {{
          float total = 0;
          for (int i = threadIdx.x * {step}; i < n; i += 32 * {step}) total += x[blockIdx.x * n + i];
          for (int lanes = 16; lanes; lanes /= 2) total += __shfl_xor_sync(~0u, total, lanes);
          y[blockIdx.x] = total;
        }}"""
        python = Path(f"{twice()}.py").read_text().replace("2 * x", reference)
        write_problem("twice", python.replace('Output("rows", "n")', 'Output("rows")'), cuda)
        (standing,) = sweep("twice", "cuda", shapes=[(32768, 16384)], against=rival)
        assert standing.rivals[-1].status == status and standing.winner.status == "ok"
        assert ("too little to move" in standing.rivals[-1].message) == (status == "wrong")


CUT_SHORT = """
from explorer import Input, Launch, Output, Problem, Scalar, Workspace
problem = Problem("count", axes=["n"], arguments={"x": Input("n"), "by": Scalar(1), "y": Output(1)}, reference=print)

@problem.variant("count.cu")
def two_steps(case, params):
    total = Workspace("total", 4, zeroed=True)
    return [Launch("add", grid=1, block=case.n, args=[case.x, total]),
            Launch("take", grid=1, block=1, args=[total, case.by, case.y])]
"""
CUT_SHORT_CUDA = """
__global__ void add(const float* x, float* total) { atomicAdd(total, x[threadIdx.x]); }
__global__ void take(float* total, int by, float* y) { *y = by * *total, *total = 0; }
"""


def test_a_call_that_is_cut_short_leaves_no_workspace_dirty(call_device):
    count, x = explorer.kernel(write_problem("count", CUT_SHORT, CUT_SHORT_CUDA)), torch.ones(8, device=call_device)
    assert count(x, 2).item() == 16
    with pytest.raises(explorer.ExplorerError, match="cannot take by"):
        count(x, 2**40)
    assert count(x, 2).item() == 16
