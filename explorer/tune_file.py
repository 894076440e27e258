"""`explorer tune-file`: sweeps the marked constants of a `load_inline` file, and picks the values for its copy."""

import hashlib
import math
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.python_files import bound_names, parse
from explorer.backends.pyfile.submission import Submission
from explorer.catalog import find_problem
from explorer.errors import ExplorerError, InputError
from explorer.file_device import FileDevice
from explorer.measure.backends import cuda_backend, emulator_backend
from explorer.model.config import Config
from explorer.model.problem import Problem
from explorer.paths import cache_folder, write_atomically
from explorer.sweeps.case_sweep import Run
from explorer.sweeps.progress import ProgressDisplay
from explorer.sweeps.request import Budget, Job, cases_of, require_seed
from explorer.sweeps.session import sweep_jobs
from explorer.sweeps.summary import CaseResult, summary

DEFAULT_TRIALS = 48


@dataclass(frozen=True)
class Cases:
    """As the user gave them."""

    problem: str | None
    shapes: Any
    dtypes: Any
    options: Mapping[str, Any]


def tune(
    file: Submission,
    cases: Cases,
    budget: Budget,
    settings: Run,
    device: str,
    folder: Path,
    fresh: bool,
    command: str,
) -> tuple[Config, bytes]:
    """The best values, and the file with them."""
    marked = MarkedFile(file.path, file.content)
    if device.startswith("replay"):
        raise InputError(f"{file.name} is in no recording: use --device cuda or --device cpu")
    # First, so that the worker imports torch while the reference is read.
    backend = emulator_backend(False) if device == "cpu" else cuda_backend(int(device.partition(":")[2]), "cold", None)
    judge = find_problem(cases.problem) if cases.problem else _own_problem(file)
    name = "file-" + re.sub(r"[^A-Za-z0-9_-]", "_", file.path.stem)
    problem = replace(judge, name=name, family=name)
    problem.bytes_moved, problem.flops = (_as_judge(judge, each) for each in (judge.bytes_moved, judge.flops))
    results = []
    with closing(FileDevice(backend, settings.timeout_s, file, marked, judge, command)) as opened:
        if not budget.is_given:
            budget = Budget(exhaustive=True) if opened.space.size <= DEFAULT_TRIALS else Budget(DEFAULT_TRIALS)
        listed = cases_of(judge, cases.shapes, cases.dtypes, cases.options)
        jobs = [Job(problem, replace(case, problem=name), budget) for case in listed]
        progress = ProgressDisplay(False)
        with closing(progress), closing(sweep_jobs(jobs, opened, settings, folder, progress, fresh)) as swept:
            for result in swept:
                progress.close()
                print(summary(result), flush=True)
                results.append(result)
    best = best_for_all(results, opened.default)
    return best, marked.with_values(best.params)


def new_settings(seed: int, timeout_s: float) -> Run:
    require_seed(seed)
    return Run(uuid.uuid4().hex, seed, timeout_s=timeout_s)


def best_for_all(results: Sequence[CaseResult], default: Config) -> Config:
    """The least geometric mean among the configs that were right in every case. The file's own values win a tie."""
    tables: list[dict[Config, float]] = []
    for result in results:
        if result.standing is None:
            raise ExplorerError(f"no version was right for {result.case}. {result.trials[0].message}")
        rows = [row for row in result.trials if row.is_right and row.time_us]
        standing = result.standing
        # A search time may flatter, so it cannot beat what the run-off found.
        times = {row.config: max(row.time_us or 0, math.nextafter(standing.time_us, math.inf)) for row in rows}
        times |= {row.config: row.time_us or 0 for row in standing.finalists}
        if default in [row.config for row in standing.ties]:
            times[default] = standing.time_us
        tables.append(times)
    common = [config for config in tables[0] if all(config in times for times in tables)]
    if not common:
        raise ExplorerError("no version was right in every case: tune for fewer shapes")
    return min(common, key=lambda config: (math.prod(times[config] for times in tables), config != default))


def _as_judge(judge: Problem, function: Any) -> Any:
    return function and (lambda case: function(replace(case, problem=judge.name)))


def _own_problem(file: Submission) -> Problem:
    """From the file's `Model`, or from the GPU MODE task that it lies in."""
    from explorer.formats.tasks.starter import starter_files

    has_model = {"Model", "get_inputs"} <= set(bound_names(parse(file.path, file.content)))
    if not has_model and not (file.path.parent / "task.yml").is_file():
        raise InputError(f"{file.name} has no Model and get_inputs to be checked against: give --problem")
    texts = starter_files("reference", file.path if has_model else file.path.parent)
    folder = cache_folder() / "references" / hashlib.sha256(repr(texts).encode()).hexdigest()[:16]
    for suffix, text in zip((".py", ".cu"), texts, strict=True):
        write_atomically(folder / f"reference{suffix}", text.encode())
    return find_problem(folder / "reference.py")
