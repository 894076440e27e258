"""One Triton kernel, tuned in two ways.

python examples/rms_norm/rms_norm.py    the decorator tunes it on its first call
explorer sweep examples/rms_norm        it competes with a CUDA kernel, and both are checked against torch
"""

import torch
import triton
import triton.language as tl

import explorer
from explorer import Input, Launch, Output, Problem, Scalar, require

PARAMETERS = {"BLOCK": [1024, 256, 512, 2048, 4096], "num_warps": [4, 2, 8, 16]}


@explorer.autotune(PARAMETERS, key=["columns"])
@triton.jit
def rms_norm_kernel(x, weight, y, columns, epsilon, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * columns
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, columns, BLOCK):
        at = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + at, mask=at < columns, other=0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / columns + epsilon)
    for first in range(0, columns, BLOCK):
        at = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + at, mask=at < columns).to(tl.float32)
        weights = tl.load(weight + at, mask=at < columns).to(tl.float32)
        tl.store(y + start + at, values * scale * weights, mask=at < columns)


def rms_norm(x, weight, epsilon=1e-6):
    y = torch.empty_like(x)
    rms_norm_kernel[(len(x),)](x, weight, y, x.shape[1], epsilon)
    return y


problem = Problem(
    "rms_norm",
    axes=["rows", "columns"],
    shapes=[(4096, 4096), (65536, 128)],
    check_shapes=[(3, 1031), (2, 256), (1, 1)],
    dtypes=["float16", "float32"],
    arguments={
        "x": Input("rows", "columns"),
        "weight": Input("columns"),
        "y": Output("rows", "columns"),
        "epsilon": Scalar(1e-6),
    },
    reference=lambda x, weight, epsilon: torch.rms_norm(x.float(), weight.shape, weight.float(), epsilon),
    rivals={"torch.rms_norm": lambda x, weight, epsilon: torch.rms_norm(x, weight.shape, weight, epsilon)},
)


@problem.variant(rms_norm_kernel, PARAMETERS)
def program_per_row(case, params):
    require(max(2 * case.columns, 256) >= params.BLOCK, "most of a block would be masked")
    return Launch(grid=case.rows, args=[case.x, case.weight, case.y, case.columns, case.epsilon])


@problem.variant("rms_norm.cu", {"rows_per_block": [8, 2, 4, 16]})
def warp_per_row(case, params):
    args = [case.x, case.weight, case.y, case.rows, case.columns, case.epsilon]
    blocks = explorer.ceil_div(case.rows, params.rows_per_block)
    return Launch("rms_norm", grid=blocks, block=(32, params.rows_per_block), args=args)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"  # CPU tensors need TRITON_INTERPRET=1.
    x, weight = torch.randn(4096 if device == "cuda" else 4, 4096, device=device), torch.randn(4096, device=device)
    torch.testing.assert_close(rms_norm(x, weight), torch.rms_norm(x, weight.shape, weight, 1e-6))
    print(rms_norm_kernel.best_config)
