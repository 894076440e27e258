"""What the variants' launch plans share: the kernels' arguments and constants, and how an axis is split."""

from typing import Any

from explorer import Case, Launch, Params, Plan, Struct, Workspace, ceil_div, require

from .operations import HALVES, accumulator_dtype, operation_of, value_dtype

WIDEST_LOAD = 16
CACHE_LINE = 128
SHORT_INDEX_LIMIT = 1 << 30  # leaves room for a padded batch past the end
MAX_PIECES = 1024
BYTES_IN_FLIGHT = 16 << 10  # on each SM, to come near the memory's speed


def kernel(name: str, case: Case) -> str:
    return f"{name}<{operation_of(case).struct}>"


def outputs(case: Case) -> Struct:
    return Struct("PPq", case.bound.get("values"), case.bound.get("indices"), case.length)


def plan_of(case: Case, launches: list[Launch], steps: int = 0, **constants: Any) -> Plan:
    """`steps` is how many loads it takes to get down the axis, where vectors lie across it."""
    types = {"accumulator_t": accumulator_dtype(case), "result_t": value_dtype(case)}
    types["index_t"] = "int32" if case.length < SHORT_INDEX_LIMIT else "int64"
    packs_steps = operation_of(case).indexed and case.dtype in HALVES and steps <= 1 << 16
    return Plan(launches, {**types, "steps_fit_16_bits": packs_steps, **constants})


def partial_bytes(case: Case) -> int:
    """The size of `Op::Partial`, or a little more."""
    operation = operation_of(case)
    if operation.indexed:
        return 8 if case.itemsize < 8 and case.length < SHORT_INDEX_LIMIT else 16
    if operation.kind == "arithmetic":
        accumulator = accumulator_dtype(case)
        return 8 if accumulator in ("float64", "int64") else 2 if accumulator in HALVES else 4
    return max(4, case.itemsize)


def input_bytes(case: Case) -> int:
    return case.outer * case.length * case.inner * case.itemsize


def pieces_for(case: Case, params: Params, tiles: int, steps: int) -> int:
    """Into how many pieces to split a tile's steps, for a grid of up to `blocks_per_sm` blocks on each SM."""
    batches = max(1, ceil_div(steps, params.unroll))
    most = max(1, min(case.device.sm_count * params.blocks_per_sm // max(1, tiles), MAX_PIECES))
    return ceil_div(batches, ceil_div(batches, most))


def meeting(case: Case, tiles: int, pieces: int, width: int) -> Struct:
    if pieces == 1:
        return Struct("PP", None, None)
    partials = Workspace("partials", tiles * pieces * width * partial_bytes(case))
    return Struct("PP", partials, Workspace("arrivals", 4 * tiles, zeroed=True))


def require_distinct_grid(case: Case, params: Params, tiles: int) -> None:
    """Where the tiles alone fill the GPU, every `blocks_per_sm` gives the same grid, and the lowest stands for all."""
    unsplit = 2 * tiles > case.device.sm_count * params.blocks_per_sm
    require(params.blocks_per_sm == 1 or not unsplit, "the tiles already make that many blocks")


def require_busy(case: Case, params: Params, blocks: int, steps: int, bytes_per_step: int) -> None:
    """Rule out grids that mostly load padding, or that keep too few loads in flight. A block takes `steps` steps."""
    require(params.unroll < 2 * max(1, steps), "a thread has too few loads to unroll that far")
    device = case.device
    resident = min(ceil_div(blocks, device.sm_count), device.threads_per_sm // params.block_size)
    per_sm = min(resident * min(params.unroll, steps) * bytes_per_step, 2 * BYTES_IN_FLIGHT)
    wanted = min(input_bytes(case) // 4, device.sm_count * BYTES_IN_FLIGHT)
    hopeless = params.unroll >= case.length  # a thread already loads its whole axis at once
    require(
        hopeless or min(blocks, device.sm_count) * per_sm >= wanted, "too few loads in flight to fill the memory bus"
    )


def power_of_two(size: int, lowest: int, highest: int) -> int:
    """The largest power of two up to `size`, kept between two others."""
    power = lowest
    while power < highest and 2 * power <= size:
        power *= 2
    return power
