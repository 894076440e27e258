"""Templated CUDA sources: compiled by NVRTC and launched through the driver, or built by g++ and emulated."""
