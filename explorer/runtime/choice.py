"""Which config a call gets: the user's best for the case, else a shipped one, else the nearest, else the default."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from explorer import paths
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.dtypes import DTYPES
from explorer.model.fingerprint import variant_digests
from explorer.model.problem import Problem
from explorer.results.index import Best, read_index, read_user_index
from explorer.results.nearness import OTHER_DEVICE, kind_distance, shape_distance, sizes_of

MOST_CACHED = 4096


@dataclass(frozen=True)
class Choice:
    config: Config
    reason: str

    def __str__(self) -> str:
        return f"{self.config}: {self.reason}"


class Cache(dict[Any, Any]):
    """For what follows from a choice. It empties when the tuned configs change, and when it is full."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if len(self) >= MOST_CACHED:
            self.clear()
        super().__setitem__(key, value)


_caches: WeakValueDictionary[int, Cache] = WeakValueDictionary()
_named_file: Path | None = None


def new_cache() -> Cache:
    fresh = Cache()
    _caches[id(fresh)] = fresh
    return fresh


def use(path: str | os.PathLike[str] | None) -> None:
    """Take configs from this JSON file, such as a team's export, instead of the user's index. None goes back."""
    global _named_file
    chosen = None if path is None else Path(path).expanduser().resolve()
    if chosen:
        read_index(chosen)  # a bad file is refused here, and changes nothing
    _named_file = chosen
    forget_choices()


def forget_choices() -> None:
    _known.cache_clear()
    for each in list(_caches.values()):
        each.clear()


class Known:
    """Someone's tuned configs, and then the shipped ones. Of each, the newer are preferred."""

    def __init__(self, own: Iterable[Best], origin: str = "your best") -> None:
        shipped = [best for path in sorted(paths.SHIPPED_CONFIGS.glob("*.json")) for best in read_index(path).configs]
        self.configs = [*_labelled(origin, own), *_labelled("shipped", shipped)]
        self._lenders = Cache()

    def nearest(self, problem: Problem, case: Case) -> list[tuple[float, str, Best]]:
        """Those that are near enough to a bound case to lend to it, with their distances and origins."""
        kind = problem, case.dtype, case.device.name, *case.options.values()
        by_sizes = self._lenders.get(kind)
        if by_sizes is None:
            by_sizes = self._lenders[kind] = self._lenders_by_sizes(problem, case)
        found = []
        for sizes, lenders in by_sizes.items():
            if (apart := shape_distance(case, sizes)) <= problem.borrows_within and apart < math.inf:
                found += [(gap + apart, rank) for gap, reach, rank in lenders if apart <= reach]
        return [(gap, *self.configs[rank]) for gap, rank in sorted(found)]

    def _lenders_by_sizes(self, problem: Problem, case: Case) -> dict[tuple[int, ...], list[tuple[float, float, int]]]:
        """Worked out once for all shapes, since a call with a new shape waits for its config."""
        by_sizes = defaultdict(list)
        for rank, (_, best) in enumerate(self.configs):
            if (gap := kind_distance(problem, case, case.device.name, best)) < math.inf:
                reach = problem.borrows_within - gap + OTHER_DEVICE * (best.device != case.device.name)
                by_sizes[sizes_of(best)].append((gap, reach, rank))
        return by_sizes


def choices(problem: Problem, case: Case, known: Known | None = None) -> Iterator[Choice]:
    """The legal configs for a bound case, best first. `known` replaces the user's."""
    space = problem.space(case)
    digests = cache(partial(variant_digests, problem))
    for gap, origin, best in (known or _known()).nearest(problem, case):
        # A value that the variant does not list came from `--param`, and holds only for the source it was tried on.
        config = space.respelt(best.config)
        is_offered = space.spans(config) or best.source_digest == digests().get(config.variant)
        if is_offered and space.is_legal(config):
            tuned_for = f"{best.problem} {','.join(map(str, best.shape))} {best.dtype} on {best.device}"
            yield Choice(config, f"{origin} for " + ("this case" if gap == 0 else f"the nearest case, {tuned_for}"))
    for config in space.untuned():
        nearest = "" if config in space.defaults else "legal config nearest the "
        yield Choice(config, f"the {nearest}default, since no tuned config is legal and near enough")


def known_configs() -> list[Best]:
    return [best for _, best in _known().configs]


@cache
def _known() -> Known:
    named = _named_file or os.environ.get("EXPLORER_CONFIGS")
    if named:
        return Known(read_index(Path(named).expanduser()).configs, f"the best in {named}")
    return Known(read_user_index().configs)


def _labelled(origin: str, configs: Iterable[Best]) -> list[tuple[str, Best]]:
    usable = (best for best in configs if best.device != "cpu" and best.dtype in DTYPES)
    return [(origin, best) for best in sorted(usable, key=lambda best: -best.timestamp)]
