"""Sweeps that a call starts, in the middle of the caller's program."""

import hashlib
import uuid
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from filelock import FileLock

from explorer.catalog import definition_of
from explorer.errors import ExplorerError
from explorer.measure.device import Device, DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.case import Case
from explorer.model.fingerprint import variant_digests
from explorer.model.problem import Problem
from explorer.paths import cache_folder, results_folder
from explorer.results.index import Best, remember
from explorer.runtime.choice import ChoiceCache, forget_choices, own_configs, tuned_configs
from explorer.sweeps.request import Budget, Job

if TYPE_CHECKING:
    from explorer.sweeps.progress import ProgressDisplay
    from explorer.sweeps.summary import CaseResult

_TRIALS = 100
_tuned_ranges = ChoiceCache()


def tune_range(problem: Problem, case: Case, device: torch.device) -> None:
    """Sweeps a bound case, unless one with its sizes between the same powers of two has a winner."""
    sizes = _size_range(case.axes)
    key = (problem.name, definition_of(problem), case.dtype, dict(case.options), case.device.name, sizes)
    if repr(key) in _tuned_ranges or 0 in case.axes.values():
        return
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return
    if next(problem.space(case).untuned(), None) is None:  # The caller goes on to copy, or to say why.
        return
    digests = variant_digests(problem)
    with tuning_lock(key):
        winners = (best for best in own_configs() if digests.get(best.variant) == best.source_digest)
        if key not in map(_range_of, winners):
            _tune(
                Job(problem, replace(case, bound={}), Budget(_TRIALS)), DeviceSpec(case.device.kind, device.index or 0)
            )
    if key not in map(_range_of, tuned_configs()):  # Another process found the winner.
        forget_choices()
    _tuned_ranges[repr(key)] = True


def tuning_lock(key: object) -> FileLock:
    """Of the processes of one job that meet a key together, one tunes and the others take its winner."""
    return FileLock(cache_folder() / "locks" / f"autotune-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.lock")


def sweep_and_remember(
    job: Job, device: Device, timeout_s: float, progress: "ProgressDisplay", fresh: bool
) -> "CaseResult":
    """These imports are slow, so they wait until the worker is on its way."""
    from explorer.sweeps.case_sweep import Run
    from explorer.sweeps.session import sweep_jobs

    run = Run(uuid.uuid4().hex, timeout_s=timeout_s, known=tuned_configs())
    with closing(progress):
        (result,) = sweep_jobs([job], device, run, results_folder(), progress, fresh)
    remember(result.standing, result.trials)
    forget_choices()
    return result


def _tune(job: Job, spec: DeviceSpec) -> None:
    with closing(open_device(spec, keeps_worker=True)) as device:
        from explorer.sweeps.progress import ProgressDisplay

        result = sweep_and_remember(job, device, spec.timeout_s, ProgressDisplay(quiet=True), fresh=False)
    if result.standing is None:
        first = result.trials[0]
        raise ExplorerError(f"no config was right for {job.case}. {first.config}: {first.message}")


def _range_of(best: Best) -> tuple[object, ...]:
    return best.problem, best.definition, best.dtype, best.options, best.device, _size_range(best.axes)


def _size_range(axes: Mapping[str, int]) -> dict[str, int]:
    return {axis: (size - 1).bit_length() for axis, size in axes.items()}
