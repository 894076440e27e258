"""Chooses the few routes that serve the shapes which the winners do not.

A config is legal only for some shapes, and a constant may depend on a size, so sample calls show what is missing.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

from explorer.codegen.routes import Route, Router
from explorer.codegen.samples import nearby_samples, spread_samples
from explorer.codegen.signatures import SampleCall
from explorer.codegen.tracing import UNTRACED
from explorer.model.config import Config
from explorer.model.plan import MAX_ALIGNMENT

_SPREAD_SAMPLES, _NEARBY_SAMPLES = 3000, 24
_MOST_GENERAL, _MOST_SPECIAL = 24, 11
_UNSERVED_AT_ONCE, _SAMPLES_PER_DEFAULT = 40, 6  # Configs are compared on this many calls.
_HEAVY_WORK = range(1 << 21, 1 << 38)  # A briefer call takes about as long with any config.
_LEAST_GAIN = 0.003  # A special route must lower the geometric mean of the slowdowns by this much.
_MOST_LOOKED_AT = 200_000


def choose_fallbacks(
    router: Router, winners: Sequence[tuple[SampleCall, Route]]
) -> tuple[list[Route], SampleCall | None]:
    """The routes in the order that a call tries them, and a call that is left unserved although a config is legal."""
    tuned, routes = [sample for sample, _ in winners], [route for _, route in winners]
    nearby = [sample for each in tuned for sample in nearby_samples(each, _NEARBY_SAMPLES)]
    by_options = {tuple(each.case.options.items()): each for each in tuned}
    spread = [sample for each in by_options.values() for sample in spread_samples(each, _SPREAD_SAMPLES)]
    missed = _add_general(router, routes, [*nearby, *spread])
    usual = (each for each in spread if (each.hardware, each.alignment) == (tuned[0].hardware, MAX_ALIGNMENT))
    _add_special(
        router, routes, [each for each in (*_some(nearby, _NEARBY_SAMPLES), *usual) if each.work in _HEAVY_WORK]
    )
    variants = list(router.problem.variants)  # An untuned call tries them in this order too.
    special_first = reversed(routes[len(winners) :])
    return sorted(special_first, key=lambda route: variants.index(route.config.variant)), missed


def _add_general(router: Router, routes: list[Route], samples: list[SampleCall]) -> SampleCall | None:
    """Adds the route that serves most of the unserved calls, however slowly, until none is left."""
    most, missed, looked_at = len(routes) + _MOST_GENERAL, [], count()
    while samples := [each for each in samples if not any(route.serves(each) for route in routes)]:
        few = _some(samples, _UNSERVED_AT_ONCE)
        starts = {each: _usable_configs(router, each, looked_at) for each in few}
        builds = _builds(router, routes, few, (config for each in starts.values() for config in each))
        ranked = sorted(builds, key=lambda each: (-len(each[1]), sum(each[1].values())))
        traced = (_route_for(router, routes, *each) for each in ranked if len(routes) < most)
        if route := next(filter(None, traced), None):
            routes.append(route)
            continue
        # A sweep too would refuse a size that a kernel's `int` cannot hold.
        missed += [each for each in few if starts[each] and max(each.case.shape, default=0) < 1 << 31]
        samples = [] if len(routes) == most else [each for each in samples if each not in starts]
    return next(iter(missed), None)


def _add_special(router: Router, routes: list[Route], samples: list[SampleCall]) -> None:
    """Adds the defaults that do most for the calls whose `prefer`s the other routes fail."""
    by_default: dict[Config, list[SampleCall]] = defaultdict(list)
    for sample in samples:
        space = router.problem.space(sample.bound)
        for config in islice(filter(space.is_legal, space.defaults), 1):
            by_default[config].append(sample)
    # Each default is made for one kind of shape, and no kind may drown out those that the seeded shapes rarely hit.
    samples = [sample for kind in by_default.values() for sample in _some(kind, _SAMPLES_PER_DEFAULT)]
    candidates, most = _builds(router, routes, samples, by_default), len(routes) + _MOST_SPECIAL
    while candidates and len(routes) < most:
        so_far = {
            each: min((_cost(each, route.slowdown(each)) for route in routes if route.serves(each)), default=0)
            for each in samples
        }
        gains = [sum(max(so_far[each] - cost, 0) for each, cost in costs.items()) for _, costs in candidates]
        if max(gains) <= _LEAST_GAIN * len(samples):
            return
        if route := _route_for(router, routes, *candidates.pop(gains.index(max(gains)))):
            routes.append(route)


def _cost(sample: SampleCall, slowdown: float) -> float:
    return math.log(max(slowdown, 1)) if sample.work in _HEAVY_WORK else 0


def _builds(
    router: Router, routes: Sequence[Route], samples: Sequence[SampleCall], configs: Iterable[Config]
) -> list[tuple[Config, dict[SampleCall, float]]]:
    """Each build of these configs and of the routes' own, with its cost for each call that it would serve."""
    found: dict[Hashable, tuple[Config, dict[SampleCall, float]]] = {}
    for config in filter(router.is_trusted, dict.fromkeys([*(route.config for route in routes), *configs])):
        for sample in samples:
            if needs := router.needs(sample, config):
                found.setdefault(needs[0], (config, {}))[1][sample] = _cost(sample, needs[1])
    return list(found.values())


def _route_for(router: Router, routes: Sequence[Route], config: Config, samples: Iterable[SampleCall]) -> Route | None:
    if any(UNTRACED in route.trace.refusals for route in routes if route.config.variant == config.variant):
        return None  # Another trace of that plan would take as long, and serve as little.
    route = router.route(min(samples, key=lambda each: (each.work == 0, each.work)), config)
    return None if route in routes else route


def _usable_configs(router: Router, sample: SampleCall, looked_at: Iterator[int]) -> list[Config]:
    """The defaults that can serve the call, or else the nearest config that can, while the budget for looking lasts."""

    def why_not(config: Config) -> str | None:
        next(looked_at)
        return None if router.is_trusted(config) and router.needs(sample, config) else "it cannot be used"

    space = replace(router.problem.space(sample.bound), why_illegal=why_not)
    defaults = list(filter(space.is_legal, space.defaults))
    return defaults if defaults or next(looked_at) > _MOST_LOOKED_AT else list(islice(space.untuned(), 1))


def _some(samples: list[SampleCall], most: int) -> list[SampleCall]:
    return [samples[index * len(samples) // most] for index in range(most)] if len(samples) > most else samples
