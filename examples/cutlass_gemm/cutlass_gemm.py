"""It needs a Hopper GPU, and CUTLASS's headers: pip install nvidia-cutlass."""

import torch

from explorer import Call, Input, Output, Problem, Stream, require

problem = Problem(
    "cutlass_gemm",
    axes=["m", "n", "k"],
    shapes=[(4096, 4096, 4096)],
    check_shapes=[(200, 136, 72)],
    dtypes=["bfloat16"],
    arguments={"a": Input("m", "k"), "b": Input("n", "k"), "c": Output("m", "n")},
    reference=lambda a, b: a.float() @ b.float().T,
    rivals={"cuBLAS": lambda a, b, c: torch.matmul(a, b.T, out=c)},
    flops=lambda case: 2 * case.m * case.n * case.k,
)

PARAMETERS = {
    "tile": [(128, 256, 64), (256, 128, 64), (128, 192, 64), (128, 128, 64), (64, 256, 64), (128, 128, 128)],
    "cluster": [(2, 1, 1), (1, 2, 1), (1, 1, 1)],
    "Schedule": ["Cooperative", "Pingpong"],
    "tile_swizzle": [1, 4],  # The source never mentions this name, so its values share a build.
}


@problem.variant("cutlass_gemm.cu", PARAMETERS, arch="sm_90a", flags="-DNDEBUG")
def collective(case, params):
    rows, columns, _ = params.tile
    require(case.m > 0 and case.n > 0 and case.k > 0, "TMA cannot describe an empty matrix")
    require(case.n % 8 == 0 and case.k % 8 == 0, "TMA needs rows that are a multiple of 16 bytes")
    if params.Schedule == "Cooperative":
        require(rows % 128 == 0, "two consumers share a tile, with 64 rows or more each")
    else:
        require(rows * columns <= 128 * 128, "one consumer's registers must hold the whole tile")
    args = [case.a, case.b, case.c, case.m, case.n, case.k, case.device.sm_count, params.tile_swizzle, Stream]
    return Call("run_gemm<Extents<tile>, Extents<cluster>, Schedule>", args=args)
