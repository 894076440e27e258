"""A program in the worker, with the workspaces that it runs on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from explorer.build.interface import Build, Program
from explorer.measure.worker.fixture import Fixture
from explorer.measure.worker.workspaces import GuardedWorkspaces


@dataclass(frozen=True)
class Loaded:
    build: Build
    program: Program
    workspaces: GuardedWorkspaces

    def call(self, fixture: Fixture) -> Callable[..., Any]:
        return partial(self.program.run, fixture.arguments | self.workspaces.addresses(self.program))
