import random

import pytest
from report.synthetic import finalist, row, search, sweep

from explorer.report.findings import cautions, findings
from explorer.report.importance import importance
from explorer.report.trial_table import trial_table
from explorer.results.history import History


def sentences(rows):
    history = History(rows)
    return " ".join(sentence.striptags() for sentence in findings(history, importance(history)))


def grid(time_us):
    return [
        row(params={"a": a, "b": b, "c": c}, time_us=time_us(a, b, c))
        for a in range(4)
        for b in range(4)
        for c in "xyz"
    ]


@pytest.mark.parametrize("seed", range(5))
def test_the_planted_parameters_rank_first(seed):
    assert list(importance(History(search(150, seed))).shares)[:2] == ["unroll", "block_size"]


def test_two_parameters_that_matter_only_together_are_found():
    rows = grid(lambda a, b, c: 10 + 5 * (a + b - 3) ** 2)
    assert "mattered about equally" in sentences(rows)
    shares = importance(History(rows)).shares
    assert shares["c"] < 0.1 < min(shares["a"], shares["b"])


def test_one_very_slow_config_does_not_decide_the_ranking():
    rows = grid(lambda a, b, c: 10_000 if (a, b, c) == (0, 1, "z") else 10 + 3 * b)
    assert importance(History(rows)).shares["b"] > 0.6


@pytest.mark.parametrize("seed", range(10))
def test_noise_is_not_explained(seed):
    rng = random.Random(seed)
    assert importance(History(grid(lambda *_: rng.uniform(10, 20)))) is None


def test_measuring_the_same_configs_again_adds_no_evidence():
    assert importance(History([each for _ in range(10) for each in search(8)])) is None


def test_few_trials_say_nothing():
    assert sentences(sweep(8)) == ""


def test_the_heat_map_holds_the_best_time_of_each_pair():
    heat = importance(History(grid(lambda a, b, c: 10 + 6 * a + 2 * b + 0.1 * "zyx".index(c)))).heat_map
    assert (heat.across, heat.down, heat.columns) == ("a", "b", [0, 1, 2, 3])
    assert heat.cells[1, 3] == 30


def test_the_sentences_give_the_figures_of_the_trials():
    rows = grid(lambda a, b, c: 10.0 + 10 * a)
    rows += [row(variant="split", params={"n": n}, time_us=12.0 + n) for n in range(5)]
    text = sentences(rows)
    assert "next variant, split, takes 20% longer than the best of folded" in text
    assert "a mattered most: the best trial with 3 takes 4.00× as long as the best with 0" in text
    assert "mattered least" in text
    assert "at trial 1 of 53." in text


def test_spills_and_a_late_best_are_pointed_out():
    text = sentences([row(params={"n": n}, time_us=30.0 - n, spill_bytes=8 * (n < 10)) for n in range(20)])
    assert "The 10 configs of folded that spill registers take 65% longer than the rest" in text
    assert "at trial 20 of 20, so more trials may find better" in text


def test_trials_of_older_source_are_left_out_variant_by_variant():
    rows = [row(time_us=1.0), row(variant="split", time_us=5.0), finalist(1.0)]
    history = History([*rows, row(time_us=3.0, source_digest="edited", run_id="later")])
    assert [trial.time_us for trial in history.timed] == [5.0, 3.0]
    assert history.outdated_count == 1
    assert "changed after this run-off" in next(cautions(history))


def test_seconds_add_up_over_resumed_runs():
    runs = [("first", 1.0), ("first", 4.0), ("second", 0.5), ("second", 2.0)]
    history = History([row(time_us=1.0, run_id=run, elapsed_s=seconds) for run, seconds in runs])
    assert [trial.seconds for trial in history.timed] == [1.0, 4.0, 4.5, 6.0]


def test_a_config_that_fails_the_run_off_is_never_shown_as_fast():
    fast, slow = {"params": {"n": 1}}, {"params": {"n": 2}}
    rejected = row(phase="runoff", status="wrong", message="misses the tail", **fast)
    history = History([row(time_us=1.0, **fast), row(time_us=2.0, **slow), rejected])
    assert history.leader.time_us == 2.0
    assert trial_table(history)["rows"][0][2:4] == [None, "wrong"]
    assert history.failures[0].rows == [rejected]
    assert "No finalist passed" in next(cautions(history))


def test_later_trials_and_throttling_are_flagged():
    rows = [finalist(1.0, warnings=["the clock is throttled"]), row(time_us=0.5, run_id="later")]
    assert list(cautions(History(rows))) == [
        "1 trial came after this run-off, from a sweep that has not finished.",
        "During the run-off: the clock is throttled",
    ]


def test_the_run_off_outranks_the_search_in_the_heat_map_and_the_sentences():
    rows = [*grid(lambda a, b, c: [10.0, 10.1, 20.2, 30.3][a] + b), finalist(10.0, params={"a": 1, "b": 0, "c": "x"})]
    assert importance(History(rows)).heat_map.marked == (0, 1)
    assert "3.00× as long as the best with 1." in sentences(rows)
