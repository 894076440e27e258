"""GPUs other than a whole H100 that is all ours, mostly on a stand-in driver."""

import json
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from user_files import doubling, run, sweep, write_problem

import explorer
from explorer.backends.cuda import driver
from explorer.backends.cuda.toolkit import nvrtc_version
from explorer.build.cache import compiled
from explorer.catalog import find_problem
from explorer.measure.gpu import sanitizer
from explorer.model.hardware import H100

# The stand-in runs no kernel, so the tensors may as well be on the CPU.
TORCH_ON_THE_CPU = """
import contextlib, os, torch
from explorer.catalog import PackedProblem, find_problem
from explorer.errors import ExplorerError
from explorer.measure.device import DeviceSpec
from explorer.model.hardware import DeviceKind
from explorer.backends.cuda import driver

ones = torch.ones
torch.ones = lambda *sizes, device=None, **others: ones(*sizes, **others)
torch.cuda.is_available, torch.cuda.set_device = lambda: True, lambda index: None
torch.cuda.device, torch.cuda.mem_get_info = contextlib.nullcontext, lambda: (1 << 30, 1 << 30)
"""
TRIALS = """
from explorer.build.cache import compiled
from explorer.measure.input_sets import InputSet
from explorer.measure.worker.bench import Bench
from explorer.model.trial import TrialFailure

bench, problem = Bench(DeviceSpec(DeviceKind.GPU)), find_problem("twice")
bench.timer.torch_device, case = "cpu", problem.case((1000,))
bench.open(PackedProblem.of(problem), case, 0)
bound = problem.bind(case, driver.describe(0))
build = problem.lower(bound, problem.space(bound).defaults[0])
for error, corrupts in [(701, 0), (720, 0), (os.environ["STAND_IN_LAST"], 1)]:
    os.environ.update(STAND_IN_LAUNCH_ERROR=str(error), STAND_IN_CORRUPTS=str(corrupts))
    try:
        bench.check((build, compiled(build)), InputSet())
    except TrialFailure as failure:
        print(failure.status)
"""
NVML = """
import os, pynvml
from explorer.backends.cuda import driver
from explorer.locks import Turns
from explorer.measure.gpu.monitor import Monitor
from explorer.model.trial import Outcome, Status

def warnings(turns, **processes):
    pynvml.nvmlDeviceGetHandleByPciBusId = lambda bus_id: "card"
    pynvml.nvmlDeviceGetHandleByUUID = lambda uuid: "own" if uuid.replace("-", "") == f"MIG{driver.uuid(0)}" else None
    pynvml.nvmlDeviceGetClockInfo = lambda gpu, kind: 1000
    pynvml.nvmlDeviceGetCurrentClocksEventReasons = lambda gpu: 0
    pynvml.nvmlDeviceGetComputeRunningProcesses = lambda gpu: range(processes[gpu])
    Monitor(0, turns.takers).note(outcome := Outcome(Status.OK))
    return len(outcome.warnings)
"""
IDLE_BENCH = """
class Bench:
    def __init__(self, spec): pass
    def open(self): return "opened"
"""
HANDLE = """
from explorer.errors import ExplorerError
from explorer.measure import fork_servers
from explorer.measure.device import DeviceKind, DeviceSpec
from explorer.measure.worker_handle import WorkerHandle
from explorer.processes import fork_server

fork_servers.BENCH, fork_servers.for_gpu = "idle_bench", fork_server
"""
GRID_SIZE = """
from explorer import Input, Launch, Output, Problem

problem = Problem("blocks", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x)

@problem.variant("blocks.cu", {}, arch=ARCH)
def only(case, params):
    return Launch("k", grid=4 * case.device.sm_count, block=1024, args=[case.x, case.y], cooperative=True)
"""


def grid_size_problem(arch="sm_75"):
    cuda = "__global__ void k(const float* x, float* y) { *y = gridDim.x; }"
    return write_problem("blocks", GRID_SIZE.replace("ARCH", repr(arch)), cuda)


@pytest.mark.parametrize("error", [226, 721])
def test_an_error_is_a_crash_if_the_context_does_not_survive_it(on_stand_in, error):
    doubling()
    assert on_stand_in(TORCH_ON_THE_CPU + TRIALS, last=error).stdout.split() == ["launch_error"] * 2 + ["crashed"]


def test_a_gpu_that_another_process_holds_exclusively(on_stand_in):
    script = """
    from explorer.measure.worker.bench import Bench
    torch.cuda.set_device = None
    try:
        Bench(DeviceSpec(DeviceKind.GPU))
    except ExplorerError as error:
        print(error)
    """
    assert "exclusive-process mode" in on_stand_in(TORCH_ON_THE_CPU + textwrap.dedent(script), taken=1).stdout


@pytest.mark.parametrize("bindings", [12, 13])
def test_each_mig_slice_has_its_own_lock(on_stand_in, bindings, request):
    site = [request.getfixturevalue("cuda_12")] if bindings == 12 else []
    script = "from explorer.backends.cuda import driver; print(driver.uuid(0))"
    assert len({on_stand_in(script, site, slice=number).stdout for number in (1, 2)}) == 2


def test_a_mig_slice_is_not_warned_of_its_neighbours(on_stand_in):
    script = (
        NVML + "turns = Turns(driver.uuid(0)); print(warnings(turns, card=5, own=1), warnings(turns, card=5, own=2))"
    )
    assert on_stand_in(script, slice=1).stdout.split() == ["0", "1"]


def test_the_caller_of_a_sweep_is_not_another_process(on_stand_in):
    Path("idle_bench.py").write_text(IDLE_BENCH)
    script = """
    import sys
    workers_turns, handle = Turns(driver.uuid(0)), WorkerHandle(DeviceSpec(DeviceKind.GPU))
    sys.modules["explorer.locks"]._users.clear()  # That seat now stands for a worker in another process.
    handle.open()
    print(warnings(workers_turns, card=2))
    driver.primary_context(0)
    handle.open(), handle.open()
    print(warnings(workers_turns, card=2), warnings(workers_turns, card=3))
    handle.close(orderly=True)
    print(warnings(workers_turns, card=2))
    """
    assert on_stand_in(NVML + HANDLE + textwrap.dedent(script)).stdout.split() == ["1", "0", "1", "1"]


@pytest.mark.gpu
def test_a_caller_that_has_used_the_gpu_is_seen_to_have():
    torch.ones(1, device="cuda")
    assert driver.has_context(0)
    (standing,) = sweep(doubling(), "cuda")
    assert standing.winner.is_right


def test_a_sanitizer_that_complains_before_any_kernel_ran_blames_none(on_stand_in, monkeypatch):
    Path("idle_bench.py").write_text(IDLE_BENCH)
    Path("bin").mkdir()
    tool = '#!/bin/sh\necho "========= Error: No licence"\nwhile [ ! -x "$1" ]; do shift; done\nexec "$@"\n'
    Path("bin/compute-sanitizer").write_text(tool)
    Path("bin/compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=":")
    script = """
    try:
        WorkerHandle(DeviceSpec(DeviceKind.GPU, sanitizer="memcheck")).open()
    except ExplorerError as error:
        print(error)
    """
    said = on_stand_in(HANDLE + textwrap.dedent(script)).stdout
    assert "cannot check kernels here" in said and "No licence" in said


def test_a_sanitizers_own_failure_is_told_from_a_finding():
    race = "Error: Race reported between Write access at k+0x10"
    assert sanitizer.finding(f"========= COMPUTE-SANITIZER\n========= {race}") == race
    for failure in ("Error: Device not supported", "Internal Sanitizer Error: The Sanitizer encountered an error"):
        with pytest.raises(explorer.Unavailable, match=failure):
            sanitizer.finding(f"========= COMPUTE-SANITIZER\n========= {failure}")


FPS_CALL = """
import json
from explorer import paths
from explorer.runtime import kernel, launcher

paths.SHIPPED_CONFIGS /= "none"  # The defaults use the largest grids and clusters.
launcher.current_raw_stream = lambda index: 0
problem = find_problem("fps")
case = problem.bind(problem.case(SHAPE), driver.describe(0))
call = kernel.Kernel(problem)._first_usable(case, torch.device("cuda", 0))
before = call.choice.config
try:
    call.run(torch.empty(1), None, None, torch.empty(1))
    print(json.dumps([(each.variant, each.params["blocks_per_cloud"]) for each in (before, call.choice.config)]))
except ExplorerError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("shape", "variant", "limit", "most"),
    [((1, 200_000, 8), "grid", "resident_blocks", 40), ((1, 8192, 8), "cluster", "cluster", 8)],
)
def test_fps_takes_fewer_blocks_when_the_driver_refuses_a_launch(on_stand_in, shape, variant, limit, most):
    script = TORCH_ON_THE_CPU + FPS_CALL.replace("SHAPE", str(shape))
    before, after = json.loads(on_stand_in(script, **{limit: most}).stdout)
    assert before[0] == variant and before[1] > most and (after[0] != variant or after[1] <= most)


@pytest.mark.gpu
def test_a_call_whose_cooperative_grid_is_refused_runs_on_a_smaller_one():
    gpu = driver.describe(0)
    blocks = explorer.kernel(grid_size_problem())(torch.ones(1, device="cuda")).item()
    assert 0 < blocks * 1024 <= gpu.sm_count * gpu.threads_per_sm


def test_a_family_target_runs_on_its_family_alone():
    problem = find_problem(grid_size_problem("sm_100f"))
    bound = {arch: problem.bind(problem.case((1,)), replace(H100, arch=arch)) for arch in (90, 100, 103, 110, 120)}
    config = explorer.Config("only", {})
    assert [arch for arch, case in bound.items() if not problem.why_illegal(case, config)] == [100, 103]
    build = problem.lower(bound[103], config)
    assert build.unit.arch == "sm_100f"
    assert nvrtc_version() < (12, 9) or compiled(build).image.startswith(b"\x7fELF")
    code, _, err = run("check", grid_size_problem("sm_100x"), "--device", "cpu")
    assert code == 2 and "sm_100f" in err
