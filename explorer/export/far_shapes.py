"""Routes for shapes far from the tuned ones. `explorer.kernel` would compile a config for each such shape, and a file
can hold only a few: those that come closest to its choices on a seeded sample of shapes."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from explorer.export.coverage import Router
from explorer.export.examples import BRIEF_WORK, MOST_WORK, NEARBY, distance
from explorer.export.forms import Example
from explorer.export.routes import Route
from explorer.model.config import Config
from explorer.runtime.choice import Known, choices

_SAMPLE = 600
_MOST_ROUTES = 24
_LEAST_GAIN = 0.004  # in mean likeness, for a route to be worth its build
_LATER_VARIANT = 0.5  # likeness is multiplied by this for each variant that a call would rather have
_PER_DOUBLING = 0.9  # and by this for each doubling of a parameter

Build = tuple[Config, Any]  # a config, and what it is compiled for


def far_routes(
    router: Router, known: Known, examples: Iterable[Example], tuned: Sequence[Example], near: Sequence[Route]
) -> dict[Example, Route]:
    """Sampled shapes, each with the route that calls near it are offered to."""
    wishes = {example: _wishes(router, known, example) for example in islice(_sampled(examples, tuned), _SAMPLE)}
    routes = [route for route in near if route.config not in router.failed]
    reached = {example: _most_alike(routes, example, wished)[0] for example, wished in wishes.items()}
    routes += router.routes(list(_worth_building(router, wishes, reached)))
    return {each: route for each, wished in wishes.items() if (route := _most_alike(routes, each, wished)[1])}


def _worth_building(
    router: Router, wishes: dict[Example, list[Config]], reached: dict[Example, float]
) -> Iterator[tuple[Example, Config]]:
    """Each in turn is the build that adds most to the likeness reached so far."""
    likeness: dict[Build, dict[Example, float]] = defaultdict(dict)
    for config in dict.fromkeys(config for wished in wishes.values() for config in wished):
        for example, wished in wishes.items():
            if (alike := _likeness(config, wished)) > reached[example] and (needs := router.needs(example, config)):
                likeness[config, needs][example] = alike

    def gain(build: Build) -> float:
        return sum(max(alike - reached[example], 0) for example, alike in likeness[build].items())

    for _ in range(_MOST_ROUTES):
        build = max(likeness, key=gain, default=None)
        if build is None or gain(build) < _LEAST_GAIN * len(wishes):
            return
        reached |= {example: max(alike, reached[example]) for example, alike in likeness[build].items()}
        yield next(iter(likeness[build])), build[0]


def _most_alike(routes: Sequence[Route], example: Example, wishes: Sequence[Config]) -> tuple[float, Route | None]:
    ranked = sorted(((_likeness(route.config, wishes), route) for route in routes), key=lambda each: -each[0])
    return next(((alike, route) for alike, route in ranked if alike and route.serves(example)), (0.0, None))


def _sampled(examples: Iterable[Example], tuned: Sequence[Example]) -> Iterator[Example]:
    """Brief calls take about as long with any config, so few are kept. None is so near a tuned case as to take its
    neighbours from it."""
    rng = random.Random(0)
    margin = 2 * tuned[0].form.rank * math.log(NEARBY)
    for example in (each for each in examples if each.hardware == tuned[0].hardware):
        is_kept = 0 < example.work < MOST_WORK and rng.random() < max(example.work / BRIEF_WORK, 0.1)
        if is_kept and all(distance(example, each) > margin for each in tuned):
            yield example


def _wishes(router: Router, known: Known, example: Example) -> list[Config]:
    """What `explorer.kernel` would run, then the other variants' defaults."""
    problem = example.form.problem
    first = [choice.config for choice in islice(choices(problem, example.bound, known), 1)]
    by_variant: dict[str, Config] = {}
    for config in [*first, *problem.space(example.bound).defaults]:
        if router.may_use(example, config):
            by_variant.setdefault(config.variant, config)
    return list(by_variant.values())


def _likeness(config: Config, wishes: Sequence[Config]) -> float:
    """1 for the first wish, and 0 for a variant that is not wished for."""
    for place, wish in enumerate(wishes):
        if wish.variant == config.variant:
            doublings = sum(_doublings(value, config.params.get(name)) for name, value in wish.params.items())
            return _LATER_VARIANT**place * _PER_DOUBLING**doublings
    return 0.0


def _doublings(one: Any, other: Any) -> float:
    are_sizes = type(one) is type(other) is int and min(one, other) > 0
    return abs(math.log2(one / other)) if are_sizes else one != other
