"""Warm starts, stopping and `--within` in whole sweeps, on a device whose times come from a formula."""

import json
import math
import random
from concurrent.futures import Future
from itertools import combinations
from pathlib import Path

import pytest

import explorer
from explorer import Input, Output, Problem, api
from explorer.errors import InputError
from explorer.measure.device import Conditions, Device, Setup
from explorer.model.config import Config
from explorer.model.space import Space
from explorer.model.trial import Outcome, Status
from explorer.search.cover import smallest_cover
from explorer.search.stopping import FLOOR_AFTER, MOST_TRIALS, PATIENCE

PARAMS = {"tile": [1, 2, 4, 8, 16, 32], "a": list(range(7)), "b": list(range(7))}
DEFAULT = Config("v", {"tile": 1, "a": 0, "b": 0})


def problem_named(name, family=""):
    arguments = {"x": Input("n"), "y": Output("n")}
    return Problem(name, axes=["n"], arguments=arguments, reference=lambda x: x, family=family)


def config(tile, a=5, b=2):
    return Config("v", {"tile": tile, "a": a, "b": b})


class Formula(Device):
    """The best tile is n / 1000, and each doubling away from it costs 4%. a=5 and b=2 suit every case."""

    depth = greatest_depth = 4

    def __init__(self):
        self.name, self.params, self.floor_us = "GPU", PARAMS, None
        self.is_legal = self.is_right = lambda n, config: True

    def set_up(self, problem, case):
        space = Space({"v": self.params}, lambda config: None if self.is_legal(case.n, config) else "no", [DEFAULT])
        return Setup(Conditions(self.name, "cold", "", "", ""), space, {"v": "digest"})

    def open(self, problem, case, seed, goal):
        self.n, self.best_us, self.submitted = case.n, None, []

    def timed(self, config):
        tile, a, b = (config.params[name] for name in PARAMS)
        time_us = 100 + 4 * abs(math.log2(tile * 1000 / self.n)) + 7 * abs(a - 5) + 7 * abs(b - 2)
        return Outcome(Status.OK, samples_us=[time_us] * 7)

    def submit(self, config):
        assert self.is_legal(self.n, config)
        self.submitted.append(config)
        future = Future()
        future.set_result(self.timed(config))
        return future

    def verify(self, configs):
        return {each: Outcome(Status.OK if self.is_right(self.n, each) else Status.WRONG) for each in configs}

    def read_us(self):
        return self.floor_us

    def rivals(self):
        return {}

    def race(self, entrants, seconds, least, most, recheck=False):
        return list(map(self.timed, entrants))

    def close(self):
        pass


@pytest.fixture
def gpu(monkeypatch):
    device = Formula()
    monkeypatch.setattr(api, "open_device", lambda *_, **__: device)
    explorer.use(None)
    return device


def sweep(*sizes, problem=None, **keywords):
    return explorer.sweep(problem or problem_named("copy"), list(sizes), device="cpu", report=False, **keywords)


def forget_the_index(monkeypatch):
    monkeypatch.setenv("EXPLORER_DATA", "other data")
    explorer.use(None)


def test_a_new_case_starts_from_the_nearest_stored_one_and_then_the_default(gpu, monkeypatch):
    sweep(1000, 32000, exhaustive=True)
    forget_the_index(monkeypatch)
    sweep(30000, trials=6)
    assert gpu.submitted[:3] == [config(32), DEFAULT, config(16)]


def test_a_case_starts_from_an_earlier_one_of_the_same_sweep(gpu):
    sweep(8000, 8001, trials=60)
    assert gpu.submitted[0] == config(8)


@pytest.mark.parametrize(("family", "first"), [("moves/fill", config(8)), ("moves_too/fill", DEFAULT)])
def test_only_relatives_lend_configs_and_they_do_so_across_devices(gpu, monkeypatch, family, first):
    sweep(8000, problem=problem_named("copy", "moves/copy"), trials=60)
    forget_the_index(monkeypatch)
    gpu.name = "another GPU"
    sweep(8000, problem=problem_named("fill", family), trials=2)
    assert gpu.submitted[0] == first


def test_the_emulator_lends_nothing_to_a_gpu(gpu):
    gpu.name = "cpu"
    sweep(8000, trials=60)
    gpu.name = "GPU"
    sweep(8000, trials=2)
    assert gpu.submitted[0] == DEFAULT


def test_a_tuned_config_seeds_a_search_in_another_folder_even_if_it_is_illegal_there(gpu):
    sweep(8000, trials=60, results="elsewhere")
    gpu.is_legal = lambda n, config: config.params["tile"] == 16
    sweep(9000, trials=2)
    assert gpu.submitted[0] == config(16)


def test_with_no_budget_a_sweep_stops_by_itself_and_then_tries_only_new_values(gpu):
    (standing,) = sweep(8000)
    assert standing.winner.config == config(8) and PATIENCE < len(gpu.submitted) < 160 < MOST_TRIALS
    sweep(8000)
    assert gpu.submitted == []
    gpu.params = PARAMS | {"tile": [*PARAMS["tile"], 64]}
    sweep(8000)
    assert gpu.submitted == [config(64)]


def test_the_floor_ends_a_sweep_only_if_it_has_no_budget(gpu):
    gpu.floor_us = 99.5
    sweep(8000, trials=70, results="elsewhere")
    assert len(gpu.submitted) == 70
    sweep(8000)
    assert FLOOR_AFTER <= len(gpu.submitted) <= FLOOR_AFTER + gpu.depth


def chosen_tiles(percent):
    configs = json.loads(Path(f"reports/copy-within-{percent}.json").read_text())["configs"]
    return {best["shape"][0]: (best["params"]["tile"], best["time_us"]) for best in configs}


def test_a_config_that_wins_nowhere_can_serve_every_case(gpu, capsys):
    standings = sweep(2000, 8000, trials=60, within="5%")
    assert [each.winner.config for each in standings] == [config(2), config(8)]
    assert chosen_tiles(5) == {2000: (4, 104), 8000: (4, 104)}
    assert "copy: 1 config stays within 5% of the best on every case" in capsys.readouterr().out
    explorer.use("reports/copy-within-5.json")
    explorer.use(None)
    sweep(2000, 8000, trials=60, within=0)
    assert chosen_tiles(0) == {2000: (2, 100), 8000: (8, 100)}


@pytest.mark.parametrize("test", ["is_legal", "is_right"])
def test_a_member_serves_no_case_where_it_is_illegal_or_wrong(gpu, test):
    setattr(gpu, test, lambda n, each: (n, each) != (8000, config(4)))
    sweep(2000, 8000, trials=60, within=5)
    assert chosen_tiles(5)[8000][0] != 4 and all(time_us <= 105 for _, time_us in chosen_tiles(5).values())


@pytest.mark.parametrize("given", ["-1", "five", "nan", "5%%", ""])
def test_a_bad_percentage_is_refused(gpu, given):
    with pytest.raises(InputError, match="must be a percentage"):
        sweep(1000, within=given)


@pytest.mark.parametrize("seed", range(10))
def test_no_smaller_set_serves_every_case(seed):
    rng, configs = random.Random(seed), [config(tile) for tile in range(8)]
    cases = [{each: rng.uniform(0, 0.05) for each in rng.sample(configs, rng.randint(1, 4))} for _ in range(9)]
    members = smallest_cover(cases)
    assert all(case.keys() & members for case in cases)
    assert not any(all(case.keys() & fewer for case in cases) for fewer in combinations(configs, len(members) - 1))


def test_of_two_sets_of_one_size_the_faster_is_taken():
    assert smallest_cover([{config(1): 0.04, config(2): 0.01}, {config(1): 0.0, config(2): 0.01}]) == [config(2)]


def test_a_fresh_sweep_takes_nothing_from_the_folder_so_its_seed_repeats_it(gpu):
    gpu.name = "replay:GPU"  # whose winners stay out of the user's index
    sweep(8000, trials=30, seed=3)
    first = gpu.submitted
    sweep(8000, trials=30, seed=3, fresh=True)
    assert gpu.submitted == first
