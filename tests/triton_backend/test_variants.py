"""A `@triton.jit` function as a variant's source."""

import copy
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from user_files import ROOT, environment, run, searched, sweep

import explorer
from explorer import Config, Input, Launch, Output, Plan, Problem, Scalar, TensorMap, Workspace, Zero
from explorer.backends.triton.source import KernelSource
from explorer.build.cache import compiled
from explorer.catalog import find_problem
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import EMULATED
from explorer.model.trial import TrialFailure


def test_cuda_and_triton_variants_compete_and_can_be_called(call_device):
    example, narrowed = ROOT / "examples/rms_norm", {"BLOCK": 256, "num_warps": 4, "rows_per_block": 2}
    (standing,) = sweep(example, call_device, shapes=[(1, 300)], params=narrowed, quiet=True)
    assert {row.variant for row in standing.finalists} == {"program_per_row", "warp_per_row"}
    assert searched().registers.min() > 0 and not standing.winner.extras.get("fails_at")
    kernel = explorer.kernel(example).using(Config("program_per_row", {"BLOCK": 256, "num_warps": 4}))
    x, weight = torch.randn(3, 500, device=call_device), torch.randn(500, device=call_device)
    for epsilon in (1, 0.25):
        torch.testing.assert_close(kernel(x, weight, epsilon), torch.rms_norm(x, [500], weight, epsilon))
    if call_device == "cuda":
        assert run("export", "rms_norm")[0] == 0


@triton.jit
def add_rows(tiles, sums, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    tl.atomic_add(sums + tl.arange(0, COLUMNS), tl.sum(tiles.load([tl.program_id(0) * ROWS, 0]), 0))


@triton.jit
def scale(sums, y, factor, COLUMNS: tl.constexpr):
    own = tl.make_tensor_descriptor(y, [COLUMNS], [1], [COLUMNS])
    own.store([0], factor * tl.load(sums + tl.arange(0, COLUMNS)))


def test_a_plan_with_two_kernels_descriptors_a_workspace_and_a_whole_scalar(call_device):
    arguments = {"x": Input("rows", 16), "y": Output(16), "factor": Scalar(1)}
    problem = Problem("sums", axes=["rows"], arguments=arguments, reference=lambda x, factor: factor * x.sum(0))

    @problem.variant(add_rows, {"ROWS": [8]}, arch="sm_90")
    def two_passes(case, params):
        sums, tiles = Workspace("sums", 64, dtype="float32"), TensorMap(case.x, box=(params.ROWS, 16))
        first = Launch(grid=explorer.ceil_div(case.rows, params.ROWS), args=[tiles, sums])
        return Plan([Zero(sums), first, Launch(scale, grid=1, args=[sums, case.y, case.factor])], {"COLUMNS": 16})

    digests = variant_digests(problem)
    (checked,) = explorer.check(problem, [20], device=call_device)
    assert (checked.outcome.status, checked.outcome.message) == ("ok", "")
    x = torch.randn(11, 16, device=call_device)
    torch.testing.assert_close(explorer.kernel(problem)(x, 16), 16 * x.sum(0), atol=1e-4, rtol=0)
    assert scale.cache_key and variant_digests(problem) == digests  # Using a kernel fills in its fields.


@triton.jit
def unusual(x, y, WAY: tl.constexpr):
    values = tl.load(x + tl.arange(0, 32))
    if WAY == "libdevice":
        values = libdevice.cbrt(values)
    elif WAY == "bfloat16":
        values = values.to(tl.bfloat16) + values.to(tl.bfloat16)
    elif WAY == "huge":
        tile = tl.load(x + tl.arange(0, 64)[:, None] * 1024 + tl.arange(0, 1024)[None, :])
        values += tl.sum(tl.dot(tile, tl.trans(tile)))
    tl.store(y + tl.arange(0, 32), values)


def run_unusual(way, args=lambda case: [case.x, case.y]):
    problem = Problem("unusual", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=torch.clone)
    problem.variant(unusual, {"WAY": way})(lambda case, params: Launch(grid=1, args=args(case)))
    case = problem.bind(problem.case([32]), EMULATED)
    build = problem.lower(case, Config("<lambda>", {"WAY": way}))
    build.load(compiled(build), problem, case).run({"x": torch.ones(32), "y": torch.ones(32)})


@pytest.mark.parametrize(
    ("way", "status", "message"),
    [
        ("libdevice", "not_emulated", "compiles for the GPU"),
        ("bfloat16", "not_emulated", "no arithmetic in bfloat16"),
        ("huge", "compile_error", "shared memory"),
    ],
)
def test_a_config_that_cannot_run_here_says_why(way, status, message):
    with pytest.raises(TrialFailure, match=message) as failure:
        run_unusual(way)
    assert failure.value.status == status


def test_a_plan_that_leaves_out_an_argument_is_told_which():
    with pytest.raises(explorer.InputError, match="unusual gets no value for y"):
        run_unusual("plain", lambda case: [case.x])


HELPERS = """
import pathlib, triton
import triton.language as tl
with pathlib.Path("imports").open("a") as file:
    file.write("x")
GAIN = tl.constexpr({gain})

@triton.jit
def amplified(values, TIMES: tl.constexpr):
    if TIMES == 0:
        return values
    else:
        return amplified(values * GAIN, TIMES - 1)
"""
PROBLEM = """
import threading, triton, explorer, helpers
import triton.language as tl
{comment}
values = threading.Lock()  # The kernel has a local of this name, and a lock cannot be sent.

@triton.jit
def kernel(x, y):
    values = tl.load(x)
    tl.store(y, helpers.amplified(values, 2))

problem = explorer.Problem("gain", axes=["n"], arguments={{"x": explorer.Input("n"), "y": explorer.Output("n")}})
problem.variant(kernel)(lambda case, params: explorer.Launch(grid=1, args=[case.x, case.y]))
"""


def test_a_kernel_travels_with_its_helpers_and_only_an_edit_of_their_code_counts():
    digests = []
    for gain, comment in [(2, ""), (2, "\n# It moves down.\n"), (30, "")]:
        Path("helpers.py").write_text(HELPERS.format(gain=gain))
        Path("gain.py").write_text(PROBLEM.format(comment=comment))
        problem = find_problem("gain.py")
        digests += variant_digests(problem).values()
        case, y = problem.bind(problem.case([1]), EMULATED), torch.zeros(1)
        build = pickle.loads(pickle.dumps(problem.lower(case, Config("<lambda>", {}))))
        build.load(compiled(build), problem, case).run({"x": torch.ones(1), "y": y})
        assert y.item() == gain**2 and "helpers" not in sys.modules
    assert digests[0] == digests[1] != digests[2] and Path("imports").read_text() == "xxx"


def test_a_compile_process_does_without_torch():
    problem = find_problem(ROOT / "examples/rms_norm")
    case = problem.bind(problem.case([1, 100]), EMULATED)
    build = pickle.dumps(problem.lower(case, Config("program_per_row", {"BLOCK": 256, "num_warps": 4})))
    program = "import pickle, sys; pickle.load(sys.stdin.buffer).compile(pooled=True); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], input=build, env=environment()).split()
    assert b"triton" in modules and b"torch" not in modules


def test_a_copy_of_a_kernel_shares_tritons_cache_with_the_original():
    assert KernelSource(add_rows).function().cache_key == add_rows.cache_key


def test_torch_compile_can_still_copy_and_pickle_its_own_kernels():
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    Path("generated.py").write_text("import triton\n@triton.jit\ndef generated(x):\n    pass\n")
    kernel = runpy.run_path("generated.py")["generated"]
    explorer.kernel(ROOT / "examples/rms_norm")  # This loads the backend, which teaches pickle about Triton's kernels.
    CachingAutotuner.prepare_for_pickle(MagicMock(fn=kernel))
    for again in (copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))):
        assert (again.src, again.fn) == (kernel.src, None)
