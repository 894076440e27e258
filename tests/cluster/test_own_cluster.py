"""A scheduler and one worker, started as the manual says, that fail in mid-sweep."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from recorded import repeats
from user_files import environment, start

import explorer


def wait_until(condition, seconds=60):
    ends_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < ends_at
        time.sleep(0.05)


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture
def under_way(recordings):
    """A sweep with some trials stored, its scheduler, its worker, and a function that starts another worker."""
    with ExitStack() as stack:

        def dask(*words):
            command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            variables = environment() | {"EXPLORER_RECORDINGS": str(recordings), "DASK_TEMPORARY_DIRECTORY": "."}
            process = subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL, start_new_session=True)
            stack.callback(kill, process)
            return process

        def start_worker():
            return dask("worker", address, "--nthreads", "1", "--memory-limit", "0")

        scheduler, file = dask("scheduler", "--port", "0", "--scheduler-file", "address.json"), Path("address.json")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        worker = start_worker()
        words = ["--device", "replay:paced", "--scheduler", address, "--exhaustive", "--no-report"]
        sweep = start("sweep", "min_all", "--shape", 11, *words)
        stack.callback(sweep.kill)
        wait_until(lambda: list(Path().glob("sweeps/results/part-*")) or sweep.poll() is not None)
        yield sweep, scheduler, worker, start_worker


def test_a_sweep_goes_on_when_its_only_worker_is_killed_and_started_again(under_way):
    sweep, _, worker, start_worker = under_way
    kill(worker)
    start_worker()
    _, err = sweep.communicate(timeout=90)
    trials = explorer.load()
    assert (sweep.returncode, (trials.phase == "search").sum()) == (0, 240) and repeats(trials).empty, err


def test_a_lost_scheduler_is_one_message(under_way):
    sweep, scheduler, *_ = under_way
    kill(scheduler)
    _, err = sweep.communicate(timeout=90)
    assert "Traceback" not in err and "distributed" not in err, err
    assert sweep.returncode == 1 and "the connection to the scheduler was lost" in err.splitlines()[-1]
