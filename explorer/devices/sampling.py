"""How many samples a trial gets: enough to rank a contender, and next to none for a clear loser."""

from collections.abc import Callable

from explorer.model.trial import Status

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
