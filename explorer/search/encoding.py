"""Configs as arrays, so that a thousand candidates can be bred and scored at once.

Every value of every variant's parameters has a number. A config's code is a row of those numbers: its variant's first,
then one for each parameter, padded to the longest variant. Parameters of one name share their features across variants,
so what one variant shows about `block_size` informs the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from explorer.model.config import Config, Value
from explorer.model.space import Space
from explorer.search.prior import block_doublings, block_log_odds, chances, is_ordered, powers_of_two, value_log_odds

# Each kind of difference is expected to be worth this squared distance, until the trials say otherwise.
OTHER_VARIANT = 1.0
OTHER_CHOICE = 0.3  # This is between unordered values, or the only two.
OTHER_NUMBER = 0.08
WHOLE_RANGE = 0.6  # This is from the smallest number to the largest.
POWER_OF_TWO = 0.8  # This is between a power of two and a size that is none.

MOST_TOLD_APART = 64  # A longer list of values reuses indicator columns.


@dataclass(frozen=True)
class FeatureGroup:
    """One way in which a parameter's values differ: a row of features for each value."""

    features: np.ndarray
    weight: float


def indicators(count: int) -> np.ndarray:
    width = min(count, MOST_TOLD_APART)
    return np.eye(width)[np.arange(count) % width] * np.sqrt(0.5)


def feature_groups(values: Sequence[Value]) -> Iterator[FeatureGroup]:
    if len(values) > 1:
        yield FeatureGroup(indicators(len(values)), OTHER_NUMBER if is_ordered(values) else OTHER_CHOICE)
    if is_ordered(values):
        numbers = np.array(values, float)
        position = numbers.argsort().argsort() / (len(values) - 1)
        if 0 < numbers.min() < numbers.max():
            position = (position + np.log(numbers / numbers.min()) / np.log(numbers.max() / numbers.min())) / 2
        yield FeatureGroup(position[:, None] - 0.5, WHOLE_RANGE)
    if 0 < (powers := powers_of_two(values)).sum() < len(values):
        yield FeatureGroup(~powers[:, None] * 1.0, POWER_OF_TWO)


class Encoding:
    def __init__(self, space: Space) -> None:
        self.variants = list(space.variants)
        self._width = 1 + max(map(len, space.variants.values()), default=0)
        # Each numbered entry says what a value is, and where it goes in a code.
        self._entries: list[tuple[str, int, str | None, Value]] = [(name, 0, None, name) for name in self.variants]
        ladder, log_odds, doublings = ([np.zeros(len(self.variants))] for _ in range(3))
        for variant, params in space.variants.items():
            padding: list[tuple[None, list[Value]]] = [(None, [0])] * (self._width - 1 - len(params))
            for place, (name, values) in enumerate([*params.items(), *padding], 1):
                self._entries += [(variant, place, name, value) for value in values]
                ladder.append(len(ladder) - 1 + np.minimum(chances(values).cumsum(), 1))
                log_odds.append(value_log_odds(values))
                doublings.append(block_doublings(name, values))
        self._log_odds, self._doublings = np.concatenate(log_odds), np.concatenate(doublings)
        self._ladder = np.concatenate(ladder)  # The k-th list of values divides the range from k to k + 1.
        self._numbers = {(variant, name, value): n for n, (variant, _, name, value) in enumerate(self._entries) if name}
        self._places = np.array([place for _, place, _, _ in self._entries])
        owners = np.array([variant if name else "" for variant, _, name, _ in self._entries])
        self._owned = [np.flatnonzero(owners == variant) for variant in self.variants]
        self._hashes = np.random.default_rng(0).integers(1 << 63, size=len(self._entries))
        self._blanks = self.draw(np.arange(len(self.variants)), np.random.default_rng(0))
        self._table, self.group_of_feature, self.group_weights = self._feature_table()

    def encode(self, config: Config) -> np.ndarray:
        code = self._blanks[self.variants.index(config.variant)].copy()
        numbers = [self._numbers[config.variant, name, value] for name, value in config.params.items()]
        code[self._places[numbers]] = numbers
        return code

    def decode(self, code: np.ndarray) -> Config:
        entries = [self._entries[number] for number in code.tolist()]
        return Config(self.variants[code[0]], {name: value for _, _, name, value in entries if name})

    def keys(self, codes: np.ndarray) -> np.ndarray:
        """A 64-bit hash of each code."""
        return np.bitwise_xor.reduce(self._hashes[codes], axis=-1)

    def features(self, codes: np.ndarray | list[np.ndarray]) -> np.ndarray:
        codes = np.asarray(codes, int).reshape(-1, self._width)
        features = self._table[codes[:, 0]]
        for place in range(1, self._width):
            features += self._table[codes[:, place]]
        return features

    def log_odds(self, codes: np.ndarray) -> np.ndarray:
        """How promising each code is before anything has been measured."""
        return self._log_odds[codes].sum(axis=1) + block_log_odds(self._doublings[codes].sum(axis=1))

    def draw(self, variants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random code, legal or not, for each of the given variant numbers."""
        lists = variants[:, None] * (self._width - 1) + np.arange(self._width - 1)
        heights = lists + rng.uniform(1e-9, 1 - 1e-9, lists.shape)
        return np.column_stack([variants, np.searchsorted(self._ladder, heights)])

    def neighbours(self, code: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
        """Codes that differ from this one in one parameter at most."""
        numbers = self._owned[code[0]]
        if len(numbers) > most:
            numbers = rng.choice(numbers, most, replace=False)
        codes = np.tile(code, (len(numbers), 1))
        codes[np.arange(len(numbers)), self._places[numbers]] = numbers
        return codes

    def _feature_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Features by value number, such that a code's features are the sum of its rows."""
        members: dict[str, dict[Value, list[int]]] = {}
        for (_, name, value), number in self._numbers.items():
            members.setdefault(name, {}).setdefault(value, []).append(number)
        blocks, weights = [np.eye(len(self._entries), len(self.variants)) * np.sqrt(0.5)], [OTHER_VARIANT]
        for by_value in members.values():
            for group in feature_groups(list(by_value)):
                block = np.zeros((len(self._entries), group.features.shape[1]))
                for numbers, row in zip(by_value.values(), group.features, strict=True):
                    block[numbers] = row
                blocks.append(block)
                weights.append(group.weight)
        widths = [block.shape[1] for block in blocks]
        return np.hstack(blocks), np.repeat(np.arange(len(blocks)), widths), np.array(weights)
