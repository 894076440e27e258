"""Turns a long run of back-to-back calls into samples of time and energy, once the GPU's clock has settled."""

import statistics
from collections.abc import Iterator, Sequence

Batch = tuple[float, float]  # A batch ended at this time by the host's clock, and each call took these microseconds.

SAMPLE_SECONDS = 0.27  # This spans three steps of the energy counter, each of which is placed to a few milliseconds.
MOST_SETTLING_SECONDS = 2.0
_STEADY_SECONDS = 0.12
_STEADY_SHARE = 0.005


def settle(batches: Iterator[Batch], least_s: float) -> float:
    """Takes batches for at least that long, and until their times hold still. It returns when that was."""
    seen = [next(batches)]
    while True:
        seen.append(next(batches))
        now = seen[-1][0]
        recent = [time_us for at, time_us in seen if now - at < _STEADY_SECONDS]
        before = [time_us for at, time_us in seen if _STEADY_SECONDS <= now - at < 2 * _STEADY_SECONDS]
        is_steady = before and abs(statistics.fmean(recent) / statistics.fmean(before) - 1) < _STEADY_SHARE
        if now - seen[0][0] >= (least_s if is_steady else max(least_s, MOST_SETTLING_SECONDS)):
            return now


def samples(
    batches: Iterator[Batch], steps: Sequence[tuple[float, int]] | None, settled_at: float
) -> Iterator[tuple[float, float | None]]:
    """Each has the microseconds and the millijoules of one call. `steps` grows as the energy counter steps."""
    start, times_us = None, list[float]()
    for now, time_us in batches:
        edge = (now, 0) if steps is None else steps[-1] if steps else (settled_at, 0)
        if start is None:
            start = edge if edge[0] > settled_at else None
            continue
        times_us.append(time_us)
        if (seconds := edge[0] - start[0]) >= SAMPLE_SECONDS:
            mean_us = statistics.fmean(times_us)
            yield mean_us, None if steps is None else (edge[1] - start[1]) / seconds * mean_us / 1e6
            start, times_us = edge, []
