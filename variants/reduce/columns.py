"""Any axis of any shape. It is at its best where rows are whole cache lines, and on small inputs."""

from explorer import Case, Launch, Params, Plan, ceil_div, prefer, require

from . import narrow, rows
from .launches import (
    BYTES_IN_FLIGHT,
    CACHE_LINE,
    GRID,
    LANES,
    WIDEST_LOAD,
    input_bytes,
    is_large,
    is_small,
    is_tiny,
    kernel,
    meeting,
    outputs,
    partial_bytes,
    plan_of,
    power_of_two,
    power_of_two_above,
    prefer_busy,
    split,
    table_bytes,
    with_blocks_per_sm,
)

PARAMS = GRID | {
    "threads_across": [*LANES, 64, *GRID["block_size"]],
    "unroll": [1, 2, 4, 8, 16],
    "vector_bytes": [16, 8, 4, 2, 1],
}
SECTOR = 32
MAX_RAGGED = 1 << 31  # outputs


def columns(case: Case, params: Params) -> Plan:
    across, vector_bytes = params.threads_across, params.vector_bytes
    require(case.itemsize <= vector_bytes, "a vector must hold whole elements")
    ragged = vector_bytes > _widest_vector(case)
    if ragged:
        require(case.itemsize <= 2 and vector_bytes >= 4, "a vector must divide a row")
        require(vector_bytes <= case.inner * case.itemsize, "a vector must fit in a row")
        require(case.outer * case.inner < MAX_RAGGED, "there are too many outputs for vectors that do not divide a row")
    require(across <= params.block_size, "the threads across must fit in a block")
    count, width = case.outer * case.inner, across * vector_bytes // case.itemsize
    down = params.block_size // across
    prefer(not ragged or _widest_vector(case) < 8, "aligned loads are wide enough")
    prefer(vector_bytes >= 4 or not _cuts_vectors(case), "wider vectors can be cut from the rows")
    prefer(2 * vector_bytes >= min(_widest_vector(case), 8 * case.itemsize), "wider loads fit")
    prefer(case.inner > 1 or not rows.suits(case), "the rows are long enough to read as vectors")
    prefer(vector_bytes * params.unroll <= (64 if ragged else 128), "the loads would take too many registers")
    prefer(across == 1 or width < 2 * _side_by_side(case), "neighbouring threads would read far apart")
    prefer(down == 1 or down <= case.length or width >= _side_by_side(case), "too many threads down the axis")
    prefer(across >= _least_across(case, vector_bytes), "a row is read in too small parts")
    prefer(not narrow.is_far_faster(case), "such narrow rows are better folded")

    tiles, steps = _tiles(case, across, vector_bytes), ceil_div(case.length, down)
    if vector_bytes < WIDEST_LOAD:
        unroll = min(_full_unroll(vector_bytes), steps)
        prefer(params.unroll >= unroll or not is_large(case), "the last wave would have too few loads in flight")
    pieces = split(case, params, tiles, width, steps)
    own_steps, issued = ceil_div(steps, pieces), tiles * pieces * params.block_size * params.unroll * vector_bytes
    enough = 4 * BYTES_IN_FLIGHT * case.device.sm_count
    prefer(pieces == 1 or issued <= enough or own_steps >= 64, "fewer pieces would fill the GPU")
    least_steps = 32 if params.block_size == 1024 else 4 if down > 4 else 0
    prefer(is_small(case) or own_steps >= least_steps, "a block would spend longer merging than reading")
    step_bytes = min(width, count) * min(down, case.length) * case.itemsize
    prefer_busy(case, params, tiles * pieces, own_steps, step_bytes)
    launch = Launch(
        kernel("reduce_columns", case),
        grid=(tiles, pieces),
        block=params.block_size,
        shared=table_bytes(case, down * width),
        args=[case.x, outputs(case), meeting(case, tiles, pieces, width), count, case.inner],
    )
    return plan_of(case, [launch], steps, ragged=ragged)


def default(case: Case) -> dict[str, int]:
    """Threads go down the axis to fill the GPU and to keep blocks short-lived, while each has some rows to load."""
    vector_bytes = _default_vector(case)
    vector_size, unroll = vector_bytes // case.itemsize, _full_unroll(vector_bytes)
    row_bytes = case.inner * case.itemsize
    least, block_size = _least_across(case, vector_bytes), 256
    if is_tiny(case):
        block_size *= 2 if case.length * least > 256 * unroll else 1
    elif is_large(case) and vector_bytes <= _widest_vector(case):  # ragged rows need too many registers for this
        least *= 2
        block_size *= 2 if case.length * least > 2048 * unroll else 1
    elif is_small(case) or (row_bytes % CACHE_LINE != 0 and row_bytes > 8 * CACHE_LINE and not is_large(case)):
        least *= 2
    to_fill = case.device.sm_count * (1024 if is_tiny(case) else 512) * vector_size // max(1, case.outer * case.inner)
    down = power_of_two_above(
        min(max(to_fill, case.length // 32), case.length // min(unroll, 8)), 1, block_size // least
    )
    across = power_of_two_above(ceil_div(_side_by_side(case), vector_size), 1, block_size // down)
    steps = ceil_div(case.length, block_size // across)
    params = {"block_size": block_size, "threads_across": across, "vector_bytes": vector_bytes}
    params["unroll"] = power_of_two_above(steps, 1, unroll)
    blocks_per_sm = 2 * BYTES_IN_FLIGHT // (unroll * vector_bytes * block_size)
    tiles = _tiles(case, across, vector_bytes)
    return with_blocks_per_sm(case, params, blocks_per_sm, tiles, across * vector_size, steps)


def _default_vector(case: Case) -> int:
    """The widest where each thread has a short axis to itself. Elsewhere its places would take too long to merge."""
    is_short = case.length <= 64 and case.outer * case.inner * case.itemsize >= case.device.sm_count * 256 * WIDEST_LOAD
    if _cuts_vectors(case):
        return power_of_two(case.inner * case.itemsize // 2, 4, WIDEST_LOAD if is_short else 4 if is_tiny(case) else 8)
    most = WIDEST_LOAD if is_short or is_tiny(case) or is_large(case) else 8
    return min(_widest_vector(case), most, 64 * case.itemsize // partial_bytes(case))  # 16 registers of partials


def _cuts_vectors(case: Case) -> bool:
    """Whether vectors that do not divide a row are faster than the narrow ones that do."""
    is_worth_it = case.inner * case.itemsize >= WIDEST_LOAD and input_bytes(case) >= case.device.sm_count << 13
    return case.itemsize <= 2 and _widest_vector(case) < 8 and is_worth_it and case.outer * case.inner < MAX_RAGGED


def _tiles(case: Case, across: int, vector_bytes: int) -> int:
    return ceil_div(case.outer * ceil_div(case.inner * case.itemsize, vector_bytes), across)


def _full_unroll(vector_bytes: int) -> int:
    return min(16, 64 // vector_bytes)


def _widest_vector(case: Case) -> int:
    """In bytes, of those that divide every row."""
    row_bytes = case.inner * case.itemsize
    return next(size for size in (16, 8, 4, 2, 1) if size <= case.x.alignment and row_bytes % size == 0)


def _side_by_side(case: Case) -> int:
    """How many columns a block may take: those of several slabs only if its warps still use whole cache lines."""
    row_bytes = case.inner * case.itemsize
    return case.outer * case.inner if row_bytes >= CACHE_LINE or case.length * row_bytes <= CACHE_LINE else case.inner


def _least_across(case: Case, vector_bytes: int) -> int:
    """Rows that start anywhere share a cache line with the next tile at both ends, so their tiles must be wider."""
    row_bytes = case.inner * case.itemsize
    if is_large(case) and row_bytes % CACHE_LINE != 0:
        return power_of_two(min(2 * CACHE_LINE, row_bytes) // vector_bytes, 1, 64)
    return power_of_two_above(min(SECTOR if is_small(case) else CACHE_LINE, row_bytes) // vector_bytes, 1, 32)
