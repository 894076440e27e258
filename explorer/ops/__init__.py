"""PyTorch functions that run the built-in kernels with their best known configs."""

from explorer.ops.fps import fps as fps
