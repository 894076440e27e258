"""A long axis above wide rows that do not start on cache lines."""

from explorer import Case, Launch, Params, Plan, Workspace, ceil_div, prefer, require

from .launches import (
    CACHE_LINE,
    WIDEST_LOAD,
    kernel,
    outputs,
    partial_bytes,
    period,
    plan_of,
    power_of_two,
    prefer_busy,
    table_bytes,
)

PARAMS = {
    "block_size": [256, 512, 1024],
    "blocks_per_sm": [1, 2, 4, 8],
    "threads_across": [16, 32, 64, 128, 256],
    "unroll": [2, 4, 8, 16],
    "vector_bytes": [16, 8],
    "split": [1, 2, 4, 8, 16],
}
READ_PER_WRITTEN = 96  # among reads, a byte written costs as much as eight read


def folded(case: Case, params: Params) -> Plan:
    row_bytes = case.inner * case.itemsize
    tile_bytes, down = params.threads_across * params.vector_bytes, params.block_size // params.threads_across
    require(CACHE_LINE <= tile_bytes <= row_bytes, "a tile must be a cache line to a row wide")
    prefer(row_bytes % CACHE_LINE != 0 or case.x.alignment < WIDEST_LOAD, "the rows are aligned as they are")
    prefer(params.vector_bytes * params.unroll <= 128, "the loads in flight would take too many registers")
    prefer(tile_bytes >= 2 * CACHE_LINE and down >= 2, "the strips would be too narrow or too flat")

    tiles = ceil_div(row_bytes, tile_bytes)
    to_fill = case.device.sm_count * params.blocks_per_sm // max(1, case.outer * tiles * params.split)
    prefer(params.blocks_per_sm == 1 or to_fill >= 2, "a lower blocks_per_sm gives the same grid")
    pieces = params.split * max(1, to_fill)
    line_bytes, steps = pieces * down * row_bytes, ceil_div(case.length, pieces * down)
    require(line_bytes % params.vector_bytes == 0, "the folded rows must make whole vectors")
    require(line_bytes < 1 << 31, "the rows are too wide")
    if line_bytes % CACHE_LINE != 0:
        prefer(steps <= 32, "the axis is long enough to fold into whole cache lines")
        tiles = ceil_div(row_bytes + CACHE_LINE, tile_bytes)  # the last row makes up the difference
    strip_width = (tile_bytes + CACHE_LINE) // case.itemsize
    strip_bytes, blocks = strip_width * partial_bytes(case), case.outer * pieces * tiles
    prefer(steps >= 8, "the axis is too short to fold that far")
    prefer(READ_PER_WRITTEN * strip_bytes <= steps * down * tile_bytes, "the strips would be too much to write")
    prefer_busy(case, params, blocks, steps, down * tile_bytes)

    strips, lanes = Workspace("partials", blocks * strip_bytes), power_of_two(pieces // 4, 1, 32)
    reduce = Launch(
        kernel("reduce_strips", case),
        grid=blocks,
        block=params.block_size,
        shared=table_bytes(case, down * strip_width),
        args=[case.x, strips, case.length, case.inner, tiles, pieces],
    )
    merge = Launch(
        kernel("merge_strips", case),
        grid=case.outer * ceil_div(case.inner, params.block_size // lanes),
        block=params.block_size,
        args=[case.x, outputs(case), strips, case.inner, tiles, pieces, lanes],
        overlap=case.device.arch >= 90,
    )
    return plan_of(case, [reduce, merge], steps)


def default(case: Case) -> dict[str, int]:
    """For inputs that fill the GPU. It is illegal for smaller ones, which `columns` finishes in one launch."""
    block_size, across = 512, 32
    down = block_size // across
    split = max(1, min(period(case, CACHE_LINE) // down, power_of_two(case.length // (32 * down), 1, 8)))
    blocks = case.outer * ceil_div(case.inner * case.itemsize, across * WIDEST_LOAD) * split
    blocks_per_sm = 2 if blocks <= case.device.sm_count else 1
    return {
        "block_size": block_size,
        "threads_across": across,
        "unroll": 4,
        "split": split,
        "blocks_per_sm": blocks_per_sm,
    }
