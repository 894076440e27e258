"""The files in format_1/ stand for what users have stored. Never write them again: migrate instead."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet
from user_files import run

import explorer
from explorer.results.index import read_index

STORED = Path(__file__).with_name("format_1")


def test_every_stored_value_is_read_back():
    shutil.copytree(STORED / "results", "results")
    stored = pyarrow.parquet.read_table("results/part-0.parquet").to_pandas().set_index("trial_id")
    loaded = explorer.load("results").set_index("trial_id").loc[stored.index]
    assert len(stored) == 11
    assert loaded[stored.columns].to_json() == stored.to_json()


def test_the_trials_and_the_export_give_the_same_winner():
    shutil.copytree(STORED / "results", "results")
    (stored,) = read_index(STORED / "configs.json").configs
    (best,) = json.loads(run("best", "--results", "results", "--json")[1])["configs"]
    assert (stored.problem, stored.shape, round(stored.time_us)) == ("min_dim1", [128, 4096, 4095], 2678)
    assert (best["variant"], best["params"], best["time_us"]) == (stored.variant, stored.params, stored.time_us)
