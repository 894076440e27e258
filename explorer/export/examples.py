"""Seeded shapes that stand for the calls which a file may get."""

import math
import random
from collections.abc import Iterator

from explorer.export.forms import Example
from explorer.model.case import Shape
from explorer.model.hardware import T4

NEARBY = 1.3  # each size within this factor of the tuned one
BRIEF_WORK, MOST_WORK = 1 << 23, 1 << 38  # about a launch's time, and more than calls ask for
_NEARBY_SHAPES = 200
_OTHER_SHAPES = 3000


def nearby_examples(tuned: Example) -> list[Example]:
    """The nearest first."""
    rng = random.Random(0)
    shapes = {
        tuple(
            _rounded(size * NEARBY ** rng.uniform(-1, 1), rng) if rng.random() < 0.8 else size
            for size in tuned.case.shape
        )
        for _ in range(_NEARBY_SHAPES)
    }
    examples = filter(None, (tuned.form.at(shape, tuned) for shape in sorted(shapes)))
    return sorted(examples, key=lambda each: distance(each, tuned))


def other_examples(like: Example, seed: int = 0, count: int = _OTHER_SHAPES) -> Iterator[Example]:
    """Shapes of every proportion, small ones more often, on the tuned GPU and on the oldest one that is supported."""
    rng, form = random.Random(seed), like.form
    shapes: list[Shape] = [tuple(shape) for shape in form.problem.check_shapes if len(shape) == form.rank]
    for _ in range(count):
        most_bits = [rng.choice([0, 3, 6, 10, 13, 16, 20, 24, 34]) for _ in range(form.rank)]
        sizes = (_rounded(2 ** rng.uniform(bits / 3, bits), rng) for bits in most_bits)
        shapes.append(tuple(size * (rng.random() > 0.01) for size in sizes))
    return filter(None, (form.at(shape, like, T4 if rng.random() < 0.2 else None) for shape in dict.fromkeys(shapes)))


def distance(one: Example, other: Example) -> float:
    """As `offer` in choice.h measures it."""
    return sum(abs(math.log((a + 1) / (b + 1))) for a, b in zip(one.place, other.place, strict=True))


def _rounded(size: float, rng: random.Random) -> int:
    multiple = rng.choice([each for each in (1, 1, 1, 2, 4, 16, 128) if each == 1 or 4 * each <= size])
    return round(size / multiple) * multiple
