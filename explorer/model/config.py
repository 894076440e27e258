"""A variant with a value for each of its parameters."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

Value = int | float | bool | str


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own number or text. Anything else stays as it is."""
    return value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value


def as_value(given: Any) -> Any:
    """A tuple is kept as its text, as a type is, so that stores, samplers and other tools' files need only scalars."""
    return str(tuple(map(plain, given))) if isinstance(given, tuple | list) else plain(given)


def as_declared(value: Value) -> Any:
    """A tuple from its text, and any other value as it is."""
    return _parsed(value) if type(value) is str and value.startswith("(") else value


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Any:
    with suppress(ValueError, SyntaxError, TypeError):
        return items if isinstance(items := ast.literal_eval(text), tuple) else text
    return text


@dataclass(frozen=True, eq=False)
class Config:
    variant: str
    params: Mapping[str, Value]

    def __post_init__(self) -> None:
        if not {tuple, list}.isdisjoint(map(type, self.params.values())):
            vars(self)["params"] = {name: as_value(value) for name, value in self.params.items()}

    @cached_property
    def params_json(self) -> str:
        return json.dumps(dict(self.params), sort_keys=True)

    def replace(self, name: str, value: Value) -> "Config":
        return Config(self.variant, {**self.params, name: value})

    def __hash__(self) -> int:
        return hash((self.variant, self.params_json))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.variant, self.params_json) == (other.variant, other.params_json)

    def __str__(self) -> str:
        return f"{self.variant}({', '.join(f'{name}={value}' for name, value in self.params.items())})"


class Params:
    """A config's values as a plan reads them: `params.block_size`, or `params["lambda"]` for a Python keyword."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        vars(self).update(values)
        if str in map(type, values.values()):
            vars(self).update({name: as_declared(value) for name, value in values.items()})

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the variant has no parameter {name!r}; it has {', '.join(vars(self))}")
