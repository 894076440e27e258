"""PyTorch functions that run the built-in kernels with their best known configs."""
