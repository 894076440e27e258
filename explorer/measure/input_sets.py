"""How the sweep and the worker name a case's sets of inputs."""

from typing import NamedTuple

from explorer.model.case import Case

TIMED = "timed"


class InputSet(NamedTuple):
    name: str = TIMED
    shifted: bool = False  # Each tensor then starts one element past an aligned address.
    case: Case | None = None  # A probe has another case than the open one.


class SetNames(NamedTuple):
    every: list[str]
    declared: list[str]  # These are the problem's own, and the others are derived from its timed inputs.
    resident: list[str]  # These stay in memory, and every trial meets them.

    @property
    def for_rivals(self) -> list[str]:
        """A rival never promised to take the problem's own awkward inputs. A huge case has no time for other sets."""
        return [TIMED, *(name for name in self.every if name not in self.declared and self.resident[1:])]
