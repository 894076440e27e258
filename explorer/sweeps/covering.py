"""`--within`: times each case's leaders on the problem's other cases, and picks the fewest that serve them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from explorer.errors import ExplorerError
from explorer.measure.device import Device
from explorer.model.config import Config
from explorer.model.space import Space
from explorer.paths import write_file
from explorer.results.index import Best, configs_json
from explorer.results.standing import deciding_rows, failures_in
from explorer.search.cover import smallest_cover
from explorer.search.runoff import FINAL_ROUNDS, FINAL_SECONDS, MARGIN, median_interval
from explorer.sweeps.request import Job
from explorer.sweeps.summary import CaseResult
from explorer.units import duration

ALL_ROUNDERS = 32  # This many are tried on every case, besides each case's winner.


@dataclass(frozen=True)
class CoveredCase:
    """A case, with the member of the set that is fastest on it."""

    case: str
    best: Best
    loss: float  # It is measured against the fastest config in the same interleaved timing.


@dataclass(frozen=True)
class _Swept:
    job: Job
    space: Space
    digests: Mapping[str, str]
    winner: Best
    losses: Mapping[Config, float]  # These come from the search. A failure's is infinite.


def cover(
    jobs: Sequence[Job], results: Sequence[CaseResult], device: Device, percent: float, seed: int
) -> list[CoveredCase]:
    by_problem: dict[tuple[str, str], list[_Swept]] = {}
    for job, result in zip(jobs, results, strict=True):
        if result.standing:
            setup = device.set_up(job.problem, job.case)
            times_us = {row.config: row.time_if_right for row in result.trials}
            best_us = min(filter(None, times_us.values()))
            losses = {config: (time_us or float("inf")) / best_us - 1 for config, time_us in times_us.items()}
            swept = _Swept(job, setup.space, setup.digests, Best.of(result.standing), losses)
            by_problem.setdefault((job.problem.name, swept.winner.definition), []).append(swept)
    return [served for cases in by_problem.values() for served in _cover_problem(cases, device, percent / 100, seed)]


def cover_summary(served: Sequence[CoveredCase], percent: float) -> str:
    problems: dict[str, dict[Config, list[CoveredCase]]] = {}
    for each in served:
        problems.setdefault(each.best.problem, {}).setdefault(each.best.config, []).append(each)
    lines = []
    for problem, members in problems.items():
        count = "1 config stays" if len(members) == 1 else f"{len(members)} configs stay"
        lines.append(f"{problem}: {count} within {percent:g}% of the best on every case")
        for config, cases in members.items():
            lines.append(f"  {config}")
            lines += [f"    {each.loss:+7.1%}  {duration(each.best.time_us or 0):>10}  {each.case}" for each in cases]
    return "\n".join(lines)


def write_cover(served: Sequence[CoveredCase], results: Path, path: Path) -> Path:
    """Writes a file of best configs, which `explorer.use` takes."""
    failures = failures_in(deciding_rows(results))
    for record, each in product(failures, served):
        if record.fails_at and record.problem == each.best.problem:  # Only winners were tried on awkward shapes.
            record.add(each.best.config)
    write_file(path, configs_json((each.best for each in served), failures).encode())
    return path


def _cover_problem(cases: Sequence[_Swept], device: Device, allowed: float, seed: int) -> list[CoveredCase]:
    candidates = _candidates(cases, allowed)
    measured = [_measure(case, candidates, device, allowed, seed) for case in cases]
    members = smallest_cover([{config: served.loss for config, served in each.items()} for each in measured])
    return [min((each[config] for config in members if config in each), key=lambda s: s.loss) for each in measured]


def _candidates(cases: Sequence[_Swept], allowed: float) -> list[Config]:
    def cases_served(config: Config) -> float:
        """A case where it is legal and was not tried counts half."""
        return sum(
            case.losses[config] <= allowed if config in case.losses else case.space.is_legal(config) / 2
            for case in cases
        )

    leaders = (sorted(case.losses.items(), key=lambda item: item[1])[:ALL_ROUNDERS] for case in cases)
    good = dict.fromkeys(config for each in leaders for config, loss in each if loss <= allowed)
    all_rounders = sorted(good, key=cases_served, reverse=True)[:ALL_ROUNDERS]
    return list(dict.fromkeys([*(case.winner.config for case in cases), *all_rounders]))


def _measure(
    case: _Swept, candidates: Sequence[Config], device: Device, allowed: float, seed: int
) -> dict[Config, CoveredCase]:
    """The candidates that are right on all of this case's inputs, and within the allowed loss when timed afresh."""
    device.open(case.job.problem, case.job.case, seed, case.job.goal)
    device.best_us = winner_us = case.winner.time_us or 0.0
    untried = [config for config in candidates if config not in case.losses and case.space.is_legal(config)]
    losses = dict(case.losses) | {case.winner.config: 0.0}
    for config, future in [(config, device.submit(config)) for config in untried]:
        if (outcome := future.result()).status.is_right and outcome.time_us:
            losses[config] = outcome.time_us / winner_us - 1
    close = [config for config in candidates if config in losses and 1 + losses[config] <= (1 + allowed) * MARGIN]
    right = [config for config, verdict in device.verify(close).items() if verdict.status.is_right]
    outcomes = zip(right, device.race(right, FINAL_SECONDS, *FINAL_ROUNDS, recheck=True), strict=True)
    timed = {
        config: (each.time_us, each.samples_us) for config, each in outcomes if each.time_us and each.status.is_right
    }
    if not timed:
        raise ExplorerError(f"the winner of {case.job.case} failed when it ran again: {case.winner.config}")
    best_us = min(time_us for time_us, _ in timed.values())
    served = {}
    for config, (time_us, samples) in timed.items():
        if (loss := time_us / best_us - 1) <= allowed:
            own = {"variant": config.variant, "params": dict(config.params), "time_us": round(time_us, 3)}
            own |= {"interval_us": median_interval(samples), "source_digest": case.digests[config.variant]}
            own |= {"work": case.winner.work and case.job.problem.work(case.job.case, config).units}
            served[config] = CoveredCase(str(case.job.case), case.winner.model_copy(update=own), loss)
    return served
