"""The kinds of variant, one folder each. A backend owns how its variants are built and run."""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explorer.errors import InputError

if TYPE_CHECKING:
    from explorer.model.variant import Variant


def make_variant(source: Any, plan: Callable[..., Any], folder: Path, **keywords: Any) -> "Variant":
    """Asks each backend in turn. Its own `make_variant` returns None for a source of another kind."""
    for make in _makers():
        if variant := make(source, plan, folder, **keywords):
            return variant
    raise InputError(f"variant {plan.__name__}: its source must be the path of a CUDA file, not {source!r}")


@cache
def _makers() -> list[Callable[..., "Variant | None"]]:
    """CUDA comes last, since it takes a file of any name."""
    names = sorted((each.name for each in pkgutil.iter_modules(__path__)), key=lambda name: name == "cuda")
    backends = (import_module(f"{__name__}.{name}") for name in names)
    return [each.make_variant for each in backends if hasattr(each, "make_variant")]
