from pathlib import Path

import pytest
from user_files import doubling, run, sweep

from explorer.backends.pyfile.submission import Submission
from explorer.catalog import find_problem

MODEL = """
import torch
class ModelNew(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
    def forward(self, x):
        return {}
def get_init_inputs():
    return [popcorn_pri.jitter_int(2)]
if __name__ == "__main__":
    raise SystemExit(1)
"""
SUBMISSION = """
import torch
from task import input_t, output_t
def custom_kernel(data: input_t) -> output_t:
    x, out = data
    return torch.add(x, x, out=out)
"""
FILES = {
    "model.py": MODEL.format("x * self.factor"),
    "kept_axis.py": MODEL.format("2 * x[:, None]"),
    "submission.py": "\ufeff" + SUBMISSION.replace("\n", "\r\n"),
    "older.py": "def custom_kernel(data):\n    return data.mul(2)",
    "wrong.py": MODEL.format("x * 3"),
    "unwritten.py": MODEL.format("torch.empty_like(x)"),
    "raises.py": MODEL.format("1 / 0"),
    "crashes.py": MODEL.format("__import__('ctypes').string_at(0)"),
}


def test_files_are_checked_and_timed_as_rivals():
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())
    (standing,) = sweep(doubling(), against=list(FILES))
    rivals = {row.variant: row for row in standing.rivals}
    assert {name: (rivals[name].status, rivals[name].time_us is not None) for name in FILES} == {
        **dict.fromkeys(["model.py", "kept_axis.py", "submission.py", "older.py"], ("ok", True)),
        **dict.fromkeys(["wrong.py", "unwritten.py"], ("wrong", True)),
        "raises.py": ("launch_error", False),
        "crashes.py": ("crashed", False),
    }
    assert "is nan" in rivals["unwritten.py"].message
    assert "raises.py:8: ZeroDivisionError" in rivals["raises.py"].message


def test_a_model_is_constructed_for_the_case_and_not_for_its_own_sizes():
    import torch

    Path("model.py").write_text(MODEL.replace("factor", "num_samples").format("self.num_samples"))
    problem = find_problem("fps")
    arguments = {"clouds": torch.zeros(1, 9, 3), "lengths": None, "starts": None, "indices": torch.zeros(1, 5)}
    assert Submission.read("model.py").load(None, problem, problem.case((1, 9, 5))).run(arguments) == 5


@pytest.mark.parametrize(
    ("text", "device", "message"),
    [
        (None, "cpu", "cannot read"),
        ("def (", "cpu", "is not Python"),
        ("x = 1", "cpu", "neither ModelNew"),
        (SUBMISSION, "replay", "needs an NVIDIA GPU"),
    ],
)
def test_bad_files_are_refused_before_the_sweep(text, device, message):
    if text:
        Path("file.py").write_text(text)
    code, _, err = run("sweep", "histogram", "--device", device, "--against", "file.py")
    assert code == 2 and message in err
    assert not Path("sweeps").exists()
