"""A space as Optuna sees it: a choice of `variant`, then a choice for each `<variant>.<parameter>`."""

from collections.abc import Mapping
from typing import Any

from optuna import Trial
from optuna.distributions import BaseDistribution, CategoricalDistribution

from explorer.model.config import Config
from explorer.model.space import Space

VARIANT = "variant"


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {VARIANT: CategoricalDistribution(list(space.variants))} | {
        f"{variant}.{name}": CategoricalDistribution(values)
        for variant, params in space.variants.items()
        for name, values in params.items()
    }


def suggest_config(trial: Trial, space: Space) -> Config:
    variant = trial.suggest_categorical(VARIANT, list(space.variants))
    choices = space.variants[variant]
    params: dict[str, Any] = {name: trial.suggest_categorical(f"{variant}.{name}", choices[name]) for name in choices}
    return Config(variant, params)


def to_params(config: Config) -> dict[str, Any]:
    return {VARIANT: config.variant} | {f"{config.variant}.{name}": value for name, value in config.params.items()}


def to_config(params: Mapping[str, Any], space: Space) -> Config | None:
    """Returns None for a trial that has not yet drawn a whole config of this space."""
    variant = params.get(VARIANT, "")
    keys = {name: f"{variant}.{name}" for name in space.variants.get(variant, ())}
    config = Config(variant, {name: params[key] for name, key in keys.items() if key in params})
    return config if space.spans(config) else None
