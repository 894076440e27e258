"""Says what a reader must know before trusting a case's figures."""

from collections import Counter
from collections.abc import Iterator

from explorer.model.hardware import DeviceKind, gpu_name
from explorer.model.trial import Phase
from explorer.report.phrases import counted
from explorer.report.trial_table import MAX_MESSAGE
from explorer.results.history import History


def origin(device: str) -> str:
    """Says why a device's times were not measured on a GPU here. It is empty where they were."""
    if DeviceKind.of(device) is DeviceKind.EMULATOR:
        return "Run on the CPU emulator. It checks results; its times say nothing about any GPU."
    if DeviceKind.of(device) is DeviceKind.REPLAY:
        return f"Replayed from a recording made on {gpu_name(device)}. No kernel ran on your GPU."
    return ""


def cautions(history: History) -> Iterator[str]:
    standing = history.standing
    yield from (f"{each[0].upper()}{each[1:]}." for each in (history.leader.caveats if history.leader else ()))
    run_offs = [row for row in history.rows if row.phase == Phase.RUNOFF]
    if standing and (failures := standing.winner.extras.get("fails_at")):
        shapes, reason = [str(each["shape"]) for each in failures], failures[0]["reason"].partition("\n")[0]
        yield (
            f"The winner is right at this shape, and wrong at {counted(len(shapes), 'other legal shape')}: "
            f"{', '.join(shapes)}. Check it before you use it elsewhere. At {shapes[0]}: {reason[:MAX_MESSAGE]}"
        )
    if standing is None:
        if history.leader:
            held = any(row.run_id == history.latest.run_id for row in run_offs)
            cause = "No finalist passed the run-off" if held else "The sweep stopped before its run-off"
            yield f"{cause}, so there is no winner: the fastest trial is unconfirmed."
    elif not history.is_current(standing.winner):
        yield "The winner's source, compiler or driver changed after this run-off, and no later sweep has finished."
    elif later := sum(row.timestamp > run_offs[-1].timestamp for row in history.trials):
        yield f"{counted(later, 'trial')} came after this run-off, from a sweep that has not finished."
    disturbed = Counter(warning for row in history.trials for warning in row.warnings)
    entrants = [*standing.finalists, *standing.rivals] if standing else []
    for warning in dict.fromkeys(warning for row in entrants for warning in row.warnings):
        yield f"During the run-off: {warning}"
        del disturbed[warning]
    for warning, count in disturbed.most_common(3):
        yield f"During {counted(count, 'trial')}: {warning}"
