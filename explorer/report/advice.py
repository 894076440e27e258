"""Says what limits a case's winner and what to try next, from the stored rows alone."""

from collections.abc import Iterator

from markupsafe import Markup

from explorer.measure.gpu.nsight import STALL_MEANINGS
from explorer.model.hardware import DeviceKind
from explorer.model.trial import POWER_CAPPED
from explorer.report.effects import MIN_CONFIGS, NEAR, Effects, in_order
from explorer.report.findings import converged_at
from explorer.report.phrases import assigned, code, extra_time, is_at_floor, percent, too_close
from explorer.results.history import History
from explorer.results.schema import Row
from explorer.results.standing import Standing
from explorer.units import duration, energy, size

LOW_OCCUPANCY = 0.3
SATURATED = 0.8  # A unit that runs at this share of its peak bounds the kernel.
LATE = 0.8  # A search that still gained after this share of its trials may not be done.
# CUDA allows no more than this of a parameter that has such a word in its name.
HARDWARE_LIMITS = {"block": 1024, "thread": 1024, "bytes": 16}
REMEDIES = {
    "long_scoreboard": "Keep more loads in flight, with wider loads, more unrolling or more warps.",
    "short_scoreboard": "Look for bank conflicts, and keep reused values in registers.",
    "barrier": "Use fewer barriers or smaller blocks, or even out the warps' work.",
    "membar": "Use fewer fences, or ones of a narrower scope.",
    "wait": "Give each thread more independent work.",
    "not_selected": "There are warps to spare, so cut instructions.",
    "math_pipe_throttle": "Cut instructions, or move work to another pipe.",
    "lg_throttle": "Use fewer and wider loads and stores.",
    "mio_throttle": "Use fewer and wider accesses to shared memory.",
    "no_instruction": "Unroll less, so that the loop fits the instruction cache.",
}


def advice(history: History, effects: Effects | None) -> Iterator[str]:
    standing = history.standing
    if standing is None or history.latest.device_kind is DeviceKind.EMULATOR:
        return
    if POWER_CAPPED in standing.winner.warnings:
        yield Markup("The GPU ran into its power limit. Try {}.").format(code("--load sustained"))
    if standing.winner.goal.is_energy:  # The rest is about time.
        fastest = standing.pareto_front[0]
        if fastest.config != standing.winner.config and fastest.time_us and fastest.energy_mj:
            figures = duration(fastest.time_us), energy(fastest.energy_mj)
            yield Markup("The winner uses the least energy. The fastest config, {}, takes {} and {}.").format(
                code(str(fastest.config)), *figures
            )
            return
    yield from _distance(standing)
    if is_at_floor(standing.share_of_floor):
        return
    yield from _profile(history, standing.winner)
    if effects:
        yield from _resources(standing.winner, effects)
        yield from _edges(effects)
    if len(history.timed) >= MIN_CONFIGS and (number := converged_at(history)) > LATE * len(history.trials):
        sentence = Markup("The search was still gaining at trial {:,} of {:,}. Go on with {}.")
        yield sentence.format(number, len(history.trials), code(f"--trials {2 * len(history.trials)}"))


def _distance(standing: Standing) -> Iterator[str]:
    share, rival = standing.share_of_floor, standing.fastest_rival
    floor = standing.floor_name
    if not (standing.floor_us and share):
        yield "No floor was timed, and the gain that is left is unknown."
    elif is_at_floor(share) and standing.is_compute_bound:
        yield (
            f"The winner is at the floor, with {percent(share)} of the speed of a {floor}. More tuning will not help: "
            "only fewer FLOPs or a narrower dtype will."
        )
    elif is_at_floor(share):
        yield (
            f"The winner is at the floor, with {percent(share)} of a {floor}'s speed. More tuning will "
            "not help: only moving fewer bytes will, such as by fusing the kernel with its neighbour."
        )
    elif share > 1:
        yield f"The winner is well ahead of a {floor}, so that floor does not bound it."
    else:
        extra, bound = (
            extra_time(standing.time_us, standing.floor_us),
            "the most" if standing.teraflops else "about all",
        )
        yield f"The winner takes {extra} longer than a {floor}, {bound} that is left to gain."
    if rival and rival.time_us and rival.time_us < standing.time_us and not too_close(rival, standing.winner):
        sentence = Markup("{} is {} faster, so a better design exists. Try a new variant.")
        yield sentence.format(code(rival.variant), duration(standing.time_us - rival.time_us))


def _profile(history: History, winner: Row) -> Iterator[str]:
    if not (history.profile and history.profile.config == winner.config):
        command = winner.extras.get("command", "").partition(" --variant ")[0]
        if winner.is_measured and command.startswith("explorer sweep "):
            yield Markup("To see what its warps wait for, run {}.").format(code(command.replace("sweep", "profile", 1)))
        return
    kernel = max(history.profile.extras["profile"], key=lambda kernel: kernel["duration_us"])
    shares = kernel["shares"]
    for unit, name, remedy in ("dram", "DRAM", "Move fewer bytes."), ("sm", "SM", "Cut instructions."):
        if shares.get(unit, 0) >= SATURATED:
            yield f"{name} throughput is at {percent(shares[unit])} of its peak. {remedy}"
    for reason, share in list(kernel["stalls"].items())[:1]:
        meaning = f" ({STALL_MEANINGS[reason]})" if reason in STALL_MEANINGS else ""
        sentence = Markup("Its warps spend {} of their cycles stalled on {}{}. {}")
        yield sentence.format(percent(share), code(reason), meaning, REMEDIES.get(reason, ""))
    achieved, possible = shares.get("achieved_occupancy"), shares.get("theoretical_occupancy")
    if achieved and possible and achieved < possible / 2:
        yield (
            f"It reaches {percent(achieved)} occupancy where {percent(possible)} would fit, "
            "so its grid is small or its blocks end unevenly."
        )


def _resources(winner: Row, effects: Effects) -> Iterator[str]:
    def versus(times_us: list[float], kind: str) -> str:
        if not times_us:
            return f"No config {kind} was timed."
        if times_us[0] < effects.best_us * NEAR:
            return f"The best config {kind} is no faster."
        return f"The best config {kind} takes {extra_time(times_us[0], effects.best_us)} longer."

    if winner.spill_bytes:
        others = versus([t.time_us for t in effects.trials if t.row.spill_bytes == 0], "without spills")
        yield (
            f"It spills {size(winner.spill_bytes)} a thread to local memory. {others} "
            "Keep fewer values live, or give each thread more registers with a smaller block."
        )
    if winner.occupancy and winner.occupancy < LOW_OCCUPANCY:
        others = versus([t.time_us for t in effects.trials if (t.row.occupancy or 0) > winner.occupancy], "with more")
        uses = f"{winner.registers} registers a thread and {size(winner.shared_bytes or 0)} of shared memory a block"
        yield (
            f"Its occupancy is only {percent(winner.occupancy)}{f', with {uses}' if winner.registers else ''}. "
            f"{others} If it waits on memory, use fewer registers or less shared memory, so that more warps fit."
        )


def _edges(effects: Effects) -> Iterator[Markup]:
    """A list of values is too short where the best is at its end and the next one in is clearly slower."""
    for name in effects.costliest:
        best, own = effects.best_trials(name), effects.leader.params[name]
        values = in_order(best)
        if len(values) < 3 or any(isinstance(value, str | bool) for value in values):
            continue
        is_limit = own in (0, 1) or any(word in name.lower() and own == most for word, most in HARDWARE_LIMITS.items())
        for end, neighbour, largest, larger in (-1, -2, "largest", "larger"), (0, 1, "smallest", "smaller"):
            next_us = best[values[neighbour]].time_us
            if own == values[end] and not is_limit and next_us >= best[own].time_us * NEAR:
                sentence = Markup("{} is the {} value tried, and {} takes {} longer. Add {} values to its list.")
                extra = extra_time(next_us, effects.best_us)
                yield sentence.format(assigned(effects.leader, [name]), largest, code(values[neighbour]), extra, larger)
