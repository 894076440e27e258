"""Adds routes until calls of other shapes are served too. A config is legal only for some shapes, and a constant may
depend on a size, so what is missing is found by trying seeded shapes."""

import math
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from explorer.backends.cuda.nvrtc import Nvrtc
from explorer.backends.cuda.unit import Unit
from explorer.build.pool import CompilePool
from explorer.errors import InputError
from explorer.export.examples import BRIEF_WORK, MOST_WORK, nearby_examples
from explorer.export.forms import Example
from explorer.export.routes import Route, is_plain, specialisation, trace_route, unit_of
from explorer.model.config import Config
from explorer.model.plan import IGNORING_PREFERENCES, ignoring_preferences
from explorer.model.trial import TrialFailure

_MOST_NEARBY_ROUTES = 8
_MOST_SUITED_FALLBACKS = 14
_MOST_LAST_RESORTS = 24
_SAMPLE = 40  # of the unserved shapes, for judging how many a config would serve
_MOST_LOOKED_AT = 200_000


@dataclass
class Router:
    """Makes the routes of one file."""

    plain_only: bool
    failed: Collection[Config]  # somewhere in a sweep, so nothing vouches for them at other shapes
    like: Unit | None = None  # the first route's: one compiler command builds the whole file
    _made: dict[Any, Route | None] = field(default_factory=dict)
    _winners: list[Config] = field(default_factory=list)
    _looked_at: int = 0

    def route(self, example: Example, config: Config) -> Route | None:
        needs = self.needs(example, config)
        if needs is None:
            return None
        key = (example.form, config, needs, IGNORING_PREFERENCES.get())
        if key not in self._made or ((known := self._made[key]) and not known.serves(example)):
            self._made[key] = self._trace(example, config)
        return self._made[key]

    def routes(self, wanted: Sequence[tuple[Example, Config]]) -> list[Route]:
        """Their compiles come first, on every core, and leave the binaries in the cache."""
        if wanted:
            with closing(CompilePool(Nvrtc())) as pool:
                wait([pool.submit(unit_of(*each)) for each in wanted])
        return list(filter(None, (self.route(*each) for each in wanted)))

    def needs(self, example: Example, config: Config) -> Any:
        """What the config must be compiled for to serve the example, or None if it cannot."""
        problem = example.form.problem
        try:
            plan = problem.plan(example.bound, config)
        except InputError:
            return None
        return None if self.plain_only and not is_plain(plan) else specialisation(problem, config, plan)

    def _trace(self, example: Example, config: Config) -> Route | None:
        unit = unit_of(example, config)
        if self.like and build_flags(unit) != build_flags(self.like):
            return None
        try:
            route = trace_route(example, config, self.plain_only)
        except TrialFailure:
            return None
        self.like = self.like or unit
        return route

    def nearby_routes(self, tuned: Example, first: Route, measured: Sequence[Config]) -> list[Route]:
        """`first`, then the fastest of the measured configs that serve the shapes around its own."""
        routes = [first]
        self._winners.append(first.config)
        others = [config for config in measured if config not in self.failed]
        nearby = nearby_examples(tuned)
        for configs in ([first.config], others):
            for example in nearby:
                if len(routes) <= _MOST_NEARBY_ROUTES and not any(route.serves(example) for route in routes):
                    routes += islice(filter(None, (self.route(example, config) for config in configs)), 1)
        return sorted(routes, key=lambda route: measured.index(route.config))

    def fallbacks(
        self, near: Sequence[Example], far: Sequence[Example], routes: Sequence[Route]
    ) -> tuple[list[Route], list[Example]]:
        """Few routes that serve the examples that these do not, and the examples left that some config is legal for.
        The first ones suit the shapes where speed matters, and the last resorts are only right."""
        examples, weighty = [*near, *far], [each for each in far if BRIEF_WORK / 8 < each.work < MOST_WORK]
        weighty.sort(key=lambda each: -each.work)  # a poor config costs most there
        suited = self._cover(_unserved([*near, *weighty], routes), _MOST_SUITED_FALLBACKS)
        unserved = _unserved(examples, [*routes, *suited])
        with ignoring_preferences():
            # Also for served examples, since the other routes leave gaps that no example fell into.
            last_resorts = self._cover([*unserved, *examples[::5]], _MOST_LAST_RESORTS)
        unserved = _unserved(unserved, last_resorts)
        # A sweep too would refuse a size that a kernel's `int` cannot hold.
        ordinary = [example for example in unserved if max(example.case.shape, default=0) < 1 << 31]
        return suited + last_resorts, [example for example in ordinary[:_SAMPLE] if self._starts(example)]

    def _cover(self, unserved: list[Example], most: int) -> list[Route]:
        added: list[Route] = []
        while unserved and len(added) < most:
            example, sample = unserved[0], unserved[:: math.ceil(len(unserved) / _SAMPLE)]
            configs = self._by_reach(self._starts(example), sample)
            if route := next(filter(None, (self.route(example, config) for config in configs)), None):
                added.append(route)
                unserved = _unserved(unserved, [route])
            else:
                unserved = unserved[1:]
        return added

    def _starts(self, example: Example) -> list[Config]:
        """The usable winners and defaults, or else the nearest usable config, while the budget for looking lasts."""

        def why_not(config: Config) -> str | None:
            self._looked_at += 1
            return None if self.may_use(example, config) else "it cannot be used"

        space = example.form.problem.space(example.bound)
        defaults = [config for config in (*self._winners, *space.defaults) if self.may_use(example, config)]
        if defaults or self._looked_at > _MOST_LOOKED_AT:
            return defaults
        return list(islice(replace(space, why_illegal=why_not).untuned(), 1))

    def may_use(self, example: Example, config: Config) -> bool:
        return config not in self.failed and self.needs(example, config) is not None

    def _by_reach(self, starts: list[Config], sample: list[Example]) -> list[Config]:
        """Configs for the first example, led by the one that serves most of the rest with the same compiled code."""
        example = sample[0]
        reaches: dict[Config, int] = {}
        space = example.form.problem.space(example.bound)

        def reach(config: Config) -> int:
            if config not in reaches:
                needs = config not in self.failed and self.needs(example, config)
                reaches[config] = sum(self.needs(each, config) == needs for each in sample) if needs else 0
            return reaches[config]

        configs = sorted(starts, key=reach, reverse=True)
        # Once a variant has failed, its legal configs are not all right, and only its default is trusted untried.
        while configs and not any(config.variant == configs[0].variant for config in self.failed):
            wider = max(space.neighbours(configs[0]), key=reach, default=configs[0])
            if reach(wider) <= reach(configs[0]):
                break
            configs.insert(0, wider)
        return configs


def _unserved(examples: Iterable[Example], routes: Sequence[Route]) -> list[Example]:
    return [example for example in examples if not any(route.serves(example) for route in routes)]


def build_flags(unit: Unit) -> list[str]:
    """Without the macros, which an export defines around each kernel."""
    return [flag for flag in unit.flags if not flag.startswith("-D")]
