"""A long axis above rows too short to fill a warp's load."""

from explorer import Case, Launch, Params, Plan, ceil_div, maximum, prefer, require, where

from .launches import (
    CACHE_LINE,
    GRID,
    WIDEST_LOAD,
    input_bytes,
    is_large,
    kernel,
    meeting,
    outputs,
    period,
    plan_of,
    power_of_two_above,
    prefer_busy,
    split,
    table_bytes,
)

PARAMS = GRID | {"unroll": [2, 4, 8]}
MAX_ROW_BYTES = 1024
READ_PER_COLLECTED = 2048  # bytes of input for each partial result that the collecting block merges
MANY_SLABS = 3  # for each SM
# The default's least block size, by the number of slabs and then by the bytes in a slab or in a row.
SHORT_SLAB_BYTES, SHORT_ROW_BYTES = 256 << 10, 128
BLOCK_SIZES = {("many", "short"): 128, ("many", "long"): 256, ("few", "short"): 256, ("few", "long"): 512}


def narrow(case: Case, params: Params) -> Plan:
    row_bytes = case.inner * case.itemsize
    require((case.inner > 1) & (row_bytes <= MAX_ROW_BYTES), f"a row must have 2 elements to {MAX_ROW_BYTES} bytes")
    prefer((row_bytes % CACHE_LINE != 0) | (case.x.alignment < WIDEST_LOAD), "the rows are aligned as they are", 1.05)
    prefer(case.itemsize > 1 or (row_bytes < CACHE_LINE) | is_large(case), "a line of bytes takes long to merge", 1.5)
    line_rows = _line_rows(case, params.block_size)
    require(line_rows > 0, "a line must fit in the block")
    steps = ceil_div(case.length, line_rows)
    pieces = split(case, params, case.outer, case.inner, steps)
    own_steps, collected = ceil_div(steps, pieces), pieces * case.inner
    prefer(own_steps >= 12, "a block would spend longer merging than reading", 12 / maximum(1, own_steps))
    prefer((pieces == 1) | (collected * READ_PER_COLLECTED <= input_bytes(case)), "one block would merge too long", 1.5)
    prefer_busy(case, params, case.outer * pieces, own_steps, line_rows * row_bytes)
    launch = Launch(
        kernel("reduce_narrow", case),
        grid=(case.outer, pieces),
        block=params.block_size,
        shared=table_bytes(case, maximum(line_rows * case.inner, params.block_size)),
        args=[case.x, outputs(case), meeting(case, case.outer, pieces, case.inner), case.inner, line_rows],
    )
    return plan_of(case, [launch], steps, vector_bytes=WIDEST_LOAD)


def is_far_faster(case: Case) -> bool:
    """Whether this beats `columns` by far, whose tiles would straddle rows and slabs. The default is then legal."""
    row_bytes = case.inner * case.itemsize
    is_narrow = (case.inner > 1) & (row_bytes % CACHE_LINE != 0) & (row_bytes < 3 * CACHE_LINE)
    is_long = (case.length * row_bytes >= 32 << 10) & (input_bytes(case) >= case.device.sm_count << 19)
    return case.itemsize >= 4 and is_narrow & is_long


def default(case: Case) -> dict[str, int]:
    """For inputs that fill the GPU. It is illegal for smaller ones, which `columns` finishes sooner."""
    row_bytes = case.inner * case.itemsize
    has_many = case.outer > MANY_SLABS * case.device.sm_count
    is_short = case.length * row_bytes < SHORT_SLAB_BYTES if has_many else row_bytes < SHORT_ROW_BYTES
    least = BLOCK_SIZES["many" if has_many else "few", "short" if is_short else "long"]
    block_size = power_of_two_above(period(case, WIDEST_LOAD) * row_bytes // WIDEST_LOAD, least, 1024)
    blocks_per_sm = max(1, 512 // block_size)
    is_split = 2 * case.outer <= case.device.sm_count * blocks_per_sm
    return {"block_size": block_size, "unroll": 8, "blocks_per_sm": blocks_per_sm if is_split else 1}


def _line_rows(case: Case, block_size: int) -> int:
    """As many rows as fit in one load of the block, in whole cache lines unless that leaves many threads idle."""
    row_bytes, block_bytes = case.inner * case.itemsize, block_size * WIDEST_LOAD
    whole_lines = period(case, CACHE_LINE)
    leaves_idle = 4 * (block_bytes % (whole_lines * row_bytes)) > block_bytes
    rows = where(leaves_idle, period(case, WIDEST_LOAD), whole_lines)
    return block_bytes // (rows * row_bytes) * rows
