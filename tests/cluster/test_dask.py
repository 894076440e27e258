import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import pandas
import psutil
import pytest
from distributed import Client
from recorded import record, repeats
from user_files import doubling, environment, run, start, sweep

import explorer
from explorer.backends.cuda import driver
from explorer.sweeps.cluster import local

LENGTHS = [11, 12, 13]


def replayed(scheduler, shapes, device="replay:paced", **keywords):
    return sweep("min_all", device, shapes=shapes, scheduler=scheduler, exhaustive=True, quiet=True, **keywords)


def wait_until(condition, seconds=60):
    ends_at = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < ends_at
        time.sleep(0.05)
    return found


def stored():
    return len(explorer.load()) if list(Path("sweeps/results").glob("part-*")) else 0


def busy(client):
    """The process ids of the workers that are running a task."""
    states = client.run(lambda dask_worker: (os.getpid(), dask_worker.state.executing_count))
    return [pid for pid, count in states.values() if count]


def cases_well_under_way():
    return stored() and (explorer.load().groupby("shape").size() >= 60).sum()


def test_a_worker_killed_in_mid_case_costs_no_result_and_repeats_no_trial(scheduler):
    with Client(scheduler, set_as_default=False) as client, ThreadPoolExecutor(1) as thread:
        sweeping = thread.submit(replayed, scheduler, LENGTHS)
        wait_until(lambda: cases_well_under_way() == 3 or (sweeping.done() and sweeping.result()))
        os.kill(busy(client)[0], signal.SIGKILL)
        standings = sweeping.result()
        client.wait_for_workers(3)
    assert [standing.winner.case.shape for standing in standings] == [(length,) for length in LENGTHS]
    trials = pandas.read_parquet("sweeps/results").sort_values("timestamp")
    assert (trials.phase == "search").sum() == 240 * len(LENGTHS) and repeats(trials).empty
    winners = trials[trials.extra.str.contains('"rank": 0')]
    assert sorted(winners["shape"]) == list(map(str, LENGTHS)) and set(winners.params) == {'{"number": 0}'}
    assert trials.groupby("shape").elapsed_s.is_monotonic_increasing.tolist().count(False) == 1  # begun again


def test_a_cluster_resumes_and_finds_a_cover(scheduler):
    sweep("min_all", "replay", shapes=[1, 2], scheduler=scheduler, trials=5, sampler="random")
    replayed(scheduler, [1, 2], "replay", within="5%")
    trials = explorer.load()
    assert (trials.phase == "search").sum() == 80 and repeats(trials).empty
    assert '"params": {"number": 0}' in Path("reports/min_all-within-5.json").read_text()


def test_each_gpu_model_gets_every_case(tmp_path):
    for model in "AB":
        for length in (1, 2):
            record(tmp_path / model, length, configs=5, trial_ms=1, device=model)
    with local.local_cluster([{"EXPLORER_RECORDINGS": str(tmp_path / model)} for model in "AB"]) as address:
        standings = replayed(address, [1, 2])
    found = sorted((each.winner.shape, each.winner.device) for each in standings)
    assert found == [(length, f"replay:{model}") for length in "12" for model in "AB"]
    assert explorer.load().query("phase == 'search'").groupby(["shape", "device"]).size().tolist() == [5] * 4


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_the_workers_stop_when_the_sweep_does(scheduler, how, monkeypatch):
    monkeypatch.setenv("DASK_INTERNAL_INHERIT_CONFIG", dask.config.serialize(dask.config.config))  # the cluster's key
    words = ["--device", "replay:paced", "--scheduler", scheduler, "--exhaustive", "--no-report"]
    process = start("sweep", "min_all", "--shape", 100, *words)
    wait_until(lambda: stored() or process.poll() is not None)
    process.send_signal(how)
    _, err = process.communicate()
    assert "Traceback" not in err and 0 < stored() < 2000
    with Client(scheduler, set_as_default=False) as client:
        wait_until(lambda: not busy(client), seconds=20)  # the case would take 50 s


def test_a_mistake_in_the_last_case_is_refused_before_the_first_runs(scheduler):
    code, _, err = run("sweep", "min_all", "--shape", 1, "--shape", 9, "--device", "replay", "--scheduler", scheduler)
    assert code == 2 and "length=9" in err and "was not recorded" in err and stored() == 0


@pytest.mark.skipif(driver.gpu_is_present(), reason="needs a machine with no GPU")
def test_workers_with_no_gpu_are_named_as_the_cause(scheduler):
    code, _, err = run("sweep", "min_all", "--shape", 1, "--scheduler", scheduler)
    assert code == 2 and "no worker has a usable GPU" in err and "has no NVIDIA GPU" in err
    code, _, err = run("sweep", "min_all", "--shape", 1, "--device", "all")
    assert code == 2 and "has no NVIDIA GPU" in err


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr("explorer.sweeps.cluster.connect.CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        code, _, err = run("sweep", "min_all", "--shape", 1, "--scheduler", address)
    assert code == 2 and f"cannot reach a Dask scheduler at {address}" in err


SCRIPT = """
import explorer
from explorer.sweeps.cluster.local import local_cluster
print("began", flush=True)
with local_cluster([{"EXPLORER_RECORDINGS": RECORDINGS}]) as address:
    explorer.sweep("min_all", [100], device="replay:paced", scheduler=address, exhaustive=True, report=False)
"""


@pytest.mark.parametrize("victim", ["script", "scheduler"])
def test_a_local_cluster_listens_on_loopback_and_leaves_no_process(recordings, victim):
    Path("unguarded.py").write_text(SCRIPT.replace("RECORDINGS}", f"{str(recordings)!r}}}"))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    script = psutil.Popen([sys.executable, "unguarded.py"], env=environment(), **pipes)
    wait_until(lambda: stored() or script.poll() is not None)
    family = script.children(recursive=True)
    listening = [each.laddr.ip for p in [script, *family] for each in p.net_connections() if each.status == "LISTEN"]
    (script if victim == "script" else script.children()[0]).kill()
    out, err = script.communicate(timeout=120)
    assert len(listening) >= 3 and set(listening) == {"127.0.0.1"} and out == "began\n"
    _, alive = psutil.wait_procs(family, timeout=3)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    if victim == "scheduler":
        assert "the connection to the scheduler was lost" in err.splitlines()[-1] and stored()


def test_a_local_cluster_turns_away_a_client_without_its_key():
    from distributed import Client, Security

    with local.local_cluster([{}]) as address:
        with Client(address, set_as_default=False) as ours:
            assert ours.submit(abs, -1).result() == 1
        for stranger, security in [(address, Security.temporary()), (address.replace("tls", "tcp"), None)]:
            with pytest.raises(OSError):
                Client(stranger, security=security, timeout=1, set_as_default=False)


def test_each_local_worker_sees_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-abc,-1")
    assert [each["CUDA_VISIBLE_DEVICES"] for each in local.gpu_environments(2)] == ["5", "GPU-abc"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert [each["CUDA_VISIBLE_DEVICES"] for each in local.gpu_environments(3)] == ["0", "1", "2"]


@pytest.mark.gpu
def test_device_all_runs_a_plan_with_two_workers_on_one_gpu(monkeypatch):
    first = local.gpu_environments(1)
    monkeypatch.setattr(driver, "gpu_count", lambda: 2)
    monkeypatch.setattr(local, "gpu_environments", lambda count: first * count)
    doubling("none", "wild_write", block_sizes=[64, 128])
    Path("plan.toml").write_text('exhaustive = true\n[[sweep]]\nproblems = "twice"\nshapes = [1000, 2000, 3000]')
    standings = sweep("plan.toml", "all")
    assert [(each.winner.shape, each.winner.device) for each in standings] == [
        (length, driver.describe(0).name) for length in ("1000", "2000", "3000")
    ]
    searched = explorer.load().query("phase == 'search'")
    assert len(searched) == 12 and set(searched.query("fault != 0").status) == {"crashed"}
    assert str(Path("twice.py").resolve()) in Path("data/configs.json").read_text()
