"""What a case's configs are raced against. Each is a build with nothing to compile and no parameters."""

from dataclasses import dataclass
from typing import Any

from explorer.build.interface import Arguments, Artifact, Build, Program
from explorer.model.case import Case
from explorer.model.floor import Floor, floor_of
from explorer.model.hardware import DeviceKind
from explorer.model.problem import Problem
from explorer.model.user_code import failing_the_trial, passing_arguments


def rivals_of(problem: Problem, case: Case, kind: DeviceKind) -> dict[str, Build]:
    floor = floor_of(problem, case) if kind is DeviceKind.GPU else None
    declared = {name: RivalBuild(name) for name in problem.rivals or ["reference"] * callable(problem.reference)}
    return {**declared, **({floor.name: FloorBuild(floor)} if floor else {})}


@dataclass(frozen=True)
class RivalBuild(Build):
    name: str

    runs_host_code = True
    setup_s = 600.0  # Its first call may build an extension.

    def load(self, artifact: Artifact, problem: Problem, case: Case) -> Program:
        return _RivalProgram(self.name, problem, case)


class _RivalProgram(Program):
    def __init__(self, name: str, problem: Problem, case: Case) -> None:
        self._name = name
        function: Any = problem.rivals.get(name, problem.reference)
        self._call = passing_arguments(function, problem, case)

    def run(self, arguments: Arguments, stream: int = 0) -> Any:
        with failing_the_trial(self._name):
            return self._call(arguments)


@dataclass(frozen=True)
class FloorBuild(Build, Program):
    """The timer owns the kernels, so there is nothing to load."""

    floor: Floor

    gives_results = False

    def load(self, artifact: Artifact, problem: Problem, case: Case) -> Program:
        return self

    def run(self, arguments: Arguments, stream: int = 0) -> None:
        from explorer.measure.gpu.timer import GpuTimer

        GpuTimer.latest.floor(arguments[self.floor.source], arguments.get(self.floor.target or ""))(stream)
