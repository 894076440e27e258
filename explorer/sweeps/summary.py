"""What a sweep prints for a case when it is done."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from explorer.model.case import Case, shape_text
from explorer.model.hardware import DeviceKind, gpu_name
from explorer.model.trial import POWER_CAPPED, Status, differing_output
from explorer.results.gains import LEAST_GAIN, gain_over_torch
from explorer.results.history import group_failures
from explorer.results.index import Best
from explorer.results.schema import Row
from explorer.results.standing import Standing
from explorer.sweeps.request import Traced
from explorer.units import duration, energy, rate, size

_MOST_CAUSES = 5
_NOTABLE_SAVING = 1.03  # Energies that are closer than this differ by little more than noise.
_MESSAGE_LINES = 6


@dataclass(frozen=True)
class CaseResult:
    case: Case
    trials: list[Row]  # Each config has its latest trial here.
    reused: int  # This many of them came from earlier runs.
    standing: Standing | None  # It is None if no config was right.
    left_out: Mapping[str, str]  # Each rival that was left out has its reason.
    ruled_out: Mapping[str, int]  # In a small space, each constraint has the combinations that it rules out.
    rivals: Sequence[Row] = ()  # With no winner, they are still timed if the user named one.

    @property
    def identity(self) -> tuple[object, ...]:
        """This is its job's."""
        return self.case.identity, self.trials[0].goal


def summary(result: CaseResult) -> str:
    device = result.trials[0].device
    lines = [*(_standing_lines(result.standing) if result.standing else [("winner", "none: no config was right")])]
    lines += [("against", _against(each.variant, each)) for each in result.rivals if not result.standing]
    subject = result.standing.winner if result.standing else result.trials[0]
    lines += [("note", caveat) for caveat in subject.caveats]
    lines += [("left out", f"{name}: {reason}") for name, reason in result.left_out.items()]
    lines += _trial_lines(result)
    finals = [*result.standing.finalists, *result.standing.rivals] if result.standing else []
    warnings = Counter(warning for row in result.trials + finals for warning in row.warnings)
    lines += [("warning", f"{warning} during {count} of the timings") for warning, count in warnings.items()]
    if POWER_CAPPED in warnings:
        lines.append(
            ("hint", "the GPU ran into its power limit: if this kernel runs back to back, try --load sustained")
        )
    if DeviceKind.of(device) is DeviceKind.REPLAY:
        lines.append(("replay", f"these times were recorded on an {gpu_name(device)}, not measured here"))
    if DeviceKind.of(device) is DeviceKind.EMULATOR:
        lines.append(("emulated", "these are the emulator's times, which say nothing of a GPU's"))
    body = (f"  {label:<10}{textwrap.indent(text, ' ' * 12).lstrip()}" for label, text in lines)
    return "\n".join(
        [f"{result.case} on {device}, {result.trials[0].cache_mode} cache{result.trials[0].goal.label}", *body]
    )


def expected_saving(swept: Sequence[tuple[Traced, Standing]]) -> str:
    """A winner is set against torch's kernel where it would replace that, and otherwise against the default config."""
    saved_us, program_us = 0.0, swept[0][0].program_us
    for traced, standing in swept:
        if traced.replaces_torch:
            gain = gain_over_torch(Best.of(standing))
        else:
            gain = (standing.default and standing.speedup_over(standing.default)) or 0
        saved_us += traced.gpu_us * (1 - 1 / gain) if gain >= LEAST_GAIN else 0
    if not 0 < saved_us < program_us:
        return "expected saving: none, since no winner is enough faster than what the program runs now"
    speedup = program_us / (program_us - saved_us)
    return f"expected saving: {duration(saved_us)} of the {duration(program_us)} traced ({speedup:.2f}x)"


def _standing_lines(standing: Standing) -> Iterator[tuple[str, str]]:
    winner = standing.winner
    yield "winner", str(winner.config)
    interval = f"{duration(winner.time_low_us or 0)} to {duration(winner.time_high_us or 0)}"
    ties = f"; too close to call against {len(standing.ties)} more" if standing.ties else ""
    yield "time", f"{duration(standing.time_us)} (95%: {interval}){ties * (not winner.goal.is_energy)}"
    if winner.energy_mj:
        interval = f"{energy(winner.energy_low_mj or 0)} to {energy(winner.energy_high_mj or 0)}"
        yield (
            "energy",
            f"{energy(winner.energy_mj)} (95%: {interval}) at {winner.power_w:.0f} W{ties * winner.goal.is_energy}",
        )
    speed = f"{rate(standing.teraflops)} TFLOP/s" if standing.teraflops else f"{rate(standing.gigabytes_per_s)} GB/s"
    share, read = standing.share_of_floor, standing.read
    if standing.is_compute_bound:
        speed += f", {share:.1%} of the speed of a {standing.floor_name} ({duration(standing.floor_us or 0)})"
    elif share and read:
        speed += f", {share:.1%} of a {read.variant}'s ({size(read.bytes_moved or 0)} in {duration(read.time_us or 0)})"
    yield "speed", speed
    for failed in winner.extras.get("fails_at", []):
        yield "warning", f"the winner fails at the shape {shape_text(failed['shape'])}: {failed['reason']}"
    if winner.extras.get("fails_at"):
        yield (
            "warning",
            "until its plan states that with `require`, this variant serves only the shapes that were swept",
        )
    others = [(rival.variant, rival) for rival in standing.rivals]
    others += [("the default config", standing.default)] if standing.default and standing.default is not winner else []
    for name, row in others:
        yield "against", _against(name, row, standing)
    front = standing.pareto_front
    is_notable = front and (front[0].energy_mj or 0) > _NOTABLE_SAVING * (front[-1].energy_mj or 0)
    for row in front if is_notable else []:
        yield "trade-off", f"{duration(row.time_us or 0)}, {energy(row.energy_mj or 0)}: {row.config}"


def _against(name: str, row: Row, standing: Standing | None = None) -> str:
    line = f"{name} ({duration(row.time_us)})" if row.time_us else name
    if standing and (speedup := standing.speedup_over(row)):
        line = f"{speedup:.2f}x {line}"
    if standing and row.energy_mj and standing.winner.energy_mj:
        line += f", with {100 * standing.winner.energy_mj / row.energy_mj:.3g}% of its energy ({energy(row.energy_mj)})"
    return line if row.status == Status.OK else f"{line}, which is {row.status}: {row.message}"


def _trial_lines(result: CaseResult) -> Iterator[tuple[str, str]]:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in result.trials).most_common())
    yield (
        "configs",
        f"{len(result.trials)}: {counts}" + (f" ({result.reused} from earlier runs)" if result.reused else ""),
    )
    groups = group_failures(result.trials)
    for group in groups[:_MOST_CAUSES]:
        first = group.rows[0]
        message = "\n".join(first.message.splitlines()[:_MESSAGE_LINES])
        yield "failed", f"{len(group.rows)} {group.status}, such as {first.config}\n{message}"
    if len(groups) > _MOST_CAUSES:
        yield "failed", f"{sum(len(group.rows) for group in groups[_MOST_CAUSES:])} more: see the report"
    if name := _parameter_behind_dissent(result.trials):
        remedy = f"if it changes the work, give the problem `flops=lambda case, {name}: ...`"
        yield "hint", f"only the value of {name} sets the wrong configs apart: {remedy}"
    for reason, count in Counter(result.ruled_out).most_common(_MOST_CAUSES):
        yield "ruled out", f"{count}: {reason}"


def _parameter_behind_dissent(trials: Sequence[Row]) -> str | None:
    """With no reference, a parameter that changes the work makes every config with another value of it look wrong."""
    right = [row.config.params for row in trials if row.is_right]
    wrong = [row.config.params for row in trials if differing_output(row.message)]
    if not (right[1:] and wrong[1:] and "stand_in" in trials[0].extras):
        return None
    agreed = {name: value for name, value in right[0].items() if all(each.get(name) == value for each in right)}
    return next((name for name, value in agreed.items() if all(each.get(name, value) != value for each in wrong)), None)
