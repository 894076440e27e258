"""The operations, and the types that each one computes and answers in."""

from dataclasses import dataclass

from explorer import Case

FLOATS = ("float32", "float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "bool")
HALVES = ("float16", "bfloat16")
ACCUMULATE = ("auto", "native", "bf16", "fp32", "fp64")
RESULTS = ("auto", "accumulator", *(dtype for dtype in FLOATS + INTEGERS if not dtype.startswith("float8")))


@dataclass(frozen=True)
class Operation:
    name: str
    struct: str  # in operations.cuh
    kind: str  # "arithmetic", "extreme" or "logical"
    outputs: tuple[str, ...] = ("values",)
    largest: bool = False  # a large element decides the result, not a small one

    @property
    def indexed(self) -> bool:
        return "indices" in self.outputs


OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("sum", "Sum", "arithmetic"),
        Operation("mean", "Mean", "arithmetic"),
        Operation("prod", "Product", "arithmetic"),
        Operation("min", "Min", "extreme"),
        Operation("max", "Max", "extreme", largest=True),
        Operation("argmin", "ArgMin", "extreme", ("indices",)),
        Operation("argmax", "ArgMax", "extreme", ("indices",), largest=True),
        Operation("minidx", "ArgMin", "extreme", ("values", "indices")),
        Operation("maxidx", "ArgMax", "extreme", ("values", "indices"), largest=True),
        Operation("any", "Any", "logical", largest=True),
        Operation("all", "All", "logical"),
    )
}


def operation_of(case: Case) -> Operation:
    return OPERATIONS[case.problem.partition("_")[0]]


def is_float8(dtype: str) -> bool:
    return dtype.startswith("float8")


def value_dtype(case: Case) -> str:
    """The dtype of `values`. Unless one of the input's kind is asked for it is torch's, and for float8 that of the
    float32 upcast."""
    wanted = case.options.get("result", "auto")
    if wanted == "accumulator":
        return accumulator_dtype(case)
    if wanted in (FLOATS if case.dtype in FLOATS else INTEGERS):
        return str(wanted)
    kind = operation_of(case).kind
    if kind == "logical":
        return "uint8" if case.dtype == "uint8" else "bool"
    if kind == "arithmetic" and case.dtype in INTEGERS:
        return "int64"
    return "float32" if kind == "arithmetic" and is_float8(case.dtype) else case.dtype


def accumulator_dtype(case: Case) -> str:
    """The type of a running sum or product. A request that makes no sense for the dtype gets the safe one."""
    wanted = case.options.get("accumulate", "auto")
    if case.dtype in INTEGERS:
        return case.dtype if wanted == "native" and case.dtype != "bool" else "int64"
    if case.dtype == "float64" or wanted == "fp64":
        return "float64"
    if case.dtype in HALVES and wanted in ("native", "bf16"):
        return case.dtype
    return "bfloat16" if is_float8(case.dtype) and wanted == "bf16" else "float32"
