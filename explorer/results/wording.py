"""Figures and failures in words, the same in the terminal and in reports."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from explorer.model.trial import Phase, cause_of
from explorer.results.schema import Row


def duration(time_us: float) -> str:
    scale, unit = (1e6, "s") if time_us >= 1e6 else (1e3, "ms") if time_us >= 1e3 else (1, "µs")
    value = time_us / scale
    return f"{value:.{3 if value < 10 and scale > 1 else 2 if value < 100 else 1}f} {unit}"


def size(nbytes: float) -> str:
    for scale, unit in [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "KB")]:
        if nbytes >= scale:
            return f"{nbytes / scale:,.1f} {unit}"
    return f"{nbytes:.0f} B"


def rate(value: float) -> str:
    """Three figures at least, for a tiny case as for a huge one."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class FailureGroup:
    status: str
    rows: list[Row]  # the first one's message stands for all


def group_failures(rows: Iterable[Row]) -> list[FailureGroup]:
    """Failed configs by cause, the most common first."""
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.phase != Phase.RIVAL and not row.is_right:
            groups[row.status, cause_of(row.message)].append(row)
    return sorted((FailureGroup(status, rows) for (status, _), rows in groups.items()), key=lambda g: -len(g.rows))
