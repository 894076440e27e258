import math
import random
from itertools import islice, product

import pytest
from markupsafe import Markup
from report.synthetic import finalist, rival, row, search, sweep

from explorer.model.config import Config
from explorer.model.space import Space
from explorer.report.advice import advice
from explorer.report.cautions import cautions
from explorer.report.effects import Effects
from explorer.report.findings import findings
from explorer.report.trial_table import trial_table
from explorer.results.history import History
from explorer.search.replay import visits
from explorer.search.study import Search

SPACE = {"size": [64, 128, 256, 512, 1024], "unroll": [1, 2, 4, 8, 16], "a": [False, True], "b": range(6), "c": "xyz"}


def effects_of(rows):
    history = History(rows)
    return Effects(history.by_variant[history.leader.variant], history.leader.config)


def sentences(rows, write=findings):
    return " ".join(Markup.escape(sentence).striptags() for sentence in write(History(rows), effects_of(rows)))


def grid(time_us, **fields):
    values = product(range(4), range(4), "xyz")
    return [row(params={"a": a, "b": b, "c": c}, time_us=time_us(a, b, c), **fields) for a, b, c in values]


def searched(seed, sampler, penalty):
    """The real search picks these trials, so it dwells on values that were lucky. The noise has a long tail."""
    rng = random.Random(seed)
    configs = [Config("folded", dict(zip(SPACE, values, strict=True))) for values in product(*SPACE.values())]
    times = {config: 70 * penalty(**config.params) * (1 + rng.expovariate(60)) for config in configs}
    order = visits(Search(Space.of(times), sampler=sampler, seed=seed), times, pending=4)
    return [row(params=dict(config.params), time_us=times[config]) for config in islice(order, 80)]


@pytest.mark.parametrize("seed", range(8))
def test_a_search_names_the_planted_parameters_and_their_values_and_no_other(seed):
    unroll_best, size_best = [(8, 256), (2, 512)][seed % 2]

    def penalty(size, unroll, **_):
        return (1 + 0.2 * abs(math.log2(unroll / unroll_best))) * (1 + 0.1 * abs(math.log2(size / size_best)))

    rows = searched(seed, "default", penalty)
    effects = effects_of(rows)
    assert {name: effects.leader.params[name] for name in effects.costliest} == {
        "unroll": unroll_best,
        "size": size_best,
    }
    assert f"unroll mattered most. Its best value is {unroll_best};" in sentences(rows)


@pytest.mark.parametrize("seed", range(5))
def test_the_planted_parameters_are_found_beside_one_with_many_values(seed):
    assert list(effects_of(search(150, seed)).costliest) == ["unroll", "block_size"]


@pytest.mark.parametrize("sampler", ["default", "random"])
@pytest.mark.parametrize("seed", range(8))
def test_noise_names_no_parameter_and_says_how_to_learn_more(seed, sampler):
    rows = searched(seed, sampler, lambda **_: 1)
    assert sentences(rows).startswith("No parameter of folded stands out in 80 configs")
    assert "sweep again with --trials 160 --sampler random" in sentences(rows)
    other = row(variant="rows", params={}, time_us=1e4)
    assert "sweep again with --variant folded --trials 160" in sentences([*rows, other])
    assert effects_of(rows).heat_axes == []


def test_two_parameters_that_matter_only_together_are_found():
    rows = grid(lambda a, b, c: 10 + 5 * (a + b - 3) ** 2)
    said = (
        "a and b matter together. The best pair is a=0 and b=3; the best trial with a=3 and b=3 takes 45.00 µs (+450%)"
    )
    assert said in sentences(rows)
    assert effects_of(rows).heat_axes == ["a", "b"]


def test_one_very_slow_config_does_not_decide_the_ranking():
    rows = grid(lambda a, b, c: 10_000 if (a, b, c) == (0, 1, "z") else 10 + 3 * b)
    assert list(effects_of(rows).costliest) == ["b"]


def test_a_parameter_that_only_slows_bad_configs_ranks_by_what_it_costs_the_best():
    rows = grid(lambda a, b, c: 100 + 10 * a + (1 if b == 0 else 25) * "xyz".index(c) + 0.1 * b)
    costs_us = {name: trial.time_us - 100 for name, trial in effects_of(rows).costliest.items()}
    assert list(costs_us.items()) == [("a", 30), ("c", 2)]


def test_a_value_that_was_only_tried_in_bad_company_is_not_blamed():
    rows = [*grid(lambda a, b, c: 10 + 2 * a), row(params={"a": 3, "b": 9, "c": "x"}, time_us=16.0)]
    effects = effects_of(rows)
    assert (list(effects.costliest), effects.doubtful("b")) == (["a"], [9])
    assert "cannot tell an effect of b from noise" in sentences(rows)


def test_few_configs_name_no_cause_however_often_they_were_measured():
    rows = [row(params={"n": n}, time_us=10.0 + n) for _ in range(10) for n in range(5)]
    assert "folded has only 5 configs, from 10.00 µs to 14.00 µs, too few to name a cause." in sentences(rows)
    assert "sweep more values" in sentences(rows)
    assert "nothing to compare" in sentences(rows[:1])


def test_the_findings_are_of_the_winners_variant_even_where_another_has_more_to_say():
    rows = [*grid(lambda a, b, c: 10.0 + 10 * a), row(variant="split", time_us=10.2), finalist(9.9, variant="split")]
    assert sentences(rows).startswith("Only one config of split was timed")
    assert "folded. The best of its 48 configs was faster than split in the search, and did not win" in sentences(rows)


def test_the_sentences_give_the_figures_of_the_trials():
    rows = grid(lambda a, b, c: [10.0, 10.05, 20.0, 40.0][a])
    rows += [row(variant="split", params={"n": n}, time_us=12.0 + n) for n in range(5)]
    assert sentences(rows) == (
        "a mattered most. Its best value is 0, with 1 within 1%; the best trial with 3 takes 30.00 µs (+300%) longer. "
        "Every value of b and c has a trial within 1% of the fastest. "
        "The next variant is split. The best of its 5 configs takes 2.00 µs (+20%) longer. "
        "The search came within 1% of its best time at trial 1 of 53."
    )


def test_spills_and_a_late_best_are_pointed_out():
    rows = [row(params={"n": n}, time_us=30.0 - n, spill_bytes=8 * (n < 10)) for n in range(20)]
    assert "The 10 configs that spill registers take 10.00 µs (+65%) longer than the rest" in sentences(rows)
    rows.append(finalist(11.0, params={"n": 19}))
    assert "still gaining at trial 20 of 20. Go on with --trials 40." in sentences(rows, advice)


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("unroll", [8, 4, 2, 1], "unroll=8 is the largest value tried, and 4 takes 5.00 µs (+50%) longer. Add larger"),
        (
            "tile",
            [16, 32, 64, 128],
            "tile=16 is the smallest value tried, and 32 takes 5.00 µs (+50%) longer. Add small",
        ),
        ("unroll", [4, 8, 2, 1], None),
        ("unroll", [1, 2, 4, 8], None),
        ("block_size", [1024, 512, 256, 128], None),
        ("order", "abcd", None),
    ],
)
def test_a_best_value_at_the_end_of_its_list_is_pointed_out_where_the_list_can_grow(name, values, said):
    rows = [
        row(params={name: value, "n": n}, time_us=10.0 + 5 * at) for at, value in enumerate(values) for n in range(4)
    ]
    text = sentences([*rows, finalist(10.0, params={name: values[0], "n": 0})], advice)
    assert said in text if said else "value tried" not in text


def test_a_winner_at_the_floor_gets_no_advice_to_tune_on():
    rows = [*grid(lambda a, b, c: 13.0 - a), finalist(10.0, params={"a": 3, "b": 0, "c": "x"}, spill_bytes=8)]
    assert "Add larger values" in sentences([*rows, rival("plain read", 9.0)], advice)
    text = sentences([*rows, rival("plain read", 9.9)], advice)
    assert text.startswith("The winner is at the floor, with 99.0%")
    assert "Add larger" not in text
    assert "spills" not in text
    assert "does not bound it" in sentences([*rows, rival("plain read", 30.0)], advice)


def test_a_faster_rival_and_a_missing_profile_are_pointed_out():
    command = {"command": "explorer sweep row_min --shape 8,8 --variant folded --param n=1"}
    text = sentences([row(time_us=10.0), finalist(10.0, extra=command), rival("cub", 8.0)], advice)
    assert "cub is 2.00 µs faster" in text
    assert "run explorer profile row_min --shape 8,8." in text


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


def test_a_later_sweep_that_finished_is_no_caution():
    rows = [*sweep(8), row(time_us=500.0, run_id="later"), finalist(500.0, run_id="later")]
    assert list(cautions(History(rows))) == []


def test_the_run_off_outranks_the_search_in_the_sentences():
    rows = [*grid(lambda a, b, c: [10.0, 10.05, 20.0, 30.0][a] + b), finalist(10.0, params={"a": 1, "b": 0, "c": "x"})]
    assert "Its best value is 1, with 0 within 1%; the best trial with 3 takes 20.00 µs (+200%)" in sentences(rows)
