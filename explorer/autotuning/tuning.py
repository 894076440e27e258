"""Sweeps a call's configs on copies of its tensors, and remembers the winner."""

import hashlib
import inspect
import shlex
import sys
import tempfile
import threading
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from filelock import FileLock

from explorer.autotuning.call import Call
from explorer.autotuning.head_start import COMPILER_MODULES
from explorer.autotuning.memory import Memory
from explorer.autotuning.problem import CallProblem, CallVariant, SavedInputs, default_tolerances, reference_on_buffers
from explorer.autotuning.settings import VARIANT
from explorer.backends.triton import internals
from explorer.backends.triton.builds import TritonBuild
from explorer.backends.triton.source import pickled
from explorer.backends.triton.steps import Hook, mapped, with_tensors
from explorer.build.pool import CompilePool
from explorer.catalog import defined_in
from explorer.errors import ExplorerError
from explorer.measure.device import Device, DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.arguments import InPlace
from explorer.model.config import Config
from explorer.model.fingerprint import senders_digests
from explorer.model.hardware import Hardware
from explorer.model.problem import MAJORITY, NoMajority, Problem
from explorer.model.trial import Status, differing_output
from explorer.model.user_code import blaming_user_code
from explorer.paths import cache_folder, results_folder
from explorer.sweeps.proposals import give_head_start
from explorer.sweeps.request import Job
from explorer.units import duration

if TYPE_CHECKING:
    from explorer.sweeps.summary import CaseResult

_FAULT_ADVICE = "\nThe copies hold only what the tensor arguments span, and no memory that a stored address points to."


def tune(call: Call) -> Config:
    """Of the processes of one job that meet a key together, one tunes and the others take its winner."""
    name = hashlib.sha256(f"{call.digest} {call.case} {call.hardware.name}".encode()).hexdigest()[:16]
    with FileLock(cache_folder() / "locks" / f"autotune-{name}.lock"):
        return call.stored_winner() or _tune(call)


def _tune(call: Call) -> Config:
    settings = call.tuner.settings
    timeout_s, index = settings.timeout_s, call.device.index or 0
    spec = DeviceSpec(call.hardware.kind, index, timeout_s=timeout_s, compiler_modules=COMPILER_MODULES)
    # The device opens first, so that the worker imports torch during all that follows.
    with (
        closing(open_device(spec, keeps_worker=True)) as device,
        tempfile.TemporaryDirectory(prefix="explorer-") as folder,
    ):
        problem = _problem(call, Path(folder, "inputs.pt"))
        job = Job(problem, call.case, settings.budget_for(len(call.configs)), command=shlex.join(sys.orig_argv))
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
    """These imports are slow, so they wait until the compiles have begun."""
    from explorer.results.index import remember
    from explorer.runtime.choice import forget_choices, tuned_configs
    from explorer.sweeps.case_sweep import Run
    from explorer.sweeps.progress import ProgressDisplay
    from explorer.sweeps.session import sweep_jobs

    run = Run(uuid.uuid4().hex, timeout_s=timeout_s, known=tuned_configs())
    with closing(ProgressDisplay(quiet=False)) as progress:
        # Stored trials of this key may have had other tensors, so none is reused.
        (result,) = sweep_jobs([job], device, run, results_folder(), progress, fresh=True)
    remember(result.standing, result.trials)
    forget_choices()
    if standing := result.standing:
        failed = Counter(row.status for row in result.trials if not row.is_right)
        counts = "".join(f", {count} {status}" for status, count in failed.most_common())
        winner = f"{standing.winner.config} takes {duration(standing.time_us)}"
        progress.notice(f"{job.case}: {winner} ({len(result.trials)} configs{counts})")
    return result


def _problem(call: Call, inputs_file: Path) -> Problem:
    tuner, settings, case, args = call.tuner, call.tuner.settings, call.case, call.args
    resets = tuner.reset_to_zero or tuner.user_defined_pre_hook or tuner.user_defined_post_hook
    if resets or any(each.pre_hook for each in call.configs.values()):  # Hooks may write to what they are given.
        originals = Memory(args)
        args = with_tensors(_stand_ins(args, originals), originals.copy(call.device))
    memory, with_first = Memory(args), {**args, **next(iter(call.configs.values())).all_kwargs()}
    if resets:
        tuner.pre_hook(with_first)
    torch.save(memory.copy("cpu"), inputs_file)
    if resets:
        tuner.post_hook(with_first, exception=None)
    pickled_once = cache(pickled)

    def build(config: Config, hardware: Hardware) -> TritonBuild:
        chosen, steps = call.configs[config], list[Any]()
        # A hook may change a descriptor, so each config gets its own.
        named = {name: mapped(arg, lambda value: value) for name, arg in args.items()} | chosen.all_kwargs()
        with blaming_user_code(f"launching {case.problem} with {config}"):
            if chosen.pre_hook:
                chosen.pre_hook(dict(named))
                steps.append(Hook(pickled_once(chosen.pre_hook), _stand_ins(named, memory)))
            return TritonBuild([*steps, call.kernel.launch(call.grid, named, memory.stand_in)], [], hardware)

    reference: Any = MAJORITY
    if settings.reference:
        with blaming_user_code("sending `reference` to the worker"):
            reference = reference_on_buffers(settings.reference, _stand_ins(args, memory), list(memory.buffers))
    # Nothing says which tensors the kernel writes. So each is InPlace, and is optional in order to have no floor.
    arguments = {
        name: InPlace(
            *buffer.shape,
            dtype=buffer.dtype,
            optional=True,
            checked=not any(parameter in settings.unchecked for parameter, _ in buffer.tensors),
        )
        for name, buffer in memory.buffers.items()
    }
    dtypes = {name: buffer.dtype for name, buffer in memory.buffers.items()}
    nbytes = sum(buffer.end - buffer.start for buffer in memory.buffers.values())
    problem = CallProblem(
        case.problem,
        axes=list(case.axes),
        arguments=arguments,
        reference=reference,
        dtypes=[case.dtype],
        options=case.options,
        inputs=SavedInputs(inputs_file),
        awkward={},
        tolerance=default_tolerances(dtypes) if settings.tolerance is None else settings.tolerance,
        bytes_moved=lambda case: nbytes,
    )
    path = Path(inspect.getfile(call.kernel.function.fn))
    problem.variants[VARIANT] = CallVariant(path, dict.fromkeys(call.configs), build)
    senders_digests[problem] = {VARIANT: call.digest}
    defined_in[problem] = str(path.resolve() if path.is_file() else Path.cwd())
    return problem


@contextmanager
def _warming_triton(call: Call, problem: Problem) -> Iterator[None]:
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


def _stand_ins(args: Mapping[str, Any], memory: Memory) -> dict[str, Any]:
    return {name: mapped(arg, memory.stand_in) for name, arg in args.items()}


def _advice(problem: Problem, outputs: Any) -> str:
    return (
        "If that rightly depends on the config, as partial sums and random numbers do, leave it out with "
        f"`unchecked={[name.rstrip('_') for name in outputs]}`. If it is rounding, give a wider `tolerance`."
        + " `reference=` says which configs are right."
        * (problem.reference == MAJORITY)
    )
