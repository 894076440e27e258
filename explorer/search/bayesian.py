"""The default sampler: Bayesian optimisation for discrete, constrained spaces that are too large to list."""

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna import Study, TrialPruned
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from threadpoolctl import ThreadpoolController

from explorer.model.config import Config
from explorer.model.space import Space
from explorer.search.candidates import breed
from explorer.search.distributions import distributions, to_config, to_params
from explorer.search.draws import Draws
from explorer.search.encoding import Encoding
from explorer.search.surrogate import Forecast, Surrogate, normal_scores

OPENING_CONFIGS, OPENING_RESULTS = 6, 2  # The opening lasts until this many are proposed, and this many have finished.
OPENING_DRAWS = 200  # Each proposal has this many draws to find a legal config.
OPENING_CHOICES = 50  # It takes the best of this many at a time. More would always give the same few corners.
PRIOR_IN_OPENING = 0.15  # This weighs a config's log odds against the logarithm of its novelty.
PRIOR_IN_MODEL = 0.1  # A config is expected to score this times its log odds, and the model learns the rest.
FAR_CHECKS = 40  # After this many illegal candidates, a proposal considers only those that are likely legal.
SPARE_DRAWS, MOST_SPARES = 64, 512
PROPOSALS_PER_ROUND = 16
RESULTS_PER_REFIT = 30  # With n results, the model is fitted again after n / this many more.
BEST_MODELLED, LATEST_MODELLED, PENDING_MODELLED = 160, 96, 64  # These bound the cubic cost of a fit.


class Exhausted(TrialPruned):
    """No legal config is left to propose."""


@dataclass
class Round:
    """Candidates and one forecast for them, which serve several proposals."""

    codes: np.ndarray
    is_likely_legal: np.ndarray
    is_open: np.ndarray
    forecast: Forecast
    results: int
    proposals: int = 0


class BayesianSampler(BaseSampler):
    """Proposes legal configs, each once, to an objective that calls `suggest_config(trial, space)`.
    A trial that fails, is pruned or has an infinite value counts as the worst."""

    def __init__(self, space: Space, seed: int = 0) -> None:
        self._space = space
        self._distributions = distributions(space)
        self._encoding = Encoding(space)
        self._surrogate = Surrogate(self._encoding.group_of_feature, self._encoding.group_weights)
        self._rng = np.random.default_rng(seed)
        self._independent = RandomSampler(seed)
        self._blas = ThreadpoolController()
        self._taken: set[Config] = set()
        self._draws = Draws(space, self._taken, random.Random(seed))
        self._closed: set[int] = set()  # These are the keys of the codes that are taken or illegal.
        self._spares: dict[Config, np.ndarray] = {}  # These legal configs serve where few candidates are legal.
        self._codes: list[np.ndarray] = []
        self._costs: list[float] = []
        self._pending: dict[int, np.ndarray | None] = {}  # A trial has None until its parameters are known.
        self._trials_read = 0
        self._round: Round | None = None
        self._turn = 0

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        self._catch_up(study)
        is_opening = len(self._taken) < OPENING_CONFIGS or len(self._costs) < OPENING_RESULTS
        # BLAS threads only slow matrices this small, and the compile pool needs the cores.
        with self._blas.limit(limits=1, user_api="blas"):
            config = self._opening() if is_opening else self._most_promising()
        if not (config := config or next(iter(self._spares), None) or self._draws.draw()):
            raise Exhausted("every legal config has been tried")
        self._pending[trial.number] = self._take(config)
        return to_params(config)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def _catch_up(self, study: Study) -> None:
        """Reads what has happened since the last proposal, also in trials that were enqueued or added."""
        trials = study.get_trials(deepcopy=False)
        self._pending |= dict.fromkeys(range(self._trials_read, len(trials)))
        self._trials_read = len(trials)
        sign = 1 if study.direction == StudyDirection.MINIMIZE else -1
        for number, code in list(self._pending.items()):
            trial = trials[number]
            if code is None and (config := to_config(trial.params, self._space)):
                code = self._pending[number] = self._take(config)
            if trial.state.is_finished():
                del self._pending[number]
                if code is not None:
                    self._codes.append(code)
                    self._costs.append(sign * trial.values[0] if trial.state == TrialState.COMPLETE else math.inf)

    def _take(self, config: Config) -> np.ndarray:
        code = self._encoding.encode(config)
        self._taken.add(config)
        self._spares.pop(config, None)
        self._closed.add(int(self._encoding.keys(code)))
        self._draws.note_legal(config)
        return code

    def _if_open(self, code: np.ndarray) -> Config | None:
        """Legality runs the user's plan, so it is asked only of a config that would be proposed, and only once."""
        key = int(self._encoding.keys(code))
        if key in self._closed:
            return None
        self._closed.add(key)
        config = self._encoding.decode(code)
        return config if self._space.is_legal(config) else None

    def _opening(self) -> Config | None:
        """A config that the prior favours and that is unlike those before it. The variants take one turn each and then
        compete, so that a variant of a few configs does not get as many as one of thousands."""
        encoding, count, places = self._encoding, len(self._encoding.variants), np.arange(OPENING_DRAWS)
        known = self._codes + self._waiting()
        if len(known) < count:
            turns = places * count // OPENING_DRAWS
            variants = (self._turn + turns) % count
        else:
            turns, variants = np.zeros_like(places), np.resize(np.unique([code[0] for code in known]), OPENING_DRAWS)
        codes = encoding.draw(variants, self._rng)
        novelty = self._surrogate.novelty(encoding.features(known), encoding.features(codes))
        appeal = np.log(novelty) + PRIOR_IN_OPENING * encoding.log_odds(codes)
        order = np.lexsort((-appeal, places // OPENING_CHOICES, turns))
        config = next(filter(None, map(self._if_open, codes[order])), None)
        if config:
            self._turn = self._encoding.variants.index(config.variant) + 1
        return config

    def _most_promising(self) -> Config | None:
        current, results = self._round, len(self._costs)
        if (
            current is None
            or current.proposals >= PROPOSALS_PER_ROUND
            or results - current.results >= min(max(1, results // RESULTS_PER_REFIT), PROPOSALS_PER_ROUND)
        ):
            current = self._round = self._new_round()
        current.proposals += 1
        order = np.argsort(-current.forecast.log_expected_improvement())
        order = order[current.is_open[order]]
        config = self._first_open(current, order[:FAR_CHECKS])
        if not config and len(self._spares) < MOST_SPARES:
            self._spares |= {each: self._encoding.encode(each) for each in self._draws.legal_among(SPARE_DRAWS)}
        return config or self._first_open(current, order[current.is_likely_legal[order]])

    def _first_open(self, current: Round, indices: np.ndarray) -> Config | None:
        for index in indices:
            current.is_open[index] = False
            if config := self._if_open(current.codes[index]):
                current.forecast.mark_pending(index)
                return config
        return None

    def _new_round(self) -> Round:
        codes, scores = np.array(self._codes), normal_scores(np.array(self._costs))
        ranking = np.argsort(-scores, kind="stable")
        bred, near = breed(self._encoding, codes[ranking], self._rng)
        bred, likely_legal = np.vstack([*self._spares.values(), bred]), len(self._spares) + near
        keys, firsts = np.unique(self._encoding.keys(bred), return_index=True)
        firsts = firsts[[key not in self._closed for key in keys.tolist()]]

        modelled = np.union1d(ranking[:BEST_MODELLED], np.arange(len(codes))[-LATEST_MODELLED:])
        features, candidates = self._encoding.features(codes[modelled]), bred[firsts]
        surprises = scores[modelled] - PRIOR_IN_MODEL * self._encoding.log_odds(codes[modelled])
        to_beat = scores.max() - PRIOR_IN_MODEL * self._encoding.log_odds(candidates)
        for _ in range(2):
            self._surrogate.learn(features, surprises)
        pending, others = self._encoding.features(self._waiting()), self._encoding.features(candidates)
        forecast = self._surrogate.forecast(features, surprises, pending, others, to_beat)
        return Round(candidates, firsts < likely_legal, np.ones(len(firsts), bool), forecast, len(codes))

    def _waiting(self) -> list[np.ndarray]:
        return [code for code in self._pending.values() if code is not None][-PENDING_MODELLED:]
