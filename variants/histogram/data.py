"""The bytes that a histogram is timed and checked on, and their exact counts. Large inputs go a chunk at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from explorer import Case

if TYPE_CHECKING:
    from torch import Tensor

BINS = 256
BANKS = 32
CHUNK = 1 << 25
CONTENDED_VALUE = 3 * BANKS
IMAGE_WIDTH = 4096
REFERENCE_COLUMNS = 1024


def _uniform(chunk: Tensor, start: int, length: int) -> None:
    chunk.random_(0, BINS)


def _one_bank(chunk: Tensor, start: int, length: int) -> None:
    """Only values whose counters share a bank in a plain table of 256."""
    chunk.random_(0, BINS // BANKS).mul_(BANKS)


def _sorted(chunk: Tensor, start: int, length: int) -> None:
    import torch

    chunk.copy_(torch.arange(start, start + len(chunk), device=chunk.device) * BINS // length)


def _image(chunk: Tensor, start: int, length: int) -> None:
    """Rows of smooth shading with sensor noise, and patches clipped to black or white."""
    import torch

    pixel = torch.arange(start, start + len(chunk), device=chunk.device)
    row, column = pixel // IMAGE_WIDTH, pixel % IMAGE_WIDTH
    shading = 120 + 110 * (column / 230).sin() * (row / 170).cos() + 45 * (column / 37 + row / 53).sin()
    chunk.copy_((shading + 2 * torch.randn_like(shading)).clamp_(0, BINS - 1))


DISTRIBUTIONS = {"uniform": _uniform, "sorted": _sorted, "image": _image, "one_bank": _one_bank}


def make_bytes(length: int, distribution: str = "uniform", contention: int = 0) -> Tensor:
    """Bytes of a distribution, of which `contention` percent, at random places, are then set to one value."""
    import torch

    x = torch.empty(length, dtype=torch.uint8)
    for start in range(0, length, CHUNK):
        chunk = x[start : start + CHUNK]
        DISTRIBUTIONS[distribution](chunk, start, length)
        if contention:
            chunk.masked_fill_(torch.randint_like(chunk, 100) < contention, CONTENDED_VALUE)
    return x


def timed_bytes(case: Case) -> Tensor:
    return make_bytes(case.length, case.distribution, case.contention)


def timed_rows(case: Case) -> Tensor:
    return make_bytes(case.rows * case.length).view(case.rows, case.length)


def equal_bytes(case: Case) -> Tensor:
    """The last bin takes everything, which overflows a narrow counter and shows a sign-extended byte."""
    import torch

    return torch.full((case.length,), BINS - 1, dtype=torch.uint8)


def uniform_bytes(case: Case) -> Tensor:
    return make_bytes(case.length)


def exact_counts(x: Tensor) -> Tensor:
    """Neighbours count in columns of their own, because torch.bincount is 16 times slower on repeated values."""
    import torch

    whole = len(x) - len(x) % REFERENCE_COLUMNS
    table = x.new_zeros((BINS, REFERENCE_COLUMNS), dtype=torch.int64)
    for chunk in x[:whole].split(CHUNK):
        rows = chunk.long().view(-1, REFERENCE_COLUMNS)
        table.scatter_add_(0, rows, table.new_ones(()).expand_as(rows))
    return table.sum(1) + torch.bincount(x[whole:], minlength=BINS)


def exact_row_counts(x: Tensor, case: Case) -> Tensor:
    import torch

    kept = x[:, torch.arange(case.length, device=x.device) % case.period < case.run].long()
    return kept.new_zeros((case.rows, BINS)).scatter_add_(1, kept, kept.new_ones(()).expand_as(kept))
