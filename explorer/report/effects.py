"""Finds what a wrong value of each parameter costs in the leading variant.

A value's cost is how far its best trial is behind the fastest one. That is a measured figure, and the heat map shows
the same. But a value that was only tried beside bad values of other parameters looks costly too, and so does noise. So
a regression on the logarithm of the time decides which values are to blame."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
from scipy.special import fdtrc

from explorer.model.config import Config, Value
from explorer.results.history import Timed

MIN_CONFIGS = 12
MIN_PER_PAIR = 3
SIGNIFICANCE = 0.001  # This is strict because a timer's noise has a longer tail than the F-test assumes.
FURTHER_SIGNIFICANCE = 0.02  # Once one parameter has shown that the times are no mere noise, others need only this.
NEAR = 1.01  # Two runs of one config can differ by this much.
MAX_FITTED = 2000
MAX_LEVELS = 16
MAX_HEAT_VALUES = 12
ROOMY_COLUMNS = 5  # A phone fits no more, so a parameter with more values goes down the side.


class Effects:
    def __init__(self, trials: list[Timed], leader: Config) -> None:
        """The trials are those of the leader's variant, fastest first."""
        self.leader, self.trials, self.best_us = leader, trials, trials[0].time_us
        self._params = [trial.row.config.params for trial in trials]
        self.counts = {name: Counter(params[name] for params in self._params) for name in self._params[0]}
        self.varied = [name for name, counts in self.counts.items() if len(counts) > 1]
        self.has_enough = len(trials) >= max(MIN_CONFIGS, 2 * len(self.varied))
        # Each parameter that mattered has the best trial of its costliest value here, and the strongest comes first.
        self.costliest: dict[str, Timed] = {}
        # Two parameters may cost far more together than any does alone. The trial is their costliest pair of values'.
        self.interaction: tuple[str, str, Timed] | None = None
        if self.has_enough:
            self._fit()

    def best_trials(self, name: str) -> dict[Value, Timed]:
        """Gives the best trial with each value of a parameter, fastest first."""
        return {value: trial for (value, _), trial in self.cells(name, name).items()}

    def cells(self, one: str, other: str) -> dict[tuple[Value, Value], Timed]:
        """Gives the best trial with each pair of values, fastest first."""
        best: dict[tuple[Value, Value], Timed] = {}
        for params, trial in zip(self._params, self.trials, strict=True):
            best.setdefault((params[one], params[other]), trial)
        return best

    def doubtful(self, name: str) -> list[Value]:
        """These values look costlier than the page says, but noise or other parameters may be the cause."""
        blamed_us = self.costliest[name].time_us if name in self.costliest else self.best_us * NEAR
        return [value for value, trial in self.best_trials(name).items() if trial.time_us > blamed_us]

    @property
    def heat_axes(self) -> list[str]:
        """Gives the parameter across the top, then the one down the side, or none where the choice would be luck."""
        named = self.interaction[:2] if self.interaction else list(self.costliest)
        axes = list(dict.fromkeys([*named, *self.varied]))[:2] if named or len(self.varied) <= 2 else []
        return sorted(axes, key=lambda name: max(len(self.counts[name]), ROOMY_COLUMNS))

    def heat_values(self, name: str) -> list[Value]:
        """Of many values, the heat map keeps the best ones and those that the sentences name."""
        named = [self.costliest.get(name), self.interaction[2] if self.interaction else None]
        values = [self.leader.params[name], *(trial.row.config.params[name] for trial in named if trial)]
        return in_order(list(dict.fromkeys([*values, *self.best_trials(name)]))[:MAX_HEAT_VALUES])

    def _fit(self) -> None:
        step = len(self.trials) // MAX_FITTED + 1
        logs = np.log([trial.time_us / self.best_us for trial in self.trials[::step]])
        # The tests see capped times, so that a few very slow configs neither drown an effect nor pass for one.
        capped = np.minimum(logs, max(1.5 * np.quantile(logs, 0.8), math.log(NEAR)))
        level_of = _levels({name: self.counts[name] for name in self.varied}, len(logs) // 2)
        levels = {
            name: np.array([of[params[name]] for params in self._params[::step]]) for name, of in level_of.items()
        }
        terms, residuals = _significant_terms(levels, logs, capped)
        self.varied.sort(key=lambda name: name not in terms)  # The heat map fills a spare axis with the first.
        scatter, costliest = 2 * np.median(abs(residuals[:, 0])), {}
        for name, term in terms.items():
            best, own = self.best_trials(name), self.leader.params[name]
            for value, trial in best.items() if own in best else ():
                cost = math.log(trial.time_us / best[own].time_us)
                fitted = term[level_of[name][value]] - term[level_of[name][own]]
                # The value must explain half of its cost, even allowing for the error of a term from few trials.
                if cost >= math.log(NEAR) and fitted - scatter / math.sqrt(self.counts[name][value]) >= cost / 2:
                    costliest[name] = trial
        self.costliest = dict(sorted(costliest.items(), key=lambda item: -item[1].time_us))
        interactions = self._interactions(levels, residuals[:, 1])
        self.interaction = max(interactions, key=lambda each: each[2].time_us, default=None)

    def _interactions(self, levels: dict[str, np.ndarray], residuals: np.ndarray) -> Iterator[tuple[str, str, Timed]]:
        pairs, error = list(itertools.combinations(levels, 2)), residuals @ residuals
        for one, other in pairs:
            _, cell, sizes = np.unique(
                levels[one] * MAX_LEVELS + levels[other], return_inverse=True, return_counts=True
            )
            left = error - (np.bincount(cell, residuals) ** 2 / sizes).sum()
            if _p_value(error, len(cell) - 1, left, len(cell) - len(sizes)) < SIGNIFICANCE / len(pairs):
                tries = Counter((params[one], params[other]) for params in self._params)
                together = [trial for pair, trial in self.cells(one, other).items() if tries[pair] >= MIN_PER_PAIR]
                alone = [*self.best_trials(one).values(), *self.best_trials(other).values(), *self.costliest.values()]
                most_alone = max(NEAR, *(trial.time_us / self.best_us for trial in alone))
                if together and together[-1].time_us / self.best_us > most_alone**3:
                    yield one, other, together[-1]


def in_order(values: Collection[Value]) -> list[Value]:
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _levels(values: dict[str, Counter[Value]], most_terms: int) -> dict[str, dict[Value, int]]:
    """Neighbouring values share a level where there are too few configs for each to have a term of its own."""
    fitting = (n for n in range(MAX_LEVELS, 2, -1) if sum(min(n, len(v)) - 1 for v in values.values()) <= most_terms)
    most = next(fitting, 2)
    return {
        name: {value: rank * min(most, len(each)) // len(each) for rank, value in enumerate(in_order(each))}
        for name, each in values.items()
    }


def _significant_terms(
    levels: dict[str, np.ndarray], logs: np.ndarray, capped: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Fits a term for each level of each parameter, and drops the weakest parameter until all pass an F-test on
    `capped`. It returns the remaining parameters' terms for `logs`, and the residuals of both."""
    blocks = [np.eye(each.max() + 1)[each] for each in levels.values()]
    owners = np.repeat(np.arange(-1, len(blocks)), [1, *(block.shape[1] for block in blocks)])
    design = np.column_stack([np.ones(len(logs)), *blocks])
    gram, moments = design.T @ design, design.T @ np.column_stack([logs, capped])

    def fit(kept: set[int]) -> tuple[np.ndarray, tuple[float, int]]:
        used, weights = np.isin(owners, [-1, *kept]), np.zeros_like(moments)
        weights[used], _, rank, _ = np.linalg.lstsq(gram[used][:, used], moments[used], rcond=1e-10)
        return weights, (capped @ capped - weights[:, 1] @ moments[:, 1], len(logs) - int(rank))

    kept = set(range(len(blocks)))
    while True:
        weights, with_all = fit(kept)
        p_values = {each: _p_value(*fit(kept - {each})[1], *with_all) for each in kept}
        adjusted = [p_value * len(blocks) for p_value in p_values.values()]
        if not kept or (min(adjusted) < SIGNIFICANCE and max(adjusted) < FURTHER_SIGNIFICANCE):
            terms = {name: weights[owners == index, 0] for index, name in enumerate(levels) if index in kept}
            return terms, np.column_stack([logs, capped]) - design @ weights
        kept.remove(max(p_values, key=p_values.__getitem__))


def _p_value(error_before: float, freedom_before: int, error: float, freedom: int) -> float:
    """The F-test gives the chance that added terms lower the squared error this much by luck."""
    spent, gain, error = freedom_before - freedom, error_before - error, max(error, 1e-8)
    return float(fdtrc(spent, freedom, gain / spent / (error / freedom))) if min(spent, freedom, gain) > 0 else 1.0
