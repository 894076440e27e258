"""Defaults of the wgmma variants. How well tiles fill the SMs changes with every size, so a model picks them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

from explorer import Case, ceil_div

from .hopper import CLUSTERS, SPLITS, WGMMA_ROWS, can_slice, resident_clusters, shared_memory
from .launches import SLAB_K
from .problem import a_has_k_inner, b_has_k_inner, halves

# These are in µs, from a least-squares fit to timings on an H100. The model's pick is about 5% off the best.
PER_COLUMN_MULTIPLIED = 1.07e-3  # This is for 64 rows and one slab.
PER_ROW_FROM_L2 = 1.6e-5  # A row is one of a slab's. All SMs share this rate.
PER_ROW_INTO_AN_SM = 8.1e-4
LOAD_LATENCY = 0.92
PER_STAGE = 0.153
PER_RESULT = 7e-5
PER_BYTE_OF_DRAM = 1 / 2.99e6
SECOND_LAUNCH, PER_PARTIAL_SUM = 2.86, 2.35e-6

WIDTHS = 32, 64, 96, 128, 160, 192, 224, 256  # Each costs a compile on first use, so they are fewer than a sweep's.

Tiles = Iterable[tuple[int, int, int]]


def few_rows_default(case: Case) -> dict[str, int]:
    if case.m > WGMMA_ROWS:
        return {}
    tile_m = max(8, 1 << (case.m - 1).bit_length()) if a_has_k_inner(case) else WGMMA_ROWS
    return _fastest(case, product([tile_m], WIDTHS[1:], [128]), [each for each in CLUSTERS if each[0] == 1])


def persistent_default(case: Case) -> dict[str, int]:
    if case.m <= WGMMA_ROWS:
        return {"tile_m": WGMMA_ROWS}
    # A small stage takes more time to hand over than to multiply.
    tiles = ((m, n, 128 if m + n <= 128 and case.k > 256 else 64) for m, n in product([128, 64], WIDTHS))
    return _fastest(case, tiles, CLUSTERS)


def _fastest(case: Case, tiles: Tiles, clusters: Sequence[tuple[int, int]]) -> dict[str, int]:
    names = "tile_m", "tile_n", "tile_k", "cluster_m", "cluster_n", "store_turns", "splits"
    fastest = min(_estimates(case, tiles, clusters), default=())  # None fits an older GPU's shared memory.
    return dict(zip(names, fastest[1:], strict=False))


def _estimates(case: Case, tiles: Tiles, clusters: Sequence[tuple[int, int]]) -> Iterator[tuple[Any, ...]]:
    """Each config's time, and then its values."""
    m, n, k = max(case.m, 1), max(case.n, 1), case.k
    dram = PER_BYTE_OF_DRAM * case.itemsize * (m * k + n * k + m * n // halves(case))
    for tile_m, tile_n, tile_k in tiles:
        # A fourth stage is worth more than room for the whole tile, unless tiles follow each other quickly.
        turns = 2 if tile_m == 128 and tile_n > 192 and k > 2048 else 1
        if (stages := shared_memory(case, tile_m, tile_n, tile_k, turns)[2]) < 3:
            continue
        slabs_per_stage = tile_k // SLAB_K
        own_limits = (
            PER_COLUMN_MULTIPLIED * tile_n * ceil_div(tile_m, WGMMA_ROWS),
            PER_ROW_INTO_AN_SM * (tile_m + tile_n),
            LOAD_LATENCY / (stages - 1) / slabs_per_stage,
            PER_STAGE / slabs_per_stage,
        )
        for down, across in clusters:
            height, width = tile_m * down, tile_n * across
            if (
                (down > 1 and height >= 2 * m)
                or (width > 128 and width >= 2 * n)
                or not can_slice(tile_m, a_has_k_inner(case), across)
                or not can_slice(tile_n // halves(case), b_has_k_inner(case), down)
            ):
                continue
            count, resident = ceil_div(m, height) * ceil_div(n, width), resident_clusters(case, down * across)
            most = max(each for each in SPLITS if each == 1 or (count * each <= resident and k >= 2 * tile_k * each))
            for splits in {1, most}:
                waves = ceil_div(count * splits, resident)
                l2 = PER_ROW_FROM_L2 * (tile_m * down + tile_n * across) * ceil_div(count * splits, waves)
                slabs = ceil_div(k, tile_k * splits) * slabs_per_stage
                busy = waves * (slabs * _soft_maximum(l2, *own_limits) + PER_RESULT * tile_m * tile_n)
                adding = (splits > 1) * (SECOND_LAUNCH + PER_PARTIAL_SUM * splits * m * n)
                yield _soft_maximum(busy, dram) + adding, tile_m, tile_n, tile_k, down, across, turns, splits


def _soft_maximum(*limits: float) -> float:
    """Limits that are nearly equal slow each other."""
    return sum([limit**4 for limit in limits]) ** 0.25
