import json
from pathlib import Path

import pandas
import pyarrow.parquet
import pytest
from user_files import run, searched, sweep

import explorer
from explorer import paths
from explorer.backends.cuda.driver import gpu_is_present
from explorer.results.index import user_index_path

HEADLINE = ["sweep", "min_dim1", "--shape", "128,4096,4095"]
RECORDING = paths.RECORDINGS / "min_dim1_128x4096x4095_float32.parquet"


def test_the_headline_command_replays_and_says_so_everywhere():
    code, out, _ = run(*HEADLINE, *(["--device", "replay"] if gpu_is_present() else []))
    assert code == 0 and "recorded on an NVIDIA H100 80GB HBM3, not measured here" in out
    assert set(pandas.read_parquet("sweeps/results").device) == {"replay:NVIDIA H100 80GB HBM3"}
    assert "replay" in Path("reports/min_dim1.html").read_text().lower()
    assert "replay:NVIDIA" in run("best")[1]
    (exported,) = json.loads(run("export")[1])["configs"]
    assert exported["device"].startswith("replay:") and exported["shape"] == [128, 4096, 4095]
    assert not user_index_path().exists()

    recorded = explorer.load(RECORDING).query("phase == 'search'")
    replayed = searched().merge(recorded, on=["variant", "params"])
    assert len(replayed) == len(searched()) > 10 and (replayed.time_us_x == replayed.time_us_y).all()
    assert exported["time_us"] < 1.02 * recorded.time_us.min()


def test_a_replay_is_repeatable_by_its_seed():
    def visited(seed, folder):
        sweep("min_dim1", "replay", shapes=[(128, 4096, 4095)], trials=30, seed=seed, results=folder)
        return explorer.load(folder).query("phase == 'search'").params.tolist()

    assert visited(1, "a") == visited(1, "b") != visited(2, "c")


@pytest.mark.parametrize(
    "other", [["--shape", "8,8,8"], [*HEADLINE[2:], "--dtype", "half"], [*HEADLINE[2:], "--cache", "hot"]]
)
def test_a_case_that_was_not_recorded_lists_those_that_were(other):
    code, _, err = run("sweep", "min_dim1", *other, "--device", "replay")
    assert code == 2 and "was not recorded" in err and "min_dim1 --shape 128,4096,4095" in err


@pytest.mark.parametrize(("problem", "shape"), [("histogram", "10485760"), ("fps", "32,1024,512")])
def test_the_other_families_replay_too(problem, shape):
    (standing,) = sweep(problem, "replay", shapes=[shape])
    (recording,) = paths.RECORDINGS.glob(f"{problem}_*")
    assert (
        standing.rivals and standing.time_us < 1.1 * explorer.load(recording).query("phase == 'runoff'").time_us.min()
    )


@pytest.mark.parametrize("recording", sorted(paths.RECORDINGS.glob("*.parquet")), ids=lambda path: path.stem)
def test_a_recording_carries_its_source(recording):
    sources = json.loads(pyarrow.parquet.read_schema(recording).metadata[b"sources"])
    assert set(explorer.load(recording).query("phase == 'search'").variant) == set(sources)
    assert all("__global__" in text for text in sources.values())
