"""A task's reference under torch.compile, as a rival."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from explorer.backends.pyfile.compiling import BUILD_SECONDS
from explorer.build.interface import Arguments, Artifact, Build, Program
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.trial import Status, TrialFailure
from explorer.model.user_code import failing_the_trial, passing_arguments

COMPILED = "torch.compile"


@dataclass(frozen=True)
class CompiledReference(Build):
    runs_host_code = True
    setup_s = float(BUILD_SECONDS)

    def load(self, artifact: Artifact, problem: Problem, case: Case) -> Program:
        return _CompiledProgram(problem, case)


class _CompiledProgram(Program):
    def __init__(self, problem: Problem, case: Case) -> None:
        import torch

        self._problem, self._case = problem, case
        self._call: Callable[[Arguments], Any] | None = None
        if not callable(problem.reference):
            raise TrialFailure(Status.UNAVAILABLE, f"{problem.name} has no reference to compile")
        if not problem.harness:
            self._call = torch.compile(passing_arguments(problem.reference, problem, case))

    def run(self, arguments: Arguments, stream: int = 0) -> Any:
        with failing_the_trial(COMPILED):
            if self._call is None:
                harness, operands = self._problem.harness, {name: arguments[name] for name in self._problem.operands}
                self._call = harness.caller(harness.compiled_solution(self._case), self._case, operands)
            return self._call(arguments)
