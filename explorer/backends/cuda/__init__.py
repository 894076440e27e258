"""Templated CUDA sources: compiled by NVRTC and launched through the driver, or built by g++ and emulated."""

import os
from typing import Any


def make_variant(source: Any, *arguments: Any, **keywords: Any) -> Any:
    from explorer.backends.cuda.variant import CudaVariant  # A command that only asks for the GPU need not wait for it.

    return CudaVariant.declared(source, *arguments, **keywords) if isinstance(source, str | os.PathLike) else None
