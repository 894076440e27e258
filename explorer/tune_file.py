"""`explorer tune-file`: sweeps the marked constants of a `load_inline` file, and picks the values for its copy."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.submission import Submission
from explorer.contest_files import ContestFile, FileRequest, device_for_files
from explorer.errors import ExplorerError
from explorer.measure.device import DeviceSpec
from explorer.model.config import Config
from explorer.sweeps.request import Budget, Job, require_seed

if TYPE_CHECKING:
    from explorer.sweeps.summary import CaseResult

DEFAULT_TRIALS = 48


@dataclass(frozen=True)
class Tuned:
    config: Config
    content: bytes  # This is the file with the config's values.
    results: list["CaseResult"]


def tune(
    file: Submission,
    request: FileRequest,
    budget: Budget,
    spec: DeviceSpec,
    seed: int,
    folder: Path,
    fresh: bool,
    command: str,
    start_from: Sequence[Config] = (),
    quiet: bool = False,
) -> Tuned:
    require_seed(seed)
    marked = MarkedFile(file.path, file.content)
    size = math.prod(map(len, marked.params.values()))
    if size <= (budget.trials or (0 if budget.is_given else DEFAULT_TRIALS)):
        budget = Budget(exhaustive=True)
    elif not budget.is_given:
        budget = Budget(DEFAULT_TRIALS)
    # The device opens first, so that the worker imports torch while the reference is read.
    with device_for_files(spec) as device:
        from explorer.sweeps.case_sweep import Run
        from explorer.sweeps.progress import ProgressDisplay
        from explorer.sweeps.session import sweep_jobs

        judged = ContestFile(file, marked, request)
        job = Job(judged.problem, judged.cases[0], budget, stored_as=judged.stored_as, command=command)
        jobs = [replace(job, case=case, start_from=start_from) for case in judged.cases]
        run, progress = Run(uuid.uuid4().hex, seed, timeout_s=spec.timeout_s), ProgressDisplay(quiet)
        results = list(progress.showing(sweep_jobs(jobs, device, run, folder, progress, fresh)))
        for config in ranked_for_all(results, judged.variant.default_config(jobs[0].case)):
            # Only the finalists have met every input set.
            outcomes = [(results[-1].case, device.verify([config])[config])] if len(results) > 1 else []
            failures = (each for each in chain(outcomes, judged.tested(device, config)) if not each[1].status.is_right)
            if not (failure := next(failures, None)):
                return Tuned(config, marked.with_values(config.params), results)
            cause = f"{config} is {failure[1].status} for {failure[0]}: {failure[1].message}"
            progress.notice(cause)
    raise ExplorerError(f"no version was right on all the task's tests. {cause}")


def ranked_for_all(results: Sequence["CaseResult"], default: Config) -> list[Config]:
    """The configs that were right in every case, by their geometric mean. The file's own values win a tie."""
    tables: list[dict[Config, float]] = []
    for result in results:
        if result.standing is None:
            raise ExplorerError(f"no version was right for {result.case}. {result.trials[0].message}")
        rows = [row for row in result.trials if row.is_right and row.time_us]
        standing = result.standing
        # A search time may be too low by luck, so it cannot beat what the run-off found.
        times = {row.config: max(row.time_us or 0, math.nextafter(standing.time_us, math.inf)) for row in rows}
        times |= {row.config: row.time_us or 0 for row in standing.finalists}
        if default in [row.config for row in standing.ties]:
            times[default] = standing.time_us
        tables.append(times)
    common = [config for config in tables[0] if all(config in times for times in tables)]
    if not common:
        raise ExplorerError("no version was right in every case: tune for fewer shapes")
    return sorted(common, key=lambda config: (math.prod(times[config] for times in tables), config != default))
