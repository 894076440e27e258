"""What real kernels need, each on a kernel of a user's own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from user_files import doubling, environment, run, searched, sweep, write_problem

import explorer


def statuses(problem, device, shape=(100,), **keywords):
    results = explorer.check(problem, [shape], device=device, configs=16, **keywords)
    return {(each.outcome.status, each.outcome.message) for each in results}


RIGHT = {("ok", "")}


def test_in_place_and_accumulating_kernels_start_fresh_every_time(device):
    python = """
    import torch
    from explorer import InPlace, Launch, Output, Problem, Zero, ceil_div
    problem = Problem("grow", axes=["n"], shapes=[(300,)], dtypes=["int32"],
        arguments={"x": InPlace("n"), "count": InPlace(), "total": Output()}, awkward={},
        inputs=lambda case: (torch.arange(case.n), 5), reference=lambda x, count: (2 * x, count + len(x), x.sum()))

    @problem.variant("grow.cu", {"block_size": [32, 64, 128]})
    def doubling(case, params):
        grid = ceil_div(case.n, params.block_size)
        args = [case.x, case.count, case.total, case.n]
        return [Zero(case.total), Launch("grow", grid=grid, block=params.block_size, args=args)]
    """
    cuda = """
    __global__ void grow(int* x, int* count, int* total, int n) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i >= n) return;
      if (x[i] != i) __trap();  // a sample on stale state would crash the trial
      atomicAdd(count, 1);
      atomicAdd(total, x[i]);
      x[i] *= 2;
    }
    """
    (standing,) = sweep(write_problem("grow", python, cuda), device)
    assert set(explorer.load().status) <= {"ok", "stopped"} and len(searched()) == 3
    assert len(standing.winner.samples_us) >= 7


def test_several_launches_tensors_scalars_structs_and_own_headers(device):
    Path("parts").mkdir()
    Path("parts/affine.cuh").write_text(
        '#pragma once\n#include "offset.cuh"\nstruct Affine { char on; double scale; Offset* by; };\n'
    )
    Path("parts/offset.cuh").write_text("#pragma once\n#include <cstdint>\nusing Offset = std::int64_t;\n")
    Path("shifting.py").write_text(
        "def reference(x, by, scale):\n    return x * scale + by, (x * scale + by).flip(0)\n"
    )
    python = """
    from shifting import reference
    from explorer import Input, Launch, Output, Problem, Scalar, Struct, Workspace
    problem = Problem("many", axes=["n"], reference=reference, arguments={
        "x": Input("n"), "by": Input("n", dtype="int64"), "scale": Scalar(1.5), "y": Output("n"), "z": Output("n")})

    @problem.variant("many.cu")
    def two_passes(case, params):
        between = Workspace("between", 4 * case.n)
        return [
            Launch("first", grid=1, block=case.n, args=[case.x, Struct("bdP", 1, case.scale, case.by), between]),
            Launch("second<true>", grid=1, block=case.n, args=[between, case.y, case.z, case.n]),
        ]
    """
    cuda = """
    #include <cfloat>
    #include <cmath>
    #include <stdint.h>
    #include <cuda.h>
    #include "parts/affine.cuh"
    #include "parts/offset.cuh"
    __global__ void first(const float* x, Affine f, float* to) {
      to[threadIdx.x] = f.on ? x[threadIdx.x] * f.scale + f.by[threadIdx.x] : FLT_MAX;
    }
    template <bool flip> __global__ void second(const float* from, float* y, float* z, uint8_t n) {
      z[flip ? n - 1 - threadIdx.x : 0] = y[threadIdx.x] = from[threadIdx.x];
    }
    """
    problem = write_problem("many", python, cuda)
    assert statuses(problem, device) == RIGHT
    ((status, message),) = statuses(problem, device, shape=(300,))
    assert status == "launch_error" and "second<true> cannot take 300 as argument 4" in message


def test_parameters_take_any_c_name_and_types_booleans_and_flags(device):
    python = """
    from explorer import Flags, Input, Launch, Output, Problem
    problem = Problem("named", axes=["n"], shapes=[(64,)], arguments={"x": Input("n"), "y": Output("n")},
                      reference=lambda x: x * 3)

    @problem.variant("named.cu", {"T": 64, "lambda": 1.5, "x": 2, "status": [True], "exp": 1, "params": "double",
                                  "Acc": "float32", "n": 0, "flags": Flags(["-DSIGN=1 --use_fast_math", "-DSIGN=-1"])})
    def odd_names(case, params):
        return Launch("named<T>", grid=1, block=params.T, args=[case.x, case.y, params["lambda"]])
    """
    cuda = """
    #include <cuda_fp16.h>
    #define WIDE (T > 32)
    template <int threads> __global__ void named(const float* in, float* out, params factor) {
    #if WIDE
      if (status && factor == lambda) out[threadIdx.x] = Acc(in[threadIdx.x]) * lambda * x * exp * SIGN + n;
    #endif
    }
    """
    sweep(write_problem("named", python, cuda), device)
    trials = searched()
    assert dict(zip(trials["flags"], trials.status, strict=True)) == {
        "-DSIGN=1 --use_fast_math": "ok",
        "-DSIGN=-1": "wrong",
    }
    assert trials.param_status.all() and set(trials["lambda"]) == {1.5}


BLOCK_SUM = """
from explorer import Input, Launch, Output, Problem
problem = Problem("total", axes=["n"], arguments={{"x": Input("n"), "y": Output()}}, reference=lambda x: x.sum())

@problem.variant("total.cu", {{"T": [128]}}, {more})
def block(case, params):
    return Launch("total", grid=1, block=params.T, args=[case.x, case.y])
"""


def test_cooperative_groups(device):
    cuda = """
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void total(const float* x, float* y) {
      __shared__ float parts[T / 32];
      auto warp = cg::tiled_partition<32>(cg::this_thread_block());
      const float part = cg::reduce(warp, x[threadIdx.x], cg::plus<float>());
      if (warp.thread_rank() == 0) parts[threadIdx.x / 32] = part;
      cg::this_thread_block().sync();
      if (threadIdx.x == 0) *y = parts[0] + parts[1] + parts[2] + parts[3];
    }
    """
    assert statuses(write_problem("total", BLOCK_SUM.format(more=""), cuda), device, (128,)) == RIGHT


@pytest.mark.parametrize(
    ("cuda", "more"),
    [
        (
            """
            #include <cub/cub.cuh>
            __global__ void total(const float* x, float* y) {
              const float sum = cub::BlockReduce<float, T>().Sum(x[threadIdx.x]);
              if (threadIdx.x == 0) *y = sum;
            }
            """,
            "",
        ),
        (
            """
            __global__ void total(const float* x, float* y) {
              asm volatile("wgmma.fence.sync.aligned;");
              float sum = 0;
              for (int i = 0; i < T; ++i) sum += x[i];
              if (threadIdx.x == 0) *y = sum;
            }
            """,
            'arch="sm_90a"',
        ),
    ],
    ids=["cub", "sm_90a"],
)
def test_code_that_only_a_gpu_runs_is_never_passed_by_the_emulator(device, cuda, more):
    if more and device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    problem = write_problem("total", BLOCK_SUM.format(more=more), cuda)
    code, out, _ = run("check", problem, "--device", device, "--shape", 128)
    assert (code, out.splitlines()[1].split()[-1]) == ((1, "not_emulated") if device == "cpu" else (0, "ok")), out


def test_saved_tensors_as_inputs_and_a_tolerance_of_its_own(device):
    torch.save(torch.linspace(1, 2, 100), "saved.pt")
    python = """
    from pathlib import Path
    import torch
    from explorer import Input, Launch, Output, Problem, Tolerance
    problem = Problem("rough", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x,
        inputs=lambda case: torch.load(Path(__file__).with_name("saved.pt")), tolerance=Tolerance(0.01, absolute=0))

    @problem.variant("rough.cu", {"error": [0.005, 0.02]})
    def scaled(case, params):
        return Launch("rough", grid=1, block=case.n, args=[case.x, case.y, 1 + params.error])
    """
    cuda = "__global__ void rough(const float* x, float* y, float by) { y[threadIdx.x] = x[threadIdx.x] * by; }"
    near, far = explorer.check(write_problem("rough", python, cuda), [(100,)], device=device)
    assert near.outcome.status == "ok"
    assert far.outcome.status == "wrong" and far.outcome.message == "y[0] is 1.01999998, expected 1 (100 of 100 differ)"


def test_a_compile_error_in_a_header_names_that_file_and_line(device):
    Path("own.cuh").write_text("#pragma once\n\n__device__ int broken() { return missing; }\n")
    problem = write_problem(
        "total", BLOCK_SUM.format(more=""), '#include "own.cuh"\n__global__ void total(float*, float*) { lost(); }'
    )
    ((status, message),) = statuses(problem, device, (128,))
    assert status == "compile_error" and "own.cuh(3)" in message and "total.cu(2)" in message


def test_code_that_only_the_emulator_would_compile_does_not_pass(device):
    cuda = "__global__ void total(const float* x, float* y) { float sized_late[blockDim.x]; *y = sized_late[0] = *x; }"
    ((status, message),) = statuses(write_problem("total", BLOCK_SUM.format(more=""), cuda), device, (1,))
    assert status == "compile_error" and "total.cu(1)" in message


def test_a_rival_that_disagrees_is_timed_and_flagged_and_one_that_is_missing_is_left_out(device):
    path = Path(f"{doubling()}.py")
    rivals = "rivals={'right': lambda x, y: y.copy_(x + x), 'thrice': lambda x: 3 * x, "
    rivals += "'absent': absent, 'broken': lambda x: 1 / 0},"
    absent = "def absent(x):\n    from explorer import Unavailable\n    raise Unavailable('needs nvcc')\n"
    path.write_text(absent + path.read_text().replace("inputs=tiny,", f"inputs=tiny, {rivals}"))
    code, out, _ = run("sweep", path, "--device", device, "--no-report")
    rows = explorer.load().query("phase == 'rival'").set_index("variant")
    assert code == 0 and "absent: needs nvcc" in out
    assert rows.status[["right", "thrice", "broken"]].tolist() == ["ok", "wrong", "launch_error"]
    assert rows.time_us["thrice"] > 0 and "ZeroDivisionError" in rows.message["broken"]


def test_a_script_with_no_main_guard_can_define_a_problem_and_sweep_it():
    script = Path(f"{doubling()}.py")
    script.write_text(
        script.read_text()
        + "\nimport explorer\nprint('started')\n"
        + "print(explorer.sweep(problem, device='cpu', report=False, quiet=True)[0].winner.status)\n"
    )
    done = subprocess.run([sys.executable, script], env=environment(), capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["started", "ok"], done.stderr


def test_new_writes_a_problem_that_check_and_sweep_accept(device):
    assert run("new", "my-kernel")[0] == 0
    assert run("check", "my-kernel", "--device", device, "--configs", 1)[0] == 0
    shape = ["--shape", "5000", "--param", "unroll=4", "--param", "block_size=256"] if device == "cpu" else []
    assert run("sweep", "my-kernel", "--device", device, "--no-report", *shape)[0] == 0
    written = Path("my-kernel.py").read_text()
    code, _, err = run("new", "my-kernel")
    assert code == 2 and "would be overwritten" in err and Path("my-kernel.py").read_text() == written
