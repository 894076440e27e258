"""One way to call an export: a dtype and a number of dimensions, with the sizes left open."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from explorer.codegen.expressions import Expression, Term, evaluator, negation, variable
from explorer.codegen.names import identifier
from explorer.codegen.symbols import ExecutionPath, term_of
from explorer.codegen.tracing import Nested, explore
from explorer.errors import InputError
from explorer.model.arguments import Scalar
from explorer.model.case import Case
from explorer.model.dtypes import DTYPES
from explorer.model.hardware import Hardware
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import Problem
from explorer.model.user_code import blaming_user_code

LARGEST = 1 << 48  # This limit on sizes and on a tensor's elements keeps a plan's products within 64 bits.
GPU_PROPERTIES = [each.name for each in fields(Hardware) if each.name != "name"]


@dataclass(frozen=True, eq=False)
class SampleCall:
    """A call that the exported file might get."""

    signature: "Signature"
    case: Case
    hardware: Hardware
    alignment: int = MAX_ALIGNMENT

    @cached_property
    def bound(self) -> Case:
        problem = self.signature.problem
        return problem.bind(self.case, self.hardware, dict.fromkeys(problem.tensors, self.alignment), strides={})

    @cached_property
    def sizes(self) -> dict[str, Any]:
        shown = [self.case.options[name] for name in shown_options(self.signature.problem)]
        return dict(zip(self.signature.sizes, [*self.case.shape, *shown], strict=True))

    @cached_property
    def work(self) -> int:
        """Bytes or operations, whichever there are more of."""
        problem = self.signature.problem
        return max(problem.traffic(self.case), problem.flops(self.case) if problem.flops else 0)

    @cached_property
    def value(self) -> Callable[[Term], Any]:
        names, problem = self.signature.arguments, self.signature.problem
        return evaluator(
            self.sizes
            | {f"gpu.{name}": getattr(self.hardware, name) for name in GPU_PROPERTIES}
            | {f"alignment_of({names[name]})": self.alignment for name in problem.tensors}
            | {names[name]: getattr(argument, "default", 0) for name, argument in problem.arguments.items()}
        )


class Signature:
    def __init__(self, problem: Problem, case: Case, hardware: Hardware) -> None:
        self.problem = problem
        self.dtype, self.rank = case.dtype, len(case.shape)
        self.name = identifier(case.dtype + (f"_{self.rank}d" if problem.fold else ""))
        self.arguments: dict[str, str] = {}  # Each of the problem's names gets an identifier.
        for name in problem.arguments:
            self.arguments[name] = identifier(name, self.arguments.values())
        self.sizes: list[str] = []
        for name in [*self._size_names(case), *shown_options(problem)]:
            self.sizes.append(identifier(name, [*self.arguments.values(), *self.sizes]))
        self.sample = SampleCall(self, case, hardware)
        trace = explore(self._axes_and_shapes, self.sample.value)
        if not trace.results:
            raise InputError(f"the shapes of {problem.name} cannot be exported: {next(iter(trace.refusals))}")
        condition, (self.axes, shapes) = next(iter(trace.results.values()))
        self.shapes: dict[str, tuple[Term, ...]] = dict(zip(problem.tensors, shapes, strict=True))
        self.refusals = trace.refusals | {"a tensor would have another number of dimensions": negation(condition)}

    @property
    def c_types(self) -> dict[str, str]:
        """The type of each C++ parameter, by its name."""
        types = {}
        for name, argument in self.problem.arguments.items():
            if isinstance(argument, Scalar):
                types[self.arguments[name]] = {bool: "bool", int: "long long"}.get(type(argument.default), "double")
            else:
                element = DTYPES[argument.dtype(self.sample.case)].c_type.replace("long long", "std::int64_t")
                types[self.arguments[name]] = f"{'' if argument.writes else 'const '}{element}*"
        return types | dict.fromkeys(self.sizes, "long long")

    def traced_case(self, path: ExecutionPath, sample: SampleCall) -> Case:
        """The sample's case with symbols for its sizes, its tensors' alignments and the GPU's properties.
        An export takes contiguous tensors, whichever layout its configs were tuned on."""
        for name in self.sizes[self.rank :]:
            path.assume(path.wrap(size_variable(name)) == sample.sizes[name], f"it was built for another {name}")
        gpu = {name: path.wrap(variable(f"gpu.{name}", 1, LARGEST)) for name in GPU_PROPERTIES}
        alignments = {
            name: path.wrap(variable(f"alignment_of({self.arguments[name]})", 1, MAX_ALIGNMENT))
            for name in self.problem.tensors
        }
        return self.problem.bind(
            self._open_case(path, sample.case.options), replace(sample.hardware, **gpu), alignments, strides={}
        )

    def _open_case(self, path: ExecutionPath, options: Mapping[str, Any]) -> Case:
        shape = tuple(path.wrap(size_variable(name)) for name in self.sizes[: self.rank])
        with blaming_user_code(f"folding the shape of {self.problem.name}"):
            axes = self.problem.fold(shape) if self.problem.fold else shape
        return Case(self.problem.name, shape, self.dtype, dict(zip(self.problem.axes, axes, strict=True)), options)

    def _axes_and_shapes(self, path: ExecutionPath) -> Nested:
        shown = zip(shown_options(self.problem), self.sizes[self.rank :], strict=True)
        options = {**self.sample.case.options, **{name: path.wrap(size_variable(size)) for name, size in shown}}
        case = self._open_case(path, options)
        with blaming_user_code(f"tracing the shapes of {self.problem.name}"):
            if self.problem.requires:
                self.problem.requires(case)
            shapes = [tensor.shape(case) for tensor in self.problem.tensors.values()]
        for size in (size for shape in shapes for size in shape):
            path.assume(size >= 0, "a size is negative")
        return tuple(map(term_of, case.axes.values())), tuple(tuple(map(term_of, shape)) for shape in shapes)

    def _size_names(self, case: Case) -> list[str]:
        """A dimension is named after the axis that it alone is folded into."""
        numbered = {f"size{index}": size for index, size in enumerate(case.shape)}
        path = ExecutionPath(evaluator(numbered), [])
        axes = (self.problem.fold or tuple)(tuple(path.wrap(size_variable(name)) for name in numbered))
        by_term = dict(zip(map(term_of, axes), self.problem.axes, strict=True))
        return [by_term.get(size_variable(name), name) for name in numbered]


def size_variable(name: str) -> Expression:
    return variable(name, 0, LARGEST)


def shown_options(problem: Problem) -> list[str]:
    """The options that are a tensor's dimension, so that a call reveals them. The export fixes the others."""
    return [name for name in problem.options if any(name in each.dimensions for each in problem.tensors.values())]
