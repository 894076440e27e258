"""What gives a case's expected results: the problem's reference, or a config that stands in for one."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from explorer.build.cache import compiled
from explorer.build.interface import Arguments, Artifact, Build
from explorer.measure.worker.buffers import GUARD_BYTES
from explorer.measure.worker.fixture import NAN_BYTE, Reference
from explorer.measure.worker.timer import Timer
from explorer.measure.worker.workspaces import GuardedWorkspaces
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.problem import Problem
from explorer.model.trial import TrialFailure
from explorer.model.user_code import passing_arguments
from explorer.model.work import UNIT, Work
from explorer.processes import deadline


@dataclass
class References:
    problem: Problem
    timer: Timer
    timeout_s: float = 10.0
    sanitized: bool = False
    elected: Config | None = None  # A majority may choose another stand-in than the default.
    _stand_ins: dict[object, Reference] = field(default_factory=dict)

    def get(self, case: Case, work: Work = UNIT) -> Reference:
        problem = self.problem
        if callable(problem.reference):
            run = passing_arguments(problem.reference, problem, case, dict(work.changes))
            return Reference(f"the reference of {problem.name}", run)
        if (key := (case.identity, work)) not in self._stand_ins:
            bound = problem.bind(case, self.timer.hardware)
            config = problem.stand_in(bound, work, self.elected)
            name = f"{config}, which stands in for a reference,"
            with _blaming(name):
                build = problem.lower(bound, config, self.sanitized)
                self._stand_ins[key] = Reference(name, partial(self._run, name, build, compiled(build), bound))
        return self._stand_ins[key]

    def _run(self, name: str, build: Build, artifact: Artifact, bound: Case, arguments: Arguments) -> Any:
        with (
            _blaming(name),
            deadline(self.timeout_s + build.setup_s),
            closing(build.load(artifact, self.problem, bound)) as program,
        ):
            workspaces = GuardedWorkspaces([program], self.timer.torch_device, GUARD_BYTES)
            workspaces.poison(NAN_BYTE)
            returned = program.run({**arguments, **workspaces.addresses(program)})
            self.timer.synchronize()
        return returned


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except TrialFailure as failure:
        raise TrialFailure(failure.status, f"{name} failed: {failure.message}") from None
