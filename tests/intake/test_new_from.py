from pathlib import Path

import pytest
from user_files import run, sweep

import explorer
from explorer import Output, Problem
from explorer.catalog import find_problem
from explorer.formats.tasks.probing import new_name

REFERENCE = """
import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline
extension = load_inline("never_built", "this is not C++")

class Model(nn.Module):
    def __init__(self, features, shift, groups):
        super().__init__()
        assert features % groups == 0
        self.weight = nn.Parameter(torch.randn(features))
        self.shift = shift
    def forward(self, x: torch.Tensor, scale: float) -> torch.Tensor:
        return (x * self.weight * scale + self.shift)[2:]
ModelNew = Model

batch_size, features = 1024 * 1024, 4096
groups = 2
def get_inputs():
    return [torch.rand(popcorn_pri.jitter_int(batch_size), features).cuda(), 1.5]
def get_init_inputs():
    return [features, 0.25, groups]
"""
TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "utils.py", "source": "../utils.py"}
tests:
  - {"size": 70, "seed": 1, "spread": 10}
  - {"size": 33, "seed": 2, "spread": 90}
benchmarks:
  - {"size": 5000, "seed": 3, "spread": 40}
"""
TASK_REFERENCE = """
import torch
from task import input_t, output_t
from utils import halved, make_match_reference

def generate_input(size: int, spread: int, seed: int) -> input_t:
    generator = torch.Generator(device="cuda").manual_seed(seed)
    data = torch.randint(0, spread, (size, 2), device="cuda", generator=generator).half()
    return {made}

def ref_kernel(data: input_t) -> output_t:
    {body}

check_implementation = make_match_reference(ref_kernel)
"""
UTILS = """
import no_such_module
TWO = 2
def halved(x):
    return x / TWO
def make_match_reference(reference):
    return lambda data, output: "" if reference(data).equal(output) else "they differ"
"""


def write_kernel(name, statement):
    source = Path(f"{name}.cu")
    source.write_text(source.read_text().replace("// Write", f"{statement} //"))


def statuses(name):
    return {each.outcome.status.value for each in explorer.check(name, device="cpu", configs=1)}


def test_a_kernelbench_reference_leaves_only_the_kernel_to_write():
    Path("reference.py").write_text(REFERENCE)
    assert run("new", "scaled", "--from", "reference.py")[0] == 0
    problem = find_problem("scaled")
    assert (problem.axes, problem.shapes) == (["batch_size", "features"], [(1 << 20, 4096)])
    assert list(problem.arguments) == ["x", "scale", "weight", "out"]
    assert problem.tensors["out"].shape(problem.case((10, 6))) == (8, 6)
    assert list(problem.model_arguments.items())[1:] == [("shift", 0.25), ("groups", 2)]
    assert statuses("scaled") == {"wrong"}
    write_kernel("scaled", "out[index] = x[index + 2 * features] * weight[index % features] * scale + 0.25f;")
    Path("rival.py").write_text("\n".join(line for line in REFERENCE.splitlines() if "load_inline" not in line))
    Path("reference.py").unlink()
    (standing,) = sweep("scaled", shapes=[(9, 6)], trials=1, against="rival.py")
    assert {row.variant: row.status for row in standing.rivals} == {"eager PyTorch": "ok", "rival.py": "ok"}


@pytest.mark.parametrize(
    ("made", "body", "kinds", "kernel"),
    [
        (
            'data, torch.empty(size, device="cuda")',
            "pairs, output = data; output[...] = halved(pairs.sum(1)); return output",
            {"pairs": "Input", "output": "Output"},
            "output[index] = (float(pairs[2 * index]) + float(pairs[2 * index + 1])) / 2;",
        ),
        ("data", "return halved(data[:, 0])", {"x": "Input", "out": "Output"}, "out[index] = float(x[2 * index]) / 2;"),
        ("data", "return data.add_(1)", {"x": "InPlace"}, "x[index] = float(x[index]) + 1;"),
    ],
    ids=["given output", "returned output", "in place"],
)
def test_a_gpumode_task_leaves_only_the_kernel_to_write(made, body, kinds, kernel):
    Path("tasks/mean").mkdir(parents=True)
    Path("tasks/mean/task.yml").write_text(TASK)
    Path("tasks/mean/reference.py").write_text(TASK_REFERENCE.format(made=made, body=body))
    Path("tasks/utils.py").write_text(UTILS)
    assert run("new", "means", "--from", "tasks/mean")[0] == 0
    problem = find_problem("means")
    assert {name: type(each).__name__ for name, each in problem.arguments.items()} == kinds
    assert (problem.shapes, problem.check_shapes, problem.dtypes) == ([(5000,)], [(70,), (33,)], ["float16"])
    assert problem.options["spread"].allowed == [40, 10, 90]
    write_kernel("means", kernel)
    assert statuses("means") == {"ok"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("file.py", "class Model: ...", "does not define get_inputs"),
        ("file.py", REFERENCE.replace("1.5]", "]"), "missing 1 required positional argument"),
        ("task.yml", "tests: [", "is not YAML"),
        ("task.yml", "lang: py", "needs `tests`"),
        ("task.yml", TASK, "cannot read reference.py"),
    ],
)
def test_bad_sources_write_nothing(name, text, message):
    Path(name).write_text(text.replace("1024 * 1024", "4"))
    code, _, err = run("new", "mine", "--from", name)
    assert code == 2 and message in err
    assert not list(Path().glob("mine.*"))


@pytest.mark.parametrize("wanted", ["identity", "shape", "device", "itemsize"])
def test_a_generated_name_is_one_that_a_problem_takes(wanted):
    name = new_name(wanted, [])
    assert Problem("p", axes=["n"], arguments={name: Output("n")}, reference=print).results == [name]


RECURRENT = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(4, hidden, batch_first=True)
    def forward(self, x):
        return self.gru(x)
steps, hidden = 10**9, 8
def get_inputs():
    return [torch.rand(2, steps, 4)]
"""


def test_a_recurrent_model_is_not_run_step_by_step():
    Path("reference.py").write_text(RECURRENT)
    assert run("new", "gru", "--from", "reference.py")[0] == 0
    problem = find_problem("gru")
    assert [problem.tensors[name].shape(problem.case((5, 3))) for name in problem.results] == [(2, 5, 3), (1, 2, 3)]
