"""CPU time that the emulator takes to compile a block reduction and to run it. It needs no GPU.

python -m benchmarks.emulator
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from explorer.backends.cuda.builds import EmulatedBuild
from explorer.backends.cuda.emulator.program import EmulatedProgram
from explorer.backends.cuda.unit import Binary, Unit
from explorer.model.plan import Launch, Plan, Pointer

BLOCKS, THREADS, REPEATS = 4096, 256, 7
SOURCE = """
__global__ void sum(const float4* x, float* total) {
  __shared__ float partial[8];
  float4 loaded = x[blockIdx.x * blockDim.x + threadIdx.x];
  float value = loaded.x + loaded.y + loaded.z + loaded.w;
  for (int offset = 16; offset; offset /= 2) value += __shfl_xor_sync(~0u, value, offset);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x < 8) atomicAdd(total, partial[threadIdx.x]);
}
"""


def cpu_seconds(action: Callable[[], object]) -> float:
    """The median, child processes included, after one untimed call."""
    samples = []
    for _ in range(REPEATS + 1):
        before = time.process_time() + sum(os.times()[2:4])
        action()
        samples.append(time.process_time() + sum(os.times()[2:4]) - before)
    return statistics.median(samples[1:])


def build(header: str = "") -> Binary:
    return EmulatedBuild(Unit(header and f"#include <{header}>\n", SOURCE, ("sum",), (), (), "sm_90")).compile()


def main() -> None:
    for header in ("", "cuda_fp16.h", "cuda_bf16.h", "cooperative_groups.h"):
        print(f"compile with {header or 'no header'}: {cpu_seconds(partial(build, header)):.2f} s")
    x, total = torch.ones(4 * BLOCKS * THREADS), torch.zeros(1)
    launch = Launch("sum", grid=BLOCKS, block=THREADS, args=[Pointer("x", x.nbytes, 16), Pointer("total", 4, 4)])
    program = EmulatedProgram(build(), Plan([launch]))
    seconds = cpu_seconds(lambda: program.run({"x": x, "total": total}))
    assert total[0] == (REPEATS + 1) * len(x)
    print(f"run {BLOCKS} blocks of {THREADS} threads: {seconds:.2f} s")


if __name__ == "__main__":
    main()
