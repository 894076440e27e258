"""Where a search starts: the configs that did well on the nearest cases."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from explorer.model.config import Config
from explorer.model.space import Space
from explorer.model.trial import Phase
from explorer.results.failures import Failures
from explorer.results.index import Best, was_wrong
from explorer.results.schema import IS_RIGHT, places_by_case, to_rows

NEAREST_CASES = 6
MOST_CASES = 8 * NEAREST_CASES  # This many are looked at, to find the nearest that have a legal config.
LEADERS_PER_CASE = 48
MOST_HINTS = 16
REPAIR_LIMIT = 300  # This many combinations are tried for a legal config near a winner that is illegal here.
HALVING_LOSS = 0.02  # A config this much slower than its case's best has half the vote.

# A leaderboard holds a case's best config, and the variant, parameters and time of each of its fastest configs.
Leaderboard = tuple[Best, Sequence[tuple[str, str, float]]]


def leaderboard_of(best: Best) -> Leaderboard:
    return best, [(best.variant, best.config.params_json, 1.0)]


def leaderboards_in(trials: pa.Table) -> list[Leaderboard]:
    """Each case that has a right config gets one, whichever source, driver or compiler it was timed with."""
    is_config = pc.field("phase").isin([Phase.SEARCH.value, Phase.RUNOFF.value])
    ranked = trials.filter(IS_RIGHT & is_config & (pc.field("time_us") > 0)).sort_by("time_us")
    places = [each[:LEADERS_PER_CASE] for each in places_by_case(ranked)]
    taken = ranked.select(["variant", "params", "time_us"]).take(pa.array(chain(*places), pa.int64()))
    leaders = zip(*taken.to_pydict().values(), strict=True)
    firsts = to_rows(ranked.take(pa.array((each[0] for each in places), pa.int64())))
    return [(Best.of_row(row), [*islice(leaders, len(each))]) for row, each in zip(firsts, places, strict=True)]


def without_failures(leaderboards: Iterable[Leaderboard], failures: Iterable[Failures]) -> list[Leaderboard]:
    """Leaves out the configs that were wrong at any shape."""
    if not (failures := [each for each in failures if each.wrong]):
        return list(leaderboards)
    kept = (
        (best, [each for each in leaders if not was_wrong(best, Config(each[0], json.loads(each[1])), failures)])
        for best, leaders in leaderboards
    )
    return [(best, leaders) for best, leaders in kept if leaders]


def hints(space: Space, leaderboards: Iterable[Leaderboard], distance: Callable[[Best], float]) -> list[Config]:
    """Legal configs, the most promising first. Each near case votes for its leaders, and a nearer one counts more."""
    gaps = [(gap, leaders) for best, leaders in leaderboards if (gap := distance(best)) < math.inf]
    votes: dict[Config, float] = defaultdict(float)
    voters = 0
    for gap, leaders in sorted(gaps, key=lambda each: each[0])[:MOST_CASES]:
        own = _votes(space, leaders)
        for config, vote in own.items():
            votes[config] += vote / (0.25 + gap) ** 2
        if (voters := voters + bool(own)) == NEAREST_CASES:
            break
    return sorted(votes, key=lambda config: -votes[config])[:MOST_HINTS]


def with_default(hinted: list[Config], default: Config | None) -> list[Config]:
    """The default goes second, so that even a short search shows what tuning gained."""
    return [*hinted[:1], *filter(None, [default]), *hinted[1:]]


def untried_values(space: Space, tried: Collection[Config], leaders: Iterable[Config]) -> list[Config]:
    """For a resumed search whose space has grown: a legal config for each variant and value that no trial has had,
    as like a leader as can be. `leaders` are best first."""
    seen = {(config.variant, *setting) for config in tried for setting in config.params.items()}
    bests: dict[str, Config] = {}
    for config in leaders:
        bests.setdefault(config.variant, config)
    changed = (
        best.replace(name, value)
        for variant, best in bests.items()
        for name, values in space.variants[variant].items()
        for value in values
        if (variant, name, value) not in seen
    )
    variants = {config.variant for config in tried}
    return [*(each for each in space.untuned() if each.variant not in variants), *filter(space.is_legal, changed)]


def _votes(space: Space, leaders: Sequence[tuple[str, str, float]]) -> dict[Config, float]:
    times_us: dict[Config, float] = {}
    for variant, params, time_us in leaders:
        times_us.setdefault(space.respelt(Config(variant, json.loads(params))), time_us)
    winner, best_us = next(iter(times_us.items()))
    usable = {config: us for config, us in times_us.items() if space.spans(config) and space.is_legal(config)}
    if not usable and space.spans(winner) and (repaired := space.nearest_legal(winner, REPAIR_LIMIT)):
        usable = {repaired: best_us * (1 + HALVING_LOSS)}
    return {config: 1 / (1 + (time_us / best_us - 1) / HALVING_LOSS) for config, time_us in usable.items()}
