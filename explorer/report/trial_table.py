"""A case's trials as data for the page's script, which sorts, filters and shows them a screenful at a time."""

from typing import Any

from explorer.results.history import History

MAX_MESSAGE = 300


def trial_table(history: History) -> dict[str, Any]:
    """A row is its cells in the order of `columns`, then the first line of its message."""
    parameters = list(dict.fromkeys(name for row in history.trials for name in row.config.params))
    rejected = {row.config: row for row in history.rejected_finalists}
    times = {trial.number: trial.time_us for trial in history.timed}
    rows = []
    for number, row in enumerate(history.trials, 1):
        verdict = rejected.get(row.config, row)
        rows.append(
            [
                number,
                row.variant,
                _rounded(times.get(number), 2),
                verdict.status,
                *map(row.config.params.get, parameters),
                row.registers,
                row.spill_bytes,
                row.shared_bytes,
                _rounded(row.occupancy, 2),
                _rounded(row.compile_ms, 0),
                verdict.message.partition("\n")[0][:MAX_MESSAGE],
            ]
        )
    measures = ["registers", "spill_bytes", "shared_bytes", "occupancy", "compile_ms"]
    return {"columns": ["trial", "variant", "time_us", "status", *parameters, *measures], "rows": rows}


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
