"""The variants: what each may tune, where it applies, where it starts, and how it is launched."""

from explorer import Case, Launch, Params, Plan, Problem, Workspace, ceil_div, require

from .launches import (
    CACHE_LINE,
    WIDEST_LOAD,
    input_bytes,
    kernel,
    meeting,
    outputs,
    partial_bytes,
    pieces_for,
    plan_of,
    power_of_two,
    require_busy,
    require_distinct_grid,
)

BLOCK_SIZES = [128, 256, 512, 1024]
BLOCKS_PER_SM = [1, 2, 4, 8, 16]
MAX_KNOWN_LENGTH = 8
MAX_STAGED_SLAB = 16 << 10
NARROW_ROW_BYTES = 1024


def add_variants(problem: Problem) -> None:
    """An untuned call takes the first variant that applies, so the specialists come first."""
    grid = {"block_size": BLOCK_SIZES, "blocks_per_sm": BLOCKS_PER_SM}
    lanes = [1, 2, 4, 8, 16, 32]
    for plan, source, default, params in (
        (rows, "rows.cu", rows_default, grid | {"threads_per_row": [*lanes, 64, *BLOCK_SIZES], "unroll": [1, 2, 4, 8]}),
        (
            staged,
            "staged.cu",
            staged_default,
            {"block_size": [128, 256, 512], "unroll": [1, 2, 4, 8], "threads_per_output": lanes},
        ),
        (narrow, "narrow.cu", narrow_default, grid | {"unroll": [1, 2, 4, 8]}),
        (
            folded,
            "folded.cu",
            folded_default,
            grid
            | {
                "threads_across": [16, 32, 64, 128, 256],
                "unroll": [2, 4, 8, 16],
                "vector_bytes": [16, 8],
                "split": [1, 2, 4, 8, 16],
            },
        ),
        (
            columns,
            "columns.cu",
            columns_default,
            grid
            | {
                "threads_across": [*lanes, 64, *BLOCK_SIZES],
                "unroll": [1, 2, 4, 8, 16],
                "vector_bytes": [16, 8, 4, 2, 1],
            },
        ),
    ):
        problem.variant(source, params | {"evict_first": [True, False]}, default=default, alignment=1)(plan)


def _blocks_per_sm(case: Case, tiles: int, block_size: int) -> int:
    """Enough to fill the GPU, or the lowest where the tiles do that alone."""
    wanted = max(1, 1024 // block_size)
    return wanted if 2 * tiles <= case.device.sm_count * wanted else 1


def _is_ragged(case: Case, elements: int) -> bool:
    """Whether some run of so many elements starts between two vectors."""
    return case.x.alignment < WIDEST_LOAD or elements * case.itemsize % WIDEST_LOAD != 0


def rows(case: Case, params: Params) -> Plan:
    require(case.inner == 1, "the axis must be the last")
    ragged = _is_ragged(case, case.length)
    require(case.length * case.itemsize >= (256 if ragged else 16), "the rows are too short")
    threads, vectors = params.threads_per_row, case.length * case.itemsize // WIDEST_LOAD
    require(threads <= min(params.block_size, vectors), "a row has too few vectors for its threads")
    require(threads >= min(8, vectors // 4), "the threads of a warp would read too far apart")
    rows_per_block = params.block_size // threads
    tiles, steps = ceil_div(case.outer, rows_per_block), ceil_div(vectors, threads)
    require(rows_per_block == 1 or params.blocks_per_sm == 1, "only a row that has a whole block is split")
    require_distinct_grid(case, params, tiles)
    pieces = pieces_for(case, params, tiles, steps) if rows_per_block == 1 else 1
    step_bytes = min(rows_per_block, case.outer) * threads * WIDEST_LOAD
    require_busy(case, params, tiles * pieces, ceil_div(steps, pieces), step_bytes)
    on_cache_lines = threads >= 16 and vectors >= 128 and (ragged or vectors % 8 != 0)
    launch = Launch(
        kernel("reduce_rows", case),
        grid=(tiles, pieces),
        block=params.block_size,
        shared=params.block_size // 32 * partial_bytes(case),
        args=[case.x, outputs(case), meeting(case, tiles, pieces, 1), case.outer],
    )
    return plan_of(case, [launch], vector_bytes=WIDEST_LOAD, ragged=ragged, on_cache_lines=on_cache_lines)


def rows_default(case: Case) -> dict[str, int]:
    vectors = case.length * case.itemsize // WIDEST_LOAD
    # Few threads to a row spend the least on merging, so it gets more than a warp only to fill the GPU or to end soon.
    to_fill = case.device.sm_count * 1024 // max(1, case.outer)
    threads = power_of_two(min(vectors // 2, max(min(vectors // 4, 32), vectors // 16, to_fill)), 1, 512)
    block_size = max(threads, 128)
    blocks_per_sm = _blocks_per_sm(case, case.outer, block_size) if threads == block_size else 1
    unroll = power_of_two(ceil_div(vectors, threads), 1, 4)
    return {"block_size": block_size, "threads_per_row": threads, "unroll": unroll, "blocks_per_sm": blocks_per_sm}


def staged(case: Case, params: Params) -> Plan:
    slab_bytes = max(1, case.length) * max(1, case.inner) * case.itemsize
    stage_bytes = params.block_size * params.unroll * WIDEST_LOAD
    require(slab_bytes <= min(stage_bytes, MAX_STAGED_SLAB), "a slab must fit in the stage")
    slabs = stage_bytes // slab_bytes
    slabs -= slabs % power_of_two(slabs // 4, 1, 256)  # a round number keeps blocks on cache lines
    lanes = params.threads_per_output
    require(lanes == 1 or 4 * lanes <= case.length, "the axis is too short for its threads")
    busy = slabs * max(1, case.inner) * lanes
    require(4 * busy > params.block_size or lanes == 32, "most threads would have no output")
    require(busy <= 4 * params.block_size or lanes == 1, "there are outputs enough for fewer threads to each")
    require(params.unroll > 1 or input_bytes(case) < 8 << 20, "too few loads in flight to fill the memory bus")
    launch = Launch(
        kernel("reduce_staged", case),
        grid=ceil_div(case.outer, slabs) if case.inner > 0 else 0,
        block=params.block_size,
        shared=stage_bytes + 2 * WIDEST_LOAD,
        args=[case.x, outputs(case), case.outer, case.inner, slabs],
    )
    known_length = case.length if case.length <= MAX_KNOWN_LENGTH else 0
    return plan_of(case, [launch], vector_bytes=WIDEST_LOAD, known_length=known_length, last_axis=case.inner == 1)


def staged_default(case: Case) -> dict[str, int]:
    slab_bytes = max(1, case.length * case.inner * case.itemsize)
    small = input_bytes(case) < 4 << 20
    unroll = max(1 if small else 4, power_of_two(2 * slab_bytes // (256 * WIDEST_LOAD) + 1, 1, 4))
    columns = max(1, 256 * unroll * WIDEST_LOAD // slab_bytes * case.inner)
    return {
        "block_size": 256,
        "unroll": unroll,
        "threads_per_output": power_of_two(min(256 // columns, case.length // 4), 1, 32),
    }


def _period(case: Case, size: int) -> int:
    """The fewest rows that make a multiple of `size` bytes, a power of two."""
    rows = 1
    while rows * case.inner * case.itemsize % size != 0:
        rows *= 2
    return rows


def narrow(case: Case, params: Params) -> Plan:
    row_bytes = case.inner * case.itemsize
    require(case.inner > 1 and row_bytes <= NARROW_ROW_BYTES, f"a row must have 2 elements to {NARROW_ROW_BYTES} bytes")
    period, block_bytes = _period(case, CACHE_LINE), params.block_size * WIDEST_LOAD
    if 4 * (block_bytes % (period * row_bytes)) > block_bytes:  # whole cache lines would leave too many threads idle
        period = _period(case, WIDEST_LOAD)
    line_rows = block_bytes // (period * row_bytes) * period
    require(2 * line_rows * row_bytes > block_bytes, "a line must fit in the block")
    require(2 * line_rows <= case.length, "the axis is too short to fold that far")
    steps = ceil_div(case.length, line_rows)
    require_distinct_grid(case, params, case.outer)
    pieces = pieces_for(case, params, case.outer, steps)
    require(pieces * case.inner <= 32 * params.block_size, "the last block would have too much to merge")
    require_busy(case, params, case.outer * pieces, ceil_div(steps, pieces), line_rows * row_bytes)
    launch = Launch(
        kernel("reduce_narrow", case),
        grid=(case.outer, pieces),
        block=params.block_size,
        shared=line_rows * case.inner * partial_bytes(case),
        args=[case.x, outputs(case), meeting(case, case.outer, pieces, case.inner), case.inner, line_rows],
    )
    return plan_of(case, [launch], steps, vector_bytes=WIDEST_LOAD)


def narrow_default(case: Case) -> dict[str, int]:
    vectors = case.length * case.inner * case.itemsize // WIDEST_LOAD
    line_vectors = _period(case, WIDEST_LOAD) * case.inner * case.itemsize // WIDEST_LOAD
    block_size = max(power_of_two(vectors // 16, 128, 512), power_of_two(2 * line_vectors - 1, 128, 1024))
    unroll = power_of_two(vectors // block_size, 1, 4)
    return {"block_size": block_size, "unroll": unroll, "blocks_per_sm": _blocks_per_sm(case, case.outer, block_size)}


def folded(case: Case, params: Params) -> Plan:
    row_bytes, across = case.inner * case.itemsize, params.threads_across
    require(row_bytes % CACHE_LINE != 0 or case.x.alignment < WIDEST_LOAD, "the rows are aligned as they are")
    require(params.vector_bytes >= 2 * case.itemsize, "a vector must hold two elements")
    require(params.vector_bytes * params.unroll <= 128, "the loads in flight would take too many registers")
    tile_bytes, down = across * params.vector_bytes, params.block_size // across
    require(2 * CACHE_LINE <= tile_bytes <= row_bytes, "a tile must be two cache lines to a row wide")
    require(down >= 2, "a block must fold at least two rows")
    tiles = ceil_div(row_bytes, tile_bytes)
    require_distinct_grid(case, params, case.outer * tiles * params.split)
    to_fill = case.device.sm_count * params.blocks_per_sm // max(1, case.outer * tiles * params.split)
    pieces = params.split * max(1, to_fill)
    line_bytes, steps = pieces * down * row_bytes, ceil_div(case.length, pieces * down)
    require(line_bytes % params.vector_bytes == 0, "the folded rows must make whole vectors")
    require(line_bytes < 1 << 31, "the rows are too wide")
    if line_bytes % CACHE_LINE != 0:
        require(steps <= 32, "the axis is long enough to fold into whole cache lines")
        tiles = ceil_div(row_bytes + CACHE_LINE, tile_bytes)  # the last row makes up the difference
    strip_bytes = (tile_bytes + CACHE_LINE) // case.itemsize * partial_bytes(case)
    require(steps >= 4 and 24 * strip_bytes <= steps * down * tile_bytes, "the partial results would be too many")
    blocks = case.outer * pieces * tiles
    require_busy(case, params, blocks, steps, down * tile_bytes)
    strips, lanes = Workspace("partials", blocks * strip_bytes), power_of_two(pieces // 4, 1, 32)
    reduce = Launch(
        kernel("reduce_strips", case),
        grid=blocks,
        block=params.block_size,
        shared=down * (strip_bytes + partial_bytes(case)),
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


def folded_default(case: Case) -> dict[str, int]:
    block_size, across = 512, 32
    down = block_size // across
    split = max(1, min(_period(case, CACHE_LINE) // down, power_of_two(case.length // (16 * down), 1, 8)))
    tiles = case.outer * ceil_div(case.inner * case.itemsize, across * WIDEST_LOAD) * split
    blocks_per_sm = _blocks_per_sm(case, tiles, block_size)
    return {
        "block_size": block_size,
        "threads_across": across,
        "unroll": 4,
        "split": split,
        "blocks_per_sm": blocks_per_sm,
    }


def _widest_vector(case: Case) -> int:
    """In bytes, of those that divide every row."""
    row_bytes = case.inner * case.itemsize
    return next(size for size in (16, 8, 4, 2, 1) if size <= case.x.alignment and row_bytes % size == 0)


def _has_wide_rows(case: Case) -> bool:
    """Whether a warp may take columns of several slabs and still read whole cache lines."""
    return case.inner * case.itemsize >= 128 or case.length * case.inner * case.itemsize <= 128


def columns(case: Case, params: Params) -> Plan:
    widest, across = _widest_vector(case), params.threads_across
    require(case.itemsize <= params.vector_bytes <= widest, "a vector must hold whole elements and divide a row")
    require(2 * params.vector_bytes >= widest, "wider loads fit")
    require(params.vector_bytes * params.unroll <= 128, "the loads in flight would take too many registers")
    vector_size = params.vector_bytes // case.itemsize
    count, width = case.outer * case.inner, across * vector_size
    require(across <= params.block_size and (across == 1 or width < 2 * count), "too many threads across")
    require(width < 2 * case.inner or _has_wide_rows(case), "neighbouring threads would read far apart")
    down = params.block_size // across
    require(down == 1 or down <= case.length or width >= count, "too many threads down the axis")
    least = 32 if input_bytes(case) < 16 << 20 else 128 if widest == WIDEST_LOAD else 256
    require(
        across * params.vector_bytes >= min(least, case.inner * case.itemsize, 128 * params.vector_bytes),
        "a row is read in too small parts",
    )
    tiles, steps = ceil_div(count, width), ceil_div(case.length, down)
    require_distinct_grid(case, params, tiles)
    pieces = pieces_for(case, params, tiles, steps)
    require(pieces * width <= 64 * params.block_size, "the last block would have too much to merge")
    step_bytes = min(width, count) * min(down, case.length) * case.itemsize
    require_busy(case, params, tiles * pieces, ceil_div(steps, pieces), step_bytes)
    launch = Launch(
        kernel("reduce_columns", case),
        grid=(tiles, pieces),
        block=params.block_size,
        shared=down * (width + 1) * partial_bytes(case),
        args=[case.x, outputs(case), meeting(case, tiles, pieces, width), count, case.inner],
    )
    return plan_of(case, [launch], steps)


def columns_default(case: Case) -> dict[str, int]:
    vector_bytes, block_size = _widest_vector(case), 256
    vectors = case.outer * case.inner * case.itemsize // vector_bytes
    unroll = min(16, 64 // vector_bytes)
    to_fill = case.device.sm_count * 1024 // max(1, vectors)
    down = power_of_two(min(to_fill, case.length // unroll), 1, 8)
    together = vectors if _has_wide_rows(case) else case.inner * case.itemsize // vector_bytes
    across = power_of_two(2 * together - 1, 1, block_size // down)
    return {
        "block_size": block_size,
        "threads_across": across,
        "unroll": power_of_two(2 * ceil_div(case.length, block_size // across) - 1, 1, unroll),
        "vector_bytes": vector_bytes,
        "blocks_per_sm": _blocks_per_sm(case, ceil_div(vectors, across), block_size),
    }
