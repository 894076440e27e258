"""A config's way from a variant to a call. Checks, timing, search and `explorer.kernel` see only this:

build = variant.lower(case, params)            in the sweep, or in the caller
artifact = build.compile()                     in the pool, with no GPU
program = build.load(artifact, problem, case)  in the worker, or in the caller
program.run(arguments, stream)
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from explorer.model.case import Case
from explorer.model.plan import Workspace
from explorer.model.problem import Problem
from explorer.model.trial import Outcome
from explorer.model.work import UNIT

Artifact = Any  # Each backend has its own, which can be pickled.
Arguments = Mapping[str, Any]  # These are the tensors and scalars by name, and the address of each workspace.


class Program(ABC):
    """A config or a rival, ready to run."""

    workspaces: Sequence[Workspace] = ()
    runs_per_check = 1  # The emulator has another order of threads for each run.
    gives_results = True  # A floor only moves memory, so it is timed and never checked.
    weights: Collection[str] = ()  # These inputs are copied once, so a check must leave their values alone.

    @abstractmethod
    def run(self, arguments: Arguments, stream: int = 0) -> Any:
        """Queues one call. It writes the results and returns None, or returns them. Raises TrialFailure."""

    def occupancy(self) -> float | None:
        return None

    def close(self) -> None:
        """Frees what was loaded. Nothing that it queued may still be running."""
        return None


class Build(ABC):
    """A config or a rival for one case on one device. It is pickled to the pool and to the worker."""

    is_cached = True  # A backend that has a cache of its own turns this off.
    runs_host_code = False  # Host code may allocate its results, and queue work on any stream.
    needs_own_process = False  # Some code registers names that a process can hold only once.
    setup_s = 0.0  # Loading it and its first call may take this much longer than the time limit.
    work = UNIT  # `Problem.lower` sets it, where a parameter changes the work that a call does.

    @property
    def key(self) -> str | None:
        """A digest of all that `compile` depends on, or None if there is nothing to compile."""
        return None

    def compile(self, pooled: bool = False) -> Artifact:
        """Raises TrialFailure with the compiler's message. A `pooled` process goes on to compile many more."""
        return None

    @property
    def group(self) -> Hashable:
        """Builds of one group are quicker to compile together. None stands for no group."""
        return None

    @classmethod
    def compile_together(cls, builds: Sequence[Any]) -> dict[str, Artifact]:
        """Artifacts by key. A build that is left out, as one with an error is, is then compiled alone."""
        return {}

    @abstractmethod
    def load(self, artifact: Artifact, problem: Problem, case: Case) -> Program: ...

    def note_resources(self, artifact: Artifact, outcome: Outcome) -> None:
        """Adds what the compiler reported, such as registers."""
        return None
