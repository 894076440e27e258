"""What is expected of a GPU kernel's parameters before anything has been measured."""

import re
from collections.abc import Sequence

import numpy as np

from explorer.model.config import Value

POWER_OF_TWO_ODDS = 8.0  # Powers of two divide the sizes of warps, cache lines and most inputs.
RANGE_END_ODDS = 2.0  # Time often rises or falls over a whole range.
LARGEST_ODDS = 1.6  # This is against the smallest value. More work for each thread pays until a resource runs out.

USUAL_THREADS = (128, 256)  # Such a block has enough warps to hide latency, and several fit on an SM.
MOST_THREADS = 1024
UNUSUAL_THREADS = 0.3  # The log odds fall by this times the squared number of doublings from a usual block.
MOST_DOUBLINGS = 3  # This bounds the harm where a name misleads.
_BLOCK_SIDE = re.compile(r"(block_?(size|dim)|(num_?)?threads(_per_block)?)(_?[xyz])?", re.IGNORECASE)


def is_ordered(values: Sequence[Value]) -> bool:
    return len(values) > 2 and all(isinstance(value, int | float) and np.isfinite(float(value)) for value in values)


def powers_of_two(values: Sequence[Value]) -> np.ndarray:
    """Which values are powers of two. None is, in a list that is too short or does not look like sizes."""
    sizes = [value for value in values if isinstance(value, int) and value > 0]
    if not 3 < len(sizes) == len(values):
        return np.zeros(len(values), bool)
    return np.array([size.bit_count() == 1 for size in sizes])


def chances(values: Sequence[Value]) -> np.ndarray:
    """How likely each of a parameter's values is to be the best."""
    odds = np.where(powers_of_two(values), POWER_OF_TWO_ODDS, 1.0)
    if is_ordered(values):
        rising = np.array(values, float).argsort()
        odds[rising] *= np.geomspace(1, LARGEST_ODDS, len(values))
        if len(values) > 3:  # Of three values, the middle one is usually the author's own guess.
            odds[rising[[0, -1]]] *= RANGE_END_ODDS
    return odds / odds.sum()


def value_log_odds(values: Sequence[Value]) -> np.ndarray:
    """These are 0 for an average draw, so that a variant gains nothing by having more parameters."""
    shares = chances(values)
    return np.log(shares) - shares @ np.log(shares)


def block_doublings(name: str | None, values: Sequence[Value]) -> np.ndarray:
    """Each value's base-2 logarithm if the parameter looks like a side of the thread block, and otherwise zeros."""
    fits = all(isinstance(value, int) and 0 < value <= MOST_THREADS for value in values)
    return np.log2(np.array(values, float)) if fits and _BLOCK_SIDE.fullmatch(name or "") else np.zeros(len(values))


def block_log_odds(doublings: np.ndarray) -> np.ndarray:
    """The log odds of blocks with 2 ** `doublings` threads. Zero stands for a block of unknown size."""
    away = np.abs(doublings - doublings.clip(*np.log2(USUAL_THREADS)))
    return np.where(doublings > 0, -UNUSUAL_THREADS * np.minimum(away, MOST_DOUBLINGS) ** 2, 0)
