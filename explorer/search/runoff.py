"""Picks the winner. The search's times only say who may compete: they were taken far apart, and the least of many
noisy figures flatters. Heats cut the field on fresh, interleaved timings, and a final with the rivals decides."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from explorer.measure.device import Device
from explorer.model.config import Config
from explorer.model.trial import Outcome, Status

MARGIN = 1.06  # wider than a GPU drifts as it warms up
REPEATABLE = 1.001  # a smaller lead does not last from one run to the next, however tight the intervals
FINALISTS = 4
MOST_IN_HEATS = 512
HEAT_SECONDS = 0.1
FINAL_SECONDS = 0.25
HEAT_ROUNDS = (3, 15)
FINAL_ROUNDS = (7, 101)  # a 95% interval for a median needs six samples
_SAMPLE_OVERHEAD_US = 100  # mostly evicting L2


@dataclass
class RunOff:
    finalists: dict[Config, Outcome] = field(default_factory=dict)  # the winner first
    failed: dict[Config, Outcome] = field(default_factory=dict)
    rivals: dict[str, Outcome] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # rivals, with the reason


def run_off(device: Device, times_us: Mapping[Config, float], default: Config | None = None) -> RunOff:
    """`times_us` holds every config that has been right so far. The default runs too, to show what tuning gained."""
    result = RunOff()
    waiting = dict(sorted(times_us.items(), key=lambda item: item[1]))
    while waiting and not result.finalists:
        survivors = _heats(device, _contenders(waiting), result)
        ranked = [config for config in dict.fromkeys([*survivors, *waiting]) if config not in result.failed]
        leaders: list[Config] = []
        while ranked and not leaders:
            leaders = _verified(device, ranked[:FINALISTS], default if default in waiting else None, result)
            ranked = [config for config in ranked[FINALISTS:] if config not in result.failed]
        if leaders:
            with_default = [default] if default in waiting and default not in (*result.failed, *leaders) else []
            _final(device, leaders + with_default, result)
        waiting = {config: time_us for config, time_us in waiting.items() if config not in result.failed}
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


def _heats(device: Device, entrants: list[Config], result: RunOff) -> list[Config]:
    """All that survive, best first. The fastest third of each heat goes on to the next."""
    dropped: list[Config] = []
    while len(entrants) > FINALISTS:
        outcomes = dict(zip(entrants, device.race(entrants, HEAT_SECONDS, *HEAT_ROUNDS), strict=True))
        ranked = list(_rank(outcomes, result))
        kept = max(FINALISTS, len(ranked) // 3)
        entrants, dropped = ranked[:kept], ranked[kept:] + dropped
    return entrants + dropped


def _verified(device: Device, leaders: list[Config], default: Config | None, result: RunOff) -> list[Config]:
    also = [default] if default and default not in (*leaders, *result.failed) else []
    verdicts = device.verify(leaders + also)
    result.failed |= {config: outcome for config, outcome in verdicts.items() if not outcome.status.is_right}
    return [config for config in leaders if config not in result.failed]


def _final(device: Device, finalists: list[Config], result: RunOff) -> None:
    checked = device.rivals()
    result.left_out = {name: reason for name, reason in checked.items() if isinstance(reason, str)}
    result.rivals = {name: outcome for name, outcome in checked.items() if isinstance(outcome, Outcome)}
    timed = [name for name, outcome in result.rivals.items() if outcome.status in (Status.OK, Status.WRONG)]
    outcomes = device.race([*finalists, *timed], FINAL_SECONDS, *FINAL_ROUNDS)
    result.finalists = _rank(dict(zip(finalists, outcomes, strict=False)), result)
    for name, outcome in zip(timed, outcomes[len(finalists) :], strict=True):
        verdict = result.rivals[name]  # one that disagrees with the reference keeps its flag
        is_flagged = verdict.status == Status.WRONG
        result.rivals[name] = (
            replace(outcome, status=verdict.status, message=verdict.message) if is_flagged else outcome
        )


def _rank(outcomes: dict[Config, Outcome], result: RunOff) -> dict[Config, Outcome]:
    result.failed |= {config: outcome for config, outcome in outcomes.items() if not outcome.status.is_right}
    right = ((config, outcome) for config, outcome in outcomes.items() if outcome.status.is_right)
    return dict(sorted(right, key=lambda item: item[1].time_us or 0.0))
