"""PyTorch functions that run the built-in kernels with their best known configs."""

from explorer.ops.fps import fps
from explorer.ops.histogram import histogram
from explorer.ops.products.functions import linear, matmul
from explorer.ops.reduce.functions import all, amax, amin, any, argmax, argmin, max, mean, min, prod, sum

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "fps",
    "histogram",
    "linear",
    "matmul",
    "max",
    "mean",
    "min",
    "prod",
    "sum",
]
