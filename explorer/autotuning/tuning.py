"""Sweeps a call's configs on copies of its tensors, and remembers the winner."""

import shlex
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from explorer.autotuning.call import TritonCall
from explorer.autotuning.head_start import COMPILER_MODULES
from explorer.autotuning.problem import problem_of
from explorer.backends.triton import internals
from explorer.build.pool import CompilePool
from explorer.errors import ExplorerError
from explorer.measure.device import Device, DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.config import Config
from explorer.model.problem import MAJORITY, NoMajority, Problem
from explorer.model.trial import Status, differing_output
from explorer.runtime.tuning import sweep_and_remember, tuning_lock
from explorer.sweeps.proposals import give_head_start
from explorer.sweeps.request import Job
from explorer.units import duration

if TYPE_CHECKING:
    from explorer.sweeps.summary import CaseResult

_FAULT_ADVICE = "\nThe copies hold only what the tensor arguments span, and no memory that a stored address points to."


def tune(call: TritonCall) -> Config:
    with tuning_lock((call.digest, str(call.case), call.hardware.name)):
        return call.stored_winner() or _tune(call)


def _tune(call: TritonCall) -> Config:
    settings = call.tuner.settings
    timeout_s, index = settings.timeout_s, call.device.index or 0
    spec = DeviceSpec(call.hardware.kind, index, timeout_s=timeout_s, compiler_modules=COMPILER_MODULES)
    # The device opens first, so that the worker imports torch during all that follows.
    with (
        closing(open_device(spec, keeps_worker=True)) as device,
        tempfile.TemporaryDirectory(prefix="explorer-") as folder,
    ):
        problem = problem_of(call, Path(folder, "inputs.pt"))
        command = shlex.join(["python", Path(sys.argv[0]).name])  # Reports are shared, and arguments may be private.
        job = Job(problem, call.case, settings.budget_for(len(call.configs)), command=command)
        with _warming_triton(call, problem) if call.device.type == "cuda" else nullcontext():
            give_head_start(job, device)
            try:
                result = _sweep(job, device, timeout_s)
            except NoMajority as error:
                raise NoMajority(f"{error}\n{_advice(problem, error.outputs)}", error.outputs) from None
            except ExplorerError as error:
                # Each pending trial has added its frames to the traceback.
                raise type(error)(f"{error}{_FAULT_ADVICE * ('ILLEGAL_ADDRESS' in str(error))}") from None
    if result.standing is None:
        first = next((row for row in result.trials if row.status == Status.WRONG), result.trials[0])
        advice = f"\n{_advice(problem, [output])}" if (output := differing_output(first.message)) else ""
        raise ExplorerError(f"no config was right for {call.case}. {first.config}: {first.message}{advice}")
    return result.standing.winner.config


def _sweep(job: Job, device: Device, timeout_s: float) -> "CaseResult":
    from explorer.sweeps.progress import ProgressDisplay

    progress = ProgressDisplay(quiet=False)
    # Stored trials of this key may have had other tensors, so none is reused.
    result = sweep_and_remember(job, device, timeout_s, progress, fresh=True)
    if standing := result.standing:
        failed = Counter(row.status for row in result.trials if not row.is_right)
        counts = "".join(f", {count} {status}" for status, count in failed.most_common())
        winner = f"{standing.winner.config} takes {duration(standing.time_us)}"
        progress.notice(f"{job.case}: {winner} ({len(result.trials)} configs{counts})")
    return result


@contextmanager
def _warming_triton(call: TritonCall, problem: Problem) -> Iterator[None]:
    """A first launch hashes Triton and builds two C modules. That happens here while the worker starts, and the
    worker then finds the modules in Triton's cache."""
    build = problem.lower(problem.bind(call.case, call.hardware), next(iter(call.configs)))

    def build_modules() -> None:
        with suppress(Exception), torch.cuda.device(call.device):  # Any failure shows again in the sweep.
            internals.prepare_launchers()
            internals.LoadedKernel(compiling.result()[0])

    threads = [threading.Thread(target=each) for each in (build_modules, internals.hash_installation)]
    with closing(CompilePool(*COMPILER_MODULES, size=1)) as pool:
        compiling = pool.submit(build)
        for thread in threads:
            thread.start()
        yield
    for thread in threads:
        thread.join()


def _advice(problem: Problem, outputs: Sequence[str]) -> str:
    advice = (
        "If that rightly depends on the config, as partial sums and random numbers do, leave it out with "
        f"`unchecked={[name.rstrip('_') for name in outputs]}`. If it is rounding, give a wider `tolerance`."
    )
    return f"{advice} `reference=` says which configs are right." if problem.reference == MAJORITY else advice
