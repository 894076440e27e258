"""A form is one way to call an export: a dtype and a number of dimensions, with the sizes left open."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from explorer.errors import InputError
from explorer.export.expressions import Expression, Term, Values, variable
from explorer.export.names import identifier
from explorer.export.tracing import Path, explore, follow_example, term_of
from explorer.model.case import Case, Shape
from explorer.model.hardware import Hardware
from explorer.model.plan import MAX_ALIGNMENT, require
from explorer.model.problem import Problem
from explorer.model.user_code import blaming_user_code

LARGEST = 1 << 48  # of any size, and of any tensor's bytes. It keeps a plan's products within 64 bits.
GPU_PROPERTIES = [each.name for each in fields(Hardware) if each.name != "name"]

Shapes = tuple[tuple[Term, ...], ...]


@dataclass(frozen=True, eq=False)
class Example:
    """A call that might be made."""

    form: "Form"
    case: Case
    hardware: Hardware
    alignment: int = MAX_ALIGNMENT

    @cached_property
    def bound(self) -> Case:
        problem = self.form.problem
        return problem.bind(self.case, self.hardware, dict.fromkeys(problem.tensors, self.alignment))

    @cached_property
    def sizes(self) -> dict[str, int]:
        shown = [self.case.options[name] for name in self.form.shown_options]
        return dict(zip(self.form.sizes, [*self.case.shape, *shown], strict=True))  # type: ignore[list-item]

    @cached_property
    def work(self) -> int:
        """Bytes or operations, whichever there are more of."""
        problem = self.form.problem
        return max(problem.traffic(self.case), problem.flops(self.case) if problem.flops else 0)

    @cached_property
    def place(self) -> list[int]:
        return [self.values(term) for term in self.form.place]

    @cached_property
    def values(self) -> Values:
        names, problem = self.form.arguments, self.form.problem
        return Values(
            self.sizes
            | {f"gpu.{name}": getattr(self.hardware, name) for name in GPU_PROPERTIES}
            | {f"alignment_of({names[name]})": self.alignment for name in problem.tensors}
            | {names[name]: getattr(argument, "default", 0) for name, argument in problem.arguments.items()}
        )


class Form:
    def __init__(self, problem: Problem, case: Case, hardware: Hardware) -> None:
        self.problem = problem
        self.dtype, self.rank = case.dtype, len(case.shape)
        self.name = identifier(case.dtype + (f"_{self.rank}d" if problem.fold else ""))
        self.shown_options = shown_options(problem)
        self.arguments: dict[str, str] = {}
        for name in problem.arguments:
            self.arguments[name] = identifier(name, self.arguments.values())
        self.sizes: list[str] = []
        for name in [*self._size_names(case), *self.shown_options]:
            self.sizes.append(identifier(name, [*self.arguments.values(), *self.sizes]))
        self.example = Example(self, case, hardware)
        shapes, _ = follow_example(self._shapes, self.example.values)
        self.shapes = dict(zip(problem.tensors, shapes, strict=True))
        self.place, _ = follow_example(self._place, self.example.values)
        self.is_valid = explore(self._shapes, self.example.values, f"the shapes of {problem.name}")[shapes]

    def at(self, shape: Shape, like: Example, hardware: Hardware | None = None) -> Example | None:
        """None if the problem has no such case, or no export could take it."""
        try:
            case = self.problem.case(shape, self.dtype, like.case.options)
            example = Example(self, case, hardware or like.hardware)
            sizes = [each.nbytes(case) for each in self.problem.tensors.values()]
            fits = min(sizes) >= 0 and sum(sizes) <= example.hardware.memory_bytes
        except InputError:
            return None
        return example if fits and example.values(self.is_valid) else None

    def variable(self, name: str) -> Expression:
        return variable(name, 0, LARGEST)

    def traced_case(self, path: Path, example: Example) -> Case:
        """The example with symbols for its sizes, its tensors' alignments and the GPU's properties."""
        for name in self.sizes[self.rank :]:
            path.pin(path.wrap(self.variable(name)))
        case = self._open_case(path, example.case.options)
        gpu = {name: path.wrap(variable(f"gpu.{name}", 1, LARGEST)) for name in GPU_PROPERTIES}
        alignments = {
            name: path.wrap(variable(f"alignment_of({self.arguments[name]})", 1, MAX_ALIGNMENT))
            for name in self.problem.tensors
        }
        return self.problem.bind(case, replace(example.hardware, **gpu), alignments)

    def _open_case(self, path: Path, options: Mapping[str, Any]) -> Case:
        shape = tuple(path.wrap(self.variable(name)) for name in self.sizes[: self.rank])
        with blaming_user_code(f"folding the shape of {self.problem.name}"):
            axes = self.problem.fold(shape) if self.problem.fold else shape
        return Case(self.problem.name, shape, self.dtype, dict(zip(self.problem.axes, axes, strict=True)), options)

    def _place(self, path: Path) -> tuple[Term, ...]:
        """What tells how near two calls are: the axes, and the options that they show."""
        axes = self._open_case(path, self.example.case.options).axes.values()
        return *map(term_of, axes), *map(self.variable, self.sizes[self.rank :])

    def _shapes(self, path: Path) -> Shapes:
        shown = zip(self.shown_options, self.sizes[self.rank :], strict=True)
        options = {**self.example.case.options, **{name: path.wrap(self.variable(size)) for name, size in shown}}
        case = self._open_case(path, options)
        with blaming_user_code(f"tracing the shapes of {self.problem.name}"):
            if self.problem.requires:
                self.problem.requires(case)
            shapes = [tensor.shape(case) for tensor in self.problem.tensors.values()]
        for size in (size for shape in shapes for size in shape):
            require(size >= 0, "a size is negative")
        return tuple(tuple(map(term_of, shape)) for shape in shapes)

    def _size_names(self, case: Case) -> list[str]:
        """An axis lends its name to the dimension that it alone is folded from."""
        names = [f"size{index}" for index in range(self.rank)]
        symbols = [self.variable(name) for name in names]

        def folded(path: Path) -> tuple[Term, ...]:
            return tuple(map(term_of, (self.problem.fold or tuple)(tuple(map(path.wrap, symbols)))))

        axes, _ = follow_example(folded, Values(dict(zip(names, case.shape, strict=True))))
        by_term = dict(zip(axes, self.problem.axes, strict=True))
        return [by_term.get(symbol, name) for symbol, name in zip(symbols, names, strict=True)]


def shown_options(problem: Problem) -> list[str]:
    """Those that are a tensor's dimension, so that a call reveals them. The rest are settled by the export."""
    return [name for name in problem.options if any(name in each.dimensions for each in problem.tensors.values())]
