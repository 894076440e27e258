"""Many small slabs, such as very short rows."""

from explorer import Case, Launch, Params, Plan, ceil_div, prefer, require

from . import rows
from .launches import (
    LANES,
    WIDEST_LOAD,
    input_bytes,
    is_small,
    kernel,
    outputs,
    plan_of,
    power_of_two,
    power_of_two_above,
)

PARAMS = {
    "block_size": [128, 256, 512],
    "unroll": [1, 2, 4, 8],
    "threads_per_output": LANES,
    "evict_first": [True, False],
}
MAX_KNOWN_LENGTH = 8
MAX_SLAB_BYTES = 16 << 10


def staged(case: Case, params: Params) -> Plan:
    stage_bytes, lanes = params.block_size * params.unroll * WIDEST_LOAD, params.threads_per_output
    require(_slab_bytes(case) <= min(stage_bytes, MAX_SLAB_BYTES), "a slab must fit in the stage")
    prefer(case.inner > 1 or not rows.suits(case), "the rows are long enough to read as vectors")
    slabs = _slabs_per_block(case, stage_bytes)
    prefer(lanes == 1 or 4 * lanes <= case.length, "the axis is too short for its threads")
    busy = slabs * max(1, case.inner) * lanes
    prefer(8 * busy > params.block_size or lanes == 32, "most threads would have no output")
    prefer(
        busy <= (4 if is_small(case) else 1) * params.block_size or lanes == 1,
        "there are outputs enough for fewer threads to each",
    )
    prefer(params.unroll > 1 or is_small(case), "too few loads in flight to fill the memory bus")
    spread = max(8 << 10, 2 * _slab_bytes(case), input_bytes(case) // case.device.sm_count)
    prefer(stage_bytes <= spread, "a small input ends sooner in more blocks")
    launch = Launch(
        kernel("reduce_staged", case),
        grid=ceil_div(case.outer, slabs) if case.inner > 0 else 0,
        block=params.block_size,
        shared=stage_bytes + 2 * WIDEST_LOAD,
        args=[case.x, outputs(case), case.outer, case.inner, slabs],
    )
    known = {"known_length": case.length if case.length <= MAX_KNOWN_LENGTH else 0, "last_axis": case.inner == 1}
    return plan_of(case, [launch], vector_bytes=WIDEST_LOAD, evict_first=params.evict_first, **known)


def default(case: Case) -> dict[str, int]:
    block_size = 256
    least = 1 if input_bytes(case) < case.device.sm_count * 4 * block_size * WIDEST_LOAD else 2
    slabs = 1 if is_small(case) else 3  # a stage that holds several wastes less
    unroll = power_of_two_above(ceil_div(slabs * _slab_bytes(case), block_size * WIDEST_LOAD), least, 4)
    columns = max(1, _slabs_per_block(case, block_size * unroll * WIDEST_LOAD) * case.inner)
    lanes = power_of_two(min(block_size // columns // (1 if is_small(case) else 2), case.length // 4), 1, 32)
    return {"block_size": block_size, "unroll": unroll, "threads_per_output": lanes}


def _slab_bytes(case: Case) -> int:
    return max(1, case.length) * max(1, case.inner) * case.itemsize


def _slabs_per_block(case: Case, stage_bytes: int) -> int:
    """A round number keeps the blocks' inputs and outputs on cache lines."""
    slabs = stage_bytes // _slab_bytes(case)
    return slabs - slabs % power_of_two(slabs // 4, 1, 256)
