"""A compile unit with its launch plan, built for a GPU or for the emulator."""

from dataclasses import dataclass, field
from functools import cached_property

from explorer.backends.cuda import nvrtc
from explorer.backends.cuda.program import CudaProgram
from explorer.backends.cuda.unit import Binary, Unit
from explorer.build.cache import cache_key, compiled
from explorer.build.interface import Build, Program
from explorer.model.case import Case
from explorer.model.plan import Plan
from explorer.model.problem import Problem
from explorer.model.trial import Outcome


@dataclass(frozen=True)
class CudaBuild(Build):
    unit: Unit
    plan: Plan = field(default_factory=lambda: Plan([]))
    sanitized: bool = False

    @staticmethod
    def compiler() -> str:
        return nvrtc.identity()

    @cached_property
    def key(self) -> str:
        return cache_key(self.compiler(), self.sanitized, self.unit.digest())

    def compile(self, pooled: bool = False) -> Binary:
        with self.unit.unchanged_headers():
            return nvrtc.compile_unit(self.unit, precompiles=pooled, line_info=self.sanitized)

    def load(self, artifact: Binary, problem: Problem, case: Case) -> Program:
        return CudaProgram(artifact, self.plan, case.device)

    def note_resources(self, artifact: Binary, outcome: Outcome) -> None:
        outcome.registers, outcome.spill_bytes = artifact.registers, artifact.spill_bytes
        dynamic = max((launch.shared for launch in self.plan.launches), default=0)
        outcome.shared_bytes, outcome.compile_ms = artifact.static_shared_bytes + dynamic, artifact.compile_ms


class EmulatedBuild(CudaBuild):
    """The emulator's modules are imported only when they are used, as a call on a GPU waits for its imports."""

    @staticmethod
    def compiler() -> str:
        from explorer.backends.cuda.emulator import gxx

        return f"{gxx.identity()} after {nvrtc.identity()}"

    def compile(self, pooled: bool = False) -> Binary:
        from explorer.backends.cuda.emulator import gxx

        # NVRTC goes first, because g++ takes some code that no GPU build would.
        for_gpu = compiled(CudaBuild(self.unit), pooled)
        with self.unit.unchanged_headers():
            return gxx.compile_unit(self.unit, for_gpu, self.sanitized)

    def load(self, artifact: Binary, problem: Problem, case: Case) -> Program:
        from explorer.backends.cuda.emulator.program import EmulatedProgram

        return EmulatedProgram(artifact, self.plan)
