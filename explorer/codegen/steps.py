"""A traced plan's steps as lines of C++. Each line is a tuple of text and terms, so that paths can be merged."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from explorer.backends.cuda.signatures import Kind, Parameter
from explorer.backends.cuda.tensor_maps import data_type
from explorer.backends.cuda.unit import Binary
from explorer.codegen.expressions import variable
from explorer.codegen.names import identifier
from explorer.codegen.signatures import Signature
from explorer.codegen.symbols import ExecutionPath, term_of
from explorer.codegen.tracing import Nested
from explorer.model.plan import (
    SWIZZLES,
    Illegal,
    Launch,
    Number,
    Plan,
    Pointer,
    Struct,
    TensorMap,
    Workspace,
    Zero,
    require,
)

_LONG = 1 << 63
_FIELD_TYPES = {
    **dict(zip("bhilqn", ["signed char", "short", "int", "long", "long long", "long long"], strict=True)),
    **dict(zip("BHI", ["unsigned char", "unsigned short", "unsigned"], strict=True)),
    **dict.fromkeys("LQN", "unsigned long long"),
    **{"P": "const void*", "e": "__half", "f": "float", "d": "double", "?": "bool"},
}


def step_lines(
    path: ExecutionPath, signature: Signature, plan: Plan, binary: Binary, plain_only: bool
) -> Iterator[Nested]:
    """The lines call the `Job` of templates/job.h, and find their kernels in the namespace `build`."""
    workspaces: dict[str, str] = {}

    def argument(value: Any, parameter: Parameter | None) -> Nested:
        if isinstance(value, Struct):
            require(_FIELD_TYPES.keys() >= set(value.layout), f"a Struct of {value.layout!r} has no C++ types here")
            types, fields = zip(*_fields(value.layout, parameter), strict=True)
            return f"fields<{', '.join(types)}>(", *_listed(map(argument, value.fields, fields)), ")"
        if isinstance(value, TensorMap):
            lists = (_braced(each[::-1]) for each in (value.sizes, value.byte_strides, value.box))
            codes = (str(data_type(value)),), (str(SWIZZLES.index(value.swizzle)),)
            start = argument(value.tensor, None), (term_of(value.byte_offset),)
            return "tensor_map(job, ", *_listed([*start, *lists, *codes]), ")"
        if parameter and parameter.kind is Kind.BFLOAT:
            return "float(", *argument(value, None), ")"  # PyTorch and the sweep round by way of a float too.
        if value is None:
            return ("nullptr",)
        if isinstance(value, Pointer | Workspace):
            return ((workspaces if isinstance(value, Workspace) else signature.arguments)[value.name],)
        if isinstance(value, Number):
            name = signature.arguments[value.name]
            _assume_fits(path, path.wrap(variable(name, -_LONG, _LONG - 1)), parameter)
            return (name,)
        _assume_fits(path, value, parameter)
        return (term_of(value),)

    for each in plan.workspaces:
        name = workspaces[each.name] = identifier(each.name, [*signature.c_types, *workspaces.values()])
        yield (
            f"void* const {name} = job.take(job.{'zeroed' if each.zeroed else 'scratch'}, ",
            term_of(each.nbytes),
            ");",
        )
    for step in plan.steps:
        if isinstance(step, Zero):
            yield "job.zero(", *argument(step.target, None), ", ", term_of(step.target.nbytes), ");"
            continue
        if not isinstance(step, Launch):
            raise Illegal(f"an export cannot hold a {type(step).__name__}")
        kernel = path.pin(step.kernel)
        require(kernel in binary.kernels, "it was built for other kernels")
        layout = [_braced(step.grid), _braced(step.block), (term_of(step.shared),), _braced(step.cluster)]
        if plain_only:  # A launch that may overlap the one before it is also right when it does not.
            require(not step.cooperative, "it needs a cooperative launch")
        else:
            layout += [(term_of(step.cooperative != 0),), (term_of(step.overlap != 0),)]
        yield (
            f"job.launch(build::kernel_{list(binary.kernels).index(kernel)}(), {{",
            *_listed(layout),
            "}" + "," * bool(step.args),
        )
        parameters = binary.kernels[kernel].parameters
        require(len(step.args) == len(parameters), "the kernel takes other arguments")
        yield "           ", *_listed(map(argument, step.args, parameters)), ");"


def _listed(items: Iterable[Nested]) -> Nested:
    return tuple(part for item in items for part in (", ", *item))[1:]


def _braced(sizes: tuple[int, ...]) -> Nested:
    return "{", *_listed((term_of(size),) for size in sizes), "}"


def _fields(layout: str, parameter: Parameter | None) -> Iterator[tuple[str, Parameter]]:
    """Each field's C++ type. The code `e` stands for both kinds of 16-bit float, and the kernel says which."""
    declared = dict(parameter.fields or [(0, parameter)]) if parameter else {}
    for index, code in enumerate(layout):
        size = struct.calcsize(code)
        field = declared.get(struct.calcsize(layout[: index + 1]) - size)
        if code == "e" and field and field.kind is Kind.BFLOAT:
            yield "__nv_bfloat16", field
        else:
            kind = Kind.SIGNED if code in "bhilqn" else Kind.UNSIGNED if code in "BHILQN" else Kind.FLOAT
            yield _FIELD_TYPES[code], Parameter(kind, size, size)


def _assume_fits(path: ExecutionPath, value: Any, parameter: Parameter | None) -> None:
    """A sweep refuses a number that the kernel's type cannot hold, where C++ would cut it short."""
    if parameter and parameter.kind in (Kind.SIGNED, Kind.UNSIGNED):
        require(not isinstance(value, float), "the kernel takes a whole number")
        count = 1 << 8 * parameter.size
        lowest = -count // 2 if parameter.kind == Kind.SIGNED else 0
        fits = (lowest <= -_LONG or value >= lowest) & (lowest + count >= _LONG or value < lowest + count)
        path.assume(fits, "a number does not fit in its parameter")
