"""Any axis of any shape. It is at its best where rows are whole cache lines, and on small inputs."""

import math
from typing import NamedTuple

from explorer import Case, Launch, Params, Plan, ceil_div, minimum, prefer, require, where

from . import narrow, rows
from .launches import (
    BYTES_IN_FLIGHT,
    CACHE_LINE,
    GRID,
    LANES,
    WIDEST_LOAD,
    avoid,
    input_bytes,
    is_large,
    is_small,
    kernel,
    meeting,
    outputs,
    partial_bytes,
    plan_of,
    power_of_two,
    power_of_two_above,
    prefer_busy,
    row_alignment,
    size_class,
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


class Tuning(NamedTuple):
    threads_per_sm: int  # that the grid aims for
    vector_bytes: int  # the most, where vectors divide a row
    ragged_vector_bytes: int  # the most, where they are cut from it
    widening: dict[str, int]  # of the narrowest tile, by `_row_kind`
    long_axis: float  # batches of loads in a tile, above which a block has 512 threads and not 256


TUNINGS = {
    "tiny": Tuning(1024, 16, 4, {"plain": 1, "shifted": 1}, 256),
    "small": Tuning(512, 8, 8, {"plain": 2, "shifted": 2}, math.inf),
    "medium": Tuning(512, 8, 8, {"plain": 1, "shifted": 2}, math.inf),
    "large": Tuning(512, 16, 8, {"plain": 2, "shifted": 2}, 2048),
    # Ragged vectors take too many registers for wide tiles and large blocks.
    "large and ragged": Tuning(512, 16, 8, {"plain": 1, "shifted": 1}, math.inf),
}


def columns(case: Case, params: Params) -> Plan:
    across, vector_bytes = params.threads_across, params.vector_bytes
    require(case.itemsize <= vector_bytes, "a vector must hold whole elements")
    widest = _widest_vector(case)
    ragged = vector_bytes > widest
    if ragged:
        require(case.itemsize <= 2 and vector_bytes >= 4, "a vector must divide a row")
        require(vector_bytes <= case.inner * case.itemsize, "a vector must fit in a row")
        require(case.outer * case.inner < MAX_RAGGED, "there are too many outputs for vectors that do not divide a row")
        prefer(widest < 8, "aligned loads are wide enough", 1.2)
    require(across <= params.block_size, "the threads across must fit in a block")
    count, width = case.outer * case.inner, across * vector_bytes // case.itemsize
    down, side_by_side, small = params.block_size // across, _side_by_side(case), is_small(case)
    avoid(vector_bytes < 4 and _cuts_vectors(case), "wider vectors can be cut from the rows", 1.5)
    prefer(2 * vector_bytes >= minimum(widest, 8 * case.itemsize), "wider loads fit", 1.15)
    avoid(rows.suits(case), "the rows are long enough to read as vectors", max(1.3, 4 / vector_bytes) * min(across, 2))
    prefer(vector_bytes * params.unroll <= (64 if ragged else 128), "the loads would take too many registers")
    prefer(across == 1 or width < 2 * side_by_side, "neighbouring threads would read far apart")
    prefer(down == 1 or (down <= case.length) | (width >= side_by_side), "too many threads down the axis")
    prefer(across >= _least_across(case, vector_bytes), "a row is read in too small parts")
    avoid(narrow.is_far_faster(case), "such narrow rows are better folded", 1.5)

    tiles, steps = _tiles(case, across, vector_bytes), ceil_div(case.length, down)
    if vector_bytes < WIDEST_LOAD and params.unroll < _full_unroll(vector_bytes):
        avoid(is_large(case) & (params.unroll < steps), "the last wave would have too few loads in flight", 1.15)
    pieces = split(case, params, tiles, width, steps)
    own_steps, issued = ceil_div(steps, pieces), tiles * pieces * params.block_size * params.unroll * vector_bytes
    enough = 4 * BYTES_IN_FLIGHT * case.device.sm_count
    avoid((pieces > 1) & (issued > enough) & (own_steps < 64), "fewer pieces would fill the GPU", 1.1)
    least_steps = 32 if params.block_size == 1024 else 4 if down > 4 else 0
    prefer(small | (own_steps >= least_steps), "a block would spend longer merging than reading", 1.5)
    step_bytes = minimum(width, count) * minimum(down, case.length) * case.itemsize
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
    size, ragged = size_class(case), _cuts_vectors(case)
    tuning = TUNINGS["large and ragged" if size == "large" and ragged else size]
    vector_bytes = _default_vector(case, tuning, ragged)
    vector_size, unroll = vector_bytes // case.itemsize, _full_unroll(vector_bytes)
    least = _least_across(case, vector_bytes) * tuning.widening[_row_kind(case)]
    block_size = 512 if case.length * least > tuning.long_axis * unroll else 256
    to_fill = case.device.sm_count * tuning.threads_per_sm * vector_size // max(1, case.outer * case.inner)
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


def _default_vector(case: Case, tuning: Tuning, ragged: bool) -> int:
    """The widest where each thread has a short axis to itself. Elsewhere its places would take too long to merge."""
    is_short = case.length <= 64 and case.outer * case.inner * case.itemsize >= case.device.sm_count * 256 * WIDEST_LOAD
    if ragged:
        return power_of_two(case.inner * case.itemsize // 2, 4, WIDEST_LOAD if is_short else tuning.ragged_vector_bytes)
    most = WIDEST_LOAD if is_short else tuning.vector_bytes
    return min(_widest_vector(case), most, 64 * case.itemsize // partial_bytes(case))  # 16 registers of partials


def _row_kind(case: Case) -> str:
    """Shifted rows are long, and start anywhere in a cache line."""
    row_bytes = case.inner * case.itemsize
    return "shifted" if row_bytes % CACHE_LINE != 0 and row_bytes > 8 * CACHE_LINE else "plain"


def _cuts_vectors(case: Case) -> bool:
    """Whether vectors that do not divide a row are faster than the narrow ones that do."""
    if case.itemsize > 2:
        return False
    is_worth_it = (case.inner * case.itemsize >= WIDEST_LOAD) & (input_bytes(case) >= case.device.sm_count << 13)
    return is_worth_it & (_widest_vector(case) < 8) & (case.outer * case.inner < MAX_RAGGED)


def _tiles(case: Case, across: int, vector_bytes: int) -> int:
    return ceil_div(case.outer * ceil_div(case.inner * case.itemsize, vector_bytes), across)


def _full_unroll(vector_bytes: int) -> int:
    return min(16, 64 // vector_bytes)


def _widest_vector(case: Case) -> int:
    """In bytes, of those that divide every row."""
    return minimum(row_alignment(case, WIDEST_LOAD), case.x.alignment)


def _side_by_side(case: Case) -> int:
    """How many columns a block may take: those of several slabs only if its warps still use whole cache lines."""
    row_bytes = case.inner * case.itemsize
    spans_slabs = (row_bytes >= CACHE_LINE) | (case.length * row_bytes <= CACHE_LINE)
    return where(spans_slabs, case.outer * case.inner, case.inner)


def _least_across(case: Case, vector_bytes: int) -> int:
    """Rows that start anywhere share a cache line with the next tile at both ends, so their tiles must be wider."""
    row_bytes = case.inner * case.itemsize
    shares_lines = is_large(case) & (row_bytes % CACHE_LINE != 0)
    tile_bytes = where(shares_lines, 2 * CACHE_LINE, where(is_small(case), SECTOR, CACHE_LINE))
    vectors = minimum(tile_bytes, row_bytes) // vector_bytes
    return where(shares_lines, power_of_two(vectors, 1, 64), power_of_two_above(vectors, 1, 32))
