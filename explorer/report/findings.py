"""The sentences that sum up a case. A sentence appears only where the trials bear it out."""

import statistics
from collections import Counter
from collections.abc import Iterator

from markupsafe import Markup

from explorer.model.hardware import DeviceKind, gpu_name
from explorer.model.trial import Phase, Status
from explorer.report.importance import Importance
from explorer.report.phrases import code, counted, listed, longer_than
from explorer.results.history import History

MIN_TRIALS = 12
MIN_IN_GROUP = 5  # A comparison needs this many configs on each side.
NEAR = 1.01
LITTLE_SHARE = 0.03
NOTABLE = 1.03
STANDS_OUT = 1.3  # The top parameter's share must be this many times the next one's.


def findings(history: History, importance: Importance | None) -> list[Markup]:
    if len(history.timed) < MIN_TRIALS:
        return []
    return [*_variants(history), *_parameters(importance), *_spills(history), *_progress(history)]


def origin(device: str) -> str:
    """Says why a device's times were not measured on a GPU here. It is empty where they were."""
    if DeviceKind.of(device) is DeviceKind.EMULATOR:
        return "Run on the CPU emulator. It checks results; its times say nothing about any GPU."
    if DeviceKind.of(device) is DeviceKind.REPLAY:
        return f"Replayed from a recording made on {gpu_name(device)}. No kernel ran on your GPU."
    return ""


def cautions(history: History) -> Iterator[str]:
    """Yields what a reader must know before trusting the figures."""
    standing = history.standing
    if standing is None:
        if history.leader:
            held = any(row.phase == Phase.RUNOFF and row.run_id == history.latest.run_id for row in history.rows)
            cause = "No finalist passed the run-off" if held else "The sweep stopped before its run-off"
            yield f"{cause}, so there is no winner: the fastest trial is unconfirmed."
    elif not history.is_current(standing.winner):
        yield "The winner's source, compiler or driver changed after this run-off, and no later sweep has finished."
    elif later := sum(row.timestamp > standing.winner.timestamp for row in history.trials):
        yield f"{counted(later, 'trial')} came after this run-off, from a sweep that has not finished."
    disturbed = Counter(warning for row in history.trials for warning in row.warnings)
    for warning in dict.fromkeys(standing.winner.warnings if standing else []):
        yield f"During the run-off: {warning}"
        del disturbed[warning]
    for warning, count in disturbed.most_common(3):
        yield f"During {counted(count, 'trial')}: {warning}"


def _variants(history: History) -> Iterator[Markup]:
    if len(history.by_variant) < 2 or history.leader is None:
        return
    (first, ahead), (second, behind) = list(history.by_variant.items())[:2]
    if min(len(ahead), len(behind)) < MIN_IN_GROUP:
        return
    ratio = behind[0].time_us / ahead[0].time_us
    if ratio < NOTABLE:
        yield Markup("The best {} and {} configs are within 3% of each other.").format(code(first), code(second))
    elif first == history.leader.variant:
        sentence = Markup("The best config of the next variant, {}, takes {} the best of {}.")
        yield sentence.format(code(second), longer_than(ratio), code(first))


def _parameters(importance: Importance | None) -> Iterator[Markup]:
    if importance is None:
        return
    name, *others = importance.shares
    peers = [other for other in others if importance.shares[other] * STANDS_OUT > importance.shares[name]]
    if peers:
        together = listed([code(each) for each in (name, *peers)])
        yield Markup("In the {} variant, {} mattered about equally.").format(code(importance.variant), together)
    else:
        yield _strongest(importance, name)
    idle = [code(name) for name, share in importance.shares.items() if share < LITTLE_SHARE]
    if idle:
        yield Markup("{} mattered least.").format(listed(idle))


def _strongest(importance: Importance, name: str) -> Markup:
    times = importance.best_by_value(name)
    best, worst = importance.leading.params[name], next(reversed(times))
    ratio = times[worst] / times[best]
    if len(importance.shares) > 1:
        sentence = Markup("In the {} variant, {} mattered most").format(code(importance.variant), code(name))
    else:
        sentence = Markup("In the {} variant, only {} varied").format(code(importance.variant), code(name))
    if ratio >= NOTABLE:
        detail = Markup(": the best trial with {} takes {} the best with {}")
        sentence += detail.format(code(worst), longer_than(ratio), code(best))
    return sentence + "."


def _spills(history: History) -> Iterator[Markup]:
    variant, trials = next(iter(history.by_variant.items()))
    spilled = [trial.time_us for trial in trials if trial.row.spill_bytes]
    clean = [trial.time_us for trial in trials if trial.row.spill_bytes == 0]
    if min(len(spilled), len(clean)) >= MIN_IN_GROUP:
        ratio = statistics.median(spilled) / statistics.median(clean)
        if ratio >= NOTABLE:
            sentence = Markup("The {} configs of {} that spill registers take {} the rest, at the median.")
            yield sentence.format(len(spilled), code(variant), longer_than(ratio))


def _progress(history: History) -> Iterator[Markup]:
    best_us = min(trial.time_us for trial in history.timed)
    leading = history.leader.config if history.leader else None
    near = next(trial for trial in history.timed if trial.time_us <= best_us * NEAR or trial.row.config == leading)
    total = len(history.trials)
    sentence = Markup("The search came within 1% of its best time at trial {:,} of {:,}").format(near.number, total)
    yield sentence + (", so more trials may find better." if near.number > 0.8 * total else ".")
    wrong = sum(len(group.rows) for group in history.failures if group.status == Status.WRONG)
    if wrong:
        yield Markup("{} gave a wrong result and could not win.").format(counted(wrong, "config"))
