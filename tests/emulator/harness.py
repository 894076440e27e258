"""Builds CUDA text and runs it on NumPy arrays."""

from functools import cache

import numpy as np
import torch

from explorer.backends.cuda.builds import EmulatedBuild
from explorer.backends.cuda.emulator.program import EmulatedProgram
from explorer.backends.cuda.unit import Unit
from explorer.model.plan import Launch, Plan, Pointer

# NVRTC reads each unit first, and knows nothing of the emulator's own functions.
STAND_INS = (
    """#ifndef EXPLORER_EMULATOR
namespace emulator {
template <class... Ts> int stand_in(Ts...) { return 1; }
template <class T> T* map_shared(T* address, int) { return address; }
}
"""
    + "".join(
        f"#define {name} stand_in\n"
        for name in [
            "barrier_sync",
            "barrier_arrive",
            "grid_sync",
            "cluster_rank",
            "cluster_size",
            "cluster_sync",
            "cluster_arrive",
            "cluster_wait",
        ]
    )
    + "#endif\n"
)


def unit(source, *kernels, flags=(), arch="sm_90"):
    return Unit(STAND_INS * ("emulator::" in source), f'#line 1 "mine.cu"\n{source}\n', kernels, tuple(flags), (), arch)


@cache
def build(source, *kernels, sanitize=False, **options):
    return EmulatedBuild(unit(source, *kernels, **options), sanitized=sanitize).compile()


def run(binary, kernel, *args, grid=1, block=32, **options):
    """Runs in both orders, each on fresh copies of the arrays. Returns the last array of each run."""
    arrays = {f"a{index}": arg for index, arg in enumerate(args) if isinstance(arg, np.ndarray)}
    passed = [Pointer(f"a{i}", arg.nbytes, 16) if f"a{i}" in arrays else arg for i, arg in enumerate(args)]
    program = EmulatedProgram(binary, Plan([Launch(kernel, grid=grid, block=block, args=passed, **options)]))
    results = []
    try:
        for _ in range(program.runs_per_check):
            copies = {name: array.copy() for name, array in arrays.items()}
            program.run({name: torch.from_numpy(array) for name, array in copies.items()})
            results.append(list(copies.values())[-1])
    finally:
        program.close()
    return results


def result(binary, kernel, *args, **options):
    """The last array, on which both orders must agree."""
    first, second = run(binary, kernel, *args, **options)
    np.testing.assert_array_equal(first, second)
    return first


def ints(*shape):
    return np.zeros(shape, np.int32)
