"""`explorer tune-file`: sweeps the marked constants of a `load_inline` file, and picks the values for its copy."""

import hashlib
import math
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from explorer.backends.pyfile.extensions import most_builds
from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.python_files import bound_names, parse
from explorer.backends.pyfile.submission import Submission
from explorer.backends.pyfile.variant import FileVariant
from explorer.catalog import PackedProblem, find_problem, with_variant
from explorer.errors import ExplorerError, InputError
from explorer.measure.device import DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.hardware import DeviceKind
from explorer.model.problem import Problem
from explorer.paths import cache_folder, write_atomically
from explorer.sweeps.case_sweep import Run
from explorer.sweeps.progress import ProgressDisplay
from explorer.sweeps.request import Budget, Job, require_seed
from explorer.sweeps.session import sweep_jobs
from explorer.sweeps.summary import CaseResult

DEFAULT_TRIALS = 48


def tune(
    file: Submission,
    problem: str | None,
    cases_of: Callable[[Problem], list[Case]],
    budget: Budget,
    spec: DeviceSpec,
    seed: int,
    folder: Path,
    fresh: bool,
    command: str,
) -> tuple[Config, bytes]:
    """The best values, and the file with them."""
    require_seed(seed)
    marked = MarkedFile(file.path, file.content)
    if spec.kind is DeviceKind.REPLAY:
        raise InputError(f"{file.name} is in no recording: use --device cuda or --device cpu")
    if not budget.is_given:
        is_small = math.prod(map(len, marked.params.values())) <= DEFAULT_TRIALS
        budget = Budget(exhaustive=True) if is_small else Budget(DEFAULT_TRIALS)
    # The device opens first, so that the worker imports torch while the reference is read.
    with closing(open_device(replace(spec, most_compilers=most_builds()))) as device:
        found = find_problem(problem) if problem else _own_problem(file)
        variant = FileVariant(file, marked, PackedProblem.of(found).open)
        judge, name = with_variant(found, variant), "file-" + re.sub(r"[^A-Za-z0-9_-]", "_", file.path.stem)
        jobs = [Job(judge, case, budget, stored_as=name, command=command) for case in cases_of(judge)]
        run, progress = Run(uuid.uuid4().hex, seed, timeout_s=spec.timeout_s), ProgressDisplay(quiet=False)
        results = list(progress.showing(sweep_jobs(jobs, device, run, folder, progress, fresh)))
    best = best_for_all(results, variant.default_config(jobs[0].case))
    return best, marked.with_values(best.params)


def best_for_all(results: Sequence[CaseResult], default: Config) -> Config:
    """The least geometric mean among the configs that were right in every case. The file's own values win a tie."""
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
    return min(common, key=lambda config: (math.prod(times[config] for times in tables), config != default))


def _own_problem(file: Submission) -> Problem:
    """Makes a problem from the file's `Model`, or from the GPU MODE task that it lies in."""
    from explorer.formats.tasks.starter import starter_files

    has_model = {"Model", "get_inputs"} <= set(bound_names(parse(file.path, file.content)))
    if not has_model and not (file.path.parent / "task.yml").is_file():
        raise InputError(f"{file.name} has no Model and get_inputs to be checked against: give --problem")
    texts = starter_files("reference", file.path if has_model else file.path.parent)
    folder = cache_folder() / "references" / hashlib.sha256(repr(texts).encode()).hexdigest()[:16]
    for suffix, text in zip((".py", ".cu"), texts, strict=True):
        write_atomically(folder / f"reference{suffix}", text.encode())
    return find_problem(folder / "reference.py")
