"""Sample calls, drawn with a fixed seed, that stand for those which an exported file may get."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from explorer.codegen.routes import ARCHITECTURES
from explorer.codegen.signatures import SampleCall
from explorer.errors import InputError
from explorer.model.case import Shape
from explorer.model.dtypes import DTYPES
from explorer.model.hardware import T4

_NEARBY = 1.3  # A size differs from the tuned one by this factor at most.
_HUGE_BITS = (23, 26, 29, 30, 31, 32)  # Plans change their index types at sizes that few random shapes reach.


def nearby_samples(tuned: SampleCall, count: int) -> list[SampleCall]:
    """Calls around a tuned one, and that one in a build for the old architecture that nvcc takes by default."""
    rng = random.Random(0)
    shapes = (
        tuple(_rounded(size * _NEARBY ** rng.uniform(-1, 1), rng) for size in tuned.case.shape) for _ in range(count)
    )
    oldest = replace(tuned, hardware=replace(tuned.hardware, arch=ARCHITECTURES[0]))
    return [oldest, *filter(None, (_at(tuned, shape) for shape in shapes))]


def spread_samples(like: SampleCall, count: int, seed: int = 0) -> Iterator[SampleCall]:
    """Shapes of every proportion, small ones more often. Some are empty, unaligned, or on the oldest supported GPU."""
    rng, problem = random.Random(seed), like.signature.problem
    element = min(DTYPES[tensor.dtype(like.case)].size for tensor in problem.tensors.values())
    shapes: list[Shape] = [tuple(shape) for shape in problem.check_shapes if len(shape) == like.signature.rank]
    for axis, bits, others in product(range(like.signature.rank), _HUGE_BITS, (1, 2, 3, 4)):
        for size, before in product((3 << bits, (3 << bits) + 1), (1, others)):
            shapes.append((*[before] * axis, size, *[others] * (like.signature.rank - axis - 1)))
    for _ in range(count):
        most_bits = [rng.choice([0, 3, 6, 10, 13, 16, 20, 24, 34]) for _ in like.case.shape]
        shapes.append(tuple(_rounded(2 ** rng.uniform(bits / 3, bits), rng) for bits in most_bits))
    for shape in dict.fromkeys(shapes):
        origin = rng.choice([*[like] * 8, replace(like, hardware=T4), replace(like, alignment=element)])
        if (sample := _at(origin, shape)) and rng.random() < 0.05:
            sample = _at(origin, tuple(size * rng.randrange(2) for size in shape))
        if sample:
            yield sample


def _at(like: SampleCall, shape: Shape) -> SampleCall | None:
    """Returns None if the problem has no such case, or the GPU has no room for it."""
    signature = like.signature
    try:
        sample = replace(like, case=signature.problem.case(shape, signature.dtype, like.case.options))
        sizes = [each.nbytes(sample.case) for each in signature.problem.tensors.values()]
    except InputError:
        return None
    fits = sum(sizes) <= like.hardware.memory_bytes
    return sample if fits and not any(map(sample.value, signature.refusals.values())) else None


def _rounded(size: float, rng: random.Random) -> int:
    multiple = rng.choice([each for each in (1, 1, 1, 2, 4, 16, 128) if each == 1 or 4 * each <= size])
    return round(size / multiple) * multiple
