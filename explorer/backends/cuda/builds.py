"""A compile unit with its launch plan, built for a GPU or for the emulator."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from explorer.backends.cuda import nvcc, nvrtc
from explorer.backends.cuda.program import CudaProgram
from explorer.backends.cuda.source import shows_host_code
from explorer.backends.cuda.unit import Binary, Unit
from explorer.build.cache import cache_key, compiled
from explorer.build.interface import Build, Program
from explorer.errors import Unavailable
from explorer.model.case import Case
from explorer.model.plan import Plan
from explorer.model.problem import Problem
from explorer.model.trial import Outcome, Status, TrialFailure

_FAULT_OF_THE_PROBE = re.compile("explorer_signature|explorer_unit.cu")
# nvcc would say the same.
_FAULT_OF_THE_CONFIG = re.compile(
    r"static assertion failed|#error directive|ptxas\b|the plan (?:launches|names)|Symbol\("
)


@dataclass(frozen=True)
class CudaBuild(Build):
    unit: Unit
    plan: Plan = field(default_factory=lambda: Plan([]))
    sanitized: bool = False

    def __post_init__(self) -> None:
        vars(self)["runs_host_code"] = bool(self.unit.calls)

    @staticmethod
    def compiler(has_host_code: bool = False) -> str:
        return nvrtc.identity() + (f" and {nvcc.identity()}" if has_host_code and nvcc.find() else "")

    @cached_property
    def key(self) -> str:
        has_host_code = bool(self.unit.calls) or shows_host_code(self.unit.source)
        return cache_key(self.compiler(has_host_code), self.sanitized, self.unit.digest())

    @property
    def group(self) -> Hashable:
        common = replace(self.unit, prelude="", source="", kernels=(), variables=(), calls=())
        return (type(self), self.sanitized, common) if self.unit.calls else None

    @classmethod
    def compile_together(cls, builds: Sequence["CudaBuild"]) -> dict[str, Binary]:
        with builds[0].unit.unchanged_headers():
            made = nvcc.compile_together([build.unit for build in builds], line_info=builds[0].sanitized)
        return {build.key: made[build.unit] for build in builds if build.unit in made}

    def compile(self, pooled: bool = False) -> Binary:
        with self.unit.unchanged_headers():
            try:
                return _compile(self.unit, pooled, self.sanitized)
            except TrialFailure as failure:
                if not self.unit.struct_members or not _FAULT_OF_THE_PROBE.search(failure.message):
                    raise
            # The probe cannot open a struct with a base class or a nameless union, nor any before C++17.
            return _compile(replace(self.unit, struct_members=0), pooled, self.sanitized)

    def load(self, artifact: Binary, problem: Problem, case: Case) -> Program:
        return CudaProgram(artifact, self.plan, case.device)

    def note_resources(self, artifact: Binary, outcome: Outcome) -> None:
        outcome.registers, outcome.spill_bytes = artifact.registers, artifact.spill_bytes
        dynamic = max((launch.shared for launch in self.plan.launches), default=0)
        outcome.shared_bytes, outcome.compile_ms = artifact.static_shared_bytes + dynamic, artifact.compile_ms
        if artifact.calls:  # What a host function launches is not known.
            outcome.shared_bytes = None
        if artifact.hint and outcome.status is Status.WRONG:
            outcome.message += f"\n({artifact.hint}, unless the host function does)"


class EmulatedBuild(CudaBuild):
    """The emulator's modules are imported only when they are used, as a call on a GPU waits for its imports."""

    @staticmethod
    def compiler(has_host_code: bool = False) -> str:
        from explorer.backends.cuda.emulator import gxx

        return f"{gxx.identity()} after {CudaBuild.compiler(has_host_code)}"

    @classmethod
    def compile_together(cls, builds: Sequence[CudaBuild]) -> dict[str, Binary]:
        """Only nvcc's part is shared. Each build then finds that in the cache."""
        return CudaBuild.compile_together([CudaBuild(build.unit) for build in builds])

    def compile(self, pooled: bool = False) -> Binary:
        from explorer.backends.cuda.emulator import gxx

        # The GPU's compiler goes first, because g++ takes some code that no GPU build would.
        for_gpu = compiled(CudaBuild(self.unit), pooled)
        with self.unit.unchanged_headers():
            return gxx.compile_unit(self.unit, for_gpu, self.sanitized)

    def load(self, artifact: Binary, problem: Problem, case: Case) -> Program:
        from explorer.backends.cuda.emulator.program import EmulatedProgram

        return EmulatedProgram(artifact, self.plan)


def _compile(unit: Unit, pooled: bool, line_info: bool) -> Binary:
    """NVRTC is several times quicker than nvcc, so it gets every source that it takes."""
    if unit.calls:
        return nvcc.compile_unit(unit, line_info)
    try:
        return nvrtc.compile_unit(unit, precompiles=pooled, line_info=line_info)
    except TrialFailure as refusal:
        if shows_host_code(unit.source) or (nvcc.find() and "open source file" in refusal.message):
            return nvcc.compile_unit(unit, line_info)
        if nvcc.find() and not _FAULT_OF_THE_CONFIG.search(refusal.message):  # It may be host code all the same.
            with suppress(TrialFailure, Unavailable):
                return nvcc.compile_unit(unit, line_info)
        raise
