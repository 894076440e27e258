import signal
import time
from pathlib import Path

import pandas
import psutil
import pytest
from user_files import doubling, run, searched, start, sweep

import explorer

MANY = range(32, 1025, 8)


def test_trials_is_a_total_and_fresh_measures_again():
    problem = doubling(block_sizes=MANY)
    sweep(problem, trials=5)
    sweep(problem, trials=8)
    assert len(searched()) == searched().params.nunique() == 8
    sweep(problem, trials=8)
    assert len(searched()) == 8
    assert explorer.load().query("phase == 'runoff'").run_id.nunique() == 3
    sweep(problem, trials=3, fresh=True)
    assert len(searched()) == 11


def test_one_more_value_runs_only_the_new_config():
    sweep(doubling(block_sizes=[64, 128]))
    sweep(doubling(block_sizes=[64, 96, 128]))
    assert sorted(searched().block_size) == [64, 96, 128]


@pytest.mark.parametrize(
    ("file", "old", "new", "reused"),
    [
        ("twice.cu", "2 * x[i]", "x[i] + x[i]", False),
        ("twice.py", "block=params.block_size", "block=params.block_size, shared=64", False),
        ("twice.py", "1e-7", "1e-6", False),
        ("twice.py", "def tiny", "# a comment\ndef tiny", True),
    ],
    ids=["source", "plan", "inputs", "comment"],
)
def test_an_edit_drops_the_old_timings(file, old, new, reused):
    sweep(doubling())
    Path(file).write_text(Path(file).read_text().replace(old, new))
    sweep("twice")
    assert len(searched()) == (1 if reused else 2)


def test_another_cache_mode_is_measured_again():
    sweep(doubling())
    sweep("twice", cache="hot")
    assert list(searched().cache_mode) == ["cold", "hot"]


def stored_count():
    return len(searched()) if list(Path("sweeps/results").glob("part-*")) else 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stopped_sweep_goes_on_from_there_and_leaves_no_process(device, how):
    problem = doubling(block_sizes=range(32, 1025))
    process = start("sweep", problem, "--device", device, "--exhaustive", "--shape", 3000, "--no-report")
    while stored_count() < 20:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    _, err = process.communicate(timeout=60)
    _, alive = psutil.wait_procs(descendants, timeout=1)
    assert descendants and [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    if how == signal.SIGINT:
        assert process.returncode == 130 and "the same command goes on" in err and "Traceback" not in err

    before = set(pandas.read_parquet("sweeps/results").query("phase == 'search'").trial_id)
    assert 20 <= len(before) < 990
    sweep(problem, device, shapes=[(3000,)], trials=len(before) + 3)
    assert before < set(searched().trial_id)
    assert len(searched()) == searched().params.nunique() == len(before) + 3


def test_a_problem_that_has_moved_resumes_and_gets_its_report(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPLORER_RESULTS", str(tmp_path / "results"))
    Path("old").mkdir()
    monkeypatch.chdir("old")
    sweep(doubling())
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    code, out, _ = run("sweep", "twice", "--device", "cpu")
    assert code == 0 and "1 from earlier runs" in out and Path("reports/twice.html").exists()
