"""Which stored winner the commands show and export, and what they refuse to write over."""

import json
import random
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from recorded import trial
from user_files import doubling, run, searched, sweep

import explorer
from explorer.results.schema import REQUIRED_COLUMNS, SCHEMA, to_table
from explorer.results.standing import standings


def best(*words):
    return [(each["variant"], each["params"]) for each in json.loads(run("best", "--json", *words)[1])["configs"]]


def replace_in(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_a_narrowed_sweep_leaves_the_faster_winner_in_best_the_report_and_the_export():
    (whole,) = sweep("min_dim1", "replay", shapes=[(128, 4096, 4095)], trials=30)
    slowest = searched().sort_values("time_us").dropna(subset="time_us").iloc[-1]
    narrowing = {"variants": slowest.variant, "params": json.loads(slowest.params)}
    (narrowed,) = sweep("min_dim1", "replay", shapes=[(128, 4096, 4095)], **narrowing)
    assert narrowed.time_us > whole.time_us
    assert best() == [(whole.winner.variant, whole.winner.config.params)]
    assert json.loads(run("export")[1])["configs"][0]["time_us"] == round(whole.time_us, 3)
    assert whole.winner.extras["command"].split("--variant")[1] in Path(run("report")[1].strip()).read_text()


@pytest.mark.parametrize("seed", range(20))
def test_the_winner_is_the_fastest_of_the_current_source_since_the_last_whole_sweep(seed):
    rng, rows, eligible, digest = random.Random(seed), [], [], "first"
    for number in range(8):
        is_narrowed, is_edited = rng.random() < 0.7, rng.random() < 0.2
        digest = f"edit {number}" if is_edited else digest
        extra = {"rank": 0, "narrowed": is_narrowed and {"digests": {"only": digest}, "edited_at": 0}}
        columns = {"run_id": str(number), "phase": "runoff", "source_digest": digest, "extra": json.dumps(extra)}
        rows.append(trial(number, time_us=rng.uniform(1, 2), timestamp=number + 1.0, **columns))
        eligible = [*eligible, rows[-1]] if is_narrowed and not is_edited else rows[-1:]
        assert [each.winner for each in standings(rows)] == [min(eligible, key=lambda row: row.time_us)]


@pytest.mark.parametrize("broken", ["3 * x[i]", "2 * x[i"], ids=["wrong", "does not compile"])
def test_a_winner_is_withdrawn_while_its_edited_source_fails(broken):
    sweep(doubling(), shapes=[(100,)])
    replace_in("twice.cu", "2 * x[i];", f"{broken};")
    assert len(best()) == 1
    with pytest.raises(explorer.ExplorerError, match="no config was right"):
        sweep("twice", shapes=[(200,)])
    assert run("best")[0] == run("export")[0] == 1 and "has ended with a right config" in run("export")[2]
    replace_in("twice.cu", f"{broken};", "2 * x[i];")
    sweep("twice", shapes=[(200,)])
    assert len(best()) == 2


@pytest.mark.parametrize(("message", "winners"), [("an illegal memory access", 0), ("the worker died of SIGKILL", 1)])
def test_only_a_crash_that_is_the_configs_own_withdraws_it(message, winners):
    rows = [trial(phase="runoff", extra='{"rank": 0}'), trial(run_id="later", status="crashed", message=message)]
    assert len(standings(rows)) == winners


def test_a_copy_of_a_problem_has_its_own_trials_and_winner():
    for folder, size in (("a", 64), ("b", 128)):
        doubling(block_sizes=[size])
        Path(folder).mkdir()
        shutil.move("twice.py", folder), shutil.move("twice.cu", folder)
        sweep(f"{folder}/twice")
    assert [best(path)[0][1]["block_size"] for path in ("a/twice", "b/twice.py")] == [64, 128]
    assert len(best()) == 2 and str(Path.cwd()) not in run("best", "--json")[1]
    assert "0 of 2 regressed" in run("compare", "sweeps/results", "sweeps/results")[1]


def test_no_output_replaces_a_source_a_header_a_module_or_saved_data():
    Path(f"{doubling()}.py").write_text("import aid.sub\nSAVED = 'x.pt'\n" + Path("twice.py").read_text())
    Path("twice.cu").write_text('#include "aid/extra.cuh"\n' + Path("twice.cu").read_text())
    Path("aid").mkdir()
    for name in ("aid/sub.py", "aid/extra.cuh", "x.pt", "notes.txt"):
        Path(name).write_text("\n")
    Path("link.html").symlink_to("twice.py")
    sweep("twice")
    both = ["sweeps/results"] * 2
    for name in ("twice.py", "twice.cu", "aid/sub.py", "aid/extra.cuh", "x.pt", "link.html"):
        before = Path(name).read_bytes()
        for command in (["report"], ["report", "twice"], ["export", "--format", "header"], ["compare", *both]):
            code, _, err = run(*command, "-o", name)
            assert code == 2 and "is a source of twice" in err and Path(name).read_bytes() == before
    assert run("report", "-o", "notes.txt")[0] == run("report", "-o", "notes.txt")[0] == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_part_that_lacks_later_columns_opens_with_nulls(seed):
    optional = [name for name in SCHEMA.names if name not in (*REQUIRED_COLUMNS, "extra", "time_us", "axes")]
    lacking = [*optional[-1:], *random.Random(seed).sample(optional[:-1], 5)]
    part = Path("sweeps/results", f"part-{'0' * 32}.parquet")
    part.parent.mkdir(parents=True)
    pq.write_table(to_table([trial(phase="runoff", extra='{"rank": 0}')]).drop_columns(lacking), part)
    assert explorer.load()[lacking].isna().all(axis=None)
    assert len(best()) == 1 and part.exists()
