"""Early stopping and the run-off, on a simulated device whose true times are known."""

import random
import time
from concurrent.futures import Future

import pytest

from explorer import Input, Output, Problem
from explorer.measure import sampling
from explorer.measure.device import Conditions, Device, Setup
from explorer.measure.gpu.monitor import warnings_for
from explorer.model.config import Config
from explorer.model.space import Space
from explorer.model.trial import Outcome, Status
from explorer.search.runoff import is_tie, median_interval
from explorer.sweeps.case_sweep import Run
from explorer.sweeps.progress import ProgressDisplay
from explorer.sweeps.request import Budget, Job
from explorer.sweeps.session import sweep_jobs
from explorer.sweeps.summary import summary

PROBLEM = Problem("copy", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x)


class Simulated(Device):
    depth = greatest_depth = 4

    def __init__(self, params, true_us, drift=0.0, noise=0.002, warnings=(), seed=0, legal=lambda params: True):
        self.space = Space({"v": params}, lambda config: None if legal(config.params) else "ruled out")
        self.true_us, self.drift, self.noise, self.warnings = true_us, drift, noise, list(warnings)
        self.rng = random.Random(seed)
        self.submitted = []
        self.samples_taken = 0

    def set_up(self, problem, case):
        return Setup(Conditions("simulated", "cold", "", "", ""), self.space, {"v": "digest"})

    def open(self, problem, case, seed, goal):
        self.best_us = None

    def take(self, config, count):
        self.samples_taken += count
        slowdown = 1 + self.drift * min(self.samples_taken / 3000, 1.2)
        return [self.true_us(config.params) * slowdown * self.rng.gauss(1, self.noise) for _ in range(count)]

    def submit(self, config):
        self.submitted.append(config)
        status, samples = sampling.sample(lambda count: self.take(config, count), self.best_us)
        future = Future()
        future.set_result(Outcome(status, samples_us=samples, warnings=self.warnings))
        return future

    def verify(self, configs):
        return dict.fromkeys(configs, Outcome(Status.OK))

    def read_us(self):
        return None

    def rivals(self):
        return {}

    def race(self, entrants, seconds, least, most, recheck=False):
        rounds = [[self.take(entrant, 1)[0] for entrant in entrants] for _ in range(least)]
        return [Outcome(Status.OK, samples_us=list(samples)) for samples in zip(*rounds, strict=True)]


def sweep_on(device, tmp_path, budget=None):
    job = Job(PROBLEM, PROBLEM.case([8]), budget or Budget(exhaustive=True))
    (result,) = sweep_jobs([job], device, Run("run"), tmp_path / "results", ProgressDisplay(quiet=True), fresh=True)
    return result


@pytest.mark.parametrize("faster", [0, 77, 200])
@pytest.mark.parametrize("drift", [0.03, -0.03])
def test_a_config_2_percent_faster_than_200_others_wins_despite_drift(tmp_path, faster, drift):
    device = Simulated({"i": range(201)}, lambda params: 98.0 if params["i"] == faster else 100.0, drift, seed=faster)
    standing = sweep_on(device, tmp_path).standing
    assert standing.winner.config == Config("v", {"i": faster})
    assert standing.ties == []


def test_equal_configs_are_called_a_tie(tmp_path):
    devices = (Simulated({"i": range(3)}, lambda params: 100.0, seed=seed) for seed in range(10))
    results = [sweep_on(device, tmp_path) for device in devices]
    ties = [len(result.standing.ties) == 2 and "too close to call" in summary(result) for result in results]
    assert sum(ties) >= 9  # once in 400 run-offs, chance parts two equal configs' intervals


def test_a_config_a_thousand_times_slower_costs_one_sample(tmp_path):
    result = sweep_on(Simulated({"i": range(10)}, lambda params: 1e4 if params["i"] == 6 else 10.0), tmp_path)
    (slow,) = [row for row in result.trials if row.status == "stopped"]
    assert (slow.config.params["i"], len(slow.samples_us)) == (6, 1)


def test_a_sweep_that_is_throttled_all_along_ends_and_says_so(tmp_path):
    device = Simulated({"i": range(5)}, lambda params: 10.0, warnings=warnings_for(0x4 | 0x1, other_processes=1))
    text = summary(sweep_on(device, tmp_path))
    assert "the clock was throttled (power cap) during 5" in text and "another process was using the GPU" in text


def test_a_space_of_a_trillion_is_never_listed_and_no_config_is_illegal_or_repeated(tmp_path):
    looked_at = []

    def legal(params):
        looked_at.append(None)
        return params["p0"] != params["p1"] and params["p2"] < 5

    device = Simulated({f"p{i}": range(10) for i in range(12)}, lambda params: 10.0 + sum(params.values()), legal=legal)
    sweep_on(device, tmp_path, Budget(trials=50))
    assert len(looked_at) < 1e6
    assert len(device.submitted) == len(set(device.submitted)) == 50
    assert all(device.space.is_legal(config) for config in device.submitted)


def test_a_time_budget_ends_the_search(tmp_path):
    def slowly(params):
        time.sleep(0.001)
        return 10.0

    device = Simulated({f"p{i}": range(10) for i in range(12)}, slowly)
    assert sweep_on(device, tmp_path, Budget(seconds=0.2)).standing
    assert 0 < len(device.submitted) < 200


@pytest.mark.parametrize("count", [7, 15, 101])
def test_the_interval_covers_the_true_median_95_times_in_100(count):
    rng = random.Random(count)
    intervals = [median_interval([rng.lognormvariate(0, 1) for _ in range(count)]) for _ in range(2000)]
    assert 0.94 < sum(low <= 1 <= high for low, high in intervals) / 2000 < 0.995


def test_only_overlapping_intervals_tie():
    assert is_tie([1, 2, 3, 4, 5, 6, 7], [6, 7, 8, 9, 10, 11, 12])
    assert is_tie([2658.0] * 7, [2659.1] * 7)
    assert not is_tie([1, 2, 3, 4, 5, 6, 7], [8, 9, 10, 11, 12, 13, 14])


@pytest.mark.parametrize("cycle", [2, 4, 8])
@pytest.mark.parametrize("launches", [(3, 3), (3, 3, 2), (3, 4), (3, 3, 3, 3), (5, 3, 4, 3, 3)])
def test_a_slow_place_in_the_stream_falls_on_every_entrant_alike(cycle, launches):
    stream = []

    def time(calls):
        return [(prepare(), call(), len(stream) % cycle == 0)[-1] for prepare, call in calls]

    calls = [(sampling.nothing, lambda count=count: stream.extend(range(count))) for count in launches]
    samples = sampling.interleaved(time, lambda: stream.append(0), calls, 32)
    assert [(len(each), sum(each)) for each in samples] == [(32, 32 // cycle)] * len(launches)
