"""The search of one case: an in-memory Optuna study, driven by ask and tell."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import optuna
from optuna.trial import TrialState

from explorer.model.config import Config
from explorer.model.space import Space
from explorer.search.bayesian import Exhausted
from explorer.search.distributions import distributions, suggest_config, to_params
from explorer.search.draws import Draws
from explorer.search.samplers import make_sampler

ATTEMPTS = 8  # Optuna's samplers propose repeats and illegal configs. After this many, one is drawn for them.


class Search:
    def __init__(
        self, space: Space, *, sampler: str = "default", seed: int = 0, hints: Sequence[Config] = (), unsteered: int = 0
    ) -> None:
        """Until there are `unsteered` trials, those that follow the hints and the defaults are drawn at random."""
        self.space, self._unsteered = space, unsteered
        with quiet_optuna():
            self.study = optuna.create_study(sampler=make_sampler(sampler, space, seed), direction="minimize")
        self._distributions = distributions(space)
        self._taken: set[Config] = set()
        self._pending: dict[Config, optuna.Trial] = {}
        self._draws = Draws(space, self._taken, random.Random(seed))
        self._openers = self._opening_configs(hints)
        self._exhausted = False

    def recall(self, config: Config, time_us: float | None) -> None:
        """Takes in a trial of an earlier run. A time of None means that it failed."""
        if config in self._taken or not self.space.spans(config):
            return
        params = to_params(config)
        used = {name: self._distributions[name] for name in params}
        self.study.add_trial(optuna.create_trial(params=params, distributions=used, value=_value(time_us)))
        self._take(config)

    def ask(self, count: int) -> list[Config]:
        """Legal configs that were never asked for or recalled. Fewer than `count` means that none is left."""
        asked: list[Config] = []
        while len(asked) < count and not self._exhausted:
            if config := self._opener() or self._proposal():
                asked.append(config)
            else:
                self._exhausted = True
        return asked

    def tell(self, config: Config, time_us: float | None) -> None:
        self.study.tell(self._pending.pop(config), _value(time_us))

    def _opening_configs(self, hints: Sequence[Config]) -> Iterator[Config]:
        yield from (hint for hint in hints if self.space.spans(hint) and self.space.is_legal(hint))
        yield from filter(self.space.spans, self.space.untuned())
        while len(self._taken) < self._unsteered and (config := self._draws.draw()):
            yield config

    def _opener(self) -> Config | None:
        return self._force(next((config for config in self._openers if config not in self._taken), None))

    def _proposal(self) -> Config | None:
        for _ in range(ATTEMPTS):
            trial = self.study.ask()
            try:
                config = suggest_config(trial, self.space)
            except Exhausted:
                self.study.tell(trial, state=TrialState.PRUNED)
                return None
            if config in self._taken:
                self.study.tell(trial, state=TrialState.FAIL)
            elif not self.space.is_legal(config):
                self.study.tell(trial, math.inf)
            else:
                self._pending[config] = trial
                return self._take(config)
        return self._force(self._draws.draw())

    def _force(self, config: Config | None) -> Config | None:
        if config is None:
            return None
        self.study.enqueue_trial(to_params(config))
        trial = self.study.ask()
        self._pending[config] = trial
        return self._take(suggest_config(trial, self.space))

    def _take(self, config: Config) -> Config:
        self._taken.add(config)
        self._draws.note_legal(config)
        return config


def _value(time_us: float | None) -> float:
    return math.inf if time_us is None else time_us


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna logs each new study. The caller's own verbosity is put back."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
