"""One case's trials in the T4 results format, which Kernel Tuner, KTT and the autotuning methodology tools read."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from explorer.errors import InputError
from explorer.model.trial import Status
from explorer.results.schema import Row

_INVALIDITY = {
    Status.OK: "correct",
    Status.STOPPED: "correct",
    Status.WRONG: "correctness",
    Status.COMPILE_ERROR: "compile",
    Status.LAUNCH_ERROR: "runtime",
    Status.CRASHED: "runtime",
    Status.TIMEOUT: "timeout",
}
# This is what Kernel Tuner puts in place of a time.
_FAILURES = {"compile": "CompilationFailedConfig", "correctness": "InvalidConfig"}


def write_t4(rows: Sequence[Row]) -> str:
    # Readers want the same parameters in every result, so one that a variant lacks is null.
    names = list(dict.fromkeys(name for row in rows for name in row.config.params))
    has_variants = len({row.variant for row in rows}) > 1
    if has_variants and "variant" in names:
        raise InputError("a T4 file names the variant in a parameter called variant, so rename yours")
    results = ",\n".join(json.dumps(_result(row, names, has_variants)) for row in rows if row.status in _INVALIDITY)
    # The format's own tools spell the unit this way.
    metadata = {"timeunit": "miliseconds", "case": str(rows[0].case), "device": rows[0].device} | rows[0].basis
    return f'{{"schema_version": "1.0.0", "metadata": {json.dumps(metadata)}, "results": [\n{results}\n]}}\n'


def _result(row: Row, names: list[str], has_variants: bool) -> dict[str, Any]:
    invalidity = _INVALIDITY[row.status]
    is_right = invalidity == "correct" and row.time_us is not None
    times: dict[str, Any] = {"compilation": row.compile_ms or 0, "framework": 0, "search_algorithm": 0, "validation": 0}
    times["benchmark"] = sum(row.samples_us) / 1e3
    time = (row.time_us or 0) / 1e3 if is_right else _FAILURES.get(invalidity, "RuntimeFailedConfig")
    return {
        "timestamp": str(datetime.fromtimestamp(row.timestamp, UTC)),
        "configuration": ({"variant": row.variant} if has_variants else {})
        | {name: row.config.params.get(name) for name in names},
        "times": times | ({"runtimes": [sample / 1e3 for sample in row.samples_us]} if is_right else {}),
        "invalidity": invalidity,
        "correctness": int(is_right),
        "measurements": [{"name": "time", "value": time, "unit": "ms"}],
        "objectives": ["time"],
    }
