import gzip
import json
import random
import uuid
from itertools import product

import pytest
from typer.testing import CliRunner

from explorer.cli.app import app
from explorer.errors import InputError
from explorer.formats.t4 import write_t4
from explorer.model.config import Config
from explorer.results.schema import Row
from explorer.results.store import TrialWriter, read_rows
from explorer.search import recorded_times
from explorer.search.recorded_times import read_times
from explorer.search.replay import fractions_of_optimum, replay

GRID = [{"block": block, "tile": tile} for block, tile in product([32, 64, 128, 256], [1, 2, 3]) if block * tile < 700]
TIMES = {Config("kernel", p): None if p["block"] == 32 else p["tile"] + 256 / p["block"] for p in GRID}


def tuner_cache():
    rows = {str(c): {**c.params, "time": time or "RuntimeFailedConfig"} for c, time in TIMES.items()}
    return json.dumps({"tune_params_keys": ["block", "tile"], "cache": rows}, indent=1)


def t4_results(measurements=True):
    results = [
        {"configuration": c.params, "invalidity": "correct" if time else "compile", "times": {"runtimes": [time] * 3}}
        | ({"measurements": [{"name": "time", "value": time or "failed"}]} if measurements else {})
        for c, time in TIMES.items()
    ]
    return json.dumps({"results": [*results, {"configuration": {"block": 1, "tile": 1}, "invalidity": "constraints"}]})


def store(folder, times, **columns):
    columns = {"phase": "search", "shape": "8", "axes": '{"n": 8}', "timestamp": 0} | columns
    columns |= {"run_id": "r", "problem": "p", "dtype": "float32", "device": "H100"}
    with TrialWriter(folder) as writer:
        for config, time in times.items():
            own = {"variant": config.variant, "params": config.params_json, "status": "ok" if time else "wrong"}
            writer.add(Row(trial_id=uuid.uuid4().hex, time_us=time, **own, **columns))


def run(*words):
    return CliRunner().invoke(app, ["replay", *map(str, words)], catch_exceptions=False).stdout


@pytest.mark.parametrize("text", [tuner_cache(), t4_results(), t4_results(False), tuner_cache()[:-5] + ",\n"])
@pytest.mark.parametrize(
    "saved", [str.encode, lambda t: gzip.compress(t.encode()), lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_every_format_gives_the_same_times(tmp_path, text, saved):
    (tmp_path / "space").write_bytes(saved(text))
    assert read_times(tmp_path / "space") == TIMES


def test_our_trials_count_only_for_the_latest_source_and_verdict(tmp_path):
    late_failure = Config("kernel", {"block": 256, "tile": 1})
    store(tmp_path, {Config("kernel", {"block": 512, "tile": 1}): 0.1}, source_digest="old")
    store(tmp_path, TIMES, source_digest="new", timestamp=1)
    store(tmp_path, {late_failure: None}, source_digest="new", timestamp=2, phase="runoff")
    assert read_times(tmp_path) == TIMES | {late_failure: None}


def test_one_of_several_cases_must_be_chosen(tmp_path):
    other = {Config("rows", {}): 3.0, Config("columns", {"block": 64}): 4.0}
    store(tmp_path, TIMES)
    assert read_times(next(tmp_path.glob("*.parquet"))) == TIMES
    store(tmp_path, other, shape="16", axes='{"n": 16}', timestamp=1)
    for case in (None, 3):
        with pytest.raises(InputError, match="--case 2  p n=16"):
            read_times(tmp_path, case)
    visited = json.loads(run(tmp_path, "--case", 2, "--seeds", 1, "--json"))["runs"][0]["visited"]
    assert sorted(visited, key=len) == [{"variant": "rows"}, {"variant": "columns", "block": 64}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "neither Parquet nor JSON"),
        (b"\xff\x00\xfe", "neither Parquet nor JSON"),
        (b"[" * 100_000, "neither Parquet nor JSON"),
        (b"[1]", "neither a Kernel Tuner cache"),
        (b"PAR1 and no more", "is not Parquet"),
        (gzip.compress(tuner_cache().encode())[:-20], "cannot read"),
        (b'{"cache": {"1": {"time": 1}}}', "'tune_params_keys' is missing"),
        (b'{"cache": [1]}', "not a valid Kernel Tuner cache"),
        (b'{"results": [7]}', "not a valid T4"),
        (b'{"tune_params_keys": ["a"], "cache": {"1": {"a": 1, "time": 1e20}}}', "no config with a time"),
        (t4_results().replace('"tile"', '"other"', 1).encode(), "different parameters"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "space").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_times(tmp_path / "space")


def test_a_file_that_is_missing_or_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        read_times(tmp_path / "space")
    monkeypatch.setattr(recorded_times, "MAX_BYTES", 1000)
    (tmp_path / "space").write_bytes(gzip.compress(b" " * 2000))
    with pytest.raises(InputError, match="over the limit"):
        read_times(tmp_path / "space")


def test_the_figures_follow_from_the_visits(tmp_path):
    (tmp_path / "space").write_text(tuner_cache())
    printed = json.loads(run("space", "--trials", "100,2", "--seeds", 3, "--seed", 5, "--json"))
    assert [each["seed"] for each in printed["runs"]] == [5, 6, 7]
    runs = [[Config("kernel", params) for params in each["visited"]] for each in printed["runs"]]
    assert all(len(each) == len(set(each)) == len(TIMES) for each in runs)
    after_two = sum(2 / min(TIMES[config] or float("inf") for config in each[:2]) for each in runs) / 3
    assert printed["fraction_of_optimum"] == {"2": pytest.approx(after_two), "100": 1}
    assert run("space", "--trials", 100).splitlines()[-1].split() == ["100", "1.000", "1.000", "20", "of", "20"]


@pytest.mark.parametrize("trials", ["0", "ten", "5,,6", "-1,5"])
def test_bad_budgets_are_refused(trials):
    with pytest.raises(InputError, match="--trials"):
        run("space", "--trials", trials)


def test_times_that_were_not_asked_for_have_no_influence():
    times = {Config("kernel", {"a": a, "b": b}): 1.0 + abs(a - 7) + abs(b - 3) for a in range(20) for b in range(20)}
    (first,) = replay(times, 20, [0], "default", 1)
    altered = {config: time if config in first else 0.5 for config, time in times.items()}
    assert replay(altered, 20, [0], "default", 1) == [first]
    assert fractions_of_optimum(altered, [first], 20)[0] <= 0.5


@pytest.mark.parametrize("sampler", ["default", "random"])
def test_a_few_trials_of_a_huge_space_are_all_found(sampler):
    times = {Config("kernel", {f"p{n}": (row * (n + 1)) % 31 for n in range(12)}): 1.0 + row for row in range(25)}
    assert set(replay(times, 100, [0], sampler, 4)[0]) == set(times)


def test_the_model_still_guides_where_one_combination_in_thousands_is_legal():
    rng = random.Random(0)
    configs = [Config("kernel", {name: rng.randrange(10) for name in "abcdef"}) for _ in range(400)]
    times = {config: 1.0 + sum(config.params.values()) for config in configs}
    assert fractions_of_optimum(times, replay(times, 40, range(3), "default", 1), 40) == [1, 1, 1]


def test_our_own_t4_export_reads_back_with_its_variants(tmp_path):
    times = {Config("rows", {"unroll": 2}): 3000.0, Config("columns", {"block": 64}): None}
    store(tmp_path, times)
    (tmp_path / "t4.json").write_text(write_t4(read_rows(tmp_path)))
    assert read_times(tmp_path / "t4.json") == times | {Config("rows", {"unroll": 2}): 3.0}
