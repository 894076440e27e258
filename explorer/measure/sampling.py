"""How many samples a trial gets: enough to rank a contender, and next to none for a clear loser."""

import random
from collections.abc import Callable, Sequence
from functools import partial

from explorer.model.trial import Status

# The first function prepares a sample, and the second is timed.
Timed = tuple[Callable[[], None], Callable[[], object]]

_BALANCED_ROUNDS = 16
MOST_SAMPLES = 15
SAMPLING_US = 300  # The noise is a fraction of a µs at any length, so only short kernels need many samples.
# A stage is (samples so far, ratio, slack in µs). It drops a config whose fastest sample is over ratio × best + slack.
# Both ratios are wider than the run-off's margin, so drift cannot cost a contender its place there.
STAGES = ((1, 1.12, 5.0), (3, 1.07, 0.5))


def sample(take: Callable[[int], list[float]], best_us: float | None) -> tuple[Status, list[float]]:
    samples: list[float] = []
    for count, ratio, slack_us in STAGES:
        samples += take(count - len(samples))
        if best_us is not None and min(samples) > ratio * best_us + slack_us:
            return Status.STOPPED, samples
    wanted = min(MOST_SAMPLES, int(SAMPLING_US / max(min(samples), 1.0)))
    if wanted > len(samples):
        samples += take(wanted - len(samples))
    return Status.OK, samples


def interleaved(
    time: Callable[[list[Timed]], list[float]], idle: Callable[[], None], calls: Sequence[Timed], rounds: int
) -> list[list[float]]:
    """Each call's samples, from rounds of all of them.

    On an H100 a kernel's time varies by 1 µs with its place in a short cycle of launches. So round r opens with r
    `idle` launches. However many a round has, each call then meets every place of a cycle of 2, 4 or 8 as often."""
    shuffler = random.Random(0)
    order, queued = list(range(len(calls))), list[tuple[int, Timed]]()
    for number in range(rounds):
        if number % _BALANCED_ROUNDS == 0:
            shuffler.shuffle(order)
        for index in order:
            prepare, call = calls[index]
            idling = [idle] * (number % (_BALANCED_ROUNDS // 2) if index == order[0] else 0)
            queued.append((index, (partial(_in_turn, *idling, prepare), call)))
    samples: list[list[float]] = [[] for _ in calls]
    for (index, _), time_us in zip(queued, time([timed for _, timed in queued]), strict=True):
        samples[index].append(time_us)
    return samples


def _in_turn(*steps: Callable[[], None]) -> None:
    for step in steps:
        step()


def nothing() -> None:
    pass
