"""What all variants' plans share: the grid of tiles, and the launches before and after the product's own."""

from collections.abc import Callable
from dataclasses import dataclass

from explorer import Case, Launch, Params, Plan, Struct, Workspace, ceil_div, minimum, prefer, require, where

from .operands import CHUNK, Operand, operand_a, operand_b, pad_rows, rounded_up
from .problem import ACTIVATIONS, a_has_k_inner, b_has_k_inner, columns, halves

SLAB_K = 64
SLAB_ROW_BYTES = 128
ADDING_BLOCK = 256
MOST_SPLIT_BLOCKS = 2048
MOST_PIECES = 1 << 20  # `quotient` in tiling.cuh is exact below this.


@dataclass(frozen=True)
class Design:
    """What a variant decides beyond the parameters that all have."""

    staged_rows: int
    tile_k: int = SLAB_K
    cluster: tuple[int, int] = (1, 1)
    blocks_per_sm: int = 1
    may_pad: tuple[bool, bool] = (True, True)


@dataclass(frozen=True)
class Product:
    """What the kernel that multiplies is given. `pieces` counts tiles times splits, in clusters."""

    a: Operand
    b: Operand
    outputs: Struct
    schedule: Struct
    pieces: int
    steps: int
    overlap: bool


def staging_bytes(case: Case, tile_n: int, rows: int) -> int:
    """The size of `Staging` in epilogue.cuh."""
    return max(rows, 16) * ((tile_n // halves(case) // CHUNK + 1) | 1) * 16 + 4 * tile_n


def plan_product(case: Case, params: Params, design: Design, multiply: Callable[[Product], Launch]) -> Plan:
    m, n, k, tile_k = case.m, columns(case), case.k, design.tile_k
    a, b = operand_a(case, design.may_pad[0]), operand_b(case, design.may_pad[1])
    constants = {
        "tile_k": tile_k,
        "staged_rows": design.staged_rows,
        "a_has_k_inner": a_has_k_inner(case),
        "b_has_k_inner": b_has_k_inner(case),
        "a_is_aligned": a.is_aligned,
        "b_is_aligned": b.is_aligned,
        "biased": case.biased,
        "activation": ACTIVATIONS.index(case.activation),
    }
    if (m == 0) | (n == 0) | (k == 0):
        return Plan([add_partials(case, Struct("PPP", case.bias, case.c, None), 0, overlap=False)], constants)

    height, width = params.tile_m * design.cluster[0], params.tile_n * design.cluster[1]
    prefer(height <= 64 or height < 2 * m + 16, "most of the tile has no rows")
    prefer(width <= 128 or width < 2 * case.n, "most of the tile has no columns")
    grid_m, grid_n = ceil_div(m, height), ceil_div(case.n, width)
    steps, splits, partials = ceil_div(ceil_div(k, tile_k), params.splits), 1, None
    if params.splits > 1:
        require(k > 2 * tile_k * (params.splits - 1), "each split needs two steps of K")
        blocks = grid_m * grid_n * design.cluster[0] * design.cluster[1] * params.splits
        require(blocks <= MOST_SPLIT_BLOCKS, "the partial sums would take too much memory")
        prefer(blocks <= 3 * design.blocks_per_sm * case.device.sm_count, "K is split only to give idle SMs work")
        splits = ceil_div(k, steps * tile_k)
        partials = Workspace("partials", 4 * splits * m * halves(case) * rounded_up(n, CHUNK))
    pieces = grid_m * grid_n * splits
    require(pieces < MOST_PIECES, "there are too many tiles")

    up_start = n if b_has_k_inner(case) else b.width // halves(case)
    outputs = Struct("PPP", case.bias, case.c, partials)
    schedule = Struct("i" * 9, m, n, k, up_start, grid_m, grid_n, minimum(params.group, grid_m), splits, steps)
    launches, may_overlap = pad_rows(a, b), case.device.arch >= 90
    launches.append(multiply(Product(a, b, outputs, schedule, pieces, steps, may_overlap and bool(launches))))
    if partials:
        launches.append(add_partials(case, outputs, splits, may_overlap))
    return Plan(launches, constants)


def add_partials(case: Case, outputs: Struct, splits: int, overlap: bool) -> Launch:
    lanes = where(splits > 32, 16, where(splits > 8, 4, 1))
    threads = case.m * rounded_up(columns(case), CHUNK) // 4 * lanes
    require(threads < 1 << 31, "the output is too large to have no K, or a split one")
    return Launch(
        f"add_partials<{ADDING_BLOCK}>",
        grid=ceil_div(threads, ADDING_BLOCK),
        block=ADDING_BLOCK,
        args=[outputs, case.m, columns(case), splits, lanes],
        overlap=overlap,
    )
