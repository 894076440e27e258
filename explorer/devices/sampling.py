"""How many samples a trial gets: enough to rank a contender, and next to none for a clear loser."""

import random
from collections.abc import Callable, Sequence

from explorer.model.trial import Status

Timed = tuple[Callable[[], None], Callable[[], object]]  # what prepares a sample, and the call that is timed

_PERIOD = 4
MOST_SAMPLES = 15
SAMPLING_US = 300  # the noise is a fraction of a µs at any length, so only short kernels need many samples
# (samples so far, ratio, slack in µs): a config is dropped if even its fastest sample is over ratio × best + slack.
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


def interleaved(time: Callable[[list[Timed]], list[float]], calls: Sequence[Timed], rounds: int) -> list[list[float]]:
    """Each call's samples. On an H100 one sample in four is up to 1 µs slower, whatever runs in it. So a round has an
    odd length, which in four rounds gives every call each of those places; then the order is shuffled."""
    padded = [*calls, (nothing, nothing)][: len(calls) | 1]
    shuffler, order = random.Random(0), list[int]()
    for done in range(0, rounds, _PERIOD):
        order += shuffler.sample(range(len(padded)), len(padded)) * min(_PERIOD, rounds - done)
    samples: list[list[float]] = [[] for _ in padded]
    for index, time_us in zip(order, time([padded[index] for index in order]), strict=True):
        samples[index].append(time_us)
    return samples[: len(calls)]


def nothing() -> None:
    pass
