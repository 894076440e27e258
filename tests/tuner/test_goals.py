"""Sustained load and energy. A made-up GPU stands in for a real one wherever the test is not of the measuring."""

import itertools
import json
import random
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path

import pytest
from user_files import doubling, run, sweep

import explorer
from explorer import InputError, api
from explorer.measure import settling
from explorer.measure.device import Conditions, Device, Setup
from explorer.model.hardware import H100
from explorer.model.trial import POWER_CAPPED, Outcome, Status
from explorer.runtime.choice import choices

PYTHON = """
from explorer import Input, Launch, Output, Problem
problem = Problem("copier", axes=["n"], shapes=[8],
                  arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x)

@problem.variant("copy.cu", {"effort": range(1, 21)})
def plain(case, params):
    return Launch("copy", grid=1, block=32, args=[])
"""


class PowerHungry(Device):
    """More effort is faster in a burst. Back to back, an effort over 15 throttles, and 9 uses the least energy."""

    depth = greatest_depth = 4
    power_factor = 1.0

    def set_up(self, problem, case):
        space = problem.space(problem.bind(case, H100))
        return Setup(Conditions(H100.name, "cold", "", "", ""), space, {"plain": "digest"})

    def open(self, problem, case, seed, goal):
        self.best_us, self.goal, self.submitted = None, goal, 0

    def measured(self, config, count):
        effort = config.params["effort"] if config != "torch" else 1
        time_us = 120 - effort + 2 * max(effort - 15, 0) * self.goal.is_sustained
        energy_mj = (40 + abs(effort - 9)) * self.power_factor
        spread = [1 + each / 1000 for each in range(count)]
        samples_mj = [energy_mj * each for each in spread] * self.goal.is_sustained
        warnings = [POWER_CAPPED] * (effort > 15 and not self.goal.is_sustained)
        return Outcome(Status.OK, "", [time_us * each for each in spread], samples_mj, warnings=warnings)

    def submit(self, config):
        self.submitted += 1
        future = Future()
        future.set_result(Outcome(Status.OK, samples_us=self.measured(config, 1).samples_us))
        return future

    def verify(self, configs):
        return dict.fromkeys(configs, Outcome(Status.OK))

    def rivals(self):
        return {"torch": Outcome(Status.OK)}

    def race(self, entrants, seconds, least, most, recheck=False):
        return [self.measured(each, least) for each in entrants]


@pytest.fixture
def gpu(monkeypatch):
    device = PowerHungry()
    monkeypatch.setattr(api, "open_device", lambda *_, **__: device)
    Path("copy.cu").write_text("__global__ void copy() {}")
    Path("copier.py").write_text(PYTHON)
    yield device
    explorer.use(None)


def swept(*flags):
    code, out, err = run("sweep", "copier.py", "--exhaustive", *flags)
    assert code == 0, err
    return out


def called_effort():
    problem = explorer.catalog.find_problem("copier.py")
    return next(choices(problem, problem.bind(problem.case([8]), H100))).config.params["effort"]


def test_each_goal_has_its_own_trials_and_winner_and_calls_take_the_fastest(gpu):
    assert "effort=20" in (out := swept()) and "try --load sustained" in out
    for flags in (["--load", "sustained"], ["--objective", "Energy"]):
        assert "--load sustained" not in swept(*flags) and gpu.submitted == 20
        assert swept(*flags) and gpu.submitted == 0
    configs = json.loads(run("best", "--json")[1])["configs"]
    efforts = {(each["load"], each["objective"]): each["params"]["effort"] for each in configs}
    assert efforts == {("burst", "time"): 20, ("sustained", "time"): 15, ("sustained", "energy"): 9}
    assert called_effort() == 20
    for flags, effort in [([], 20), (["--objective", "energy"], 9), (["--load", "sustained"], 15)]:
        assert run("export", "-o", "mine.json", *flags)[0] == 0
        explorer.use("mine.json")
        assert called_effort() == effort


def test_the_summary_the_rows_and_the_report_show_time_energy_and_power(gpu):
    out = swept("--objective", "energy")
    assert "least energy" in out and "energy    40.1 mJ (95%: 40 mJ to 40.2 mJ) at 360 W" in out
    assert "with 83.3% of its energy (48.12 mJ)" in out
    (standing,) = explorer.sweep("copier.py", objective="energy", exhaustive=True, quiet=True)
    assert (
        standing.winner.power_w == pytest.approx(1e3 * 40 / 111)
        and "--objective energy" in standing.winner.extras["command"]
    )
    measured = [(row.time_us, row.energy_mj) for row in standing.energies]
    unbeaten = [a for a in measured if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in measured)]
    assert [(row.time_us, row.energy_mj) for row in standing.pareto_front] == unbeaten
    assert 1 < len(unbeaten) < len(measured)
    page = Path("reports/copier.html").read_text()
    assert all(text in page for text in ("Energy against time", "360 W", "objective=energy", "uses the least energy"))


def test_compare_judges_an_energy_sweep_by_its_energy(gpu):
    for folder, gpu.power_factor in (("old", 1.0), ("new", 1.2)):
        swept("--objective", "energy", "--results", folder), swept("--load", "sustained", "--results", folder)
    code, out, _ = run("compare", "old", "new", "-o", "page.html")
    assert code == 1 and "more energy: REGRESSION" in out and "1 of 2 regressed" in out
    assert "48.12 mJ" in Path("page.html").read_text() and run("compare", "new", "old")[0] == 0


def test_a_plan_may_sweep_one_case_for_several_goals(gpu):
    table = '[[sweep]]\nproblems = ["copier.py"]\n'
    Path("plan.toml").write_text(f'exhaustive = true\nload = "sustained"\n{table}{table}objective = "energy"\n')
    assert [each.winner.config.params["effort"] for each in explorer.sweep("plan.toml", quiet=True)] == [15, 9]
    assert len(explorer.sweep("plan.toml", load="burst", quiet=True)) == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"load": "sustained"}, "need a real GPU"),
        ({"objective": "energy", "load": "burst"}, "only be measured under a sustained load"),
        ({"objective": "enrgy"}, "did you mean 'energy'"),
        ({"objective": "energy", "within": 5}, "neither energy nor a mix"),
    ],
)
def test_what_cannot_be_measured_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        sweep(doubling(), **keywords)


@pytest.mark.parametrize("seed", range(10))
def test_samples_wait_for_the_clock_and_start_and_end_on_a_step_of_the_counter(seed):
    rng, steps = random.Random(seed), []
    watts, throttles_until, phase = rng.uniform(200, 700), rng.uniform(0, 1.5), rng.uniform(0, 0.1)

    def batches():
        for now in itertools.count(0.0, 0.0103):
            stepped_at = (now - phase) // 0.1 * 0.1 + phase
            if not steps or steps[-1][0] < stepped_at:
                steps.append((stepped_at, round(watts * stepped_at * 1e3)))
            yield now, 1000 + 100 * min(now, throttles_until)

    running = batches()
    taken = list(itertools.islice(settling.samples(running, steps, settling.settle(running, 0.3)), 3))
    time_us = 1000 + 100 * throttles_until
    assert taken == [pytest.approx((time_us, watts * time_us / 1e3), rel=1e-3)] * 3


WAITS = "def custom_kernel(data):\n    return data[0] * (2 + 0 * data[0][0].item())"


@pytest.mark.gpu
def test_a_sustained_sweep_also_times_a_rival_that_no_graph_can_hold():
    Path("waits.py").write_text(WAITS)
    (standing,) = sweep(doubling("none", "half_output"), "cuda", load="sustained", against="waits.py")
    rivals = {rival.variant: rival for rival in standing.rivals}
    assert standing.winner.config.params["fault"] == 0 and len(standing.winner.samples_us) == 6
    assert [rival.status for rival in rivals.values()] == ["ok", "ok"]
    assert ["a graph could not" in " ".join(rival.warnings) for rival in rivals.values()] == [False, True]


@pytest.mark.gpu
def test_energy_is_refused_on_a_shared_gpu():
    script = "import torch; x = torch.ones(1 << 26, device='cuda'); print(flush=True)\nwhile True: x.sum().item()"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        try:
            with pytest.raises(InputError, match="another process is using the GPU"):
                sweep(doubling(), "cuda", objective="energy")
        finally:
            other.kill()
