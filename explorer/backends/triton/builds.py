"""A config's Triton launches, built for a GPU or for the interpreter."""

import io
import pickle
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any

import triton

from explorer.backends.triton import internals
from explorer.backends.triton.internals import Binary
from explorer.backends.triton.programs import InterpretedProgram, Step, TritonProgram
from explorer.backends.triton.source import KernelSource, pickled
from explorer.backends.triton.steps import TritonLaunch, mapped
from explorer.build.cache import cache_key
from explorer.build.interface import Build, Program
from explorer.model.case import Case
from explorer.model.hardware import DeviceKind, Hardware
from explorer.model.plan import Workspace
from explorer.model.problem import Problem
from explorer.model.trial import Outcome, Status, TrialFailure


class TritonBuild(Build):
    def __init__(self, steps: Sequence[Step], workspaces: Sequence[Workspace], hardware: Hardware) -> None:
        launches = [each for each in steps if isinstance(each, TritonLaunch)]
        compiles = [
            (each, internals.specialisation(each.source.function(), hardware.arch, each.example_args()))
            for each in launches
        ]
        # An argument may be of a class that only the user's module has.
        self._pickled = pickled((list(steps), compiles))
        self._workspaces, self._hardware = workspaces, hardware
        target = triton.__version__, internals.settings(), hardware.arch, hardware.shared_per_block
        self._key = cache_key(target, [_compile_inputs(*each) for each in compiles])

    @staticmethod
    def compiler(hardware: Hardware) -> str:
        return f"{'the interpreter of ' * (hardware.kind is DeviceKind.EMULATOR)}Triton {triton.__version__}"

    @property
    def key(self) -> str | None:
        return None if internals.is_interpreting() else self._key

    def compile(self, pooled: bool = False) -> list[Binary]:
        """The interpreter's configs are compiled too, because it takes some code that no GPU build would."""
        target = self._hardware.arch, self._hardware.shared_per_block
        if pooled:
            internals.assume_gpu(self._hardware.arch)
            warnings.simplefilter("ignore")  # Each compiler would repeat what the caller's own launch says once.
        _, compiles = pickle.loads(self._pickled)
        try:
            with redirect_stdout(io.StringIO()) if pooled else nullcontext():  # A failed ptxas prints its whole input.
                return [
                    internals.compile_kernel(
                        each.source.function(), *target, each.example_args(), specialised, each.options
                    )
                    for each, specialised in compiles
                ]
        except Exception as error:
            raise TrialFailure(Status.COMPILE_ERROR, _message(error)) from None

    def load(self, artifact: list[Binary] | None, problem: Problem, case: Case) -> Program:
        steps, _ = pickle.loads(self._pickled)
        if artifact is None and self._hardware.kind is DeviceKind.GPU:
            raise TrialFailure(Status.UNAVAILABLE, "TRITON_INTERPRET is set, so no kernel can run on the GPU")
        if self._hardware.kind is DeviceKind.EMULATOR:
            return InterpretedProgram(steps, self._workspaces, artifact)
        return TritonProgram(steps, self._workspaces, artifact or [], self._hardware)

    def note_resources(self, artifact: list[Binary], outcome: Outcome) -> None:
        for name in ("registers", "spill_bytes", "shared_bytes"):
            setattr(outcome, name, max(getattr(each, name) for each in artifact))
        outcome.compile_ms = sum(each.compile_ms for each in artifact)


def _compile_inputs(launch: TritonLaunch, specialised: list[Any]) -> object:
    def spelt(value: Any) -> Any:
        value = value.value if isinstance(value, triton.language.constexpr) else value
        return KernelSource(value).digest if internals.is_decorated(value) else value

    return launch.source.digest, mapped(tuple(specialised), spelt), sorted(launch.options.items())


def _message(error: BaseException) -> str:
    """Triton quotes the source before it gives the cause, and a summary shows only the first lines."""
    while isinstance(error, triton.CompilationError) and isinstance(error.__cause__, triton.CompilationError):
        error = error.__cause__
    if not isinstance(error, triton.CompilationError):
        return f"{type(error).__name__}: {error}".strip()
    cause = error.error_message or (repr(error.__cause__) if error.__cause__ else type(error).__name__)
    line = error.src.splitlines()[error.node.lineno - 1] if error.src and hasattr(error.node, "lineno") else ""
    return f"{cause}\n{line.strip()}".strip()
