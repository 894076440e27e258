"""The launches around a product's own: padding its operands first, and adding up a split K afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from explorer import Case, Launch, Params, Plan, Struct, Workspace, ceil_div, minimum, prefer, require, where

from .problem import ACTIVATIONS, a_has_k_inner, b_has_k_inner, columns, halves

CHUNK = 8  # Sixteen bytes hold this many elements.
SLAB_K = 64
SLAB_ROW_BYTES = 128
PAD_UNROLL = 4
HELPER_BLOCK = 256
MOST_SPLIT_BLOCKS = 1024


@dataclass(frozen=True)
class Operand:
    """A matrix whose rows all start at a multiple of 16 bytes."""

    memory: Any
    sizes: tuple[int, int]
    stride: int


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


def padded(size: int) -> int:
    return ceil_div(size, CHUNK) * CHUNK


def staging_bytes(case: Case, params: Params, rows: int) -> int:
    """The size of `Staging` in epilogue.cuh."""
    chunks = params.tile_n // halves(case) // CHUNK
    return max(rows, 16) * ((chunks + 1) | 1) * 16 + 4 * params.tile_n


def plan_product(
    case: Case,
    params: Params,
    tile_k: int,
    staged_rows: int,
    cluster: tuple[int, int],
    multiply: Callable[[Product], Launch],
) -> Plan:
    m, n, k = case.m, columns(case), case.k
    constants = {
        "tile_k": tile_k,
        "staged_rows": staged_rows,
        "a_has_k_inner": a_has_k_inner(case),
        "b_has_k_inner": b_has_k_inner(case),
        "biased": case.biased,
        "activation": ACTIVATIONS.index(case.activation),
    }
    if m * n == 0 or k == 0:
        return Plan([add_partials(case, Struct("PPP", case.bias, case.c, None), 0, overlap=False)], constants)

    grid_m, grid_n = ceil_div(m, params.tile_m * cluster[0]), ceil_div(case.n, params.tile_n * cluster[1])
    steps = ceil_div(ceil_div(k, tile_k), params.splits)
    splits, partials = 1, None
    if params.splits > 1:
        require(k > 2 * tile_k * (params.splits - 1), "each split needs two steps of K")
        blocks = grid_m * grid_n * cluster[0] * cluster[1]
        require(blocks * params.splits <= MOST_SPLIT_BLOCKS, "the partial sums would take too much memory")
        prefer(blocks * params.splits <= 3 * case.device.sm_count, "K is split only to give idle SMs work")
        splits = ceil_div(k, steps * tile_k)
        partials = Workspace("partials", 4 * splits * m * halves(case) * padded(n))
    require(grid_m * grid_n * splits < 1 << 20, "there are too many tiles")
    prefer(params.tile_m * cluster[0] < 2 * m + 16 or params.tile_m * cluster[0] <= 64, "most of the tile has no rows")
    prefer(params.tile_n * cluster[1] < 2 * case.n or params.tile_n * cluster[1] <= 128, "most of it has no columns")

    paddings: list[Struct] = []
    a = _aligned(case, paddings, case.a, *((m, k) if a_has_k_inner(case) else (k, m)))
    if b_has_k_inner(case):
        b, up_start = _aligned(case, paddings, case.b, case.n, k), n
    else:
        # The up columns must start at a whole chunk too, so each half of a row is padded by itself.
        b, up_start = _aligned(case, paddings, case.b, k * halves(case), n), padded(n)
        b = Operand(b.memory, (k, up_start * halves(case)), up_start * halves(case))
    outputs = Struct("PPP", case.bias, case.c, partials)
    schedule = Struct("i" * 9, m, n, k, up_start, grid_m, grid_n, minimum(params.group, grid_m), splits, steps)
    may_overlap = case.device.arch >= 90
    launches = [_pad_rows(paddings)] if paddings else []
    launches.append(
        multiply(Product(a, b, outputs, schedule, grid_m * grid_n * splits, steps, may_overlap and bool(launches)))
    )
    if partials:
        launches.append(add_partials(case, outputs, splits, may_overlap))
    return Plan(launches, constants)


def add_partials(case: Case, outputs: Struct, splits: int, overlap: bool) -> Launch:
    lanes = where(splits > 32, 16, where(splits > 8, 4, 1))
    threads = case.m * padded(columns(case)) // 4 * lanes
    require(threads < 1 << 31, "the output is too large to have no K, or a split one")
    return Launch(
        f"add_partials<{HELPER_BLOCK}>",
        grid=ceil_div(threads, HELPER_BLOCK),
        block=HELPER_BLOCK,
        args=[outputs, case.m, columns(case), splits, lanes],
        overlap=overlap,
    )


def _aligned(case: Case, paddings: list[Struct], tensor: Any, rows: int, width: int) -> Operand:
    """The tensor itself if its rows are aligned. Otherwise this adds a padded copy to those that must be made."""
    if (tensor.alignment >= 16) & (width % CHUNK == 0):
        return Operand(tensor, (rows, width), width)
    copy = Workspace(f"padded_{tensor.name}", rows * padded(width) * case.itemsize)
    lanes = where(width <= 8 * PAD_UNROLL * CHUNK, 8, 32)
    across = ceil_div(width, lanes * PAD_UNROLL * CHUNK)
    blocks = across * ceil_div(rows * lanes, HELPER_BLOCK)
    paddings.append(Struct("PPqiiII", tensor, copy, rows, width, lanes, across, blocks))
    return Operand(copy, (rows, padded(width)), padded(width))


def _pad_rows(paddings: list[Struct]) -> Launch:
    """With one operand to pad, no block reaches the second argument."""
    blocks = sum(each.fields[-1] for each in paddings)
    kernel = f"pad_rows<{HELPER_BLOCK}, {PAD_UNROLL}>"
    return Launch(kernel, grid=blocks, block=HELPER_BLOCK, args=[paddings[0], paddings[-1]])
