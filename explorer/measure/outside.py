"""A rival that no problem declares, such as a user's file. It is pickled to the worker."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from explorer.model.case import Case
from explorer.model.problem import Problem


class OutsideRival(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path: ...

    @property
    def content(self) -> bytes: ...

    @property
    def setup_seconds(self) -> float:
        """How long `bind` and a first call may take."""

    def bind(self, problem: Problem, case: Case, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """A call on these arguments, outputs included. It returns the results, or None if it writes them."""


class Deferred(BaseException):
    """Raised by `bind` to hand work back to the sweep, which then asks again. No `except Exception` stops it."""
