"""`@triton.jit` functions: compiled by Triton with no GPU, and run by its launcher or its interpreter."""

from typing import Any


def make_variant(source: Any, *arguments: Any, **keywords: Any) -> Any:
    if not any(kind.__module__.startswith("triton.") for kind in type(source).__mro__):
        return None
    from explorer.backends.triton.variant import TritonVariant  # Triton is optional.

    return TritonVariant.declared(source, *arguments, **keywords)
