"""Legal configs at random, from a space of any size."""

import random
from collections import deque
from collections.abc import Container, Iterator

from explorer.model.config import Config
from explorer.model.space import Space

WALK_AFTER = 100  # illegal draws in a row, after which the neighbours of legal configs are the better bet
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
        recorded = [config for config in space.recorded if config.variant == variant and space.spans(config)]
        yield from rng.sample(recorded, len(recorded))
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
        self._shuffles = deque(shuffled_combinations(space, variant, rng) for variant in space.variants)
        self._to_walk: list[Config] = []
        self._walked: set[Config] = set()

    def note_legal(self, config: Config) -> None:
        """Gives the walk a foothold, in a space where hardly any random draw is legal."""
        self._to_walk.append(config)

    def draw(self) -> Config | None:
        found = self._at_random(WALK_AFTER) or self._by_walking() or self._at_random(GIVE_UP_AFTER)
        if found:
            self.note_legal(found)
        return found

    def _is_open(self, config: Config) -> bool:
        return config not in self._taken and self._space.is_legal(config)

    def _at_random(self, attempts: int) -> Config | None:
        while attempts and self._shuffles:
            config = next(self._shuffles[0], None)
            if config is None:
                self._shuffles.popleft()
                continue
            self._shuffles.rotate(-1)
            if self._is_open(config):
                return config
            attempts -= config not in self._taken
        return None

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
