"""Reads the times of a measured space: our Parquet, a Kernel Tuner cache or T4 results, gzipped or not."""

import gzip
import json
import math
import statistics
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from explorer.errors import InputError
from explorer.model.config import Config, Value
from explorer.model.trial import Phase

MAX_BYTES = 2 << 30  # This limits the JSON once it is unpacked.
ONLY_VARIANT = "kernel"  # Some formats know no variants.
_FAILURE_MARK = 1e20  # Kernel Tuner gives a failure this time where it needs a number.

# A config that failed has None. A replay takes only ratios, so the unit is the file's own.
Times = Mapping[Config, float | None]


def read_times(path: Path, case: int | None = None) -> Times:
    """`case` picks one of the cases in our own results, counting from 1."""
    try:
        times = _from_parquet(path, case) if path.is_dir() or _starts_with(path, b"PAR1") else _from_json(path, case)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not any(times.values()):
        raise InputError(f"{path} has no config with a time")
    return times


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _from_parquet(path: Path, case: int | None) -> Times:
    import pyarrow.compute as pc

    from explorer.results.history import History
    from explorer.results.schema import IS_RIGHT, places_by_case, to_rows
    from explorer.results.store import read_table

    phase = pc.field("phase")
    table = read_table(path, (phase == Phase.SEARCH.value) | ((phase == Phase.RUNOFF.value) & ~IS_RIGHT))
    cases = places_by_case(table)
    if not cases:
        return {}
    if (case is None and len(cases) > 1) or (case or 1) > len(cases):
        listing = (
            f"\n  --case {number}  {first.case} on {first.device}, {first.cache_mode} cache"
            for number, first in enumerate(to_rows(table.take([places[0] for places in cases])), 1)
        )
        raise InputError(f"choose one of the cases in {path}:{''.join(listing)}")
    history = History(to_rows(table.take(cases[(case or 1) - 1])))
    current = filter(history.is_current, history.rows)
    return {row.config: _time(row.time_if_right) for row in current}


def _from_json(path: Path, case: int | None) -> Times:
    if case not in (None, 1):
        raise InputError(f"{path} is not a folder or file of explorer's trials, so it has one case")
    document = _document(path)
    if not isinstance(document, dict) or not {"cache", "results"} & document.keys():
        raise InputError(f"{path} is neither a Kernel Tuner cache (no `cache`) nor T4 results (no `results`)")
    kind, read = ("Kernel Tuner cache", _cache_entries) if "cache" in document else ("T4 results file", _t4_entries)
    try:
        spellings: dict[tuple[str, Value], Value] = {}
        times = {_config(params, spellings): _time(time) for params, time in read(document)}
    except KeyError as missing:
        raise InputError(f"{path} is not a whole {kind}: {missing} is missing") from None
    except (TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not a valid {kind}: {error}") from None
    firsts: dict[str, Config] = {}
    for config in times:
        if (first := firsts.setdefault(config.variant, config)).params.keys() != config.params.keys():
            raise InputError(f"{path} has configs with different parameters: {first} and {config}")
    return times


def _document(path: Path) -> Any:
    with (gzip.open if _starts_with(path, b"\x1f\x8b") else open)(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB of JSON")
    content = content.rstrip()
    if content.endswith(b","):  # Kernel Tuner leaves its cache unclosed while it runs, or when it is killed.
        content = content[:-1] + b"}}"
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is neither Parquet nor JSON: {error}") from None


def _cache_entries(document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Any]]:
    for row in document["cache"].values():
        yield {name: row[name] for name in document["tune_params_keys"]}, row.get("time")


def _t4_entries(document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Any]]:
    for result in document["results"]:
        params, verdict = result["configuration"], result["invalidity"]
        measured = [each["value"] for each in result.get("measurements", []) if each["name"] == "time"]
        if verdict == "correct":
            samples = measured or result["times"]["runtimes"]
            yield params, statistics.median(samples) if samples else None
        elif verdict != "constraints":  # A config that breaks a constraint is not part of the space.
            yield params, None


def _config(params: dict[str, Any], spellings: dict[tuple[str, Value], Value]) -> Config:
    """A parameter's 1, 1.0 and true are one value, spelt as it was first."""
    plain = {name: value if isinstance(value, Value) else json.dumps(value) for name, value in params.items()}
    values = {name: spellings.setdefault((name, value), value) for name, value in plain.items()}
    if not isinstance(params.get("variant"), str):
        return Config(ONLY_VARIANT, values)
    # In explorer's own T4 exports, null marks another variant's parameter.
    return Config(str(values.pop("variant")), {name: values[name] for name in values if params[name] is not None})


def _time(given: Any) -> float | None:
    is_time = isinstance(given, int | float) and math.isfinite(given) and 0 < given < _FAILURE_MARK
    return float(given) if is_time else None
