import json
import random

import pytest
from report.synthetic import GPU, finalist, row, store
from typer.testing import CliRunner

from explorer.cli.app import app
from explorer.errors import InputError
from explorer.results.compare import Verdict, compare, doubts, verdict
from explorer.results.index import Best, configs_json
from explorer.results.standing import standings
from explorer.sweeps.request import parse_percentage


def run(*words):
    return CliRunner().invoke(app, ["compare", *map(str, words)], catch_exceptions=False)


def export(path, rows):
    path.write_text(configs_json(map(Best.of, standings(rows))))
    return path


@pytest.mark.parametrize("save", [store, export])
@pytest.mark.parametrize(
    ("time_us", "spread", "said", "exit_code"),
    [
        (80.0, 0.002, "faster", 0),
        (100.0, 0.002, "too close to call", 0),
        (100.8, 0.002, "too close to call", 0),
        (110.0, 0.2, "too close to call", 0),
        (104.0, 0.002, "slower", 0),
        (105.0, 0.002, "slower", 0),
        (106.0, 0.002, "slower: REGRESSION", 1),
    ],
)
def test_each_verdict_and_its_exit_code(tmp_path, save, time_us, spread, said, exit_code):
    result = run(store(tmp_path / "old", [finalist(100.0)]), save(tmp_path / "new", [finalist(time_us, spread=spread)]))
    assert f"{time_us / 100 - 1:+.1%} {said} same" in " ".join(result.stdout.split())
    assert (result.exit_code, result.stderr) == (exit_code, "")


def test_a_page_can_be_made_of_exports_and_never_replaces_one(tmp_path):
    old, new = export(tmp_path / "old.json", [finalist(100.0)]), export(tmp_path / "new.json", [finalist(80.0)])
    baseline, page = old.read_text(), tmp_path / "page.html"
    assert run(old, new, "-o", page).stdout.endswith(f"report: {page}\n")
    assert "| faster | 100.0 µs | 80.00 µs | -20.0% |" in page.read_text()
    with pytest.raises(InputError, match="is one side of the comparison"):
        run(old, new, "-o", old)
    assert old.read_text() == baseline


def test_the_threshold_moves_the_line(tmp_path):
    old, new = store(tmp_path / "old", [finalist(100.0)]), store(tmp_path / "new", [finalist(100.8)])
    assert run(old, new, "--threshold", "0.5%").exit_code == 1
    assert run(old, new, "--threshold", "1%").exit_code == 0
    assert {parse_percentage("--threshold", text) for text in ["5%", "5", " 5 %", "0.05"]} == {5}
    for text in ["-5%", "nan", "five", ""]:
        with pytest.raises(InputError, match="--threshold"):
            parse_percentage("--threshold", text)


def test_swapping_the_sides_swaps_the_verdict():
    rng = random.Random(0)
    opposite = {Verdict.FASTER: Verdict.SLOWER, Verdict.SLOWER: Verdict.FASTER, Verdict.TOO_CLOSE: Verdict.TOO_CLOSE}
    for _ in range(500):
        one, other = (Best.of_row(finalist(rng.uniform(95, 105), spread=rng.random() / 100)) for _ in "ab")
        assert verdict(one, other) == opposite[verdict(other, one)]


@pytest.mark.parametrize("earlier", [[], [finalist(100.0)]])
def test_a_kernel_that_has_gone_wrong_is_a_regression(tmp_path, earlier):
    new = store(tmp_path / "new", [*earlier, row(status="wrong", source_digest="edited", run_id="later")])
    result = run(store(tmp_path / "old", [finalist(100.0)]), new)
    assert result.exit_code == 1
    assert "no winner now: REGRESSION" in result.stdout


def test_cases_on_one_side_are_listed_and_pass(tmp_path):
    old = store(tmp_path / "old", [finalist(9.0, columns=1), finalist(9.0, columns=2)])
    new = store(tmp_path / "new", [finalist(6.0, columns=2), finalist(9.0, columns=2, cache_mode="hot")])
    document = json.loads(run(old, new, "--json").stdout)
    assert [each["verdict"] for each in document["cases"]] == ["only in old", "faster", "only in new"]
    assert document["cases"][1]["change"] == pytest.approx(-1 / 3)
    assert document["regressions"] == 0


def test_a_device_meets_its_like_where_it_can_and_a_warning_where_it_cannot(tmp_path):
    old = store(tmp_path / "old", [finalist(900.0, device="cpu"), finalist(100.0)])
    changes = compare(old, store(tmp_path / "same", [finalist(100.0)]), 0.05)
    assert ([change.verdict for change in changes], doubts(changes)) == ([Verdict.TOO_CLOSE, Verdict.ONLY_OLD], [])
    result = run(old, store(tmp_path / "other", [finalist(300.0, device="Tesla T4")]))
    assert result.stderr == f"warning: the devices differ: old is {GPU}, new is Tesla T4\n"
    assert "+200.0%" in result.stdout
    assert "cpu are not a GPU's own" in run(old, old).stderr


def test_an_export_saved_by_an_editor_with_its_time_changed(tmp_path):
    old = export(tmp_path / "old.json", [finalist(100.0)])
    edited = old.read_text().replace('"time_us": 100.0', '"time_us": 150.0').replace("\n", "\r\n")
    (tmp_path / "new.json").write_bytes(edited.encode("utf-8-sig"))
    assert run(old, tmp_path / "new.json").exit_code == 1


def test_nothing_to_compare_is_an_error_and_never_a_pass(tmp_path):
    old = store(tmp_path / "old", [finalist(100.0)])
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.json").write_text("fast")
    timeless = export(tmp_path / "timeless.json", [finalist(1.0)])
    timeless.write_text(timeless.read_text().replace('"time_us": 1.0', '"time_us": null'))
    store(tmp_path / "other", [finalist(100.0, dtype="float16")])
    causes = {"empty": "no results", "absent": "cannot read", "text.json": "not JSON", "timeless.json": "no time"}
    for name, cause in (causes | {"other": "share no case"}).items():
        with pytest.raises(InputError, match=cause):
            compare(old, tmp_path / name, 0.05)
