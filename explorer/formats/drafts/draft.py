"""A problem's file, put together from pieces of Python."""

import keyword
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from explorer.model.config import Value
from explorer.model.problem import TAKEN_BY_CASE

_API = "Call InPlace Input Launch Output Plan Problem Scalar Stream Symbol ceil_div require"
_WIDTH = 100


@dataclass
class Draft:
    """The strings are Python, which the importers build only from names and numbers that they have checked."""

    source: Path
    notes: list[str]  # These tell the user what is left to do.
    axes: dict[str, int] = field(default_factory=dict)
    dtype: str = "float32"
    fields: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    params: dict[str, Sequence[Value]] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    constants: dict[str, str] = field(default_factory=dict)

    def free_name(self, wanted: str) -> str:
        name = re.sub(r"^(?=\d|$)|\W", "_", wanted, flags=re.ASCII)
        while keyword.iskeyword(name) or name in (*TAKEN_BY_CASE, *self.axes, *self.arguments):
            name += "_"
        return name

    def add_tensor(self, wanted: str, kind: str, dimensions: Iterable[object], dtype: str) -> str:
        name, own = self.free_name(wanted), [f"dtype={literal(dtype)}"] * (dtype != self.dtype)
        self.arguments[name] = f"{kind}({', '.join([*map(literal, dimensions), *own])})"
        return name

    def add_scalar(self, wanted: str, default: Value) -> str:
        self.arguments[name := self.free_name(wanted)] = f"Scalar({default!r})"
        return name

    def text(self, name: str, folder: Path) -> str:
        """`folder` is where the file will be."""
        fields = {"axes": literal(list(self.axes)), "shapes": literal([tuple(self.axes.values())])}
        fields |= {"dtypes": literal([self.dtype])} if self.dtype != "float32" else {}
        fields |= {"arguments": _dictionary(self.arguments, 4), **self.fields}
        fields |= {"inputs": f"lambda case: {_dictionary(self.inputs, 4)}"} if self.inputs else {}
        declared = [
            literal(os.path.relpath(self.source.resolve(), folder.resolve())),
            _enclosed("{}", _in_rows(f"{literal(name)}: {_values(each)}" for name, each in self.params.items()), 4),
            *(f"{key}={literal(each)}" for key, each in self.keywords.items() if each),
        ]
        steps = self.steps[0] if len(self.steps) == 1 else _enclosed("[]", self.steps, 4)
        steps = f"Plan({steps}, {_dictionary(self.constants, 4)})" if self.constants else steps
        problem = _enclosed("()", [literal(name), *(f"{key}={each}" for key, each in fields.items())], 0)
        body = "".join(f"    {line}\n" for line in [*self.statements, f"return {steps}"])
        variant = f"@problem.variant{_enclosed('()', declared, 0)}\ndef kernel(case, params):\n{body}"
        code = f"problem = Problem{problem}\n\n\n{variant}"
        used = [each for each in _API.split() if re.search(rf"\b{each}[(,\]]", code)]
        imports = "".join(f"import {each}\n" for each in ("numpy", "torch") if re.search(rf"\b{each}\.", code))
        notes = "".join(f"# {' '.join(each.split())}\n" for each in self.notes)
        return f"{notes}{imports}\nfrom explorer import {', '.join(used)}\n\n{code}"


def parameter(name: str) -> str:
    return f"params[{literal(name)}]" if keyword.iskeyword(name) else f"params.{name}"


def literal(value: object) -> str:
    """Strings get double quotes, unless they hold a quote or an escape themselves."""
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def _values(values: Sequence[Any]) -> str:
    step = values[1] - values[0] if len(values) > 4 and {type(each) for each in values} == {int} else 0
    if step > 0 and list(values) == list(range(values[0], values[0] + step * len(values), step)):
        return f"range({values[0]}, {values[-1] + 1}{f', {step}' * (step > 1)})"
    return literal(list(values))


def _dictionary(items: dict[str, str], indent: int) -> str:
    return _enclosed("{}", [f"{literal(key)}: {each}" for key, each in items.items()], indent)


def _in_rows(items: Iterable[str]) -> list[str]:
    rows: list[str] = []
    for item in items:
        rows[-1:] = [f"{rows[-1]}, {item}"] if rows and len(rows[-1] + item) < _WIDTH else [*rows[-1:], item]
    return rows


def _enclosed(brackets: str, items: list[str], indent: int) -> str:
    """Items that are too long for one line get a line each."""
    if len(line := ", ".join(items)) <= _WIDTH and "\n" not in line:
        return line.join(brackets)
    return ("".join(f"\n{' ' * (indent + 4)}{each}," for each in items) + "\n" + " " * indent).join(brackets)
