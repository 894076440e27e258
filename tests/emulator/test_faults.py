"""What a GPU would refuse, fault on or hang on never passes, and the process goes on."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from emulator.harness import build, ints, result, run

from explorer.backends.cuda.emulator.gxx import worker_environment
from explorer.model.trial import Status, TrialFailure

SOURCE = r"""#define TID threadIdx.x
__global__ void fine(int* out) { out[TID] = 1; }
__global__ void asserts(int* out) { assert(TID != 5); }
__global__ void wide_load(int* out) { float4 v = *reinterpret_cast<float4*>(out + 1); out[0] = v.x + v.w; }
__global__ void wide_store(int* out) { reinterpret_cast<int2*>(out + 1)[TID] = make_int2(1, 2); }
__global__ void wide_hinted(int* out) { out[0] = __ldg(reinterpret_cast<const int4*>(out + 2)).x; }
__device__ int sum(const int2& pair) { int2 copy = pair; return copy.x + copy.y; }
__global__ void wide_reference(int* out) { out[0] = sum(*reinterpret_cast<int2*>(out + 1)); }
__global__ void wide_atomic(int* out) { atomicAdd(reinterpret_cast<unsigned long long*>(out + 1), 1); }
__global__ void traps(int* out) { __trap(); }
__global__ void wild(int* out) { *reinterpret_cast<int*>(size_t(out[0]) + 64) = 1; }
__global__ void divides(int* out) { out[1] = 7 / out[0]; }
__global__ void half_a_shuffle(int* out) { if (TID < 16) out[0] = __shfl_sync(~0u, 1, 0); __syncthreads(); }
__global__ void not_in_mask(int* out) { __syncwarp(1); }
__global__ void divergent(int* out) {
  if (TID % 2) __syncthreads();
  else __syncthreads();
}
__global__ void two_barriers(int* out) { emulator::barrier_sync(1 + TID / 32, 64); }
__global__ void spins(int* out) { if (TID == 0) while (!atomicAdd(out, 0)) {} }
__global__ void whole_grid(int* out) { emulator::grid_sync(); }
__global__ void part_of_grid(int* out) { if (blockIdx.x) emulator::grid_sync(); }
__global__ void __launch_bounds__(32) bounded(int* out) {}
__global__ void overruns(int* out) { extern __shared__ int cells[]; cells[TID] = 1; }
__global__ void late(int* out) { __shared__ int cell; *emulator::map_shared(&cell, 0) = 1; }
"""
FAULTS = [
    ("asserts", {}, Status.CRASHED, "mine.cu(3): assertion `TID != 5` failed, in thread (5,0,0) of block (0,0,0)"),
    ("wide_load", {}, Status.CRASHED, "mine.cu(4): misaligned address: the access needs 16-byte"),
    ("wide_store", {}, Status.CRASHED, "mine.cu(5): misaligned address: the access needs 8-byte"),
    ("wide_hinted", {}, Status.CRASHED, "misaligned address"),
    ("wide_reference", {}, Status.CRASHED, "misaligned address"),
    ("wide_atomic", {}, Status.CRASHED, "misaligned address"),
    ("traps", {}, Status.CRASHED, "__trap()"),
    ("wild", {}, Status.CRASHED, "illegal memory access at 0x40"),
    ("divides", {}, Status.CRASHED, "division by zero"),
    ("half_a_shuffle", {}, Status.CRASHED, "deadlock: thread (0,0,0) of block (0,0,0) waits at a warp shuffle"),
    ("not_in_mask", {}, Status.CRASHED, "lane 1 is missing from the mask"),
    ("divergent", {}, Status.CRASHED, "divergent barrier"),
    ("two_barriers", {}, Status.CRASHED, "waits at a barrier"),
    ("spins", {}, Status.TIMEOUT, "threads spin"),
    ("whole_grid", {}, Status.CRASHED, "cooperative=True"),
    ("whole_grid", {"grid": 129, "cooperative": True}, Status.LAUNCH_ERROR, "128 can be resident"),
    ("part_of_grid", {"grid": 2, "cooperative": True}, Status.CRASHED, "waits at a grid barrier"),
    ("bounded", {}, Status.LAUNCH_ERROR, "exceeds __launch_bounds__(32)"),
    ("overruns", {"shared": 252}, Status.CRASHED, "past the 252 bytes"),
    ("overruns", {"shared": 300_000}, Status.LAUNCH_ERROR, "shared memory"),
    ("late", {"grid": 2, "cluster": 2}, Status.CRASHED, "after that block had exited"),
]


@pytest.mark.parametrize(("kernel", "options", "status", "message"), FAULTS)
def test_a_fault_is_named_and_the_next_launch_works(kernel, options, status, message):
    binary = build(SOURCE, "fine", *dict.fromkeys(fault[0] for fault in FAULTS))
    with pytest.raises(TrialFailure) as failure:
        run(binary, kernel, ints(256), block=64, **options)
    assert failure.value.status == status and message in failure.value.message
    assert result(binary, "fine", ints(64), block=64).all()


OVERRUNS = r"""template <class T> __global__ void overrun(int where, int index, T* out) {
  __shared__ T fixed[64];
  extern __shared__ T sized[];
  fixed[threadIdx.x] = sized[threadIdx.x] = 1;
  __syncthreads();
  if (where == 0) out[0] = out[index];
  if (where == 1) out[index] = 1;
  if (where == 2) out[0] = fixed[index];
  if (where == 3) out[0] = sized[index];
}"""
WORKER = """
import os, pickle, sys, torch
from explorer.backends.cuda.emulator.program import EmulatedProgram
from explorer.model.plan import Launch, Plan, Pointer
binary, out = pickle.load(sys.stdin.buffer), torch.zeros(64, dtype=torch.int32)
try:
    out.view(5)
except RuntimeError:  # a C++ exception, which AddressSanitizer intercepts
    pass
for where, index in [(where, index) for where in range(4) for index in (63, 64)]:
    if not os.fork():
        launch = Launch("overrun<int>", grid=2, block=64, shared=256, args=[where, index, Pointer("out", 256, 16)])
        EmulatedProgram(binary, Plan([launch])).run({"out": out})
        os._exit(0)
    print(os.wait()[1] != 0)
"""


def test_the_sanitizer_catches_one_element_past_a_tensor_or_shared_memory(tmp_path):
    binary = build(OVERRUNS, "overrun<int>", sanitize=True)
    paths = {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(tmp_path)}
    environment = {**os.environ, **worker_environment(True), **paths}
    done = subprocess.run(
        [sys.executable, "-c", WORKER], input=pickle.dumps(binary), env=environment, capture_output=True
    )
    assert done.stdout.split() == [b"False", b"True"] * 4, done.stderr.decode()
    assert all(f"mine.cu:{line}" in done.stderr.decode() for line in (6, 7, 8, 9))
