"""The right results, by torch, in chunks: an input may fill most of the device."""

from typing import Any

from explorer import Case, Unavailable

from .operations import FLOATS, INTEGERS, Operation, accumulator_dtype, is_float8, operation_of, value_dtype

CHUNK_ELEMENTS = 1 << 26


def reference(x: Any, case: Case, shape: tuple[int, ...]) -> tuple[Any, ...]:
    import torch

    operation = operation_of(case)
    values, indices = _in_chunks(operation, x.view(case.outer, case.length, case.inner), case.dtype)
    if operation.name == "mean":
        values = values / case.length
    if operation.kind == "arithmetic" and case.dtype in INTEGERS:
        values = values.to(getattr(torch, accumulator_dtype(case)))
    results = {"values": values.to(getattr(torch, value_dtype(case))), "indices": indices}
    return tuple(results[name].reshape(shape) for name in operation.outputs)


def _in_chunks(operation: Operation, x: Any, dtype: str) -> tuple[Any, Any]:
    import torch

    if x.numel() <= CHUNK_ELEMENTS:
        return _whole(operation, x, dtype)
    axis = max(range(3), key=x.size)
    size = max(1, CHUNK_ELEMENTS * x.size(axis) // x.numel())
    values, indices = zip(*(_whole(operation, chunk, dtype) for chunk in x.split(size, axis)), strict=True)
    if axis != 1:
        return torch.cat(values, axis // 2), torch.cat(indices, axis // 2) if operation.indexed else None
    merged, chunk = _whole(operation, torch.stack(values, 1), dtype)
    if not operation.indexed:
        return merged, None
    return merged, torch.stack(indices, 1).gather(1, chunk[:, None])[:, 0] + chunk * size


def _whole(operation: Operation, x: Any, dtype: str) -> tuple[Any, Any]:
    """Values and indices over the middle axis. Sums are float64 or int64, and a mean is not divided yet."""
    if operation.kind == "arithmetic":
        x = x.double() if dtype in FLOATS else x.long()
        return x.prod(1) if operation.name == "prod" else x.sum(1), None
    x = x.float() if is_float8(dtype) else x
    if operation.indexed:
        return tuple(x.max(1) if operation.largest else x.min(1))
    return getattr(x, f"a{operation.name}" if operation.kind == "extreme" else operation.name)(1), None


def eager_rivals(operation: Operation, dim: int | None) -> dict[str, Any]:
    """The torch functions that a user would call instead."""

    def rival(function: str, pick: int | None = None) -> Any:
        def call(x: Any, case: Case) -> Any:
            import torch

            if is_float8(case.dtype):
                raise Unavailable("torch cannot reduce float8")
            if case.options.get("result", "auto") != "auto":
                raise Unavailable("torch chooses the result's dtype itself")
            if case.dtype == "bool" and function.startswith("arg"):
                raise Unavailable(f"torch.{function} does not take bool")
            if case.dtype in INTEGERS and accumulator_dtype(case) != "int64":
                raise Unavailable("torch accumulates integers in int64")
            result = getattr(torch, function)(*((x.view(-1), 0) if dim is None else (x, dim)))
            return result if pick is None else result[pick]

        return call

    if operation.name in ("min", "max"):
        return {
            f"torch.a{operation.name}": rival(f"a{operation.name}"),
            f"torch.{operation.name}": rival(operation.name, 0),
        }
    function = operation.name.removesuffix("idx")
    return {f"torch.{function}": rival(function)}
