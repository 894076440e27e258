"""The work that one call does, where a parameter changes it, as the number of fused time steps does."""

from typing import NamedTuple

from explorer.model.config import Value


class Work(NamedTuple):
    """A unit is what a call does at the first value of each such parameter. Stored times are for one unit."""

    changes: tuple[tuple[str, Value], ...] = ()  # These are the parameters that are not at their first values.
    units: float = 1.0


UNIT = Work()
