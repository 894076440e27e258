"""Templated CUDA sources: compiled by NVRTC and launched through the driver, or built by g++ and emulated."""

from explorer.backends.cuda.variant import make_variant as make_variant
