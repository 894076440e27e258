"""When a search that was given no budget ends."""

import math
from collections.abc import Callable
from functools import cache

PATIENCE = 100  # The search ends after this many results in a row bring no gain.
GAIN = 0.01  # Less than this is noise.
MOST_TRIALS = 400
FLOOR_AFTER = 32  # The floor counts only after this many results, so that a few designs have been seen.
# Within this much of the floor, no gain is left. A kernel that is further below it reads less than its whole input.
FLOOR_BAND = (0.99, 1.01)


class StoppingRule:
    def __init__(self, measure_floor_us: Callable[[], float | None]) -> None:
        """The floor is the time that only reading the input takes. It is measured once, when first needed."""
        self._floor_us = cache(measure_floor_us)
        self._results = 0
        self._best_us = math.inf
        self._best_at_last_gain_us = math.inf
        self._last_gain = 0
        self._owed = 0

    def observe(self, time_us: float | None) -> None:
        self._results += 1
        self._best_us = min(self._best_us, time_us or math.inf)
        if self._best_us < self._best_at_last_gain_us * (1 - GAIN):
            self._best_at_last_gain_us, self._last_gain = self._best_us, self._results

    def insist_on(self, count: int) -> None:
        """Makes the search go on for at least this many more results, whatever the earlier ones say."""
        self._owed = self._results + count

    def limit(self) -> int:
        """The number of results at which the search ends, unless one of those still to come is a gain."""
        return max(self._owed, self._results if self._is_at_floor() else min(self._last_gain + PATIENCE, MOST_TRIALS))

    def _is_at_floor(self) -> bool:
        if self._results < FLOOR_AFTER or self._best_us == math.inf or not (floor_us := self._floor_us()):
            return False
        return FLOOR_BAND[0] <= self._best_us / floor_us <= FLOOR_BAND[1]
