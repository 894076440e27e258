import torch

from explorer import Input, Launch, Output, Problem, Struct, ceil_div, require

problem = Problem(
    "matmul",
    axes=["m", "n", "k"],
    shapes=[(2048, 2048, 2048)],
    arguments={"a": Input("m", "k"), "b": Input("k", "n"), "c": Output("m", "n")},
    reference=lambda a, b: a.double() @ b.double(),
    rivals={"torch.matmul": torch.matmul},
    flops=lambda case: 2 * case.m * case.n * case.k,
)

PARAMETERS = {
    "tile_m": [64, 32, 128, 256],
    "tile_n": [64, 32, 128, 256],
    "tile_k": [16, 8, 32],
    "thread_m": [4, 8, 16],
    "thread_n": [4, 8, 16],
}


@problem.variant("matmul.cu", PARAMETERS)
def tiled(case, params):
    threads = params.tile_m // params.thread_m * (params.tile_n // params.thread_n)
    require(64 <= threads <= 512, "a block has 64 to 512 threads")
    require(params.thread_m * params.thread_n <= 128, "a thread's patch must fit in registers")
    require(min(params.tile_m, params.tile_n) * params.tile_k >= threads, "every thread loads part of both tiles")
    require((params.tile_m + 4 + params.tile_n) * params.tile_k * 4 <= 48 << 10, "the tiles must fit in 48 KB")
    return Launch(
        "matmul",
        grid=(ceil_div(case.n, params.tile_n), ceil_div(case.m, params.tile_m)),
        block=threads,
        args=[case.a, case.b, case.c, Struct("iii", case.m, case.n, case.k)],
    )
