"""Finds which of a variant's parameters decide its speed, and how the two strongest interact."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from explorer.model.config import Config, Value
from explorer.results.history import History, Timed

MIN_CONFIGS = 12
MIN_CONFIGS_PER_PARAMETER = 2
MIN_EXPLAINED = 0.3  # A forest that explains less of the out-of-bag variance ranks mostly by luck.
MIN_SPREAD = 1.02  # Configs closer than this differ by little more than the timer's noise.
MAX_FITTED = 2000
MAX_HEAT_VALUES = 12
ROOMY_COLUMNS = 5  # A phone fits no more, so a parameter with more values goes down the side.


@dataclass(frozen=True)
class HeatMap:
    across: str
    down: str | None  # None where only one parameter varies
    columns: list[Value]
    rows: list[Value | None]
    cells: dict[tuple[Value | None, Value], float]  # (row, column) -> the best time with those two values
    marked: tuple[Value | None, Value]  # the cell of the variant's leading config


@dataclass(frozen=True)
class Importance:
    trials: list[Timed]  # fastest first
    shares: dict[str, float]  # largest first; they sum to 1
    explained: float
    leading: Config  # the run-off's winner if it is of this variant, else the fastest trial
    has_winner: bool

    @property
    def variant(self) -> str:
        return self.leading.variant

    def best_by_value(self, name: str) -> dict[Value, float]:
        """The best time with each value of a parameter, fastest first."""
        best: dict[Value, float] = {}
        for trial in self.trials:
            best.setdefault(trial.row.config.params[name], trial.time_us)
        return best

    @property
    def heat_map(self) -> HeatMap:
        across, down = [*self.shares, None][:2]
        assert across is not None
        if down and len(self.best_by_value(across)) > max(ROOMY_COLUMNS, len(self.best_by_value(down))):
            across, down = down, across

        def cell(config: Config) -> tuple[Value | None, Value]:
            return config.params[down] if down else None, config.params[across]

        cells = {cell(trial.row.config): trial.time_us for trial in reversed(self.trials)}
        rows: list[Value | None] = [*self._best_values(down)] if down else [None]
        return HeatMap(across, down, self._best_values(across), rows, cells, cell(self.leading))

    def _best_values(self, name: str) -> list[Value]:
        return sorted(list(self.best_by_value(name))[:MAX_HEAT_VALUES], key=_numbers_first)


def importance(history: History) -> Importance | None:
    """Describes the leader's variant, or else the fastest one whose trials are enough to tell."""
    leading = history.leader.variant if history.leader else None
    variants = sorted(history.by_variant, key=lambda variant: variant != leading)
    winner = history.standing.winner.config if history.standing else None
    return next(filter(None, (_fit(history.by_variant[variant], winner) for variant in variants)), None)


def _fit(trials: list[Timed], winner: Config | None) -> Importance | None:
    trials = [trial for trial in trials if trial.row.config.params.keys() == trials[0].row.config.params.keys()]
    fitted = trials[:: len(trials) // MAX_FITTED + 1]
    columns = {name: [trial.row.config.params[name] for trial in fitted] for name in trials[0].row.config.params}
    varied = {name: values for name, values in columns.items() if len(set(values)) > 1}
    too_few = len(trials) < max(MIN_CONFIGS, MIN_CONFIGS_PER_PARAMETER * len(varied))
    if too_few or not varied or trials[-1].time_us < trials[0].time_us * MIN_SPREAD:
        return None
    # The forest fits speeds, since one config that is 1,000 times slower must not decide the ranking.
    speeds = np.array([trials[0].time_us / trial.time_us for trial in fitted])
    ranks = np.column_stack([_ranks(values) for values in varied.values()])
    forest = ExtraTreesRegressor(n_estimators=40, bootstrap=True, oob_score=True, random_state=0)
    forest.fit(ranks, speeds)
    if forest.oob_score_ < MIN_EXPLAINED:
        return None
    shares = sorted(zip(varied, map(float, _shares(forest, ranks, speeds)), strict=True), key=lambda pair: -pair[1])
    leading = next((trial.row.config for trial in trials if trial.row.config == winner), trials[0].row.config)
    return Importance(trials, dict(shares), float(forest.oob_score_), leading, leading == winner)


def _shares(forest: ExtraTreesRegressor, ranks: np.ndarray, speeds: np.ndarray) -> np.ndarray:
    """How much worse each tree predicts the configs that it did not see, once a parameter is shuffled among them.
    The forest's own importances would flatter a parameter for having many values."""
    rng, count = np.random.default_rng(0), ranks.shape[1]
    errors = np.zeros(count + 1)  # the last is with nothing shuffled
    for tree, seen in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.setdiff1d(np.arange(len(speeds)), seen)
        copies = np.tile(ranks[unseen], (count + 1, 1, 1))
        for parameter in range(count):
            rng.shuffle(copies[parameter, :, parameter])
        predicted = tree.predict(copies.reshape(-1, count)).reshape(count + 1, -1)
        errors += ((predicted - speeds[unseen]) ** 2).sum(axis=1)
    losses = np.maximum(errors[:-1] - errors[-1], 1e-12)
    return losses / losses.sum()


def _ranks(values: list[Value]) -> list[int]:
    rank = {value: index for index, value in enumerate(sorted(set(values), key=_numbers_first))}
    return [rank[value] for value in values]


def _numbers_first(value: Value) -> tuple[bool, Value]:
    return isinstance(value, str), value
