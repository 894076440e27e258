"""Reductions over one axis (`sum_dim1`, `argmax_dim-1`) or a whole tensor (`min_all`)."""

import math

from explorer import Case, Family, Input, InputError, Option, Output, Problem, require

from . import columns, folded, inputs, narrow, rows, staged
from .operations import ACCUMULATE, FLOATS, INTEGERS, OPERATIONS, RESULTS, value_dtype
from .reference import eager_rivals, reference

# An untuned call takes the first whose default is legal, so the specialists come before `columns`.
VARIANTS = {"rows": rows, "staged": staged, "narrow": narrow, "folded": folded, "columns": columns}
# As outer, length, inner: odd sizes, single rows and columns, and axes long enough to be split.
CHECK_AXES = [
    (2, 1100, 267),
    (2, 70, 264),
    (2, 20011, 3),
    (301, 7, 5),
    (1, 1, 1),
    (3, 20011, 1),
    (517, 3, 1),
    (70, 48, 1),
]
ARITHMETIC_OPTIONS = {"accumulate": Option("auto", ACCUMULATE), "result": Option("auto", RESULTS)}


def build(name: str, axis: str | None) -> Problem:
    operation = OPERATIONS[name]
    dim = None if axis is None else int(axis)

    def around(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """The sizes before the reduced axes, of them, and after them."""
        if dim is None or (not shape and dim in (0, -1)):
            return (), shape, ()
        if not -len(shape) <= dim < len(shape):
            raise InputError(f"a tensor of shape {','.join(map(str, shape))} has no dim {dim}")
        at = dim % len(shape)
        return shape[:at], shape[at : at + 1], shape[at + 1 :]

    def result_shape(case: Case) -> tuple[int, ...]:
        before, _, after = around(case.shape)
        return before + after

    def has_a_result(case: Case) -> None:
        require(operation.kind != "extreme" or case.length > 0, f"an empty axis has no {name}")

    outputs = {"values": Output(result_shape, dtype=value_dtype), "indices": Output(result_shape, dtype="int64")}
    problem = Problem(
        f"{name}_all" if dim is None else f"{name}_dim{dim}",
        axes=["outer", "length", "inner"],
        fold=lambda shape: [math.prod(sizes) for sizes in around(shape)],
        arguments={"x": Input(lambda case: case.shape)} | {each: outputs[each] for each in operation.outputs},
        shapes=[_shape_for(dim, 64, 1024, 1024)],
        check_shapes=list(dict.fromkeys(_shape_for(dim, *axes) for axes in CHECK_AXES)),
        dtypes=FLOATS if name == "mean" else FLOATS + INTEGERS,
        options=ARITHMETIC_OPTIONS if operation.kind == "arithmetic" else {},
        requires=has_a_result,
        reference=lambda x, case: reference(x, case, result_shape(case)),
        inputs=inputs.timed,
        awkward=inputs.awkward,
        tolerance=inputs.tolerance,
        rivals=eager_rivals(operation, dim),
        # KernelBench's only sum keeps the axis.
        model_arguments={} if dim is None else {"dim": dim, **({"keepdim": True} if name == "sum" else {})},
        family=f"reduce/{'index' if operation.indexed else 'value'}/{name}",
        borrows_within=5,  # from further away, a tuned config is slower on average than the default
    )
    for variant, module in VARIANTS.items():
        problem.variant(f"{variant}.cu", module.PARAMS, default=module.default, alignment=1)(getattr(module, variant))
    return problem


def _shape_for(dim: int | None, outer: int, length: int, inner: int) -> tuple[int, ...]:
    """A tensor's shape with `length` at `dim`, and as near to the other two sizes as that allows."""
    if dim is None:
        return (outer, length, inner)
    if dim == 0:
        return (length, inner)
    if dim == -1:
        return (outer, length)
    ones = (1,) * (dim - 1 if dim > 0 else -dim - 2)
    return (*ones, outer, length, inner) if dim > 0 else (outer, length, inner, *ones)


reductions = Family(
    rf"({'|'.join(OPERATIONS)})_(?:all|dim(0|-?[1-9][0-9]?))",
    build,
    [f"{name}_{axes}" for name in OPERATIONS for axes in ("dim1", "all")],
)
