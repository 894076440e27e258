"""A Triton build's steps, ready to run on a GPU or in the interpreter."""

import ctypes
import math
import pickle
import warnings
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

import triton

from explorer.backends.cuda.driver import api, checked
from explorer.backends.cuda.program import Memset
from explorer.backends.triton import internals
from explorer.backends.triton.internals import Binary, LoadedKernel
from explorer.backends.triton.steps import Hook, TritonLaunch, View, is_descriptor, mapped, with_tensors
from explorer.build.interface import Arguments, Program
from explorer.model.hardware import Hardware
from explorer.model.plan import Number, Workspace, Zero
from explorer.model.trial import Status, TrialFailure
from explorer.model.user_code import failing_the_trial
from explorer.processes import deadline

Step = TritonLaunch | Zero | Hook
_LOAD_SECONDS = 60  # A first load builds Triton's launcher with the C compiler.
_SCRATCH = "Triton's scratch"  # A kernel keeps there the descriptors that it makes.
_loaded: dict[tuple[int, str], LoadedKernel] = {}  # The key is a context and a binary's hash.


class TritonProgram(Program):
    def __init__(
        self, steps: Sequence[Step], workspaces: Sequence[Workspace], binaries: Sequence[Binary], hardware: Hardware
    ) -> None:
        launches = [each for each in steps if isinstance(each, TritonLaunch)]
        self._launches = [_KernelLaunch(*pair) for pair in zip(launches, binaries, strict=True)]
        scratch_bytes = max((each.scratch_bytes for each in self._launches), default=0)
        self.workspaces = [*workspaces, *[Workspace(_SCRATCH, scratch_bytes)] * bool(scratch_bytes)]
        self._hardware, prepared = hardware, iter(self._launches)
        kinds: dict[type, Callable[[Any], Any]] = {
            TritonLaunch: lambda _: next(prepared),
            Zero: Memset,
            Hook: _HookCall,
        }
        self._steps = [kinds[type(step)](step).enqueue for step in steps]

    def run(self, arguments: Arguments, stream: int = 0) -> None:
        for enqueue in self._steps:
            enqueue(arguments, stream)

    def occupancy(self) -> float | None:
        """The launch with the most threads stands for the plan."""
        if not self._launches:
            return None
        main = max(self._launches, key=lambda each: math.prod(each.grid) * each.kernel.threads)
        function, threads = api().CUfunction(main.kernel.function), main.kernel.threads
        blocks = checked(api().cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, main.shared_bytes))
        return blocks * threads / self._hardware.threads_per_sm


class InterpretedProgram(Program):
    def __init__(self, steps: Sequence[Step], workspaces: Sequence[Workspace], binaries: list[Binary] | None) -> None:
        if any(each.needs_bfloat16_maths for each in binaries or ()):
            raise _not_interpreted("it has no arithmetic in bfloat16")
        self.workspaces, self._is_compiled = workspaces, binaries is not None
        self._steps = [_HookCall(step) if isinstance(step, Hook) else step for step in steps]

    def run(self, arguments: Arguments, stream: int = 0) -> None:
        for step in self._steps:
            if isinstance(step, TritonLaunch):
                self._interpret(step, arguments)
            elif isinstance(step, Zero):
                ctypes.memset(View(step.target.name, "uint8").address(arguments), 0, step.target.nbytes)
            else:
                step.enqueue(arguments)

    def _interpret(self, launch: TritonLaunch, arguments: Arguments) -> None:
        args = [mapped(arg, partial(_given, arguments)) for arg in launch.args]
        try:
            with warnings.catch_warnings(action="ignore"):  # NumPy warns of the values that a mask then drops.
                internals.interpret(launch.source.function(), launch.grid, args)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            if self._is_compiled and not isinstance(error, AssertionError):
                raise _not_interpreted(cause) from None
            raise TrialFailure(Status.LAUNCH_ERROR, cause) from None


class _KernelLaunch:
    def __init__(self, launch: TritonLaunch, binary: Binary) -> None:
        key = int(checked(api().cuCtxGetCurrent())), binary.hash
        with failing_the_trial(f"loading {launch.source.name}"), deadline(_LOAD_SECONDS):
            self.kernel = _loaded[key] = _loaded.get(key) or LoadedKernel(binary)
        self.grid, self.shared_bytes = launch.grid, binary.shared_bytes
        self.scratch_bytes = math.prod(launch.grid) * binary.scratch_bytes_per_program
        self._args = list(launch.args)
        self._slots = [(place, fill) for place, arg in enumerate(launch.args) if (fill := _filler(arg))]

    def enqueue(self, arguments: Arguments, stream: int = 0) -> None:
        args = self._args
        for place, fill in self._slots:
            args[place] = fill(arguments)
        try:
            if self.scratch_bytes:
                context = Context()  # The caller's own allocator stays as it is.
                context.run(triton.set_allocator, lambda *_: arguments[_SCRATCH])
                context.run(self.kernel.launch, self.grid, stream, args)
            else:
                self.kernel.launch(self.grid, stream, args)
        except (RuntimeError, TypeError, ValueError, OverflowError) as error:
            raise TrialFailure(Status.LAUNCH_ERROR, str(error)) from None


class _HookCall:
    def __init__(self, hook: Hook) -> None:
        with failing_the_trial("loading a config's pre_hook"):
            self._function, self._args = pickle.loads(hook.pickled_function), hook.args

    def enqueue(self, arguments: Arguments, stream: int = 0) -> None:
        with failing_the_trial("a config's pre_hook"):
            self._function(with_tensors(self._args, arguments))


def _filler(arg: Any) -> Callable[[Arguments], Any] | None:
    """What gives this argument at each call. It is None for a constant."""
    if isinstance(arg, View):
        return arg.address
    if isinstance(arg, Number | tuple) or is_descriptor(arg):
        return lambda arguments: mapped(arg, partial(_given, arguments))
    return None


def _given(arguments: Arguments, value: Any) -> Any:
    if isinstance(value, View):
        return value.at(value.address(arguments))
    if isinstance(value, Number):
        return float(arguments[value.name]) if isinstance(value.default, float) else arguments[value.name]
    return value


def _not_interpreted(cause: str) -> TrialFailure:
    return TrialFailure(
        Status.NOT_EMULATED, f"it compiles for the GPU, but Triton's interpreter cannot run it: {cause}"
    )
