"""Puts a function in place of torch's GPU kernel for an op. That is below autograd, autocast and torch.compile."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from explorer.runtime.choice import ChoiceCache
from explorer.runtime.kernel import is_emulating
from explorer.runtime.prepared import traits
from explorer.torch_internals import scoped_library

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
# It gets a function that runs torch's kernel, and the call's arguments.
Override = Callable[[Callable[[], Any], Arguments, Keywords], Any]


@contextmanager
def overriding(ops: Iterable[str], choose: Callable[[str, Arguments, Keywords], Override | None]) -> Iterator[None]:
    """`choose` is asked once for each kind of call, and gives None to leave it to torch."""
    device = "CPU" if is_emulating() else "CUDA"
    with scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # torch warns of any override.
            for op in ops:
                original = torch.library.get_kernel(f"aten::{op}", device).call_boxed
                library.impl(op, _kernel(op, original, choose), device, with_keyset=True, allow_override=True)
        yield


def _kernel(op: str, original: Any, choose: Callable[[str, Arguments, Keywords], Override | None]) -> Any:
    chosen = ChoiceCache()

    def run(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        key = tuple(map(_traits, arguments))
        if keywords:
            key += (*keywords, *map(_traits, keywords.values()))
        try:
            override = chosen[key]
        except KeyError:
            override = chosen[key] = choose(op, arguments, keywords)
        if override is None:
            return original(keys, *arguments, **keywords)
        return override(lambda: original(keys, *arguments, **keywords), arguments, keywords)

    return run


def _traits(value: Any) -> Any:
    if isinstance(value, Tensor):
        return traits(value)
    return tuple(value) if type(value) is list else value
