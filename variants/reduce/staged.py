"""Many small slabs, such as very short rows."""

from typing import NamedTuple

from explorer import Case, Launch, Params, Plan, ceil_div, maximum, prefer, require, where

from . import rows
from .launches import (
    LANES,
    WIDEST_LOAD,
    avoid,
    input_bytes,
    is_small,
    kernel,
    outputs,
    plan_of,
    power_of_two,
    power_of_two_above,
    size_class,
)

PARAMS = {
    "block_size": [128, 256, 512],
    "unroll": [1, 2, 4, 8],
    "threads_per_output": LANES,
    "evict_first": [True, False],
}
MAX_KNOWN_LENGTH = 8
MAX_SLAB_BYTES = 16 << 10


class Tuning(NamedTuple):
    slabs: int  # that a stage holds at least, since one that holds several wastes less
    threads_per_lane: int  # of the block's threads, one in this many has a share of an output


TUNINGS = {"tiny": Tuning(1, 1), "small": Tuning(1, 1), "medium": Tuning(3, 2), "large": Tuning(3, 2)}
DEFAULT_BLOCK_SIZE = 256
UNROLLED_FROM = 16 << 10  # bytes of input for each SM


def staged(case: Case, params: Params) -> Plan:
    stage_bytes, lanes = params.block_size * params.unroll * WIDEST_LOAD, params.threads_per_output
    slab_bytes = _slab_bytes(case)
    require(slab_bytes <= min(stage_bytes, MAX_SLAB_BYTES), "a slab must fit in the stage")
    avoid(rows.suits(case), "the rows are long enough to read as vectors", 1.5)
    slabs, small = _slabs_per_block(case, stage_bytes), is_small(case)
    prefer(
        lanes == 1 or 4 * lanes <= case.length,
        "the axis is too short for its threads",
        4 * lanes / maximum(1, case.length),
    )
    busy = slabs * maximum(1, case.inner) * lanes
    idle = params.block_size / maximum(1, 8 * busy)
    prefer(lanes == 32 or 8 * busy > params.block_size, "most threads would have no output", idle)
    most_busy = where(small, 4 * params.block_size, params.block_size)
    prefer(lanes == 1 or busy <= most_busy, "there are outputs enough for fewer threads to each", 1.3)
    prefer(params.unroll > 1 or small, "too few loads in flight to fill the memory bus", 1.3)
    spread = maximum(8 << 10, maximum(2 * slab_bytes, input_bytes(case) // case.device.sm_count))
    prefer(stage_bytes <= spread, "a small input ends sooner in more blocks", 1.1)
    launch = Launch(
        kernel("reduce_staged", case),
        grid=where(case.inner > 0, ceil_div(case.outer, slabs), 0),
        block=params.block_size,
        shared=stage_bytes + 2 * WIDEST_LOAD,
        args=[case.x, outputs(case), case.outer, case.inner, slabs],
    )
    known = {"known_length": where(case.length <= MAX_KNOWN_LENGTH, case.length, 0), "last_axis": case.inner == 1}
    return plan_of(case, [launch], vector_bytes=WIDEST_LOAD, evict_first=params.evict_first, **known)


def default(case: Case) -> dict[str, int]:
    tuning, step_bytes = TUNINGS[size_class(case)], DEFAULT_BLOCK_SIZE * WIDEST_LOAD
    least_unroll = 1 if input_bytes(case) < case.device.sm_count * UNROLLED_FROM else 2
    unroll = power_of_two_above(ceil_div(tuning.slabs * _slab_bytes(case), step_bytes), least_unroll, 4)
    columns = max(1, _slabs_per_block(case, unroll * step_bytes) * case.inner)
    lanes = power_of_two(min(DEFAULT_BLOCK_SIZE // columns // tuning.threads_per_lane, case.length // 4), 1, 32)
    return {"block_size": DEFAULT_BLOCK_SIZE, "unroll": unroll, "threads_per_output": lanes}


def _slab_bytes(case: Case) -> int:
    return maximum(1, case.length) * maximum(1, case.inner) * case.itemsize


def _slabs_per_block(case: Case, stage_bytes: int) -> int:
    """A round number keeps the blocks' inputs and outputs on cache lines."""
    slabs = stage_bytes // _slab_bytes(case)
    return slabs - slabs % power_of_two(slabs // 4, 1, 256)
