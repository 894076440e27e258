"""The configs that a case may try. It is listed only on request, so it may be of any size."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.model.config import Config, Value

NEAREST_LOOKED_AT = 20_000


@dataclass(frozen=True)
class Space:
    variants: Mapping[str, Mapping[str, Sequence[Value]]]  # It maps variant to parameter to values, in declared order.
    why_illegal: Callable[[Config], str | None]
    defaults: Sequence[Config] = ()  # Each variant starts from one, which may be illegal.
    recorded: Collection[Config] = ()  # If any are given, no other config is legal.

    @classmethod
    def of(cls, configs: Collection[Config], defaults: Sequence[Config] = ()) -> "Space":
        """The space in which just these configs are legal."""
        seen: dict[str, dict[str, set[Value]]] = {config.variant: {} for config in configs}
        for config in configs:
            for name, value in config.params.items():
                seen[config.variant].setdefault(name, set()).add(value)
        variants = {
            variant: {name: sorted(values, key=lambda v: (isinstance(v, str), v)) for name, values in params.items()}
            for variant, params in seen.items()
        }
        return cls(variants, lambda config: None if config in configs else "it was not recorded", defaults, configs)

    @property
    def size(self) -> int:
        """The number of combinations, legal or not."""
        return sum(self.variant_size(variant) for variant in self.variants)

    def variant_size(self, variant: str) -> int:
        return math.prod(len(values) for values in self.variants[variant].values())

    def is_legal(self, config: Config) -> bool:
        return self.why_illegal(config) is None

    def spans(self, config: Config) -> bool:
        """Whether the config is made of this space's values, legal or not."""
        params = self.variants.get(config.variant)
        if params is None or params.keys() != config.params.keys():
            return False
        return all(config.params[name] in values for name, values in params.items())

    def respelt(self, config: Config) -> Config:
        """A config from a file that was edited by hand or by another tool, in this space's letter case and types.
        JSON does not tell 256 from 256.0, and CUDA does."""
        variant = _as_declared(config.variant, self.variants)
        declared = self.variants.get(variant, {})
        named = {_as_declared(name, declared): value for name, value in config.params.items()}
        order = [name for name in dict.fromkeys([*declared, *named]) if name in named]
        return Config(variant, {name: _as_declared(named[name], declared.get(name, ())) for name in order})

    def combinations(self, variant: str) -> Iterator[Config]:
        params = self.variants[variant]
        for values in itertools.product(*params.values()):
            yield Config(variant, dict(zip(params, values, strict=True)))

    def legal_configs(self) -> Iterator[Config]:
        if self.recorded:  # A short list of configs may span a huge product.
            return (config for config in self.recorded if self.spans(config) and self.is_legal(config))
        return (config for variant in self.variants for config in self.combinations(variant) if self.is_legal(config))

    def draw(self, variant: str, rng: random.Random) -> Config:
        """A random combination, legal or not."""
        return Config(variant, {name: rng.choice(values) for name, values in self.variants[variant].items()})

    def neighbours(self, config: Config) -> Iterator[Config]:
        """Every combination that differs in one parameter, legal or not."""
        for name, values in self.variants[config.variant].items():
            yield from (config.replace(name, value) for value in values if value != config.params[name])

    def untuned(self) -> Iterator[Config]:
        """What to run with no tuning, best guess first: the legal defaults, then the legal configs nearest the rest."""
        yield from filter(self.is_legal, self.defaults)
        yield from filter(None, (self.nearest_legal(each) for each in self.defaults if not self.is_legal(each)))

    def nearest_legal(self, start: Config, limit: int = NEAREST_LOOKED_AT) -> Config | None:
        """The legal config that the fewest changed parameters reach, looking at `limit` combinations at most."""
        # This walks tuples, since a variant that is illegal throughout is walked whole, and hashing a Config is slow.
        choices = [self.variants[start.variant][name] for name in start.params]
        queue = [tuple(start.params.values())]
        seen = set(queue)
        for values in queue:
            if self.is_legal(config := Config(start.variant, dict(zip(start.params, values, strict=True)))):
                return config
            if len(seen) < limit:
                changed = ((*values[:at], new, *values[at + 1 :]) for at, each in enumerate(choices) for new in each)
                fresh = [neighbour for neighbour in changed if neighbour not in seen]
                seen.update(fresh)
                queue += fresh
        return None


def _as_declared(given: Value, declared: Collection[Value]) -> Any:
    if isinstance(given, str) and given not in declared:
        return next((each for each in declared if str(each).lower() == given.strip().lower()), given)
    if isinstance(given, float) and given.is_integer() and {type(each) for each in declared} == {int}:
        return int(given)
    return next((each for each in declared if each == given), given)
