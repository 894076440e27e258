import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas
import psutil
import pytest
from forked import start_sweep
from recorded import record, repeats
from user_files import doubling, environment, run, searched

import explorer
from explorer import paths
from explorer.build import pool
from explorer.errors import ExplorerError
from explorer.locks import Turns
from explorer.measure.replay import ReplayDevice
from explorer.results import parts, store

RESULTS = Path("sweeps/results")
REPLAY = ["sweep", "min_all", "--device", "replay:paced", "--exhaustive", "--no-report"]


@pytest.fixture(autouse=True)
def own_recordings(monkeypatch):
    monkeypatch.setattr(paths, "RECORDINGS", Path("recordings").resolve())


def test_fifty_kills_lose_nothing_and_repeat_nothing():
    record(paths.RECORDINGS, 1, configs=600, trial_ms=10)
    rng, kept, in_compaction = random.Random(0), set(), 0
    compacting = RESULTS / "_compacting.lock"
    for turn in range(50):
        child, sweeping = start_sweep([1])
        before = set(RESULTS.glob("part-*"))
        while not sweeping.done() and not (compacting.exists() if turn % 2 else set(RESULTS.glob("part-*")) - before):
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.012 if turn % 2 else 0.06))
        assert child.kill() == -signal.SIGKILL
        in_compaction += compacting.exists()
        compacting.unlink(missing_ok=True)  # only so that the next compaction can be seen to begin
        found = set(pandas.read_parquet(RESULTS).query("phase == 'search'").trial_id)
        assert kept <= found
        kept = found
    assert in_compaction >= 5 and len(kept) >= 50
    child, sweeping = start_sweep([1])
    assert sweeping.result() == ["1"]
    child.kill()
    trials = pandas.read_parquet(RESULTS)
    assert kept <= set(trials.trial_id) and (trials.phase == "search").sum() == 600 and repeats(trials).empty
    assert trials.trial_id.is_unique


def test_two_sweeps_into_one_folder_share_the_cases():
    for length in (1, 2, 3):
        record(paths.RECORDINGS, length, configs=30, trial_ms=15)
    sweeps = [start_sweep([1, 2, 3]) for _ in range(2)]
    assert [sweeping.result() for _, sweeping in sweeps] == [["1", "2", "3"]] * 2
    for child, _ in sweeps:
        child.kill()
    assert len(searched()) == 90 and repeats(explorer.load()).empty and searched().run_id.nunique() == 2
    assert not list(RESULTS.glob("*.lock"))


def test_a_disk_that_fills_up_keeps_every_finished_trial(monkeypatch):
    record(paths.RECORDINGS, 1, configs=300, trial_ms=5)
    write = parts.write_atomically

    def write_until_full(path, *more):
        if path.parent == RESULTS and list(RESULTS.glob("part-*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, *more)

    with monkeypatch.context() as patch:
        patch.setattr(store, "FLUSH_SECONDS", 0.05)
        patch.setattr(parts, "write_atomically", write_until_full)
        code, _, err = run(*REPLAY, "--shape", 1)
    (rescued,) = Path("data/unsaved").resolve().iterdir()
    assert code == 1 and "No space left on device" in err and str(rescued) in err
    kept = len(searched())
    shutil.move(rescued, RESULTS)
    assert 0 < kept < len(searched()) < 300
    assert run(*REPLAY, "--shape", 1)[0] == 0 and len(searched()) == 300


def test_a_full_temporary_folder_is_said_plainly(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "/tmp/log")

    monkeypatch.setattr("explorer.processes.tempfile.TemporaryFile", full)
    code, _, err = run("sweep", doubling(), "--device", "cpu")
    assert code == 1 and err.endswith("error: cannot write /tmp/log: No space left on device\n")


def test_a_write_that_the_system_cuts_short_leaves_no_broken_part():
    record(paths.RECORDINGS, 1, configs=50, trial_ms=5)
    child, sweeping = start_sweep([1], 4096)
    with pytest.raises(ExplorerError, match=r"cannot write results to sweeps/results: File too large.*will run again"):
        sweeping.result()
    child.kill()
    assert [path.name for path in RESULTS.iterdir()] == ["_format"]


def test_a_folder_that_cannot_be_written_is_refused_before_any_trial():
    record(paths.RECORDINGS, 1, configs=5, trial_ms=1)
    Path("locked").mkdir(mode=0o555)
    Path("file").touch()
    folder = "file/results" if os.access("locked", os.W_OK) else "locked"  # root may write anywhere
    code, out, err = run(*REPLAY, "--shape", 1, "--results", folder)
    assert (code, out) == (2, "") and err.startswith(f"error: cannot write results to {folder}: ")


def test_a_case_that_fails_does_not_stop_the_others(monkeypatch):
    for length in (1, 2, 3):
        record(paths.RECORDINGS, length, configs=5, trial_ms=1)

    def race(device, *arguments, race=ReplayDevice.race):
        if device._recording.sample_row.shape == "2":
            raise ExplorerError("out of memory")
        return race(device, *arguments)

    monkeypatch.setattr(ReplayDevice, "race", race)
    code, out, err = run(*REPLAY, "--shape", 1, "--shape", 2, "--shape", 3)
    assert code == 1 and out.count("winner") == 2 and err.endswith("error: out of memory\n") and len(searched()) == 15


def test_running_out_of_gpu_memory_is_said_plainly(device):
    doubling()
    greedy = "torch.empty(1 << 42)" if device == "cuda" else "raise torch.OutOfMemoryError"
    text = Path("twice.py").read_text().replace("import torch", f"import torch\n    if case.length == 7: {greedy}")
    Path("twice.py").write_text(text)
    code, out, err = run("sweep", "twice", "--shape", 7, "--shape", 8, "--device", device, "--no-report")
    assert code == 1 and "error: the GPU ran out of memory for the inputs and results of twice length=7" in err
    assert "winner" in out and set(searched()["shape"]) == {"8"}


@pytest.mark.parametrize("deaths", [1, 2])
def test_a_dead_compile_process_is_replaced_once(deaths, monkeypatch, tmp_path):
    monkeypatch.setenv("EXPLORER_COMPILERS", "1")
    children, make = [], pool.CompilePool._child

    def child_that_dies(self):
        children.append(make(self))
        if len(children) <= deaths:
            os.kill(children[-1].pid, signal.SIGKILL)
        return children[-1]

    monkeypatch.setattr(pool.CompilePool, "_child", child_that_dies)
    doubling()
    with Path("twice.cu").open("a") as source:
        source.write(f"// in no cache yet: {time.time()}\n")
    code, _, err = run("sweep", "twice", "--device", "cpu", "--no-report")
    assert (code, "a compile process was killed by SIGKILL" in err) == ((0, False) if deaths == 1 else (1, True))
    assert not any(psutil.pid_exists(child.pid) for child in children)


def test_turns_never_overlap_and_nobody_starves(tmp_path, monkeypatch):
    monkeypatch.setattr("explorer.locks._MACHINE_WIDE", tmp_path)
    log, together = [], threading.Barrier(2)

    def work(name):
        turns = Turns("gpu")
        together.wait()
        for _ in range(30):
            with turns.take():
                log.append(name)
                time.sleep(0.003)
                log.append(name)

    threads = [threading.Thread(target=work, args=[name]) for name in "ab"]
    [each.start() for each in threads], [each.join() for each in threads]
    assert log[::2] == log[1::2] and "".join(log).count("ab") >= 10


def test_those_who_take_turns_are_counted_while_they_live(tmp_path, monkeypatch):
    monkeypatch.setattr("explorer.locks._MACHINE_WIDE", tmp_path)
    script = "import pathlib, explorer.locks as l; l._MACHINE_WIDE = pathlib.Path(); l.Turns('gpu'); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], env=environment(), **pipes) as other:
        other.stdout.readline()
        turns = Turns("gpu")
        assert turns.takers() == Turns("gpu").takers() == 2
        other.kill()
    assert turns.takers() == 1


@pytest.mark.gpu
def test_a_sweep_waits_while_another_has_the_gpu(tmp_path):
    from explorer.backends.cuda import driver
    from explorer.measure.device import DeviceSpec
    from explorer.measure.opening import open_device
    from explorer.model.hardware import DeviceKind

    problem = explorer.catalog.find_problem(doubling())
    case, device = problem.case([1000]), open_device(DeviceSpec(DeviceKind.GPU))
    config = device.set_up(problem, case).space.defaults[0]
    try:
        device.open(problem, case, 0)
        assert device.submit(config).result().status == "ok"
        with Turns(driver.uuid(0)).take():
            trial = device.submit(config)
            time.sleep(0.5)
            assert not trial.done()
        assert trial.result().status == "ok"
    finally:
        device.close()
