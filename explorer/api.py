"""`explorer.sweep`: everything that the command does. Slow imports wait until the worker is on its way."""

import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explorer.backends.cuda.driver import gpu_count
from explorer.backends.pyfile.submission import read_submissions
from explorer.catalog import ProblemLike, find_problem
from explorer.errors import ExplorerError, InputError, match_name
from explorer.measure import idle_worker
from explorer.measure.device import DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.case import as_list
from explorer.model.config import Config
from explorer.model.goal import Goal
from explorer.model.hardware import DeviceKind
from explorer.paths import results_folder
from explorer.search.samplers import SAMPLERS
from explorer.sweeps.proposals import give_head_start
from explorer.sweeps.request import (
    Budget,
    Job,
    Narrowing,
    cases_of,
    parse_percentage,
    parse_seconds,
    require_seed,
)

if TYPE_CHECKING:
    import torch

    from explorer.results.standing import Standing
    from explorer.sweeps.summary import CaseResult


def sweep(
    problem: ProblemLike,
    shapes: Any = None,
    *,
    dtypes: Any = None,
    options: Mapping[str, Any] | None = None,
    trials: int | None = None,
    time: str | float | None = None,
    exhaustive: bool = False,
    variants: Sequence[str] | str = (),
    params: Mapping[str, Any] | None = None,
    start_from: Sequence[Config] = (),
    seed: int = 0,
    sampler: str = "default",
    cache: str = "cold",
    load: str | None = None,
    objective: str | None = None,
    device: "str | torch.device | None" = None,
    scheduler: str | None = None,
    against: Any = (),
    timeout: str | float = "10s",
    fresh: bool = False,
    within: str | float | None = None,
    results: str | os.PathLike[str] | None = None,
    report: bool = True,
    quiet: bool = False,
) -> list["Standing"]:
    """Tunes a problem at each shape, dtype and set of options, or every case of a TOML plan, and returns the winners.
    If a case has no right config, the others still run, and then ExplorerError is raised."""
    sampler, timeout_s = match_name("sampler", sampler, SAMPLERS), parse_seconds("timeout", timeout)
    spec, gpus = _device_and_count(device, scheduler, cache, timeout_s)
    budget, narrowing = Budget.of(trials, time, exhaustive), Narrowing(as_list(variants), params or {})
    goal = Goal.parse(load, objective) if load or objective else None
    require_seed(seed)
    percent = None if within is None else parse_percentage("within", within)
    folder, rivals = results_folder(results), read_submissions(as_list(against))
    finished = []
    if fresh:
        idle_worker.end()  # Its inputs are made again too.
    with ExitStack() as stack:
        opened = None
        if scheduler is None and gpus == 1:  # The worker starts first, to import torch while the user's file does.
            opened = open_device(spec, rivals, keeps_worker=True)
            stack.callback(opened.close)
        jobs = _jobs(problem, shapes, dtypes, options, budget, narrowing)
        if not jobs:
            if not quiet:
                print(f"{problem} has no case with room to gain, so there is nothing to sweep.")
            return []
        jobs = [replace(job, goal=goal or job.goal, start_from=tuple(start_from)) for job in jobs]
        jobs = list({job.identity: job for job in jobs}.values())  # A plan's cases may have differed only in goal.
        goals = {job.goal for job in jobs}
        if percent is not None and (len(goals) > 1 or any(each.is_energy for each in goals)):
            raise InputError("`within` compares times under one load, so it takes neither energy nor a mix of loads")
        if opened:
            give_head_start(jobs[0], opened)

        from explorer.runtime.choice import tuned_configs
        from explorer.sweeps.case_sweep import Run
        from explorer.sweeps.progress import ProgressDisplay
        from explorer.sweeps.session import sweep_jobs

        def on_start() -> None:
            if device is None and spec.kind is DeviceKind.REPLAY:
                progress.notice("This machine has no NVIDIA GPU, so the sweep replays recorded trials.")
            if report:
                _preload_report()

        run = Run(uuid.uuid4().hex, seed, sampler, timeout_s, tuned_configs())
        progress = ProgressDisplay(quiet, on_start)
        places = {job.identity: place for place, job in enumerate(jobs)}
        if opened:
            case_results = sweep_jobs(jobs, opened, run, folder, progress, fresh)
        else:
            from explorer.sweeps.cluster.connect import open_cluster

            cluster = stack.enter_context(open_cluster(scheduler, gpus, spec, rivals))
            case_results = cluster.sweep_jobs(jobs, run, folder, progress, fresh)
        with closing(progress.showing(case_results)) as shown:
            for result in shown:
                # Only `within` looks at the trials again, and a night's worth of them would fill the memory.
                finished.append(result if percent is not None else replace(result, trials=result.trials[:1]))
                _remember(result)
        finished.sort(key=lambda result: places[result.identity])
        if percent is not None:
            from explorer.sweeps.covering import cover, cover_summary, write_cover

            if opened:
                served = cover(jobs, finished, opened, percent, seed)
            else:
                served = cluster.cover(jobs, finished, progress, percent, seed)
            path = write_cover(served, folder, Path("reports", f"{_name(problem, finished)}-within-{percent:g}.json"))
            if not quiet:
                print(f"{cover_summary(served, percent)}\nconfigs: {path}")
    if report:
        _write_report(problem, folder, finished, quiet)
    traced = [
        (part, each.standing) for each in finished if each.standing and (part := jobs[places[each.identity]].traced)
    ]
    if traced and not quiet:
        from explorer.sweeps.summary import expected_saving

        print(expected_saving(traced))
    if failed := [result for result in finished if result.standing is None]:
        first = failed[0].trials[0]
        others = f" (nor for {len(failed) - 1} more cases)" if len(failed) > 1 else ""
        raise ExplorerError(f"no config was right for {failed[0].case}{others}. {first.config}: {first.message}")
    return [result.standing for result in finished if result.standing]


def _device_and_count(device: object, scheduler: str | None, cache: str, timeout_s: float) -> tuple[DeviceSpec, int]:
    """What this process or each worker opens, and how many GPUs of this machine are used."""
    is_all = str(device).strip().lower() == "all"
    name = DeviceKind.GPU if is_all or (device is None and scheduler is not None) else device
    spec = DeviceSpec.parse(name, DeviceKind.REPLAY, cache, timeout_s=timeout_s)
    return spec, 0 if scheduler is not None else gpu_count() if is_all else 1


def _jobs(
    wanted: ProblemLike,
    shapes: Any,
    dtypes: Any,
    options: Mapping[str, Any] | None,
    budget: Budget,
    narrowing: Narrowing,
) -> list[Job]:
    if not _is_plan(wanted):
        problem = find_problem(wanted)
        return [Job(problem, case, budget, narrowing) for case in cases_of(problem, shapes, dtypes, options)]
    from explorer.sweeps.plan_file import read_plan

    if shapes or dtypes or options:
        raise InputError("a plan lists its own shapes, dtypes and options")
    return [
        replace(job, budget=budget if budget.is_given else job.budget, narrowing=narrowing or job.narrowing)
        for job in read_plan(Path(str(wanted)))
    ]


def _is_plan(wanted: ProblemLike) -> bool:
    return isinstance(wanted, str | os.PathLike) and Path(wanted).suffix.lower() == ".toml"


def _name(wanted: ProblemLike, finished: list["CaseResult"]) -> str:
    return Path(str(wanted)).stem if _is_plan(wanted) else finished[0].case.problem


def _remember(result: "CaseResult") -> None:
    from explorer.results.index import remember
    from explorer.runtime.choice import forget_choices

    if result.trials[0].is_measured:
        remember(result.standing, result.trials)
        forget_choices()


def _preload_report() -> None:
    """matplotlib and the templates load while the worker starts, instead of after the run-off."""

    def load() -> None:
        with suppress(Exception):  # The process may be exiting. Any other failure shows when the report is written.
            import_module("explorer.report.page").compile_templates()

    threading.Thread(target=load, name="preload").start()


def _write_report(wanted: ProblemLike, folder: Path, finished: list["CaseResult"], quiet: bool) -> None:
    from explorer.report.page import write_report

    name = _name(wanted, finished)
    cases = [result.trials[0].case_key for result in finished]
    path = write_report(folder, None if _is_plan(wanted) else name, Path("reports", f"{name}.html"), cases)
    if not quiet:
        print(f"report: {path}")
