"""A long axis above rows too short to fill a warp's load."""

from explorer import Case, Launch, Params, Plan, ceil_div, prefer, require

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


def narrow(case: Case, params: Params) -> Plan:
    row_bytes = case.inner * case.itemsize
    require(case.inner > 1 and row_bytes <= MAX_ROW_BYTES, f"a row must have 2 elements to {MAX_ROW_BYTES} bytes")
    prefer(row_bytes % CACHE_LINE != 0 or case.x.alignment < WIDEST_LOAD, "the rows are aligned as they are")
    prefer(case.itemsize > 1 or row_bytes < CACHE_LINE or is_large(case), "a line of bytes takes long to merge")
    line_rows = _line_rows(case, params.block_size)
    require(line_rows > 0, "a line must fit in the block")
    steps = ceil_div(case.length, line_rows)
    pieces = split(case, params, case.outer, case.inner, steps)
    prefer(ceil_div(steps, pieces) >= 12, "a block would spend longer merging than reading")
    prefer(
        pieces == 1 or pieces * case.inner * READ_PER_COLLECTED <= input_bytes(case), "one block would merge too long"
    )
    prefer_busy(case, params, case.outer * pieces, ceil_div(steps, pieces), line_rows * row_bytes)
    launch = Launch(
        kernel("reduce_narrow", case),
        grid=(case.outer, pieces),
        block=params.block_size,
        shared=table_bytes(case, max(line_rows * case.inner, params.block_size)),
        args=[case.x, outputs(case), meeting(case, case.outer, pieces, case.inner), case.inner, line_rows],
    )
    return plan_of(case, [launch], steps, vector_bytes=WIDEST_LOAD)


def is_far_faster(case: Case) -> bool:
    """Than `columns`, whose tiles would straddle rows and slabs. Within these limits the default is always legal."""
    row_bytes = case.inner * case.itemsize
    return (
        case.itemsize >= 4
        and case.inner > 1
        and row_bytes % CACHE_LINE != 0
        and row_bytes < 3 * CACHE_LINE
        and case.length * row_bytes >= 32 << 10
        and input_bytes(case) >= case.device.sm_count << 19
    )


def default(case: Case) -> dict[str, int]:
    """For inputs that fill the GPU. It is illegal for smaller ones, which `columns` finishes sooner."""
    row_bytes = case.inner * case.itemsize
    many = case.outer > 3 * case.device.sm_count
    least = (128 if case.length * row_bytes < 256 << 10 else 256) if many else 256 if row_bytes < 128 else 512
    block_size = power_of_two_above(period(case, WIDEST_LOAD) * row_bytes // WIDEST_LOAD, least, 1024)
    blocks_per_sm = max(1, 512 // block_size)
    is_split = 2 * case.outer <= case.device.sm_count * blocks_per_sm
    return {"block_size": block_size, "unroll": 8, "blocks_per_sm": blocks_per_sm if is_split else 1}


def _line_rows(case: Case, block_size: int) -> int:
    """As many rows as fit in one load of the block, in whole cache lines unless that leaves many threads idle."""
    row_bytes, block_bytes = case.inner * case.itemsize, block_size * WIDEST_LOAD
    rows = period(case, CACHE_LINE)
    if 4 * (block_bytes % (rows * row_bytes)) > block_bytes:
        rows = period(case, WIDEST_LOAD)
    return block_bytes // (rows * row_bytes) * rows
