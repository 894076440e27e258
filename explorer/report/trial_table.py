"""A case's trials as data for the page's script, which sorts, filters and shows them a screenful at a time."""

from typing import Any

from explorer.results.history import History

MAX_MESSAGE = 300
BEFORE = ["trial", "variant", "time_us", "status", "runoff_us"]  # trials.js relies on this order.
AFTER = ["registers", "spill_bytes", "shared_bytes", "occupancy", "compile_ms", "message"]


def trial_table(history: History) -> dict[str, Any]:
    """A row lists its cells in the order of `columns`. `badges` maps a finalist's trial number to its labels."""
    parameters = list(dict.fromkeys(name for row in history.trials for name in row.config.params))
    rejected = {row.config: row for row in history.rejected_finalists}
    times = {trial.number: trial.time_us for trial in history.timed}
    numbers = {row.config: number for number, row in enumerate(history.trials, 1)}
    entrants = history.standing.finalists if history.standing else []
    finalists = {numbers[row.config]: row for row in entrants if row.config in numbers and history.is_current(row)}
    rows = []
    for number, row in enumerate(history.trials, 1):
        verdict = rejected.get(row.config, row)
        rows.append(
            [
                number,
                row.variant,
                _rounded(times.get(number), 2),
                verdict.status,
                _rounded(finalists[number].time_us, 2) if number in finalists else None,
                *map(row.config.params.get, parameters),
                row.registers,
                row.spill_bytes,
                row.shared_bytes,
                _rounded(row.occupancy, 3),
                _rounded(row.compile_ms, 0),
                verdict.message.partition("\n")[0][:MAX_MESSAGE],
            ]
        )
    badges = {
        number: ["winner"] * (row is entrants[0]) + [label for label in ("tie", "default") if row.extras.get(label)]
        for number, row in finalists.items()
    }
    columns = [*BEFORE, *(f"param_{name}" if name in BEFORE + AFTER else name for name in parameters), *AFTER]
    return {"columns": columns, "parameters": parameters, "rows": rows, "badges": badges}


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
