"""What the variants' launch plans share: the kernels' arguments and constants, and how an axis is split."""

from typing import Any

from explorer import Case, Launch, Params, Plan, Struct, Workspace, ceil_div, prefer

from .operations import HALVES, accumulator_dtype, operation_of, value_dtype

WIDEST_LOAD = 16
CACHE_LINE = 128
SHORT_INDEX_LIMIT = 1 << 30  # leaves room for a padded batch past the end
MAX_PIECES = 1024
MAX_MERGED = 64  # partial results for each thread of the block that collects them
BYTES_IN_FLIGHT = 16 << 10  # on each SM, to come near the memory's speed
QUICKER_UNSPLIT = 4096  # loads that one block makes in the time that several would take to meet
LANES = [1, 2, 4, 8, 16, 32]
GRID = {"block_size": [128, 256, 512, 1024], "blocks_per_sm": [1, 2, 4, 8, 16]}


def kernel(name: str, case: Case) -> str:
    operation = operation_of(case)
    return f"{name}<{'All' if operation.name == 'prod' and case.dtype == 'bool' else operation.struct}>"


def outputs(case: Case) -> Struct:
    return Struct("PPq", case.bound.get("values"), case.bound.get("indices"), case.length)


def plan_of(case: Case, launches: list[Launch], steps: int = 0, **constants: Any) -> Plan:
    """`steps` is how many loads it takes to get down the axis, where vectors lie across it."""
    types = {"accumulator_t": accumulator_dtype(case), "result_t": value_dtype(case)}
    types["index_t"] = "int32" if case.length < SHORT_INDEX_LIMIT else "int64"
    # Packed in registers, an index has 16 bits and a sum of bytes 32.
    few_steps = case.itemsize <= 2 and steps <= 1 << (16 if operation_of(case).indexed else 23)
    return Plan(launches, {**types, "few_steps": few_steps, "evict_first": True, **constants})


def partial_bytes(case: Case) -> int:
    """The size of `Op::Partial`, or a little more."""
    operation = operation_of(case)
    if operation.indexed:
        return 8 if case.itemsize < 8 and case.length < SHORT_INDEX_LIMIT else 16
    if operation.kind == "arithmetic":
        accumulator = accumulator_dtype(case)
        return 8 if accumulator in ("float64", "int64") else 2 if accumulator in HALVES else 4
    return max(4, case.itemsize)


def table_bytes(case: Case, entries: int) -> int:
    """The size of a `SharedTable`, with its padding."""
    return (entries + entries * partial_bytes(case) // CACHE_LINE) * partial_bytes(case)


def input_bytes(case: Case) -> int:
    return case.outer * case.length * case.inner * case.itemsize


def is_tiny(case: Case) -> bool:
    """Whether the GPU can have the whole input in flight at once."""
    return input_bytes(case) < 2 * BYTES_IN_FLIGHT * case.device.sm_count


def is_small(case: Case) -> bool:
    """Whether latency decides the time, more than bandwidth."""
    return input_bytes(case) < 8 * BYTES_IN_FLIGHT * case.device.sm_count


def is_large(case: Case) -> bool:
    """Whether blocks drift so far apart that L2 no longer holds the cache lines that neighbours share."""
    return input_bytes(case) >= 64 * BYTES_IN_FLIGHT * case.device.sm_count


def period(case: Case, size: int) -> int:
    """The fewest rows that make a multiple of `size` bytes, a power of two."""
    rows = 1
    while rows * case.inner * case.itemsize % size != 0:
        rows *= 2
    return rows


def power_of_two(size: int, lowest: int, highest: int) -> int:
    """The largest power of two up to `size`, kept between two others."""
    power = lowest
    while power < highest and 2 * power <= size:
        power *= 2
    return power


def power_of_two_above(size: int, lowest: int, highest: int) -> int:
    return power_of_two(2 * size - 1, lowest, highest)


def _pieces(case: Case, params: Params, blocks_per_sm: int, tiles: int, width: int, steps: int) -> int:
    batches = max(1, ceil_div(steps, params.unroll))
    if batches <= 2 and steps * params.block_size <= QUICKER_UNSPLIT:
        return 1
    to_fill = case.device.sm_count * blocks_per_sm // max(1, tiles)
    most = max(1, min(to_fill, MAX_PIECES, MAX_MERGED * params.block_size // width))
    return ceil_div(batches, ceil_div(batches, most))


def split(case: Case, params: Params, tiles: int, width: int, steps: int) -> int:
    """Into how many pieces to split each tile's steps, for a grid of up to `blocks_per_sm` blocks on each SM."""
    pieces = _pieces(case, params, params.blocks_per_sm, tiles, width, steps)
    if params.blocks_per_sm > 1:
        lower = params.blocks_per_sm // 2
        prefer(pieces > _pieces(case, params, lower, tiles, width, steps), "a lower blocks_per_sm gives the same grid")
    return pieces


def with_blocks_per_sm(
    case: Case, params: dict[str, int], most: int, tiles: int, width: int, steps: int
) -> dict[str, int]:
    """Adds the lowest `blocks_per_sm` that splits the tiles as far as `most` does."""
    pieces = {each: _pieces(case, Params(params), each, tiles, width, steps) for each in GRID["blocks_per_sm"]}
    return params | {"blocks_per_sm": next(each for each in pieces if pieces[each] == pieces[most])}


def meeting(case: Case, tiles: int, pieces: int, width: int) -> Struct:
    if pieces == 1:
        return Struct("PP", None, None)
    is_one_word = partial_bytes(case) <= (8 if operation_of(case).indexed else 4)
    mail = Workspace("mail", tiles * pieces * width * (8 if is_one_word else 2 * partial_bytes(case)), zeroed=True)
    return Struct("PP", mail, Workspace("starts", CACHE_LINE * tiles, zeroed=True))


def prefer_busy(case: Case, params: Params, blocks: int, steps: int, bytes_per_step: int) -> None:
    """Rule out grids that mostly load padding, or that keep too few loads in flight. A block takes `steps` steps."""
    prefer(params.unroll < 2 * max(1, steps), "a thread has too few loads to unroll that far")
    device = case.device
    resident = min(blocks, device.sm_count * (device.threads_per_sm // params.block_size))
    issued = resident * min(params.unroll, steps) * bytes_per_step
    in_flight = min(issued, min(blocks, device.sm_count) * 3 * BYTES_IN_FLIGHT)
    wanted = min(input_bytes(case) // 4, device.sm_count * BYTES_IN_FLIGHT * min(case.itemsize, 2) // 2)
    # A thread that loads its whole axis at once can do no more.
    prefer(in_flight >= wanted or params.unroll >= case.length, "too few loads in flight to fill the memory bus")
