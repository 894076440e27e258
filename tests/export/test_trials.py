import json
from pathlib import Path

import optuna
import pyarrow.parquet as pq
import pytest
from export.fakes import export, swept
from user_files import run

from explorer import Config
from explorer.catalog import find_problem
from explorer.results.recording import Recording
from explorer.runtime.choice import tuned_configs, use
from explorer.search.recorded_times import read_times

SHAPE = (4, 1024, 128)
CONFIGS = [Config("registers", {"block_size": size}) for size in (256, 128, 512)]
OTHER = Config("cluster", {"blocks_per_cloud": 1, "block_size": 256, "offers_per_warp": 6, "offers_per_block": 32})


def test_a_recording_holds_one_case_with_its_latest_trials_and_its_source():
    swept("fps", SHAPE, *CONFIGS, run_id="old")
    swept("fps", SHAPE, *CONFIGS[1:], run_id="new")
    swept("fps", (4, 2048, 128), CONFIGS[0])
    export("fps", "--format", "recording", "--shape", "4x1024x128", "-o", "fps.parquet")
    recording = Recording.read(Path("fps.parquet"))
    assert [row.run_id for row in recording.trials.values()] == ["old", "new", "new"]
    assert list(recording.finalists) == CONFIGS[1:]
    sources = json.loads(pq.read_schema("fps.parquet").metadata[b"sources"])
    assert sources == {"registers": find_problem("fps").variants["registers"].source.text}


def test_t4_has_every_trial_in_milliseconds_and_reads_back():
    swept("fps", SHAPE, CONFIGS[0], OTHER, wrong=CONFIGS[1:2])
    export("--format", "t4", "-o", "t4.json")
    results = json.loads(Path("t4.json").read_text())["results"]
    assert [each["invalidity"] for each in results] == ["correct", "correct", "correctness"]
    assert results[0]["times"]["runtimes"] == [0.01] * 3
    assert results[0]["times"]["benchmark"] == 0.03 and all("benchmark" in each["times"] for each in results)
    assert len({tuple(each["configuration"]) for each in results}) == 1
    assert read_times(Path("t4.json")) == {CONFIGS[0]: 0.01, OTHER: 0.011, CONFIGS[1]: None}


def test_optuna_opens_a_study_for_each_case():
    swept("fps", SHAPE, *CONFIGS[:2], wrong=CONFIGS[2:])
    swept("fps", (4, 2048, 128), OTHER)
    export("--format", "optuna", "-o", "studies.db")
    names = optuna.get_all_study_names("sqlite:///studies.db")
    assert len(names) == 2
    study = optuna.load_study(study_name=next(name for name in names if "1024" in name), storage="sqlite:///studies.db")
    assert (study.best_value, study.best_params) == (10.0, {"variant": "registers", "registers.block_size": 256})
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "FAIL"]


def test_json_is_read_back_for_calls_and_sweeps():
    swept("fps", SHAPE, CONFIGS[2], device="Another GPU")
    export("-o", "team.json")
    try:
        use("team.json")
        assert (tuned_configs()[0].device, tuned_configs()[0].config) == ("Another GPU", CONFIGS[2])
    finally:
        use(None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--format", "hedaer"], "did you mean 'header'"),
        (["--format", "header"], "holds one problem"),
        (["fps", "--format", "t4"], "holds one case"),
        (["fps", "--format", "header"], "pick one with --device"),
        (["fps", "--format", "optuna"], "name it with -o"),
        (["fps", "--shape", "1,2,3"], "no swept case"),
        (["-o", "sweeps"], "cannot write"),
    ],
)
def test_bad_requests(words, message):
    swept("fps", SHAPE, CONFIGS[0])
    swept("fps", SHAPE, CONFIGS[0], device="Another GPU")
    swept("histogram", 1000)
    code, out, err = run("export", *words)
    assert (code, out) == (2, "")
    assert message in err


def test_optuna_keeps_the_other_studies_of_its_file():
    optuna.create_study(study_name="mine", storage="sqlite:///studies.db").optimize(lambda trial: 7, n_trials=1)
    swept("fps", SHAPE, *CONFIGS)
    for _ in range(2):
        export("--format", "optuna", "-o", "studies.db")
    summaries = optuna.get_all_study_summaries("sqlite:///studies.db")
    assert [(each.n_trials, each.best_trial.value) for each in summaries] == [(1, 7), (3, 10)]


def test_optuna_leaves_a_file_of_another_kind_alone():
    swept("fps", SHAPE, *CONFIGS)
    Path("notes.db").write_text("my notes")
    code, _, err = run("export", "--format", "optuna", "-o", "notes.db")
    assert code == 2 and "cannot add studies" in err
    assert Path("notes.db").read_text() == "my notes"
