"""Legal configs at random, from a space of any size."""

import random
from collections.abc import Container, Iterator
from itertools import chain, islice, zip_longest

from explorer.model.config import Config
from explorer.model.space import Space

WALK_AFTER = 100  # After this many illegal draws in a row, the neighbours of legal configs are the better bet.
GIVE_UP_AFTER = 200_000


def shuffled_range(size: int, rng: random.Random) -> Iterator[int]:
    """A Fisher-Yates shuffle that stores only the places it has touched."""
    moved: dict[int, int] = {}
    for last in range(size - 1, -1, -1):
        place = rng.randrange(last + 1)
        yield moved.get(place, place)
        moved[place] = moved.pop(last, last)


def shuffled_combinations(space: Space, variant: str, rng: random.Random) -> Iterator[Config]:
    if space.recorded:
        recorded = [config for config in space.recorded if config.variant == variant]
        yield from filter(space.spans, (recorded[number] for number in shuffled_range(len(recorded), rng)))
        return
    for number in shuffled_range(space.variant_size(variant), rng):
        params = {}
        for name, values in space.variants[variant].items():
            number, digit = divmod(number, len(values))
            params[name] = values[digit]
        yield Config(variant, params)


class Draws:
    """Hands out legal configs that are not `taken`, until it can find no more."""

    def __init__(self, space: Space, taken: Container[Config], rng: random.Random) -> None:
        self._space = space
        self._taken = taken
        self._rng = rng
        shuffles = (shuffled_combinations(space, variant, rng) for variant in space.variants)
        self._combinations = filter(None, chain.from_iterable(zip_longest(*shuffles)))  # Variants take turns.
        self._to_walk: list[Config] = []
        self._walked: set[Config] = set()

    def note_legal(self, config: Config) -> None:
        """Gives the random walk a start, in a space where hardly any random draw is legal."""
        self._to_walk.append(config)

    def draw(self) -> Config | None:
        found = self._at_random(WALK_AFTER) or self._by_walking() or self._at_random(GIVE_UP_AFTER)
        if found:
            self.note_legal(found)
        return found

    def legal_among(self, count: int) -> list[Config]:
        """The legal ones of the next few random combinations. None of them is drawn again."""
        return list(filter(self._is_open, islice(self._combinations, count)))

    def _is_open(self, config: Config) -> bool:
        return config not in self._taken and self._space.is_legal(config)

    def _at_random(self, attempts: int) -> Config | None:
        untaken = (config for config in self._combinations if config not in self._taken)
        return next(filter(self._space.is_legal, islice(untaken, attempts)), None)

    def _by_walking(self) -> Config | None:
        while self._to_walk:
            place = self._rng.randrange(len(self._to_walk))
            neighbours = [each for each in self._space.neighbours(self._to_walk[place]) if each not in self._walked]
            self._rng.shuffle(neighbours)
            for config in neighbours:
                self._walked.add(config)
                if self._is_open(config):
                    return config
            del self._to_walk[place]
        return None
