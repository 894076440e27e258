import json
import os
from pathlib import Path

import pytest
from user_files import run

import explorer
from explorer.catalog import find_problem

REFERENCE = """
import torch
import torch.nn as nn
class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.shift = nn.Linear(width, width), nn.Parameter(torch.randn(width))
    def forward(self, x):
        return {}
width = 16
def get_inputs():
    return [torch.rand(4, width)]
def get_init_inputs():
    return [width]
"""
RESULT = "self.linear(x) + self.shift"
# It registers its weights in another order, holds one transposed, and imports nothing: the harness allows all that.
SOLUTION = """
class ModelNew(nn.Module):
    def __init__(self, size):
        super().__init__()
        linear = nn.Linear(size, size)
        self.shift = nn.Parameter(torch.randn(size))
        self.weight, self.bias = nn.Parameter(linear.weight.T.clone()), linear.bias
    def forward(self, x):
        y = x @ self.weight + self.bias + self.shift
        {}
"""
TASK = """
tests:
  - {size: 12, group: 4, seed: 1}
  - {size: 70, group: 7, seed: 2, spread: 3.5}
benchmarks:
  - {size: 64, group: 8, seed: 3}
  - {size: 96, group: 32, seed: 4, spread: 2.0}
"""
TASK_REFERENCE = """
import torch
def generate_input(size, group, seed, spread=1.0):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.randn(size, device="cuda", generator=generator) * spread
    return x, {"row.gain": torch.rand(group, device="cuda", generator=generator)}, {"group": group}
def ref_kernel(data):
    x, weights, config = data
    return x.view(-1, config["group"]) @ weights["row.gain"]
def check_implementation(data, output):
    return torch.allclose(output.abs(), ref_kernel(data).abs(), atol=0.01), "only the sign is free"
"""
SUBMISSION = """
from reference import ref_kernel
LIMIT = 70  # tune: 64
def custom_kernel(data):
    return {}
"""


def judge_model(statement, result=RESULT, device="cpu"):
    Path("reference.py").write_text(REFERENCE.format(result))
    Path("solution.py").write_text(SOLUTION.format(statement))
    return explorer.judge("solution.py", "reference.py", device=device, timeout=1 if "while" in statement else 30)


def write_task(expression):
    Path("task/mine").mkdir(parents=True, exist_ok=True)
    Path("task/task.yml").write_text(TASK)
    Path("task/reference.py").write_text(TASK_REFERENCE)
    Path("task/mine/submission.py").write_text(SUBMISSION.format(expression))
    return "task/mine/submission.py"


def test_kernelbench_solutions_get_the_harness_verdict_or_a_stricter_one():
    verdicts = {
        "return y": ("ok", ""),
        "return y + 9e-5": ("ok", ""),
        "return y + 9e-4": ("wrong", "KernelBench's tolerance"),
        "return y[None]": ("wrong", "(1, 4, 16)"),
        "return y.double()": ("wrong", "float64"),
        "return None": ("wrong", "returns None"),
        "x.zero_(); return y": ("wrong", "read-only input x"),
        "return vars(self).setdefault('kept', y)": ("wrong", "on the inputs"),
        "return 1 / 0": ("launch_error", "solution.py:10: ZeroDivisionError"),
        "return (": ("compile_error", "is not Python"),
        "__import__('ctypes').string_at(0)": ("crashed", "SIGSEGV"),
    }
    for statement, (status, cause) in verdicts.items():
        judgement = judge_model(statement)
        assert (judgement.status, bool(judgement)) == (status, status == "ok"), statement
        assert cause in judgement.cause


def test_a_hang_is_a_verdict():
    assert judge_model("while True: y = y").status == "timeout"


def test_the_cause_is_named_where_the_harness_is_to_blame():
    assert "dropout" in judge_model("return torch.dropout(y, 0.5, True)", f"torch.dropout({RESULT}, 0.5, True)").cause
    assert "so small" in judge_model("return y * 0", f"({RESULT}) * 1e-6").cause
    assert judge_model("return y * 0", f"({RESULT}) / 3 * 3 - ({RESULT})")  # These results are only noise.


def test_a_files_settings_reach_its_own_reference_and_no_other():
    result = f"{RESULT} + torch.backends.cudnn.allow_tf32"
    assert judge_model("torch.backends.cudnn.allow_tf32 = False; return y", result)
    assert not judge_model("return y", result)
    assert judge_model("return y + 1", result)


@pytest.mark.gpu
def test_a_convolution_is_right_against_itself_and_tf32_is_named():
    text = REFERENCE.replace("nn.Linear(width, width)", "nn.Conv2d(width, width, 3)").replace("= 16", "= 64")
    text = text.replace("rand(4, width)", "rand(32, width, 64, 64)").format("self.linear(x)")
    Path("same.py").write_text(text + "ModelNew = Model")
    assert explorer.judge("same.py")
    exact = "with torch.backends.cudnn.flags(enabled=True, allow_tf32=False): return self.linear(x)"
    Path("exact.py").write_text(f"{text}class ModelNew(Model):\n    def forward(self, x):\n        {exact}")
    assert "TF32" in explorer.judge("exact.py").cause


@pytest.mark.gpu
def test_an_unchecked_cuda_error_fails_its_own_file_and_not_the_next():
    runtime = "__import__('ctypes').CDLL('libcudart.so.' + torch.version.cuda.split('.')[0])"
    judgement = judge_model(f"{runtime}.cudaSetDevice(999); return y", device="cuda")
    assert judgement.status == "launch_error" and "invalid device" in judgement.cause
    assert judge_model("return y", device="cuda")


def test_a_submission_is_judged_by_its_tasks_checker_on_every_test_and_benchmark(device):
    code, out, _ = run("judge", write_task("-ref_kernel(data)"), "--device", device, "--json")
    judgement = json.loads(out)
    assert (code, judgement["right"], judgement["tests_passed"]) == (0, True, 2)
    first, second = judgement["timings"]
    assert [(each["axes"]["size"], each["options"]["spread"]) for each in (first, second)] == [(64, 1.0), (96, 2.0)]
    assert not [each for each in first["warnings"] if "eager" in each]
    assert first["time_low_us"] <= first["time_us"] <= first["time_high_us"]
    ratios = first["eager_us"] / first["time_us"] * second["eager_us"] / second["time_us"]
    assert judgement["speedup"] == pytest.approx(ratios**0.5)

    code, out, _ = run("judge", write_task("ref_kernel(data) * (len(data[0]) != 70)"), "--device", device)
    assert code == 1 and "size=70" in out and "only the sign is free" in out


def test_tuning_never_picks_a_version_that_fails_one_of_the_tasks_tests():
    slow = "__import__('time').sleep((LIMIT - 64) / 3e3) or ref_kernel(data) * (len(data[0]) != 70 or LIMIT == 70)"
    code, out, err = run("tune-file", write_task(slow), "--device", "cpu")
    assert code == 0 and "winner    file(LIMIT=64)" in out and "x eager PyTorch" in out
    assert "LIMIT=70, as the file had them" in out and "size=70" in err


def test_a_new_problem_keeps_every_benchmark_of_a_nested_task():
    write_task("None")
    assert run("new", "grouped", "--from", "task")[0] == 0
    problem = find_problem("grouped")
    assert (problem.shapes, list(problem.arguments)) == ([(64, 8), (96, 32)], ["x", "row_gain", "out"])
    assert problem.tensors["out"].shape(problem.case((30, 5))) == (6,)


def test_the_worker_is_reused_until_a_module_in_it_is_edited():
    def pid_and_verdict(factor):
        if factor:
            Path("helper.py").write_text(f"FACTOR = {factor}")
        note = "open('pid', 'w').write(str(__import__('os').getpid()))"
        judgement = judge_model(f"import helper; {note}; return y * helper.FACTOR")
        return int(Path("pid").read_text()), bool(judgement)

    first, second, third = map(pid_and_verdict, (1, None, 2))
    assert first == second and first[1] and first[0] != os.getpid()
    assert third[0] != first[0] and not third[1]
