"""A long axis above wide rows that do not start on cache lines."""

from typing import NamedTuple

from explorer import Case, Launch, Params, Plan, Workspace, ceil_div, maximum, minimum, prefer, require, where

from .launches import (
    CACHE_LINE,
    WIDEST_LOAD,
    avoid,
    input_bytes,
    kernel,
    outputs,
    partial_bytes,
    period,
    plan_of,
    power_of_two,
    prefer_busy,
    table_bytes,
)
from .operations import operation_of

PARAMS = {
    "block_size": [256, 512, 1024],
    "blocks_per_sm": [1, 2, 4, 8],
    "threads_across": [16, 32, 64, 128],
    "unroll": [4, 8, 16],
    "vector_bytes": [16, 8],
    "split": [1, 2, 4, 8, 16, 32],
    "use_atomics": [False, True],
}
READ_PER_WRITTEN = 192  # among reads, a byte that goes out to memory costs as much as eight read
READ_PER_ATOMIC = 48


class Tuning(NamedTuple):
    block_size: int
    steps: int  # down the axis, that a block aims for


# The key is whether strips are merged by atomics, which makes them cheap enough for brief blocks.
TUNINGS = {True: Tuning(512, 16), False: Tuning(1024, 64)}


def folded(case: Case, params: Params) -> Plan:
    row_bytes = case.inner * case.itemsize
    tile_bytes, down = params.threads_across * params.vector_bytes, params.block_size // params.threads_across
    require(CACHE_LINE <= tile_bytes <= row_bytes, "a tile must be a cache line to a row wide")
    prefer((row_bytes % CACHE_LINE != 0) | (case.x.alignment < WIDEST_LOAD), "the rows are aligned as they are", 1.05)
    prefer(input_bytes(case) >= case.device.sm_count << 21, "one launch ends sooner on an input of this size", 1.3)
    prefer(params.vector_bytes * params.unroll <= 128, "the loads in flight would take too many registers")
    prefer(tile_bytes >= 2 * CACHE_LINE and down >= 2, "the strips would be too narrow or too flat")

    tiles = ceil_div(row_bytes, tile_bytes)
    to_fill = case.device.sm_count * params.blocks_per_sm // maximum(1, case.outer * tiles * params.split)
    prefer(params.blocks_per_sm == 1 or to_fill >= 2, "a lower blocks_per_sm gives the same grid", 1)
    pieces = params.split * maximum(1, to_fill)
    phases = minimum(params.split, _phases_on_cache_lines(case, down))
    line_bytes, steps = phases * down * row_bytes, ceil_div(case.length, phases * down)
    require(line_bytes % params.vector_bytes == 0, "the folded rows must make whole vectors")
    require(line_bytes < 1 << 31, "the rows are too wide")
    is_shifted = line_bytes % CACHE_LINE != 0
    avoid(is_shifted & (steps > 64), "the axis is long enough to fold into whole cache lines", 1.3)
    tiles = where(is_shifted, ceil_div(row_bytes + CACHE_LINE, tile_bytes), tiles)  # the last row makes up the rest
    prefer(5 * row_bytes >= 4 * tiles * tile_bytes, "the last tile would be mostly idle", 1.3)

    strip_width = (tile_bytes + CACHE_LINE) // case.itemsize
    strip_bytes, blocks = strip_width * partial_bytes(case), case.outer * pieces * tiles
    own_steps = ceil_div(steps, pieces // phases)
    least_read = strip_bytes * (READ_PER_ATOMIC if params.use_atomics else READ_PER_WRITTEN)
    own_bytes = own_steps * down * tile_bytes
    prefer(
        (case.length >= 1024) & (own_bytes >= least_read),
        "the axis is too short to fold that far",
        1.2 + least_read / maximum(1, own_bytes),
    )
    prefer(64 * own_steps >= params.block_size, "an SM would idle between such large, brief blocks", 1.5)
    prefer_busy(case, params, blocks, own_steps, down * tile_bytes)

    count, overlap = case.outer * case.inner, case.device.arch >= 90
    if params.use_atomics:
        require(_has_atomic(case), "only a min or max of 32 bits has an atomic")
        strips = Workspace("keys", 4 * count, zeroed=True)
        finish, grid, sizes = "decode_keys", ceil_div(count, params.block_size), [count]
    else:
        strips, lanes = Workspace("partials", blocks * strip_bytes), power_of_two(pieces // 4, 1, 32)
        finish, sizes = "merge_strips", [tiles, pieces, lanes]
        grid = case.outer * ceil_div(case.inner, params.block_size // lanes)
    reduce = Launch(
        kernel("reduce_strips", case),
        grid=blocks,
        block=params.block_size,
        shared=table_bytes(case, down * strip_width),
        args=[case.x, strips, case.length, case.inner, tiles, phases, pieces // phases],
    )
    args = [case.x, outputs(case), strips, case.inner, *sizes]
    merge = Launch(kernel(finish, case), grid=grid, block=params.block_size, args=args, overlap=overlap)
    return plan_of(case, [reduce, merge], steps)


def default(case: Case) -> dict[str, int]:
    """Blocks as short-lived as their strips allow: they keep the GPU reading in order."""
    atomic = _has_atomic(case)
    (block_size, steps), across = TUNINGS[atomic], 32
    down = block_size // across
    split = max(_phases_on_cache_lines(case, down), power_of_two(case.length // (down * steps), 1, 32))
    return {"block_size": block_size, "threads_across": across, "unroll": 4, "split": split, "use_atomics": atomic}


def _has_atomic(case: Case) -> bool:
    return operation_of(case).name in ("min", "max") and case.itemsize < 8


def _phases_on_cache_lines(case: Case, down: int) -> int:
    """How many blocks' rows it takes to make a line of whole cache lines."""
    return maximum(1, period(case, CACHE_LINE) // down)
