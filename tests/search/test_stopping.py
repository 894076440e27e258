import pytest

from explorer.search.stopping import FLOOR_AFTER, MOST_TRIALS, PATIENCE, StoppingRule


def stops_after(time_of, floor_us=None):
    rule, count = StoppingRule(lambda: floor_us), 0
    while count < rule.limit():
        count += 1
        rule.observe(time_of(count))
    return count


def test_it_waits_a_fixed_time_after_the_last_gain():
    assert stops_after(lambda n: 10.0) == 1 + PATIENCE
    assert stops_after(lambda n: 9.0 if n == 70 else 10.0) == 70 + PATIENCE


def test_noise_is_no_gain_but_small_steps_add_up():
    assert stops_after(lambda n: 9.95 if n == 70 else 10.0) == 1 + PATIENCE
    assert stops_after(lambda n: {60: 9.94, 70: 9.88}.get(n, 10.0)) == 70 + PATIENCE


def test_it_ends_when_every_config_fails_and_when_gains_never_do():
    assert stops_after(lambda n: None) == PATIENCE
    assert stops_after(lambda n: 0.9**n) == MOST_TRIALS


@pytest.mark.parametrize(("time_us", "trials"), [(100.5, FLOOR_AFTER), (103.0, 1 + PATIENCE), (50.0, 1 + PATIENCE)])
def test_only_a_time_at_the_floor_ends_it_early(time_us, trials):
    assert stops_after(lambda n: time_us, floor_us=100.0) == trials


def test_the_floor_is_measured_once_and_not_before_it_matters():
    measured = []
    rule = StoppingRule(lambda: measured.append(None))
    for count in range(1, 2 * FLOOR_AFTER):
        rule.observe(10.0)
        rule.limit()
        assert len(measured) == (count >= FLOOR_AFTER)


def test_it_goes_on_when_told_to():
    rule = StoppingRule(lambda: 10.0)
    for _ in range(MOST_TRIALS):
        rule.observe(10.0)
    rule.insist_on(3)
    assert rule.limit() == MOST_TRIALS + 3
