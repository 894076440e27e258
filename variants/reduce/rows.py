"""The last axis, unless it is very short."""

from typing import NamedTuple

from explorer import Case, Launch, Params, Plan, ceil_div, maximum, minimum, prefer, require, where

from .launches import (
    GRID,
    LANES,
    WIDEST_LOAD,
    kernel,
    meeting,
    outputs,
    plan_of,
    power_of_two,
    power_of_two_above,
    prefer_busy,
    size_class,
    split,
    table_bytes,
    with_blocks_per_sm,
)
from .operations import operation_of

PARAMS = GRID | {"threads_per_row": [*LANES, 64, *GRID["block_size"]], "unroll": [1, 2, 4, 8]}


class Tuning(NamedTuple):
    block_size: int  # the least
    unroll: int  # the most
    spares_searches: bool  # fewer threads take a row where each would end by searching packed elements for an index


TUNINGS = {
    "tiny": Tuning(128, 4, False),
    "small": Tuning(128, 4, False),
    "medium": Tuning(256, 8, True),
    "large": Tuning(256, 8, True),
}


def suits(case: Case) -> bool:
    return (case.inner <= 1) & (case.length * case.itemsize >= where(_is_ragged(case), 16 * WIDEST_LOAD, WIDEST_LOAD))


def _is_ragged(case: Case) -> bool:
    """Whether some row starts between two vectors."""
    return (case.x.alignment < WIDEST_LOAD) | (case.length * case.itemsize % WIDEST_LOAD != 0)


def rows(case: Case, params: Params) -> Plan:
    require(case.inner == 1, "the axis must be the last")
    row_bytes, threads = case.length * case.itemsize, params.threads_per_row
    require(threads <= params.block_size, "a row's threads must fit in a block")
    prefer(suits(case), "the rows are too short", 1.3)
    ragged, vectors = _is_ragged(case), row_bytes // WIDEST_LOAD
    prefer(threads <= vectors, "a row has too few vectors for its threads", threads / maximum(1, vectors))
    prefer(threads >= power_of_two(vectors // 4, 1, 8), "the threads of a warp would read too far apart", 1.5)
    rows_per_block = params.block_size // threads
    tiles, steps = ceil_div(case.outer, rows_per_block), ceil_div(vectors, threads)
    prefer(rows_per_block == 1 or params.blocks_per_sm == 1, "only a row that has a whole block is split", 1)
    pieces = split(case, params, tiles, 1, steps) if rows_per_block == 1 else 1
    step_bytes = minimum(rows_per_block, case.outer) * threads * WIDEST_LOAD
    prefer_busy(case, params, tiles * pieces, ceil_div(steps, pieces), step_bytes)
    launch = Launch(
        kernel("reduce_rows", case),
        grid=(tiles, pieces),
        block=params.block_size,
        shared=table_bytes(case, where(pieces > 1, params.block_size, params.block_size // 32)),
        args=[case.x, outputs(case), meeting(case, tiles, pieces, 1), case.outer],
    )
    on_cache_lines = threads >= 16 and (vectors >= 128) & (ragged | (vectors % 8 != 0))
    return plan_of(case, [launch], vector_bytes=WIDEST_LOAD, ragged=ragged, on_cache_lines=on_cache_lines)


def default(case: Case) -> dict[str, int]:
    """A row in one batch of loads where that is possible: short-lived blocks keep the GPU reading in order."""
    vectors = case.length * case.itemsize // WIDEST_LOAD
    least_block_size, unroll, spares_searches = TUNINGS[size_class(case)]
    is_split = 2 * case.outer <= 4 * case.device.sm_count and vectors > 4096
    threads = max(power_of_two(vectors // 2, 1, 16), power_of_two_above(vectors // unroll, 1, 256 if is_split else 512))
    if spares_searches and case.itemsize <= 2 and operation_of(case).indexed:
        to_fill = case.device.sm_count * 1024 // max(1, case.outer)
        threads = min(threads, power_of_two_above(max(min(ceil_div(vectors, 7), 32), vectors // 32, to_fill), 4, 512))
    steps = ceil_div(vectors, threads)
    block_size = max(threads, least_block_size)
    params = {"block_size": block_size, "threads_per_row": threads, "unroll": power_of_two_above(steps, 1, unroll)}
    return with_blocks_per_sm(case, params, 4 if threads == block_size else 1, case.outer, 1, steps)
