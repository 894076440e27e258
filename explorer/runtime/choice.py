"""Which config a call gets: the user's best for the case, else a shipped one, else the nearest, else the default."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from explorer import paths
from explorer.catalog import edited_at
from explorer.errors import InputError
from explorer.model.case import Case, shape_text
from explorer.model.config import Config
from explorer.model.dtypes import DTYPES
from explorer.model.fingerprint import is_same_source, variant_digests
from explorer.model.hardware import DeviceKind
from explorer.model.problem import Problem
from explorer.results.failures import Failures
from explorer.results.index import Best, read_index, read_user_index, usable_by, was_wrong, with_definition
from explorer.results.nearness import OTHER_DEVICE, kind_distance, shape_distance, sizes_of

MOST_CACHED = 4096
_MOST_REASONS = 5
_SHIPPED = "shipped"


@dataclass(frozen=True)
class Choice:
    config: Config
    reason: str
    best: Best | None = None  # This is the measurement, if the config was tuned for this very case and GPU.

    def __str__(self) -> str:
        return f"{self.config}: {self.reason}"


class ChoiceCache(dict[Any, Any]):
    """A cache of what follows from the choice of config. It empties when the tuned configs change, or when full."""

    def __init__(self) -> None:
        _caches[id(self)] = self

    def __setitem__(self, key: Any, value: Any) -> None:
        if len(self) >= MOST_CACHED:
            self.clear()
        super().__setitem__(key, value)


_caches: WeakValueDictionary[int, ChoiceCache] = WeakValueDictionary()
_named_file: Path | None = None


def use(path: str | os.PathLike[str] | None) -> None:
    """Take configs from this JSON file, such as a team's export, instead of the user's index. None goes back."""
    global _named_file
    chosen = None if path is None else Path(path).expanduser().resolve()
    if chosen:
        read_index(chosen)  # A bad file is refused here, and changes nothing.
    _named_file = chosen
    forget_choices()


def forget_choices() -> None:
    _tuned.cache_clear()
    for each in list(_caches.values()):
        each.clear()


class TunedConfigs:
    """Someone's tuned configs, and then the shipped ones. Of each, the newer are preferred."""

    def __init__(self, own: Iterable[Best], failures: Iterable[Failures] = (), origin: str = "your best") -> None:
        shipped = [read_index(path) for path in sorted(paths.SHIPPED_CONFIGS.glob("*.json"))]
        self.configs = _labelled(origin, own) + _labelled(_SHIPPED, (best for each in shipped for best in each.configs))
        self.failures = [*failures, *(record for each in shipped for record in each.failures)]
        self._by_kind = ChoiceCache()

    def nearest(self, problem: Problem, case: Case) -> tuple[list[tuple[float, str, Best]], list[Failures]]:
        """The configs that are near enough to a bound case, with their distances and origins, and their failures."""
        kind = problem, case.dtype, case.device.name, *case.options.values()
        if (prepared := self._by_kind.get(kind)) is None:
            prepared = self._by_kind[kind] = self._prepare(problem, case)
        found, (by_sizes, failures) = [], prepared
        for sizes, candidates in by_sizes.items():
            if (apart := shape_distance(case, sizes)) <= problem.borrows_within and apart < math.inf:
                found += [(gap + apart, rank) for gap, reach, rank in candidates if apart <= reach]
        return [(gap, *self.configs[rank]) for gap, rank in sorted(found)], failures

    def _prepare(self, problem: Problem, case: Case) -> tuple[dict[tuple[int, ...], list[Any]], list[Failures]]:
        """This is worked out once for all shapes, since a call with a new shape waits for its config."""
        by_sizes = defaultdict(list)
        is_usable = usable_by(problem, [*(best for _, best in self.configs), *self.failures])
        for rank, (_, best) in enumerate(self.configs):
            if (gap := kind_distance(problem, case, case.device.name, best)) < math.inf and is_usable(best):
                reach = problem.borrows_within - gap + OTHER_DEVICE * (best.device != case.device.name)
                by_sizes[sizes_of(best, case)].append((gap, reach, rank))
        return by_sizes, [each for each in self.failures if (each.wrong or not each.passed) and is_usable(each)]


def choices(problem: Problem, case: Case, tuned: TunedConfigs | None = None) -> Iterator[Choice]:
    """The legal configs for a bound case that no failure casts doubt on, best first. `tuned` replaces the user's.
    If there are only doubtful ones, it raises InputError."""
    space, name = problem.space(case), problem.name.lower()
    nearest, failures = (tuned or _tuned()).nearest(problem, case)
    digests, doubts, has_choice = cache(partial(variant_digests, problem)), list[str](), False

    def is_current(best: Best) -> bool:
        return is_same_source(best.source_digest, best.timestamp, digests().get(best.variant), edited_at(problem))

    def doubt(config: Config, best: Best | None = None, was_checked: bool = False) -> str | None:
        for each in failures:
            if each.problem.lower() in (name, best and best.problem.lower()):
                reason = "" if was_checked else each.objection(config, best.source_digest if best else None)
                if best and each.outdates(config, best.source_digest) and not is_current(best):
                    reason = "its source has failed since an edit"
                if reason:
                    doubts.append(f"\n  {each.variant}: {reason}")
                    return reason
        return None

    for gap, origin, best in nearest:
        config = space.respelt(best.config)
        swept = best.problem.lower(), tuple(best.shape), best.dtype, best.options
        was_checked = origin != _SHIPPED and swept == (name, case.shape, case.dtype, case.options)
        # A value that the variant does not list came from `--param`, and holds only for the source it was tried on.
        if (
            (space.spans(config) or is_current(best))
            and space.is_legal(config)
            and not doubt(config, best, was_checked)
        ):
            has_choice = True
            tuned_for = f"{best.problem} {shape_text(best.shape)} {best.dtype} on {best.device}"
            if gap == 0:
                yield Choice(config, f"{origin} for this case", best)
            else:
                yield Choice(config, f"{origin} for the nearest case, {tuned_for}")
    for config in replace(space, why_illegal=lambda config: doubt(config) or space.why_illegal(config)).untuned():
        has_choice = True
        kind = "" if config in space.defaults else "legal config nearest the "
        yield Choice(config, f"the {kind}default, since no tuned config is legal and near enough")
    if doubts and not has_choice:
        raise InputError(
            f"no config can be trusted for {case}:{''.join(list(dict.fromkeys(doubts))[:_MOST_REASONS])}\n"
            "State what the kernel assumes with `require` and sweep again, or sweep this shape."
        )


def tuned_configs() -> list[Best]:
    """A search may start from these. Those that were wrong at some shape are left out."""
    tuned = _tuned()
    return [best for _, best in tuned.configs if not was_wrong(best, best.config, tuned.failures)]


def known_failures() -> list[Failures]:
    return _tuned().failures


def own_configs() -> list[Best]:
    """The named file's configs and then the user's, as they are now: another process may have added one."""
    named = _named()
    return [*(read_index(Path(named).expanduser()).configs if named else ()), *read_user_index().configs]


def _named() -> Path | str | None:
    return _named_file or os.environ.get("EXPLORER_CONFIGS")


@cache
def _tuned() -> TunedConfigs:
    if not (named := _named()):
        index = read_user_index()
        return TunedConfigs(index.configs, index.failures)
    index = read_index(Path(named).expanduser())
    return TunedConfigs(map(_from_anywhere, index.configs), map(_from_anywhere, index.failures), f"the best in {named}")


def _from_anywhere[T: Best | Failures](entry: T) -> T:
    """A file that the user names may be another machine's index, whose paths mean nothing here."""
    path = Path(entry.definition)
    return with_definition(entry, path.name) if path.is_absolute() and not path.exists() else entry


def _labelled(origin: str, configs: Iterable[Best]) -> list[tuple[str, Best]]:
    usable = (best for best in configs if best.device != DeviceKind.EMULATOR and best.dtype in DTYPES)
    return [(origin, best) for best in sorted(usable, key=lambda best: (best.goal.preference, -best.timestamp))]
