"""`explorer.trace`, and a sweep of its plan."""

import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import DeviceType
from user_files import ROOT, doubling, run, start

import explorer
from explorer.acceleration import gpu_times, tracing
from explorer.sweeps import summary
from explorer.sweeps.plan_file import read_plan
from explorer.sweeps.request import Traced


def entries(path="plan.toml"):
    tables = tomllib.loads(Path(path).read_text()).get("sweep", [])
    assert [each["gpu_us"] for each in tables] == sorted((each["gpu_us"] for each in tables), reverse=True)
    return {(each["problems"][0], *each["shapes"][0]): each for each in tables}


def test_a_training_step_gives_each_case_with_its_count_and_names_what_nothing_serves(device, capsys):
    shutil.copytree(ROOT / "examples/layer_norm", 'my "kernels"/layer_norm')
    norm, layer = explorer.kernel('my "kernels"/layer_norm'), torch.nn.Linear(32, 41).to(device, torch.bfloat16)
    x = torch.randn(24, 32, dtype=torch.bfloat16, device=device, requires_grad=True)
    ones = x.new_ones(32)
    norm(x, ones, ones)
    with explorer.trace("plans/plan.toml"):
        for _ in range(3):
            y = layer(norm(x, ones, ones)[0]).softmax(-1)
            y.backward(torch.ones_like(y))
    found, file = entries("plans/plan.toml"), '../my "kernels"/layer_norm/layer_norm.py'
    assert {key: each["count"] for key, each in found.items()} == {
        ("matmul", 24, 41, 32): 3,
        ("matmul", 24, 32, 41): 3,
        ("matmul", 41, 32, 24): 3,
        ("sum_dim1", 1, 24, 41): 3,
        (f"{file}:layer_norm", 24, 32): 3,
        (f"{file}:layer_norm_backward", 24, 32): 3,
    }
    assert all(each["gpu_us"] > 0 for each in found.values())
    assert found["matmul", 24, 41, 32]["options"] == {"biased": True}
    assert "aten::_softmax" in capsys.readouterr().err
    assert len(read_plan(Path("plans/plan.toml"))) == sum(each["trials"] > 0 for each in found.values())


def test_many_nearby_shapes_become_a_few(device):
    weight = torch.randn(16, 16, device=device).bfloat16()
    with explorer.trace(quiet=True):
        for rows in range(64, 256):
            weight.new_ones(rows, 16) @ weight
    assert len(entries()) <= 20 and sum(each["count"] for each in entries().values()) == 192


def test_a_long_program_is_sampled_and_runs_to_its_end(device, monkeypatch):
    monkeypatch.setattr(tracing, "MOST_CALLS", 5)
    x = torch.ones(8, device=device)
    with explorer.trace(quiet=True):
        totals = [x.sum().item() for _ in range(9)]
    assert totals == [8] * 9 and entries()["sum_dim1", 1, 8, 1]["count"] == 5
    assert "first part of the run" in Path("plan.toml").read_text()


def test_ctrl_c_still_gives_a_plan_and_a_failed_start_costs_no_earlier_one(device):
    with pytest.raises(KeyboardInterrupt), explorer.trace(quiet=True):
        torch.ones(8, device=device).sum()
        raise KeyboardInterrupt
    with pytest.raises(ImportError), explorer.trace(quiet=True):
        raise ImportError
    assert list(entries()) == [("sum_dim1", 1, 8, 1)]


@pytest.mark.parametrize(
    ("name", "message"), [("train.py", "is a .toml file"), ("pyproject.toml", "no trace wrote it")]
)
def test_a_trace_overwrites_only_its_own_plans(name, message):
    Path("train.py").write_text("print('ran')"), Path("pyproject.toml").write_text("[project]")
    code, out, err = run("trace", "-o", name, "train.py")
    assert (code, out) == (2, "") and message in err


def test_a_sweep_skips_what_cannot_gain_and_ends_with_the_saving(device):
    with explorer.trace(quiet=True):
        pass
    assert run("sweep", "plan.toml", "--device", device)[:2] == (
        0,
        "plan.toml has no case with room to gain, so there is nothing to sweep.\n",
    )
    table = "[[sweep]]\nproblems = '{}'\nshapes = [{}]\ncount = 2\ngpu_us = '40'\ntrials = {}\n".format
    Path("plan.toml").write_text(f"gpu_us = 100\n{table(doubling(), 100, 1)}{table('twice', 200, 0)}")
    code, out, _ = run("sweep", "plan.toml", "--device", device, "--no-report")
    assert code == 0 and "length=100" in out and "length=200" not in out
    assert out.splitlines()[-1].startswith("expected saving: none")  # The winner is the default.


@pytest.mark.parametrize(("ours", "said"), [(100, "300.0 µs of the 1.000 ms traced (1.43x)"), (399, "none")])
def test_the_saving_is_the_traced_time_scaled_by_the_measured_gain(monkeypatch, ours, said):
    best = SimpleNamespace(time_us=ours, rivals_us={"torch": 400, "plain read": 1})
    monkeypatch.setattr(summary.Best, "of", lambda standing: best)
    assert summary.expected_saving([(Traced(400, 1000, True), None)]).startswith(f"expected saving: {said}")


def test_a_kernel_counts_for_the_label_around_its_op_on_that_thread():
    def event(name, device="CPU", own=0, linked=0, thread=1, start=0, end=1000, is_user_annotation=False):
        values = {"name": name, "device_type": getattr(DeviceType, device), "is_user_annotation": is_user_annotation}
        values |= {"correlation_id": own, "linked_correlation_id": linked, "start_thread_id": thread}
        values |= {"start_ns": start, "end_ns": end, "duration_ns": end - start}
        return SimpleNamespace(**{key: (lambda value=value: value) for key, value in values.items()})

    label = f"{gpu_times.LABEL}0"
    events = [
        *(event(label, own=1, start=10, end=20), event("aten::fill_", own=2, start=12)),
        *(event("aten::add", own=3, start=12, thread=2), event("aten::mul", own=4, start=21)),
        event("cudaLaunchKernel", own=4, start=15),
        *(event("void kernel<1>(int)", "CUDA", linked=number) for number in range(5)),
        event("a user's range", "CUDA", linked=1, is_user_annotation=True),
    ]
    assert gpu_times.gpu_times_us(events) == {label: 2, "aten::add": 1, "aten::mul": 1, "kernel": 1}


@pytest.mark.gpu
def test_three_commands():
    Path("model.py").write_text(
        "import torch\n"
        "x, weight = torch.randn(2048, 768).cuda().bfloat16(), torch.randn(20001, 768).cuda().bfloat16()\n"
        "torch.testing.assert_close(x @ weight.T, (x.float() @ weight.float().T).bfloat16(), rtol=0.02, atol=0.5)"
    )
    said = []
    for words in (["trace", "model.py"], ["sweep", "plan.toml", "--trials", 3, "--no-report"], ["run", "model.py"]):
        process = start(*words)
        said.append("".join(process.communicate()))
        assert process.returncode == 0, said[-1]
    assert "matmul m=2048 n=20001 k=768" in said[0] and "expected saving" in said[1]
    assert ("replaced 1 of" in said[2]) != ("saving: none" in said[1])
