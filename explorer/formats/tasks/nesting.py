"""The tensors inside a task's data, which may be any nest of tuples, dicts, dataclasses and modules."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch


def tensors_in(data: Any) -> dict[tuple[Any, ...], torch.Tensor]:
    """Each tensor once, in a fixed order, under the keys and indices that lead to it."""
    seen: set[int] = set()

    def walk(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], torch.Tensor]]:
        if id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, torch.Tensor):
            yield path, value
            return
        parts = dict(enumerate(value)) if isinstance(value, tuple | list) else value
        for key, part in (parts if isinstance(parts, Mapping) else getattr(value, "__dict__", {})).items():
            yield from walk(part, (*path, key))

    return dict(walk(data, ()))


def with_tensors(data: Any, tensors: Iterable[torch.Tensor]) -> Any:
    """A copy of the data that holds these tensors in the places of its own."""
    return copy.deepcopy(data, {id(old): new for old, new in zip(tensors_in(data).values(), tensors, strict=True)})


def cloned(data: Any) -> Any:
    return with_tensors(data, (each.clone() for each in tensors_in(data).values()))


def listed(data: Any) -> list[Any]:
    return list(data) if isinstance(data, tuple | list) else [data]
