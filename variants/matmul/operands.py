"""The operands as a kernel reads them: in place, or from a copy whose rows are aligned."""

from dataclasses import dataclass
from typing import Any

from explorer import Case, Launch, Struct, Workspace, ceil_div, where

from .problem import a_has_k_inner, b_has_k_inner, columns, halves

CHUNK = 8  # Sixteen bytes hold this many elements.
LINE = 64  # A cache line holds this many. Rows that straddle lines cost TMA up to twice the time.
BLOCK_SIZE, UNROLL = 256, 4


@dataclass(frozen=True)
class Operand:
    memory: Any
    rows: int
    width: int
    is_aligned: bool = True
    padding: Struct | None = None  # This tells `pad_rows` how to make it.


def rounded_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def a_is_aligned(case: Case) -> bool:
    return (case.a.alignment >= 16) & ((case.k if a_has_k_inner(case) else case.m) % CHUNK == 0)


def b_is_aligned(case: Case) -> bool:
    """Where K is b's outer dimension, the up columns must start at a whole chunk too."""
    return (case.b.alignment >= 16) & ((case.k if b_has_k_inner(case) else columns(case)) % CHUNK == 0)


def copying_pays(case: Case) -> bool:
    """With few rows, a large b that is not aligned is better shifted in registers."""
    return b_is_aligned(case) | (case.m > 64) | (case.n * case.k < 1 << 24)


def operand_a(case: Case, may_pad: bool) -> Operand:
    rows, width = (case.m, case.k) if a_has_k_inner(case) else (case.k, case.m)
    return _operand(case, case.a, rows, width, 1, bool(a_is_aligned(case)), may_pad)


def operand_b(case: Case, may_pad: bool) -> Operand:
    rows, width, parts = (case.n, case.k, 1) if b_has_k_inner(case) else (case.k, columns(case), halves(case))
    return _operand(case, case.b, rows, width, parts, bool(b_is_aligned(case)), may_pad)


def _operand(case: Case, tensor: Any, rows: int, width: int, parts: int, is_aligned: bool, may_pad: bool) -> Operand:
    """A row has `parts` of that width, and each is padded by itself."""
    if is_aligned or not may_pad:
        return Operand(tensor, rows, width * parts, is_aligned)
    padded = rounded_up(width, where(width < LINE, CHUNK, LINE))
    copy = Workspace(f"padded_{tensor.name}", rows * parts * padded * case.itemsize)
    lanes = where(padded <= 8 * UNROLL * CHUNK, 8, 32)
    across = ceil_div(padded, lanes * UNROLL * CHUNK)
    blocks = across * ceil_div(rows * parts * lanes, BLOCK_SIZE)
    padding = Struct("PPqiiiII", tensor, copy, rows * parts, width, padded // CHUNK, lanes, across, blocks)
    return Operand(copy, rows, padded * parts, padding=padding)


def pad_rows(*operands: Operand) -> list[Launch]:
    """The launch that makes the copies, if there are any. With only one, no block reads the second argument."""
    if not (paddings := [each.padding for each in operands if each.padding]):
        return []
    blocks = sum(each.fields[-1] for each in paddings)
    return [
        Launch(f"pad_rows<{BLOCK_SIZE}, {UNROLL}>", grid=blocks, block=BLOCK_SIZE, args=[paddings[0], paddings[-1]])
    ]
