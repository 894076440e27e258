"""The samplers by name. Importing this does not import Optuna."""

from typing import TYPE_CHECKING

from explorer.errors import match_name
from explorer.model.space import Space

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

SAMPLERS = ("default", "tpe", "random")


def make_sampler(name: str, space: Space, seed: int) -> "BaseSampler":
    from optuna.samplers import RandomSampler, TPESampler

    from explorer.search.bayesian import BayesianSampler

    seed %= 1 << 32  # NumPy takes only this range.
    if (name := match_name("sampler", name, SAMPLERS)) == "default":
        return BayesianSampler(space, seed)
    return TPESampler(seed=seed) if name == "tpe" else RandomSampler(seed)
