"""Says in words what mattered in a case. A parameter is named only where the trials bear it out."""

import math
import statistics
from collections.abc import Iterator

from markupsafe import Markup

from explorer.model.hardware import DeviceKind
from explorer.model.trial import Status
from explorer.report.effects import MIN_CONFIGS, NEAR, Effects, in_order
from explorer.report.phrases import assigned, code, counted, extra_time, is_at_floor, listed, percent, too_close
from explorer.results.history import History
from explorer.results.standing import Standing
from explorer.units import duration

MIN_IN_GROUP = 5  # A comparison needs this many configs on each side.
NOTABLE = 1.03


def findings(history: History, effects: Effects | None) -> list[str]:
    """There is always at least one sentence. A sentence that holds a user's text is Markup."""
    if history.latest.device_kind is DeviceKind.EMULATOR:
        return ["The emulator's times cannot show what matters on a GPU. Sweep on one to find out."]
    if effects is None:
        return ["No trial of the winner's variant is stored for its current source. Sweep it to see what matters."]
    default = _default(history.standing) if history.standing else []
    return [
        *default,
        *_parameters(effects),
        *_variants(history, effects),
        *_spills(effects),
        *_search(history, effects),
    ]


def _default(standing: Standing) -> Iterator[str]:
    default, floor_us = standing.default, standing.floor_us
    if not (default and default.time_us):
        return
    if floor_us and is_at_floor(floor_us / default.time_us):
        share = percent(floor_us / default.time_us)
        yield f"The default config was already at the floor, with {share} of its speed, so tuning had little to gain."
    elif too_close(default, standing.winner):
        yield "No config was clearly faster than the default."


def _parameters(effects: Effects) -> Iterator[str]:
    variant, leader, best_us = code(effects.leader.variant), effects.leader, effects.best_us
    if not effects.varied:
        yield Markup("Only one config of {} was timed, so there is nothing to compare.").format(variant)
        return
    if effects.interaction:
        *names, trial = effects.interaction
        sentence = Markup("{} matter together. The best pair is {}; the best trial with {} takes {} longer.")
        pairs = assigned(leader, names), assigned(trial.row.config, names)
        yield sentence.format(listed([*map(code, names)]), *pairs, extra_time(trial.time_us, best_us))
    if effects.costliest:
        yield _strongest(effects)
    elif not effects.interaction:
        spread = f"{counted(len(effects.trials), 'config')}, from {duration(best_us)} to "
        spread += duration(effects.trials[-1].time_us)
        cause = (
            "No parameter of {} stands out in {}" if effects.has_enough else "{} has only {}, too few to name a cause"
        )
        near = sum(trial.time_us <= best_us * NEAR for trial in effects.trials)
        yield Markup(cause).format(variant, spread) + (f". {near:,} are within 1% of the fastest." if near > 1 else ".")
        return
    named = [*effects.costliest, *(effects.interaction or ())[:2]]
    unnamed = {name: bool(effects.doubtful(name)) for name in effects.varied if name not in named}
    if idle := [code(name) for name, is_doubtful in unnamed.items() if not is_doubtful]:
        yield Markup("Every value of {} has a trial within 1% of the fastest.").format(listed(idle))
    if unclear := [code(name) for name, is_doubtful in unnamed.items() if is_doubtful]:
        sentence = Markup("These trials cannot tell an effect of {} from noise and from the other parameters.")
        yield sentence.format(listed(unclear, "or"))


def _strongest(effects: Effects) -> Markup:
    name, trial = next(iter(effects.costliest.items()))
    best = effects.leader.params[name]
    near = [value for value, each in effects.best_trials(name).items() if each.time_us < effects.best_us * NEAR]
    others = [code(value) for value in in_order([value for value in near if value != best][:3])]
    is_largest = all(
        t.time_us <= trial.time_us for n in effects.varied if n != name for t in effects.best_trials(n).values()
    )
    return Markup("{} {}{}. Its best value is {}{}; the best trial with {} takes {} longer.").format(
        code(name),
        "mattered most" if is_largest else "has the largest clear effect",
        " on its own" if effects.interaction else "",
        code(best),
        Markup(", with {} within 1%").format(listed(others)) if others else "",
        code(trial.row.config.params[name]),
        extra_time(trial.time_us, effects.best_us),
    )


def _variants(history: History, effects: Effects) -> Iterator[Markup]:
    own = effects.leader.variant
    for variant, trials in [each for each in history.by_variant.items() if each[0] != own][:1]:
        best = Markup("The next variant is {}. The best of its {}").format(
            code(variant), counted(len(trials), "config")
        )
        if trials[0].time_us < effects.best_us:
            yield best + Markup(" was faster than {} in the search, and did not win the run-off.").format(code(own))
        elif trials[0].time_us < effects.best_us * NEAR:
            yield best + Markup(" is within 1% of the best of {}.").format(code(own))
        else:
            yield best + f" takes {extra_time(trials[0].time_us, effects.best_us)} longer."


def _spills(effects: Effects) -> Iterator[str]:
    spilled = [trial.time_us for trial in effects.trials if trial.row.spill_bytes]
    clean = [trial.time_us for trial in effects.trials if trial.row.spill_bytes == 0]
    if min(len(spilled), len(clean)) >= MIN_IN_GROUP and effects.costliest:
        spilled_us, clean_us = statistics.median(spilled), statistics.median(clean)
        if spilled_us >= clean_us * NOTABLE:
            extra = extra_time(spilled_us, clean_us)
            yield f"The {len(spilled):,} configs that spill registers take {extra} longer than the rest, at the median."


def _search(history: History, effects: Effects) -> Iterator[str]:
    if len(history.timed) >= MIN_CONFIGS:
        number, total = converged_at(history), len(history.trials)
        yield f"The search came within 1% of its best time at trial {number:,} of {total:,}."
    if wrong := sum(len(group.rows) for group in history.failures if group.status == Status.WRONG):
        yield f"{counted(wrong, 'config')} gave a wrong result and could not win."
    if effects.costliest or effects.interaction:
        return
    if len(effects.trials) == math.prod(len(counts) for counts in effects.counts.values()):
        yield "To learn more, sweep more values of the parameters."
    else:
        narrowed = f"--variant {effects.leader.variant} " if len(history.by_variant) > 1 else ""
        flags = f"{narrowed}--trials {max(100, 2 * len(effects.trials))} --sampler random"
        yield Markup("To learn more, sweep again with {}, which spreads the trials evenly.").format(code(flags))


def converged_at(history: History) -> int:
    """Gives the first trial that came within 1% of the best time, or was the winner."""
    best_us = min(trial.time_us for trial in history.timed)
    leading = history.leader.config if history.leader else None
    return next(t.number for t in history.timed if t.time_us <= best_us * NEAR or t.row.config == leading)
