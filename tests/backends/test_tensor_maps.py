"""TMA descriptors. On the emulator the kernel reads the descriptor's fields in place of a TMA load."""

import subprocess
from pathlib import Path

import pytest
import torch
from export.fakes import export, swept
from export.loading import nvcc
from user_files import searched, sweep, write_problem

import explorer
from explorer.model.plan import Illegal, Pointer, TensorMap, Workspace

CUDA = r"""
#include <cuda.h>
// Each block loads one box, and stores all of it, with the zeros that lie past the edges.
__global__ void pad(const __grid_constant__ CUtensorMap x, float* y) {
  __shared__ alignas(128) float tile[box_rows][32];
  const int row = blockIdx.y * box_rows, column = blockIdx.x * 32;
#ifdef EXPLORER_EMULATOR
  const auto& map = reinterpret_cast<const emulator::TensorMap&>(x);
  for (unsigned i = 0, j = threadIdx.x; i < map.box[1]; ++i) {
    const bool is_inside = row + i < map.sizes[1] && column + j < map.sizes[0];
    tile[i][j] = is_inside ? ((float*)(map.start + (row + i) * map.byte_strides[1]))[column + j] : 0;
  }
#else
  __shared__ alignas(8) unsigned long long barrier;
  const unsigned arrived = __cvta_generic_to_shared(&barrier), target = __cvta_generic_to_shared(tile);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(arrived) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(arrived), "r"(box_rows * 128) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];"
                 ::"r"(target), "l"(&x), "r"(column), "r"(row), "r"(arrived) : "memory");
  }
  __syncthreads();
  for (int done = 0, tries = 0; !done && tries < 1000; ++tries) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(arrived) : "memory");
  }
#endif
  for (int i = 0; i < box_rows; ++i) y[(row + i) * gridDim.x * 32 + column + threadIdx.x] = tile[i][threadIdx.x];
}
"""
PYTHON = """
from explorer import Input, Launch, Output, Problem, ceil_div
from explorer.model.plan import TensorMap

def padded(case):
    return ceil_div(case.rows - 1, 8) * 8, ceil_div(case.columns, 32) * 32

def reference(x, case):
    y = x.new_zeros(padded(case))
    y[: case.rows - 1, : case.columns] = x[1:]
    return y

arguments = {"x": Input("rows", "columns"), "y": Output(padded)}
problem = Problem("pad", axes=["rows", "columns"], shapes=[(20, 44)], arguments=arguments, reference=reference)

@problem.variant("pad.cu", {"box_rows": [4, 8]}, arch="sm_90")
def boxes(case, params):
    x = TensorMap(case.x, box=(params.box_rows, 32), sizes=(case.rows - 1, case.columns), offset=case.columns)
    rows, columns = padded(case)
    return Launch("pad", grid=(columns // 32, rows // params.box_rows), block=32, args=[x, case.y])
"""
X = Pointer("x", 2 * 64 * 64, 16, (64, 64), "bfloat16")


def expected(x):
    return torch.nn.functional.pad(x[1:], (0, 20, 0, 5))


def test_a_kernel_with_a_descriptor_is_swept(device):
    sweep(write_problem("pad", PYTHON, CUDA), device)
    assert list(searched().status.replace("stopped", "ok")) == ["ok", "ok"]


def test_the_descriptor_follows_each_calls_tensor(call_device):
    pad = explorer.kernel(write_problem("pad", PYTHON, CUDA))
    first, second = torch.randn(2, 20, 44, device=call_device)
    for x in (first, second, second, first):
        assert torch.equal(pad(x), expected(x))


@pytest.mark.gpu
def test_a_graph_keeps_the_descriptor_that_it_captured():
    pad = explorer.kernel(write_problem("pad", PYTHON, CUDA))
    first, second = torch.randn(2, 20, 44, device="cuda")
    pad(second)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = pad(first)
    pad(second)
    first.normal_()
    graph.replay()
    assert torch.equal(y, expected(first))


def test_an_export_makes_its_own_descriptors(device):
    swept(write_problem("pad", PYTHON, CUDA), (20, 44))
    export("pad", "--format", "header", "-o", "pad.cuh")
    Path("main.cu").write_text("""
    #include "pad.cuh"
    int main() {
      float x[30 * 40], y[32 * 64], *input, *output;
      for (int i = 0; i < 30 * 40; ++i) x[i] = i;
      if (cudaMalloc(&input, sizeof x) || cudaMalloc(&output, sizeof y)) return 2;
      cudaMemcpy(input, x, sizeof x, cudaMemcpyHostToDevice);
      pad_tuned::Workspace workspace;
      if (pad_tuned::run(input, output, 30, 40, workspace)) return 3;
      if (cudaMemcpy(y, output, sizeof y, cudaMemcpyDeviceToHost)) return 4;
      for (int i = 0; i < 32 * 64; ++i) {
        if (y[i] != (i / 64 < 29 && i % 64 < 40 ? x[40 + i / 64 * 40 + i % 64] : 0)) return 5;
      }
      return pad_tuned::run(input, output, 30, 39, workspace) != cudaErrorNotSupported;
    }""")
    nvcc("-arch=sm_90", "main.cu", *["-c"] * (device == "cpu"), "-o", "main")
    assert device == "cpu" or subprocess.run(["./main"]).returncode == 0


@pytest.mark.parametrize(
    ("tensor", "keywords", "reason"),
    [
        (Pointer("x", 8192, 8, (64, 64), "bfloat16"), {}, "an address that is a multiple of 16"),
        (X, {"offset": 4}, "an address that is a multiple of 16"),
        (X, {"sizes": (64, 60)}, "strides that are multiples of 16"),
        (X, {"strides": (1, 64)}, "an innermost stride of 1"),
        (X, {"sizes": (0, 64)}, "sizes from 1"),
        (X, {"box": (257, 64)}, "sides from 1 to 256"),
        (X, {"box": (8, 4)}, "rows are a multiple of 16"),
        (X, {"swizzle": 64}, "fit the 64-byte swizzle"),
    ],
)
def test_what_the_driver_would_refuse_is_illegal(tensor, keywords, reason):
    with pytest.raises(Illegal, match=reason):
        TensorMap(tensor, **{"box": (8, 64), **keywords})


def test_a_workspace_needs_sizes_and_a_dtype():
    scratch = Workspace("scratch", 1 << 16)
    assert TensorMap(scratch, (256, 64), 128, sizes=(256, 128), dtype="bf16").byte_strides == (256,)
    with pytest.raises(TypeError, match="`sizes` and `dtype`"):
        TensorMap(scratch, (8, 64))
