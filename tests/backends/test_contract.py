"""What every backend must do. Each one here computes y = gain * x, and has a source that can be edited or broken."""

import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from backends import formulas
from user_files import ROOT

from explorer import Config, Input, Launch, Output, Problem
from explorer.backends.cuda import driver
from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.submission import Submission
from explorer.backends.pyfile.variant import FileVariant
from explorer.build.cache import compiled
from explorer.build.pool import CompilePool
from explorer.measure.rivals import RivalBuild
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import EMULATED
from explorer.model.plan import Illegal
from explorer.model.trial import Status, TrialFailure

ARGUMENTS = {"x": Input("n"), "y": Output("n")}


def cuda(problem, expression):
    Path("k.cu").write_text(
        f"__global__ void k(float* xs, float* y) {{ float x = xs[threadIdx.x]; y[threadIdx.x] = {expression}; }}"
    )

    @problem.variant(Path("k.cu").resolve(), {"gain": [2, 3]})
    def only(case, params):
        return Launch("k", grid=1, block=case.n, args=[case.x, case.y])


TRITON = """
import triton
import triton.language as tl

@triton.jit
def k(xs, y, gain: tl.constexpr):
    x = tl.load(xs + tl.arange(0, 32))
    tl.store(y + tl.arange(0, 32), {})
"""


def triton(problem, expression):
    Path("k.py").write_text(TRITON.format(expression))

    @problem.variant(runpy.run_path(str(Path("k.py").resolve()))["k"], {"gain": [2, 3]})
    def only(case, params):
        return Launch(grid=1, args=[case.x, case.y])


def pyfile(problem, expression):
    Path("k.py").write_text(
        f"gain = 2  # tune: 3\ndef custom_kernel(data):\n    x = data[0]\n    return {expression}\n"
    )
    file = Submission.read("k.py")
    problem.variants["only"] = FileVariant(file, MarkedFile(file.path, file.content), None)


def formula(problem, expression):
    Path("k.formula").write_text(expression.replace("gain", "{gain}"))
    keywords = {"name": "only", "params": {"gain": [2, 3]}, "default": {}, "arch": "sm_75", "alignment": 16}
    problem.variants["only"] = formulas.make_variant("k.formula", None, Path.cwd(), **keywords)


@pytest.fixture(params=[cuda, triton, pyfile, formula])
def define(request, device):
    def problem_and_case(expression="gain * x"):
        problem = Problem("scale", axes=["n"], arguments=ARGUMENTS, reference=lambda x: 2 * x)
        request.param(problem, expression)
        torch.zeros(1, device=device)  # This makes the GPU's context current.
        return problem, problem.bind(problem.case([32]), EMULATED if device == "cpu" else driver.describe(0))

    return problem_and_case


def config(gain):
    return Config("only", {"gain": gain})


def result(program, x):
    arguments = {"x": x, "y": torch.empty_like(x)}
    returned = program.run(arguments)
    return arguments["y"] if returned is None else returned


def test_each_config_runs_on_any_tensors_of_its_case(define, device):
    problem, case = define()
    builds = {gain: pickle.loads(pickle.dumps(problem.lower(case, config(gain)))) for gain in (2, 3)}
    programs = {
        gain: each.load(pickle.loads(pickle.dumps(compiled(each))), problem, case) for gain, each in builds.items()
    }
    for gain in (2, 3, 2):
        x = torch.randn(32, device=device)
        assert torch.equal(result(programs[gain], x), gain * x)
    for program in programs.values():
        program.close()


def test_the_pool_compiles_it(define, device):
    problem, case = define("gain * x + 1")
    build, pool = problem.lower(case, config(3)), CompilePool(size=1)
    try:
        program = build.load(pool.submit(build).result(), problem, case)
    finally:
        pool.close()
    assert result(program, torch.ones(32, device=device)).tolist() == [4] * 32


def test_an_edit_changes_the_digest_and_the_program_and_nothing_else_does(define, device):
    digests = []
    for expression, wanted in [("gain * x", 2), ("gain * x", 2), ("gain + x", 3)]:
        problem, case = define(expression)
        build = problem.lower(case, config(2))
        digests.append(variant_digests(problem)["only"])
        assert result(build.load(compiled(build), problem, case), torch.ones(32, device=device))[0] == wanted
    assert digests[0] == digests[1] != digests[2]


def test_broken_code_fails_the_trial_with_its_cause(define, device):
    problem, case = define("gain * misspelt")
    build = problem.lower(case, config(2))
    with pytest.raises(TrialFailure) as failure:
        result(build.load(compiled(build), problem, case), torch.ones(32, device=device))
    assert failure.value.status in (Status.COMPILE_ERROR, Status.LAUNCH_ERROR) and "misspelt" in failure.value.message


def test_a_config_of_other_parameters_is_illegal(define):
    problem, case = define()
    with pytest.raises(Illegal, match="other parameters"):
        problem.lower(case, Config("only", {"tile": 2}))


def test_it_names_its_files_and_its_compiler(define):
    problem, case = define()
    variant = problem.variants["only"]
    assert [path.stem for path in variant.files()] == ["k"] and variant.compiler(case.device)


def test_a_rival_is_a_program_with_no_parameters():
    problem = Problem("scale", axes=["n"], arguments=ARGUMENTS, reference=torch.neg, rivals={"mine": lambda x: 5 * x})
    programs = [RivalBuild(name).load(None, problem, problem.case([2])) for name in ("mine", "reference")]
    assert [result(program, torch.ones(2)).tolist() for program in programs] == [[5, 5], [-1, -1]]


USER = """
import torch, explorer
from explorer.runtime.kernel import emulate
problem = explorer.Problem("scale", axes=["n"], arguments={"x": explorer.Input("n"), "y": explorer.Output("n")},
                           reference=lambda x: 3 * x)
@problem.variant("k.formula", {"gain": [2, 3]})
def written_out(case, params): ...
(standing,) = explorer.sweep(problem, [100], device="cpu", results="results", quiet=True)
with emulate():
    print(standing.winner.config, explorer.kernel(problem).using(standing.winner.config)(torch.ones(2)).tolist())
"""


def test_a_new_backend_is_one_new_folder():
    shutil.copytree(ROOT / "explorer", "explorer")
    shutil.copytree(Path(formulas.__file__).parent, "explorer/backends/formulas")
    for shipped in ("variants", "sweeps"):
        Path(shipped).symlink_to(ROOT / shipped)
    Path("k.formula").write_text("{gain} * x")
    Path("user.py").write_text(USER)
    done = subprocess.run([sys.executable, "user.py"], capture_output=True, text=True)
    assert done.stdout == "written_out(gain=3) [3.0, 3.0]\n", done.stderr
    assert "written_out" in Path("reports/scale.html").read_text()
