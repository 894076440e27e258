"""What a user asked to sweep, checked and spelt one way."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from explorer.errors import InputError, match_name
from explorer.model.case import Case, as_list
from explorer.model.config import Config, Value
from explorer.model.goal import BURST, Goal
from explorer.model.problem import Problem
from explorer.model.space import Space

_SECONDS = {"": 1.0, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}


@dataclass(frozen=True)
class Budget:
    """The budget of one case. `trials` counts distinct configs, those of earlier runs included."""

    trials: int | None = None
    seconds: float | None = None
    exhaustive: bool = False

    @classmethod
    def of(cls, trials: int | None, time: str | float | None, exhaustive: bool) -> "Budget":
        if exhaustive and (trials is not None or time is not None):
            raise InputError("an exhaustive sweep takes no budget of trials or time")
        if trials is not None and trials < 1:
            raise InputError(f"trials must be at least 1, not {trials}")
        return cls(trials, None if time is None else parse_seconds("time", time), exhaustive)

    @property
    def is_given(self) -> bool:
        return self != Budget()


@dataclass(frozen=True)
class Narrowing:
    """What `--variant` and `--param` ask for. A parameter may also get values that its variant does not list."""

    variants: Sequence[str] = ()
    params: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.variants or self.params)

    def apply(self, space: Space) -> Space:
        names = [match_name("variant", name, space.variants) for name in self.variants] or list(space.variants)
        variants = {name: dict(space.variants[name]) for name in names}
        known = dict.fromkeys(name for params in variants.values() for name in params)
        for spelling, given in self.params.items():
            name = match_name("parameter", spelling, known)
            if not as_list(given):
                raise InputError(f"no value is given for {name}")
            for params in variants.values():
                if name in params:
                    params[name] = list(dict.fromkeys(_value(name, each, params[name]) for each in as_list(given)))
        defaults = [_within(each, variants[each.variant]) for each in space.defaults if each.variant in variants]
        return replace(space, variants=variants, defaults=defaults) if self else space


class Traced(NamedTuple):
    """A case's part in a traced program."""

    gpu_us: float
    program_us: float
    replaces_torch: bool


@dataclass(frozen=True)
class Job:
    problem: Problem
    case: Case
    budget: Budget = field(default_factory=Budget)
    narrowing: Narrowing = field(default_factory=Narrowing)
    goal: Goal = BURST
    stored_as: str = ""  # The trials of a file that the problem only judges are stored under a name of their own.
    command: str = ""  # This repeats the trials, where `explorer sweep` does not.
    start_from: Sequence[Config] = ()  # A search tries these first, as `watch` does with the last winners.
    traced: Traced | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        return self.stored_case.identity, self.goal

    @property
    def stored_case(self) -> Case:
        return replace(self.case, problem=self.stored_as) if self.stored_as else self.case


def cases_of(problem: Problem, shapes: Any, dtypes: Any, options: Mapping[str, Any] | None) -> list[Case]:
    """Returns every combination. With no shape given, it takes the problem's own."""
    listed = as_shapes(shapes) or list(problem.shapes)
    if len(problem.axes) > 1 and not problem.fold:  # One number is no shape here, so [4, 8] is one shape.
        listed = as_shapes(tuple(listed))
    if not listed:
        raise InputError(f"{problem.name} needs a shape: --shape {','.join(problem.axes).upper()}")
    choices = {name: as_list(values) for name, values in (options or {}).items()}
    if empty := [name for name, values in choices.items() if not values]:
        raise InputError(f"no value is given for {empty[0]}")
    combinations = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    cases = (problem.case(*each) for each in product(listed, as_list(dtypes) or [None], combinations))
    return list({case.identity: case for case in cases}.values())


def as_shapes(given: Any) -> list[Any]:
    """A tuple of numbers is one shape, as `x.shape` is. A list of numbers is that many shapes of one axis."""
    is_one = isinstance(given, tuple) and given and all(isinstance(size, int) for size in given)
    return [given] if is_one else as_list(given)


def require_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"the seed must be from 0 to 2^32 - 1, not {seed}")


def parse_seconds(what: str, given: str | float) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|s|min|m|h|)", str(given).strip().lower())
    if not found or float(found[1]) == 0:
        raise InputError(f"{what} must be a duration such as 500ms, 30s, 5m or 1h, not {given!r}")
    return float(found[1]) * _SECONDS[found[2]]


def parse_percentage(what: str, given: str | float) -> float:
    """5%, 5 and 0.05 are all 5: a bare number under 1 is a fraction."""
    if not (found := re.fullmatch(r"(\d{1,6}\.?\d*|\.\d+)\s*(%?)", str(given).strip())):
        raise InputError(f"{what} must be a percentage such as 5% or 0.5%, not {given!r}")
    number = float(found[1])
    return number if found[2] or number >= 1 else number * 100


def _value(name: str, given: Any, declared: Sequence[Value]) -> Value:
    text = str(given).strip()
    by_text, packed = {"".join(str(value).split()): value for value in declared}, "".join(text.split())
    if isinstance(declared[0], bool):
        return match_name(f"value of {name}", {"0": "false", "1": "true"}.get(text, text), ["true", "false"]) == "true"
    if packed in by_text or isinstance(declared[0], str):
        return by_text.get(packed, text)
    takes_fractions = any(isinstance(value, float) for value in declared)
    try:
        number = float(text) if takes_fractions else int(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} takes {'numbers' if takes_fractions else 'whole numbers'}, not {text!r}")
    return number


def _within(config: Config, params: Mapping[str, Sequence[Value]]) -> Config:
    kept = {name: value if value in params[name] else params[name][0] for name, value in config.params.items()}
    return Config(config.variant, kept)
