"""Picks the winner. The search's times only say who may compete: they were taken far apart, and the least of many noisy
times is too low. Heats cut the field on fresh, interleaved timings, and a final with the rivals decides.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from explorer.measure.device import Device
from explorer.model.config import Config
from explorer.model.goal import BURST, Goal
from explorer.model.trial import Outcome, Status

MARGIN = 1.06  # This is wider than a GPU drifts as it warms up.
REPEATABLE = 1.001  # A smaller lead does not last from one run to the next, however tight the intervals.
FINALISTS = 4
# A sustained sample takes a third of a second, so a heat has few configs.
SUSTAINED_HEAT = 10
SUSTAINED_SAMPLES = 6
ENERGY_MARGIN = 1.25  # A config that is this much slower would need a fifth less power to win.
MOST_IN_HEATS = 512
HEAT_SECONDS = 0.1
FINAL_SECONDS = 0.25
HEAT_ROUNDS = (3, 15)
FINAL_ROUNDS = (7, 101)  # A 95% interval for a median needs six samples.
_SAMPLE_OVERHEAD_US = 100  # Most of this is the L2 flush.


@dataclass
class RunOff:
    finalists: dict[Config, Outcome] = field(default_factory=dict)  # The winner comes first.
    failed: dict[Config, Outcome] = field(default_factory=dict)
    rivals: dict[str, Outcome] = field(default_factory=dict)
    heat: dict[Config, Outcome] = field(default_factory=dict)  # Only a sustained run-off keeps it.
    goal: Goal = BURST


def run_off(
    device: Device, times_us: Mapping[Config, float], default: Config | None = None, goal: Goal = BURST
) -> RunOff:
    """`times_us` holds every config that has been right so far. The default runs too, to show what tuning gained."""
    result = RunOff(goal=goal)
    waiting = dict(sorted(times_us.items(), key=lambda item: item[1]))
    while waiting and not result.finalists:
        survivors = (_sustained_heats if goal.is_sustained else _heats)(device, waiting, result)
        leaders = _verified(device, list(dict.fromkeys([*survivors, *waiting])), default, result)
        if leaders:
            with_default = [default] if default in waiting and default not in (*result.failed, *leaders) else []
            _final(device, leaders + with_default, result)
        waiting = {config: time_us for config, time_us in waiting.items() if config not in result.failed}
        # A leader that failed after its timing may have kept a sound config out of the heats.
        if not result.failed.keys().isdisjoint(leaders) and len(waiting) > len(result.finalists):
            result.finalists = {}
    if not result.finalists and device.has_against:  # The user's files are timed even if no config is right.
        _final(device, [], result)
    return result


def median_interval(samples: list[float]) -> tuple[float, float]:
    """The 95% interval of the median, from order statistics, which assume nothing of the noise."""
    ordered, count = sorted(samples), len(samples)
    outside = chance = 0
    while (chance := chance + math.comb(count, outside)) <= 2**count // 40:
        outside += 1
    skipped = max(outside - 1, 0)
    return ordered[skipped], ordered[-1 - skipped]


def is_tie(winner: list[float], other: list[float]) -> bool:
    return median_interval(other)[0] <= median_interval(winner)[1] * REPEATABLE


def _contenders(ranked: dict[Config, float]) -> list[Config]:
    best_us = next(iter(ranked.values()))
    affordable = int(3 * HEAT_SECONDS * 1e6 / (HEAT_ROUNDS[0] * (best_us + _SAMPLE_OVERHEAD_US)))
    close = [config for config, time_us in ranked.items() if time_us <= MARGIN * best_us]
    return close[: min(MOST_IN_HEATS, max(affordable, 2 * FINALISTS))]


def _heats(device: Device, times_us: dict[Config, float], result: RunOff) -> list[Config]:
    """All that survive, best first. The fastest third of each heat goes on to the next."""
    entrants, dropped = _contenders(times_us), list[Config]()
    while len(entrants) > FINALISTS:
        outcomes = dict(zip(entrants, device.race(entrants, HEAT_SECONDS, *HEAT_ROUNDS), strict=True))
        ranked = list(_rank(outcomes, result))
        kept = max(FINALISTS, len(ranked) // 3)
        entrants, dropped = ranked[:kept], ranked[kept:] + dropped
    return entrants + dropped


def _sustained_heats(device: Device, times_us: dict[Config, float], result: RunOff) -> list[Config]:
    """The search measured no energy. So for that, half of the first heat is spread over the somewhat slower configs,
    and a second heat has the leader's nearest neighbours."""
    is_energy = result.goal.is_energy
    limit_us = min(times_us.values()) * (ENERGY_MARGIN if is_energy else MARGIN)
    close = [config for config, time_us in times_us.items() if time_us <= limit_us]
    if len(close) <= FINALISTS:
        return close

    def run(entrants: list[Config]) -> None:
        outcomes = device.race(entrants, HEAT_SECONDS, 1, 1) if entrants else []
        result.heat = _rank(result.heat | dict(zip(entrants, outcomes, strict=True)), result)

    def distance(config: Config) -> tuple[int, float]:
        changes = len(config.params.items() ^ leader.params.items()) + (config.variant != leader.variant)
        return changes, abs(times_us[config] - times_us[leader])

    result.heat, half = {}, SUSTAINED_HEAT // 2
    others = close[half:]
    spread = [others[len(others) * place // half] for place in range(half) if others] if is_energy else others[:half]
    run(list(dict.fromkeys(close[:half] + spread)))
    if is_energy and result.heat:
        leader = next(iter(result.heat))
        run(sorted((each for each in close if each not in (*result.heat, *result.failed)), key=distance)[:FINALISTS])
    return list(result.heat)


def _verified(device: Device, ranked: list[Config], default: Config | None, result: RunOff) -> list[Config]:
    """The first few that pass on every input set. The default is checked with them."""
    passed: set[Config] = set()
    while True:
        leaders = [config for config in ranked if config not in result.failed][:FINALISTS]
        also = [default] if default in ranked and default not in (*leaders, *result.failed) else []
        if not (unchecked := [config for config in leaders + also if config not in passed]):
            return leaders
        passed.update(_rank(device.verify(unchecked), result))


def _final(device: Device, finalists: list[Config], result: RunOff) -> None:
    result.rivals = device.rivals()
    timed = [name for name, outcome in result.rivals.items() if outcome.status in (Status.OK, Status.WRONG)]
    rounds = (SUSTAINED_SAMPLES, SUSTAINED_SAMPLES) if result.goal.is_sustained else FINAL_ROUNDS
    outcomes = device.race([*finalists, *timed], FINAL_SECONDS, *rounds, recheck=True)
    result.finalists = _rank(dict(zip(finalists, outcomes, strict=False)), result)
    for name, outcome in zip(timed, outcomes[len(finalists) :], strict=True):
        verdict = result.rivals[name]
        if verdict.status is Status.WRONG:  # It keeps its flag beside its time.
            outcome = replace(outcome, status=verdict.status, message=verdict.message)
        result.rivals[name] = outcome


def _rank(outcomes: dict[Config, Outcome], result: RunOff) -> dict[Config, Outcome]:
    result.failed |= {
        config: replace(each, samples_us=[], samples_mj=[])
        for config, each in outcomes.items()
        if not each.status.is_right
    }
    right = ((config, outcome) for config, outcome in outcomes.items() if outcome.status.is_right)
    return dict(sorted(right, key=lambda item: result.goal.cost(item[1])))
