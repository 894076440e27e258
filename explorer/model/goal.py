"""What a sweep minimises, and under which load. Everything that ranks configs asks this module."""

from enum import StrEnum
from typing import Any, NamedTuple

from explorer.errors import InputError, match_name
from explorer.units import duration, energy


class Load(StrEnum):
    BURST = "burst"  # Single calls run on a rested GPU.
    SUSTAINED = "sustained"  # Calls run back to back, as a graph replays them.


class Objective(StrEnum):
    TIME = "time"
    ENERGY = "energy"


class Goal(NamedTuple):
    load: Load = Load.BURST
    objective: Objective = Objective.TIME

    @classmethod
    def parse(cls, load: str | None, objective: str | None) -> "Goal":
        wanted = Objective(match_name("objective", objective or Objective.TIME, Objective))
        implied = Load.SUSTAINED if wanted is Objective.ENERGY else Load.BURST
        goal = cls(Load(match_name("load", load or implied, Load)), wanted)
        if goal.is_energy and not goal.is_sustained:
            raise InputError("energy can only be measured under a sustained load: leave out `load`")
        return goal

    @property
    def is_sustained(self) -> bool:
        return self.load is Load.SUSTAINED

    @property
    def is_energy(self) -> bool:
        return self.objective is Objective.ENERGY

    @property
    def stated(self) -> dict[str, str]:
        """The one flag that asks for this goal. The default needs none."""
        return {"objective": self.objective} if self.is_energy else {"load": self.load} if self.is_sustained else {}

    @property
    def label(self) -> str:
        """This follows a case's name, and is empty for the default."""
        return ", least energy" if self.is_energy else ", sustained" if self.is_sustained else ""

    @property
    def preference(self) -> tuple[bool, bool]:
        """Where a case has winners of several goals, a call takes the one that sorts first."""
        return self.is_energy, self.is_sustained

    def cost(self, measured: Any) -> float:
        """The figure to minimise, of an outcome, a row or a best config. It is 0 where there is none."""
        return (measured.energy_mj if self.is_energy else measured.time_us) or 0.0

    def samples(self, measured: Any) -> list[float]:
        return measured.samples_mj if self.is_energy else measured.samples_us

    def interval(self, best: Any) -> tuple[float, float]:
        """A median lies inside its interval. Where a file says otherwise, it was edited and the interval was not."""
        cost, (low, high) = self.cost(best), (best.interval_mj if self.is_energy else best.interval_us) or (0, 0)
        return (low, high) if low <= cost <= high else (cost, cost)

    def text(self, cost: float) -> str:
        return energy(cost) if self.is_energy else duration(cost)


BURST = Goal()
