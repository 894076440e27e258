"""A layer norm that trains: a forward and a backward problem, which both read strided inputs in place.

explorer sweep examples/layer_norm
explorer sweep examples/layer_norm/layer_norm.py:layer_norm_backward
"""

import torch

from explorer import Input, Launch, Output, Problem, Scalar, Workspace, ceil_div, minimum, require

SIZES = {"axes": ["rows", "columns"], "shapes": [(8192, 768)], "dtypes": ["float32", "bfloat16", "float16"]}
WARP = 32


def forward_by_torch(x, weight, bias, epsilon):
    x = x.float()
    rstd = (x.var(1, correction=0) + epsilon).rsqrt()
    return torch.layer_norm(x, weight.shape, weight.float(), bias.float(), epsilon), x.mean(1), rstd


def backward_by_torch(grad_y, x, weight, mean, rstd):
    normed, scaled = (x - mean[:, None]) * rstd[:, None], grad_y.float() * weight
    centred = scaled - scaled.mean(1, keepdim=True) - normed * (scaled * normed).mean(1, keepdim=True)
    return centred * rstd[:, None], (grad_y * normed).sum(0), grad_y.float().sum(0)


backward = Problem(
    "layer_norm_backward",
    **SIZES,
    arguments={
        "grad_y": Input("rows", "columns"),
        "x": Input("rows", "columns", strided=True),
        "weight": Input("columns"),
        "mean": Input("rows", dtype="float32"),
        "rstd": Input("rows", dtype="float32"),
        "grad_x": Output("rows", "columns"),
        "grad_weight": Output("columns"),
        "grad_bias": Output("columns"),
    },
    reference=backward_by_torch,
)

problem = Problem(
    "layer_norm",
    **SIZES,
    arguments={
        "x": Input("rows", "columns", strided=True),
        "weight": Input("columns"),
        "bias": Input("columns"),
        "epsilon": Scalar(1e-5),
        "y": Output("rows", "columns"),
        "mean": Output("rows", dtype="float32"),
        "rstd": Output("rows", dtype="float32"),
    },
    reference=forward_by_torch,
    backward=backward,
)


def warp_for_each_row(kernel, case, params, tensors):
    require(case.x.strides[1] == 1, "a row's elements must be adjacent")
    args = [*tensors, case.rows, case.columns, case.x.strides[0]]
    return Launch(kernel, grid=ceil_div(case.rows, params.warps), block=(WARP, params.warps), args=args)


@problem.variant("layer_norm.cu", {"warps": [4, 2, 8, 16]}, alignment=1)
def warp_per_row(case, params):
    tensors = [case.x, case.weight, case.bias, case.epsilon, case.y, case.mean, case.rstd]
    return warp_for_each_row("forward", case, params, tensors)


@backward.variant("layer_norm.cu", {"warps": [4, 2, 8, 16], "groups": [128, 32, 512]}, alignment=1)
def rows_then_columns(case, params):
    groups, blocks = minimum(params.groups, case.rows), ceil_div(case.columns, WARP * params.warps)
    sums, saved = Workspace("sums", 8 * groups * case.columns), [case.grad_y, case.x, case.mean, case.rstd]
    sizes, threads = [case.rows, case.columns, case.x.strides[0]], WARP * params.warps
    totals = [sums, case.grad_weight, case.grad_bias, groups, case.columns]
    return [
        warp_for_each_row("input_gradient", case, params, [*saved, case.weight, case.grad_x]),
        Launch("sum_groups", grid=(blocks, groups), block=threads, args=[*saved, sums, *sizes]),
        Launch("add_groups", grid=blocks, block=threads, args=totals),
    ]
