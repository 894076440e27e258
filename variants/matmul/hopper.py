"""The plans of the two wgmma variants, which share one kernel."""

from explorer import Case, Launch, Params, Plan, Struct, TensorMap, ceil_div, minimum, prefer, require

from .launches import SLAB_K, SLAB_ROW_BYTES, Operand, Product, plan_product, staging_bytes
from .problem import a_has_k_inner, b_has_k_inner, halves

MOST_STAGES = 32
BARRIER_BYTES = 8 * (2 * MOST_STAGES + 4)
SWIZZLE_PERIOD = 1024
WGMMA_ROWS = 64

_SHARED: dict[str, list[int]] = {
    "evict_b": [False, True],
    "stagger": [0, 159],
    "ahead": [0, 2, 4, 8],
    "early": [0, 1, 2, 4],
    "stages": [MOST_STAGES, 3, 4, 6, 8],
    "splits": [1, 2, 3, 4, 8, 16, 32, 64, 128],
}
PERSISTENT: dict[str, list[int]] = {
    "tile_m": [128, 64],
    "tile_n": [128, 32, 48, 64, 80, 96, 112, 144, 160, 176, 192, 208, 224, 256],
    "tile_k": [64, 128],
    "cluster_m": [1, 2, 4],
    "cluster_n": [1, 2, 4],
    "store_turns": [1, 2],
    "group": [8, 2, 4, 16, 32],
    **_SHARED,
}
FEW_ROWS: dict[str, list[int]] = {
    "tile_m": [64, 8, 16, 32],
    "tile_n": [64, 16, 32, 48, 80, 96, 112, 128, 192, 224, 256],
    "tile_k": [128, 64, 256, 512],
    "cluster_m": [1],
    "cluster_n": [1, 2, 4],
    "store_turns": [1],
    "group": [8],
    **_SHARED,
}


def resident_clusters(case: Case, blocks_in_each: int) -> int:
    """A cluster lies in one GPC, so clusters of four fill only 120 of an H100's 132 SMs."""
    sms = case.device.sm_count
    return max((sms if blocks_in_each <= 2 else sms * 10 // 11) // blocks_in_each, 1)


def few_rows(case: Case, params: Params) -> Plan:
    """One row of tiles, which are as narrow or as split as it takes to have every SM read its share of b."""
    require(case.m <= params.tile_m, "the rows must fit in one tile")
    prefer(params.tile_m == 8 or 2 * case.m > params.tile_m or not a_has_k_inner(case), "a shorter tile fits the rows")
    return persistent(case, params)


def persistent(case: Case, params: Params) -> Plan:
    cluster = params.cluster_m, params.cluster_n
    require(
        {*cluster} <= {1, 2, 4} and cluster[0] * cluster[1] <= 4,
        "a cluster has sides of 1, 2 or 4, and 4 blocks at most",
    )
    require(params.tile_m in (8, 16, 32, 64, 128), "tile_m is a power of two from 8 to 128")
    require(params.tile_n % 16 == 0 and params.tile_k % SLAB_K == 0, "tile_n is a multiple of 16, and tile_k of 64")
    require(
        params.store_turns == 1 or params.store_turns * WGMMA_ROWS == params.tile_m, "each consumer can have a turn"
    )
    staged_rows = params.tile_m // params.store_turns
    slab_bytes = (params.tile_m + params.tile_n) * SLAB_ROW_BYTES
    stage_bytes = slab_bytes * params.tile_k // SLAB_K
    # wgmma reads 64 rows of a, however few the last stage holds.
    fixed_bytes = ceil_div(staging_bytes(case, params, staged_rows) + BARRIER_BYTES, SWIZZLE_PERIOD) * SWIZZLE_PERIOD
    fixed_bytes += max(WGMMA_ROWS * SLAB_ROW_BYTES - slab_bytes, 0)
    fitting = min((case.device.shared_per_block - fixed_bytes) // stage_bytes, MOST_STAGES)
    stages = min(params.stages, fitting)
    require(stages >= 2, "two stages must fit in shared memory")
    prefer(stages >= 3, "two stages cannot hide a load")
    prefer(params.stages < fitting or params.stages == MOST_STAGES, "no more stages fit anyway", slowdown=1)

    def multiply(product: Product) -> Launch:
        resident = resident_clusters(case, cluster[0] * cluster[1])
        prefer((product.pieces > resident) | (params.group == 8), "the order of one wave does not matter", slowdown=1)
        a = _boxes(case, product.a, a_has_k_inner(case), params.tile_m, params.cluster_n)
        b = _boxes(case, product.b, b_has_k_inner(case), params.tile_n // halves(case), params.cluster_m)
        waves = ceil_div(product.pieces, resident)
        return Launch(
            "product",
            grid=(*cluster, ceil_div(product.pieces, waves)),
            cluster=cluster,
            block=128 * (ceil_div(params.tile_m, WGMMA_ROWS) + 1),
            shared=fixed_bytes + stages * stage_bytes,
            args=[
                a,
                b,
                product.outputs,
                product.schedule,
                Struct(
                    "iiiii",
                    minimum(stages, waves * product.steps + 1),
                    params.stagger,
                    params.ahead,
                    params.early,
                    int(params.evict_b),
                ),
            ],
            overlap=product.overlap,
        )

    return plan_product(case, params, params.tile_k, staged_rows, cluster, multiply)


def _boxes(case: Case, operand: Operand, has_k_inner: bool, positions: int, sharers: int) -> TensorMap:
    """A box is one block's slice of a slab, or of a panel."""
    if has_k_inner:
        require(positions % (8 * sharers) == 0, "each block's slice of a tile is a multiple of 8 rows")
    else:
        require(positions % 64 == 0, "a tile across a matrix's inner dimension is a multiple of 64 wide")
    box = (positions if has_k_inner else SLAB_K) // sharers, 64
    return TensorMap(operand.memory, box, SLAB_ROW_BYTES, operand.sizes, (operand.stride, 1), dtype=case.dtype)
