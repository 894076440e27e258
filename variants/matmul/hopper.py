"""The plans of the two wgmma variants, which share one kernel."""

from explorer import Case, Launch, Params, Plan, TensorMap, ceil_div, minimum, prefer, require

from .launches import SLAB_K, SLAB_ROW_BYTES, Design, Product, plan_product, staging_bytes
from .operands import Operand, copying_pays, rounded_up
from .problem import a_has_k_inner, b_has_k_inner, halves

MOST_STAGES = 32
BARRIER_BYTES = 8 * (2 * MOST_STAGES + 4)
SWIZZLE_PERIOD = 1024
WGMMA_ROWS = 64
CLUSTERS = (1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4)
SPLITS = [1, 2, 3, 4, 8, 16, 32, 64, 128]

PERSISTENT = {
    "tile_m": [128, 64],
    "tile_n": list(range(32, 257, 16)),
    "tile_k": [64, 128],
    "cluster_m": [1, 2, 4],
    "cluster_n": [1, 2, 4],
    "store_turns": [1, 2],
    "group": [8, 4, 16, 32],
    "stages": [MOST_STAGES, 4, 6],
    "splits": SPLITS,
}
FEW_ROWS = PERSISTENT | {
    "tile_m": [64, 8, 16, 32],
    "tile_n": [16, 32, 48, 64, 80, 96, 112, 128, 192, 224, 256],
    "tile_k": [128, 64, 256],
    "cluster_m": [1],
    "store_turns": [1],
    "group": [8],
    "stages": [MOST_STAGES, 4, 6, 8],
}


def resident_clusters(case: Case, blocks_in_each: int) -> int:
    """A cluster lies in one GPC, so clusters of four fill only 120 of an H100's 132 SMs."""
    sms = case.device.sm_count
    return max((sms if blocks_in_each <= 2 else sms * 10 // 11) // blocks_in_each, 1)


def shared_memory(case: Case, tile_m: int, tile_n: int, tile_k: int, store_turns: int) -> tuple[int, int, int]:
    """The bytes apart from the stages, those of one stage, and how many stages fit."""
    slab = (tile_m + tile_n) * SLAB_ROW_BYTES
    fixed = rounded_up(staging_bytes(case, tile_n, tile_m // store_turns) + BARRIER_BYTES, SWIZZLE_PERIOD)
    fixed += max(WGMMA_ROWS * SLAB_ROW_BYTES - slab, 0)  # wgmma reads 64 rows of a, however few the last stage holds.
    stage = slab * tile_k // SLAB_K
    return fixed, stage, min((case.device.shared_per_block - fixed) // stage, MOST_STAGES)


def can_slice(positions: int, has_k_inner: bool, sharers: int) -> bool:
    """Whether TMA can load a tile's side in one slice for each block that shares it."""
    return positions % (8 * sharers if has_k_inner else 64) == 0


def few_rows(case: Case, params: Params) -> Plan:
    """One row of tiles, which are as narrow or as split as it takes to have every SM read its share of b."""
    require(case.m <= params.tile_m, "the rows must fit in one tile")
    is_shortest = params.tile_m <= 8 * params.cluster_n or not a_has_k_inner(case)
    prefer(is_shortest or 2 * case.m > params.tile_m, "a shorter tile fits the rows")
    return persistent(case, params)


def persistent(case: Case, params: Params) -> Plan:
    cluster, turns = (params.cluster_m, params.cluster_n), params.store_turns
    require(cluster in CLUSTERS, "a cluster has 1, 2 or 4 blocks")
    require(params.tile_m in (8, 16, 32, 64, 128), "tile_m is a power of two from 8 to 128")
    require(params.tile_n % 16 == 0 and params.tile_k % SLAB_K == 0, "tile_n is a multiple of 16, and tile_k of 64")
    require(turns == 1 or turns * WGMMA_ROWS == params.tile_m, "each consumer can have one turn")
    sides = (
        (params.tile_m, a_has_k_inner(case), cluster[1]),
        (params.tile_n // halves(case), b_has_k_inner(case), cluster[0]),
    )
    require(all(can_slice(*side) for side in sides), "a slice is a multiple of 8 rows, or of 64 columns of a matrix")
    prefer(copying_pays(case), "a padded copy of b would take longer than the product")
    fixed_bytes, stage_bytes, fitting = shared_memory(case, params.tile_m, params.tile_n, params.tile_k, turns)
    stages = min(params.stages, fitting)
    require(stages >= 2, "two stages must fit in shared memory")
    prefer(stages >= 3, "two stages cannot hide a load")
    prefer(params.stages < fitting or params.stages == MOST_STAGES, "no more stages fit anyway", slowdown=1)

    def multiply(product: Product) -> Launch:
        resident = resident_clusters(case, cluster[0] * cluster[1])
        prefer(params.group == 8 or product.pieces > resident, "the order of one wave does not matter", slowdown=1)
        waves = ceil_div(product.pieces, resident)
        maps = _boxes(case, product.a, *sides[0]), _boxes(case, product.b, *sides[1])
        return Launch(
            "product",
            grid=(*cluster, ceil_div(product.pieces, waves)),
            cluster=cluster,
            block=128 * (ceil_div(params.tile_m, WGMMA_ROWS) + 1),
            shared=fixed_bytes + stages * stage_bytes,
            args=[*maps, product.outputs, product.schedule, minimum(stages, waves * product.steps + 1)],
            overlap=product.overlap,
        )

    return plan_product(case, params, Design(params.tile_m // turns, params.tile_k, cluster), multiply)


def _boxes(case: Case, operand: Operand, positions: int, has_k_inner: bool, sharers: int) -> TensorMap:
    """A box is one block's slice of a slab, or of a panel."""
    box = (positions if has_k_inner else SLAB_K) // sharers, 64
    return TensorMap(operand.memory, box, SLAB_ROW_BYTES, (operand.rows, operand.width), dtype=case.dtype)
