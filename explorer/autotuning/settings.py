"""What `@explorer.autotune` is given, checked and in explorer's terms."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import triton

from explorer.backends.triton.steps import LAUNCH_OPTIONS
from explorer.errors import InputError
from explorer.model.case import as_list
from explorer.model.config import Config, Value, plain
from explorer.model.problem import Tolerance
from explorer.sweeps.request import Budget, parse_seconds

VARIANT = "triton"
MOST_CONFIGS = 100_000
_TRIED_IN_FULL = 128  # A search would try most of this many anyway.
_NOT_GIVEN = "default"


@dataclass(frozen=True)
class Settings:
    reference: Callable[..., Any] | None
    tolerance: Tolerance | float | None
    unchecked: Sequence[str]
    budget: Budget
    timeout_s: float

    @classmethod
    def of(
        cls, reference: Any, tolerance: Any, unchecked: Any, trials: Any, time: Any, exhaustive: bool, timeout: Any
    ) -> "Settings":
        if not (reference is None or callable(reference)):
            raise InputError(f"`reference` must be a function of the kernel's arguments, not {reference!r}")
        if not isinstance(tolerance, Tolerance | int | float | None):
            raise InputError(f"`tolerance` must be a number or a Tolerance(relative, absolute), not {tolerance!r}")
        budget = Budget.of(trials, time, exhaustive)
        return cls(reference, tolerance, as_list(unchecked), budget, parse_seconds("timeout", timeout))

    def budget_for(self, count: int) -> Budget:
        return self.budget if self.budget.is_given else Budget(exhaustive=count <= _TRIED_IN_FULL)


def triton_configs(given: Iterable[Any] | Mapping[str, Any] | None) -> list[Any]:
    """A dict of lists gives every combination. The options that it leaves out stay the caller's."""
    if not isinstance(given, Mapping):
        configs = list(given or ())
        if strays := [each for each in configs if not isinstance(each, triton.Config)]:
            raise InputError(
                f"`configs` must be a list of triton.Config or a dict of lists, and it holds {strays[0]!r}"
            )
        return configs
    lists = {name: list(map(plain, as_list(values))) for name, values in given.items()}
    if empty := [name for name, values in lists.items() if not values]:
        raise InputError(f"`configs` has no value for {empty[0]}")
    if (size := math.prod(map(len, lists.values()))) > MOST_CONFIGS:
        raise InputError(f"`configs` has {size:,} combinations, and the limit is {MOST_CONFIGS:,}")
    return [_Combination(dict(zip(lists, values, strict=True))) for values in itertools.product(*lists.values())]


def by_stored_config(configs: Sequence[Any], among: Sequence[Any]) -> dict[Config, Any]:
    """Triton's configs under explorer's, all of which have every parameter that any of those `among` has."""
    blank = dict.fromkeys((name for each in (*among, *configs) for name in each.all_kwargs()), _NOT_GIVEN)
    found: dict[Config, Any] = {}
    for each in configs:
        params = blank | {name: as_value(value) for name, value in each.all_kwargs().items()}
        found.setdefault(Config(VARIANT, params), each)
    return found


def as_value(given: Any) -> Value:
    """A constant that JSON cannot hold, such as a dtype or a function, is stored by its name."""
    given = plain(given.value if isinstance(given, triton.language.constexpr) else given)
    is_kept = type(given) in (int, bool, str) or (type(given) is float and math.isfinite(given))
    return given if is_kept else getattr(given, "__name__", None) or str(given)


class _Combination(triton.Config):
    """Its fields have Triton's defaults, which torch.compile reads, but a launch gets only the values of the space."""

    def __init__(self, values: dict[str, Any]) -> None:
        options = {name: values.pop(name) for name in LAUNCH_OPTIONS if name in values}
        options = {name: value for name, value in options.items() if value is not None}
        super().__init__(values, **options)
        self.options = options

    def all_kwargs(self) -> dict[str, Any]:
        return self.kwargs | self.options

    def __reduce__(self) -> Any:
        return _Combination, (self.all_kwargs(),)
