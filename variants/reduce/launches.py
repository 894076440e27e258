"""What the variants' launch plans share: the kernels' arguments and constants, and how an axis is split.

An export traces a plan once for each way that its `if`s on sizes can go. So these plans join conditions with `&` and
`|`, and choose with `where`, `minimum` and `maximum`, none of which adds a way.

The slowdowns that follow the reasons of `prefer` are estimates. Only an export reads them, to rank its fallbacks."""

from typing import Any

from explorer import Case, Launch, Params, Plan, Struct, Workspace, ceil_div, maximum, minimum, prefer, where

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
# An input's size class is the first one whose limit, in bytes for each SM, it stays under. Above them it is "large".
SIZE_LIMITS = {
    "tiny": 2 * BYTES_IN_FLIGHT,  # the GPU can have the whole input in flight at once
    "small": 8 * BYTES_IN_FLIGHT,  # latency decides the time, more than bandwidth
    "medium": 64 * BYTES_IN_FLIGHT,  # L2 still holds the cache lines that neighbouring blocks share
}


def avoid(condition: Any, reason: str, slowdown: float = 2) -> None:
    """The opposite of `prefer`."""
    if condition is not False:
        prefer(where(condition, False, True), reason, slowdown)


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


def size_class(case: Case) -> str:
    """The key to the variants' tables of defaults."""
    per_sm = input_bytes(case) // case.device.sm_count
    for name, limit in SIZE_LIMITS.items():
        if per_sm < limit:
            return name
    return "large"


def is_small(case: Case) -> bool:
    """True for a tiny input too."""
    return input_bytes(case) < SIZE_LIMITS["small"] * case.device.sm_count


def is_large(case: Case) -> bool:
    return input_bytes(case) >= SIZE_LIMITS["medium"] * case.device.sm_count


def row_alignment(case: Case, most: int) -> int:
    """The largest power of two that divides a row's bytes, up to `most`, which is one too."""
    bits = case.inner * case.itemsize | most
    return bits & -bits


def period(case: Case, size: int) -> int:
    """The fewest rows that make a multiple of `size` bytes, a power of two."""
    return size // row_alignment(case, size)


def power_of_two(size: int, lowest: int, highest: int) -> int:
    """The largest power of two up to `size`, kept between two others."""
    return 1 << maximum(lowest, minimum(size, highest)).bit_length() - 1


def power_of_two_above(size: int, lowest: int, highest: int) -> int:
    return power_of_two(2 * size - 1, lowest, highest)


def _pieces(case: Case, params: Params, blocks_per_sm: int, tiles: int, width: int, steps: int) -> int:
    batches = maximum(1, ceil_div(steps, params.unroll))
    is_brief = (batches <= 2) & (steps * params.block_size <= QUICKER_UNSPLIT)
    to_fill = case.device.sm_count * blocks_per_sm // maximum(1, tiles)
    most = maximum(1, minimum(to_fill, minimum(MAX_PIECES, MAX_MERGED * params.block_size // width)))
    return where(is_brief, 1, ceil_div(batches, ceil_div(batches, most)))


def split(case: Case, params: Params, tiles: int, width: int, steps: int) -> int:
    """Into how many pieces to split each tile's steps, for a grid of up to `blocks_per_sm` blocks on each SM."""
    pieces = _pieces(case, params, params.blocks_per_sm, tiles, width, steps)
    if params.blocks_per_sm > 1:
        fewer_pieces = _pieces(case, params, params.blocks_per_sm // 2, tiles, width, steps)
        prefer(pieces > fewer_pieces, "a lower blocks_per_sm gives the same grid", 1)
    return pieces


def with_blocks_per_sm(
    case: Case, params: dict[str, int], most: int, tiles: int, width: int, steps: int
) -> dict[str, int]:
    """Adds the lowest `blocks_per_sm` that splits the tiles as far as `most` does."""
    chosen = Params(params)
    pieces = _pieces(case, chosen, most, tiles, width, steps)
    tried = GRID["blocks_per_sm"]
    same = (each for each in tried if each == most or _pieces(case, chosen, each, tiles, width, steps) == pieces)
    return params | {"blocks_per_sm": 1 if pieces == 1 else next(same)}


def meeting(case: Case, tiles: int, pieces: int, width: int) -> Struct:
    if pieces == 1:
        return Struct("PP", None, None)
    is_one_word = partial_bytes(case) <= (8 if operation_of(case).indexed else 4)
    mail = Workspace("mail", tiles * pieces * width * (8 if is_one_word else 2 * partial_bytes(case)), zeroed=True)
    return Struct("PP", mail, Workspace("starts", CACHE_LINE * tiles, zeroed=True))


def prefer_busy(case: Case, params: Params, blocks: int, steps: int, bytes_per_step: int) -> None:
    """Rule out grids that mostly load padding, or that keep too few loads in flight. A block takes `steps` steps."""
    padding = 1 + params.unroll / 25 / maximum(1, steps)
    prefer(params.unroll < 2 * maximum(1, steps), "a thread has too few loads to unroll that far", padding)
    device = case.device
    resident = minimum(blocks, device.sm_count * (device.threads_per_sm // params.block_size))
    issued = resident * minimum(params.unroll, steps) * bytes_per_step
    in_flight = minimum(issued, minimum(blocks, device.sm_count) * 3 * BYTES_IN_FLIGHT)
    wanted = minimum(input_bytes(case) // 4, device.sm_count * (BYTES_IN_FLIGHT * min(case.itemsize, 2) // 2))
    is_enough = (in_flight >= wanted) | (params.unroll >= case.length)  # a thread can load no more than its whole axis
    prefer(is_enough, "too few loads in flight to fill the memory bus", wanted / maximum(1, in_flight))
