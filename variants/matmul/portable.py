"""The plan of the mma.sync variant, for sm_80 and later."""

from typing import Any

from explorer import Case, Launch, Params, Plan, Struct, ceil_div, prefer, require

from .launches import SLAB_ROW_BYTES, Design, Product, plan_product, staging_bytes
from .operands import a_is_aligned, b_is_aligned, copying_pays
from .problem import a_has_k_inner

MAY_PAD = {"both": (True, True), "a": (True, False), "b": (False, True), "neither": (False, False)}
SMALL_TILES = (16, 1, 4), (32, 2, 2), (64, 2, 4)  # Each is tile_m, warps_m and warps_n.
PORTABLE: dict[str, list[Any]] = {
    "tile_m": [128, 16, 32, 64, 256],
    "tile_n": [128, 64, 256],
    "warps_m": [2, 1, 4],
    "warps_n": [2, 4],
    "stages": [3, 2, 4],
    "pads": list(MAY_PAD),
    "group": [8],
    "splits": [1, 2, 3, 4, 6, 8, 16, 32, 64],
}


def portable(case: Case, params: Params) -> Plan:
    rows, width = params.tile_m // params.warps_m, params.tile_n // params.warps_n
    require(params.tile_m % (16 * params.warps_m) == 0, "a warp takes a multiple of 16 rows")
    require(params.tile_n % 64 == 0 and width % 16 == 0, "tile_n is a multiple of 64, and a warp's share of 16")
    require(a_has_k_inner(case) or params.tile_m % 64 == 0, "tile_m is a multiple of 64 where a is transposed")
    require(rows * width <= 64 * 64 and params.warps_m * params.warps_n <= 8, "a warp's sums must fit in registers")
    require(params.stages >= 2, "one stage loads while another is multiplied")
    require(params.pads in MAY_PAD, "pads is both, a, b or neither")
    for may_pad, is_aligned in zip(MAY_PAD[params.pads], (a_is_aligned, b_is_aligned), strict=True):
        prefer(may_pad or not is_aligned(case), "an aligned operand is never padded anyway", slowdown=1)
    stage_bytes = (params.tile_m + params.tile_n) * SLAB_ROW_BYTES

    def multiply(product: Product) -> Launch:
        matrices = [Struct("Pqq", each.memory, each.width, each.rows * each.width) for each in (product.a, product.b)]
        return Launch(
            "product",
            grid=product.pieces,
            block=32 * params.warps_m * params.warps_n,
            shared=max(params.stages * stage_bytes, staging_bytes(case, params.tile_n, params.tile_m)),
            args=[*matrices, product.outputs, product.schedule],
            overlap=product.overlap,
        )

    return plan_product(case, params, Design(params.tile_m, blocks_per_sm=4, may_pad=MAY_PAD[params.pads]), multiply)


def portable_default(case: Case) -> dict[str, Any]:
    if min(case.m, case.n) > 64 and ceil_div(case.m, 128) * ceil_div(case.n, 128) >= case.device.sm_count:
        return {}
    tile_m, warps_m, warps_n = next(
        each for each in SMALL_TILES if each[0] == 64 or (case.m <= each[0] and a_has_k_inner(case))
    )
    tiles = ceil_div(case.m, tile_m) * ceil_div(case.n, 64)
    splits = max(
        each
        for each in PORTABLE["splits"]
        if each == 1 or (tiles * each <= 8 * case.device.sm_count and case.k >= 384 * each)
    )
    pads = "both" if copying_pays(case) else "a"
    return {"tile_m": tile_m, "tile_n": 64, "warps_m": warps_m, "warps_n": warps_n, "pads": pads, "splits": splits}
