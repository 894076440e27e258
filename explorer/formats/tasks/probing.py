"""Learns how a reference's tensors depend on its sizes, by running it at a few of them."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations, product, takewhile
from operator import floordiv, itemgetter, mul
from typing import Any

import torch

from explorer.errors import InputError
from explorer.formats.tasks.nesting import listed
from explorer.model.dtypes import DTYPES, dtype_name
from explorer.model.identifiers import free_identifier
from explorer.model.problem import TAKEN_BY_CASE

Sizes = Mapping[str, int]
Dimensions = list[int]  # The dimensions of all the tensors are listed end to end.

_SECONDS_TO_PROBE = 30  # The sizes that a slow reference leaves no time for are not found to be axes.

# A case, the generated problem or its kernel already uses these names.
_RESERVED = TAKEN_BY_CASE | {"torch", "task", "harness", "eager", "operands", "returned", "written", "expected"}
_RESERVED |= {"Model", "get_inputs", "get_init_inputs", "ref_kernel", "generate_input"}
_RESERVED |= {"block_size", "scalar_t", "index", "count"}


@dataclass
class Argument:
    name: str
    kind: str  # It is Input, Output, InPlace or Scalar.
    seen: Any  # This is a tensor or a number, from a run of the reference.
    dimensions: list[str] = field(default_factory=list)  # Each is Python source.
    has_several_dtypes: bool = False

    @property
    def dtype(self) -> str | None:
        return None if self.kind == "Scalar" else dtype_name(self.seen.dtype)


@dataclass
class Task:
    """What the starter's files are written from."""

    imports: list[str]
    definitions: str  # This defines `harness` and all that it needs.
    harness: str  # This names the harness's class.
    passed: list[str]  # The harness's reference takes these arguments.
    arguments: list[Argument]
    axes: list[str]
    shapes: list[tuple[int, ...]]
    check_shapes: list[tuple[int, ...]]
    options: dict[str, list[Any]] = field(default_factory=dict)
    model_arguments: dict[str, str] = field(default_factory=dict)  # Each value is Python source.


def new_name(wanted: str, taken: Collection[str]) -> str:
    return free_identifier(wanted, taken, _RESERVED)


def operand(name: str, value: Any) -> Argument:
    if not isinstance(value, torch.Tensor | int | float):
        raise InputError(f"the input {name} is a {type(value).__name__}, and a kernel takes tensors and numbers")
    if isinstance(value, torch.Tensor) and str(value.dtype).removeprefix("torch.") not in DTYPES:
        raise InputError(f"the input {name} is {value.dtype}, and a kernel takes {', '.join(DTYPES)}")
    return Argument(name, "Input" if isinstance(value, torch.Tensor) else "Scalar", value)


def as_results(returned: Any) -> list[torch.Tensor]:
    results = listed(returned)
    if not results or not all(isinstance(each, torch.Tensor) for each in results):
        raise InputError(f"the reference must return a tensor or a tuple of them, not {type(returned).__name__}")
    return results


def dimensions_of(values: Iterable[Any]) -> Dimensions:
    return [size for each in values if isinstance(each, torch.Tensor) for size in each.shape]


class ShapeFit:
    """The sizes that every dimension is a linear function of become axes. Any other size must keep its value."""

    def __init__(self, measure: Callable[[Sizes], Dimensions], base: Sizes, at_base: Dimensions, tried: Sizes) -> None:
        """Only the sizes in `tried` are moved."""
        self._measure, self._base, self._at_base = measure, base, at_base
        self.slopes: dict[str, Dimensions] = {}
        self.idle: list[str] = []  # These sizes change no dimension.
        self.samples: list[tuple[Sizes, Dimensions]] = [(base, at_base)]
        moved: dict[str, int] = {}
        ends_at = time.monotonic() + _SECONDS_TO_PROBE
        for name, size in takewhile(lambda _: time.monotonic() < ends_at, tried.items()):
            for step in dict.fromkeys([max(size, 1), 1]):
                once = self.at({name: size + step})
                if once == at_base:
                    self.idle.append(name)
                    break
                if once and len(once) == len(at_base):
                    self.slopes[name] = [(new - old) // step for new, old in zip(once, at_base, strict=True)]
                    further = moved | {name: size + 2 * step + (step > 1)}
                    aligned = moved | {name: size + 2 * step}
                    if once == self.predict({name: size + step}) and (
                        self.holds(further) or self.holds(aligned, unless=further)
                    ):
                        moved = aligned
                        break
                    del self.slopes[name]

    def at(self, sizes: Sizes) -> Dimensions | None:
        try:
            self.samples.append(({**self._base, **sizes}, self._measure({**self._base, **sizes})))
        except Exception:  # The reference does not take these sizes.
            return None
        return self.samples[-1][1]

    def holds(self, sizes: Sizes, unless: Sizes | None = None) -> bool:
        """`unless` are sizes that the reference must refuse, or they would show that the fit is wrong."""
        return self.at(sizes) == self.predict(sizes) and not (unless and self.at(unless))

    def predict(self, sizes: Sizes) -> Dimensions:
        changes = {name: size - self._base[name] for name, size in sizes.items()}
        return [
            start + sum(self.slopes[name][index] * change for name, change in changes.items())
            for index, start in enumerate(self._at_base)
        ]

    def describe(self, arguments: Iterable[Argument], also: Collection[str] = ()) -> None:
        """Gives the tensors, in the order in which they were measured, their dimensions. These may `also` depend on
        sizes that are not linear."""
        free = [*self.slopes, *also]
        samples = [
            (sizes, dimensions)
            for sizes, dimensions in self.samples
            if len(dimensions) == len(self._at_base) and all(sizes[n] == self._base[n] for n in sizes if n not in free)
        ]
        indices = iter(range(len(self._at_base)))
        for argument in arguments:
            for axis in range(len(getattr(argument.seen, "shape", ()))):
                index = next(indices)
                asked = f'lambda case: harness.like(case, "{argument.name}").shape[{axis}]'
                found = (text for text, of in self._formulas(index, free) if all(of(s) == d[index] for s, d in samples))
                argument.dimensions.append(next(found, asked) if also else self._text(index))

    def _formulas(self, index: int, names: list[str]) -> Iterator[tuple[str, Callable[[Any], int]]]:
        yield self._text(index), lambda sizes: self.predict({name: sizes[name] for name in self.slopes})[index]
        counts = [name for name in names if all(type(sizes[name]) is int and sizes[name] for sizes, _ in self.samples)]
        for name in counts:
            yield f'"{name}"', itemgetter(name)
        for (one, other), (sign, apply) in product(permutations(counts, 2), {"//": floordiv, "*": mul}.items()):
            yield f"lambda case: case.{one} {sign} case.{other}", partial(_applied, apply, one, other)

    def _text(self, index: int) -> str:
        terms = {name: slopes[index] for name, slopes in self.slopes.items() if slopes[index]}
        constant = self.predict(dict.fromkeys(self.slopes, 0))[index]
        if not terms:
            return str(constant)
        if list(terms.values()) == [1] and not constant:
            return f'"{next(iter(terms))}"'
        words = [f"{slope} * case.{name}" for name, slope in terms.items()] + [str(constant)] * bool(constant)
        return "lambda case:" + f" {' + '.join(words)}".replace("+ -", "- ").replace(" 1 * ", " ")


def _applied(operation: Callable[[int, int], int], one: str, other: str, sizes: Sizes) -> int:
    return operation(sizes[one], sizes[other])
