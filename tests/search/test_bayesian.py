"""The default sampler finds optima, and its model's mathematics is right."""

import math
import random
import statistics
from itertools import islice

import numpy as np
import optuna
import pytest

from explorer.model.config import Config
from explorer.model.space import Space
from explorer.search.bayesian import BayesianSampler
from explorer.search.distributions import suggest_config
from explorer.search.draws import shuffled_range
from explorer.search.encoding import Encoding
from explorer.search.replay import visits
from explorer.search.study import Search
from explorer.search.surrogate import Forecast, Posterior, normal_scores

GRID = {name: list(range(10)) for name in "abcd"}


class Formula(dict):
    def __init__(self, time_of):
        self.time_of = time_of

    def __missing__(self, config):
        return self.time_of(config)


def searched(variants, time_of, trials, seed=0, pending=1):
    search = Search(Space(variants, lambda config: None), seed=seed)
    return list(islice(visits(search, Formula(time_of), pending), trials))


def bowl(config, centre=(6, 3, 7, 2)):
    return sum((value - middle) ** 2 for value, middle in zip(config.params.values(), centre, strict=True))


@pytest.mark.parametrize("pending", [1, 16])
def test_it_finds_the_best_of_ten_thousand_in_a_hundred(pending):
    assert min(map(bowl, searched({"v": GRID}, lambda config: 1.0 + bowl(config), 100, pending=pending))) == 0


def test_a_batch_with_no_results_favours_powers_of_two_and_covers_the_choices():
    variants = {"v": {"width": list(range(16, 257, 16)), "kind": list("abcde"), "tile": [1, 2, 3, 4, 5, 6, 7, 8]}}
    batch = Search(Space(variants, lambda config: None)).ask(20)
    assert sum(config.params["width"].bit_count() == 1 for config in batch) >= 12
    assert {config.params["kind"] for config in batch[:8]} == set("abcde")


def test_a_small_variant_gets_little_of_the_first_batch():
    variants = {"large": GRID, "small": {"size": list(range(12))}}
    batch = Search(Space(variants, lambda config: None)).ask(20)
    assert 1 <= sum(config.variant == "small" for config in batch) <= 5


def test_the_prior_judges_a_block_by_the_product_of_its_sides():
    sides = [1, 2, 4, 8, 16, 32]

    def log_odds(x, y, side):
        encoding = Encoding(Space({"v": {x: sides, y: sides}}, lambda config: None))
        return encoding.log_odds(encoding.encode(Config("v", {x: side, y: side}))[None])[0]

    assert log_odds("block_size_x", "BLOCK_SIZE_Y", 16) == log_odds("a", "b", 16)
    assert log_odds("block_size_x", "BLOCK_SIZE_Y", 4) < log_odds("a", "b", 4)
    assert log_odds("BLOCK_SIZE_M", "BLOCK_SIZE_N", 4) == log_odds("a", "b", 4)  # These are Triton's tiles.


@pytest.mark.parametrize("values", [[0, 64, 128], ["auto", 64], [0.5, 2.0], [512, 4096], [True, False], [-1], [1]])
def test_a_block_size_may_have_any_values(values):
    configs = searched({"v": {"block_size": values, "a": list(range(10))}}, lambda config: 1 + config.params["a"], 10)
    assert len(set(configs)) == 10


def test_it_learns_to_avoid_failures():
    def time_of(config):
        return None if config.params["a"] < 5 else 1.0 + bowl(config)

    assert sum(time_of(config) is None for config in searched({"v": GRID}, time_of, 60)[20:]) <= 8


def test_it_spends_most_trials_on_the_better_variant():
    variants = {"slow": GRID, "fast": {name: list(range(10)) for name in "awxy"}, "slower": {"kind": ["int", "float"]}}

    def time_of(config):
        return 500.0 if config.variant == "slower" else {"slow": 100.0, "fast": 10.0}[config.variant] + bowl(config)

    configs = searched(variants, time_of, 80)
    assert {config.variant for config in configs[:3]} == set(variants)
    assert sum(config.variant == "fast" for config in configs) > 50


def test_it_leaves_a_wide_local_optimum_for_a_narrow_better_one():
    def time_of(config):
        return min(20 + bowl(config, (2, 2, 2, 2)) / 4, 10 + bowl(config, (8, 8, 7, 8)))

    bests = [min(map(time_of, searched({"v": GRID}, time_of, 120, seed))) for seed in range(3)]
    assert statistics.median(bests) < 12


def test_it_drives_a_plain_optuna_study_in_either_direction():
    space = Space({"v": GRID}, lambda config: "odd" if config.params["a"] % 2 else None)
    study, seen = optuna.create_study(sampler=BayesianSampler(space), direction="maximize"), []

    def objective(trial):
        seen.append(suggest_config(trial, space))
        return -bowl(seen[-1]) + trial.suggest_float("not in the space", 0, 1e-3)

    study.optimize(objective, n_trials=70)
    assert len(set(seen)) == 70 and all(map(space.is_legal, seen)) and study.best_value > -2


def test_codes_stand_for_their_configs_whatever_the_values():
    variants = {
        "one": {"size": [4, 1, 3, 1 << 70], "on": [True, False], "type": ["int", "float"], "x": [-0.5, 0.0, 2.5]},
        "two": {"on": [0, 1, 2], "long": list(range(200)), "type": [7]},
        "bare": {},
    }
    space = Space(variants, lambda config: None)
    encoding, configs = Encoding(space), list(space.legal_configs())
    codes = np.array([encoding.encode(config) for config in configs])
    assert [encoding.decode(code) for code in codes] == configs
    assert len(set(encoding.keys(codes))) == len(np.unique(encoding.features(codes), axis=0)) == len(configs)
    drawn = encoding.draw(np.arange(3).repeat(500), np.random.default_rng(0))
    assert set(map(encoding.decode, drawn)) <= set(configs) and Config("bare", {}) in map(encoding.decode, drawn)


def test_marking_a_candidate_as_pending_equals_a_new_forecast():
    rng = np.random.default_rng(0)
    fit, others = Posterior(rng.random((9, 3)), rng.normal(size=9), 0.05), rng.random((20, 3)) * 2
    stepwise = Forecast(fit, others[:1], others, np.ones(20))
    stepwise.mark_pending(1)
    stepwise.mark_pending(2)
    assert stepwise.log_expected_improvement() == pytest.approx(
        Forecast(fit, others[:3], others, np.ones(20)).log_expected_improvement()
    )


def test_scores_depend_on_rank_alone():
    scores = normal_scores(np.array([3, math.inf, 1, math.inf]))
    assert scores[2] > scores[0] > scores[1] == scores[3]
    assert list(scores) == list(normal_scores(np.array([1e6, 1e9, 2, 1e9])))


@pytest.mark.parametrize("size", [0, 1, 2, 97])
def test_the_lazy_shuffle_is_a_permutation(size):
    assert sorted(shuffled_range(size, random.Random(size))) == list(range(size))
