"""What commands print, as text and as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

from explorer.model.case import Case
from explorer.model.config import Config


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never cut or wrapped, so that they survive a pipe."""
    lines = [[str(cell) for cell in row] for row in ([header] if header else []) + list(rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def case_record(case: Case) -> dict[str, Any]:
    return {"problem": case.problem, "shape": case.shape, "dtype": case.dtype, "options": case.options}


def config_record(config: Config) -> dict[str, Any]:
    return {"variant": config.variant, "params": config.params}
