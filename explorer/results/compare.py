"""Two sets of results, case by case: faster, slower or too close to call."""

from dataclasses import dataclass
from enum import StrEnum

from explorer.results.schema import Row

RESOLUTION = 0.01  # an interval covers one run's noise; two runs of one config can differ by this much more


@dataclass(frozen=True)
class Timing:
    time_us: float
    low_us: float
    high_us: float

    @classmethod
    def of(cls, row: Row) -> "Timing":
        assert row.time_us
        return cls(row.time_us, row.time_low_us or row.time_us, row.time_high_us or row.time_us)


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    TOO_CLOSE = "too close to call"

    @property
    def is_clear(self) -> bool:
        return self != Verdict.TOO_CLOSE


def verdict(old: Timing, new: Timing, resolution: float = RESOLUTION) -> Verdict:
    if new.low_us > old.high_us and new.time_us > old.time_us * (1 + resolution):
        return Verdict.SLOWER
    if old.low_us > new.high_us and old.time_us > new.time_us * (1 + resolution):
        return Verdict.FASTER
    return Verdict.TOO_CLOSE
