"""Runs a sampler against recorded times. It learns a config's time only after it has asked for that config."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from explorer.model.config import Config
from explorer.model.space import Space
from explorer.search.recorded_times import Times
from explorer.search.study import Search


def visits(search: Search, times: Times, pending: int = 1) -> Iterator[Config]:
    """Configs in the order in which they finish, with `pending` of them under way at a time, as in a sweep."""
    waiting = deque(search.ask(pending))
    while waiting:
        config = waiting.popleft()
        search.tell(config, times[config])
        yield config
        waiting += search.ask(1)


def replay(times: Times, trials: int, seeds: Sequence[int], sampler: str, pending: int) -> list[list[Config]]:
    space = Space.of(times)
    searches = (Search(space, sampler=sampler, seed=seed) for seed in seeds)
    return [list(islice(visits(search, times, min(pending, trials)), trials)) for search in searches]


def fractions_of_optimum(times: Times, runs: Sequence[Sequence[Config]], trials: int) -> list[float]:
    """For each run, the optimum's time over the best time among its first configs; 0 if all of them failed."""
    optimum = min(filter(None, times.values()))
    return [max(optimum / time if (time := times[config]) else 0.0 for config in run[:trials]) for run in runs]
