"""Writes problems into the test's folder and runs the command, as a user would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import explorer

ROOT = Path(__file__).parent.parent

# y = 2x, or one of the ways to get that wrong.
FAULTS = [
    "none",
    "static_assert",
    "write_past_end",
    "wild_write",
    "spin",
    "half_output",
    "no_output",
    "zeros",
    "write_input",
    "nan",
    "dirty_workspace",
    "trusts_scratch",
    "read_past_end",
]
DOUBLING_CUDA = """
enum { NONE, STATIC_ASSERT, WRITE_PAST_END, WILD_WRITE, SPIN, HALF_OUTPUT, NO_OUTPUT, ZEROS, WRITE_INPUT, NOT_A_NUMBER,
       DIRTY_WORKSPACE, TRUSTS_SCRATCH, READ_PAST_END };
static_assert(fault != STATIC_ASSERT, "this config is not supported");
#ifdef EXPLORER_EMULATOR
#define clock64 __builtin_ia32_rdtsc  // the emulator's own clock runs ahead, so that waits end at once
#endif
__global__ void twice(float* x, float* y, int length, int* zeroed, float* scratch) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) {
    if (fault == WRITE_PAST_END) y[length] = 1;
    if (fault == WILD_WRITE) y[1ll << 44] = 1;
    if (fault == DIRTY_WORKSPACE) *zeroed = 1;
    if (fault == READ_PAST_END) *scratch = x[length];
    if (fault == SPIN) for (long long start = clock64(); clock64() - start < 20000000000ll;) {}
  }
  if (i >= length || fault == NO_OUTPUT || (fault == HALF_OUTPUT && i >= length / 2)) return;
  y[i] = fault == ZEROS ? 0 : fault == NOT_A_NUMBER && i == 7 ? NAN : 2 * x[i];
  if (fault == TRUSTS_SCRATCH) y[i] += *scratch;
  if (fault == WRITE_INPUT && i == 3) x[i] = 0;
}
"""
DOUBLING_PYTHON = """
from explorer import Input, Launch, Output, Problem, Workspace, ceil_div

def tiny(case):
    import torch
    return (1 + torch.rand(case.length)) * 1e-7

problem = Problem(
    "twice",
    axes=["length"],
    shapes=[(1000,)],
    arguments={{"x": Input("length"), "y": Output("length")}},
    reference=lambda x: 2 * x,
    inputs=tiny,
)

@problem.variant("twice.cu", {{"fault": {faults}, "block_size": {block_sizes}}})
def simple(case, params):
    args = [case.x, case.y, case.length, Workspace("zeroed", 4, zeroed=True), Workspace("scratch", 4)]
    return Launch("twice", grid=ceil_div(case.length, params.block_size), block=params.block_size, args=args)
"""


def write_problem(name, python, cuda):
    Path(f"{name}.cu").write_text(textwrap.dedent(cuda))
    Path(f"{name}.py").write_text(textwrap.dedent(python))
    return name


def doubling(*faults, block_sizes=(128,)):
    numbers = [FAULTS.index(fault) for fault in faults or ["none"]]
    return write_problem("twice", DOUBLING_PYTHON.format(faults=numbers, block_sizes=list(block_sizes)), DOUBLING_CUDA)


def sweep(problem, device="cpu", **keywords):
    return explorer.sweep(problem, device=device, report=False, **keywords)


def searched():
    trials = explorer.load()
    return trials[trials.phase == "search"]


def environment():
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    }


def start(*words):
    command = [sys.executable, "-m", "explorer", *map(str, words)]
    return subprocess.Popen(command, env=environment(), text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def run(*words):
    """The command in this process, which is quicker: its exit code, standard output and standard error."""
    import io
    from contextlib import redirect_stderr, redirect_stdout

    from explorer.cli.app import main

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main(list(map(str, words)))
        except SystemExit as leaving:
            return leaving.code, out.getvalue(), err.getvalue()
