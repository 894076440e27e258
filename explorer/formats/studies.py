"""Trials as an SQLite file that Optuna and optuna-dashboard open, with a study for each case."""

import sqlite3
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from explorer.errors import InputError
from explorer.model.space import Space
from explorer.paths import write_file
from explorer.results.schema import Row
from explorer.search.distributions import distributions, to_params
from explorer.search.study import quiet_optuna


@quiet_optuna()
def write_studies(path: Path, cases: Sequence[Sequence[Row]]) -> None:
    """The file keeps the studies that it has, except those of the same cases."""
    # The studies are built in memory, since Optuna commits each trial to a file on its own.
    storage = optuna.storages.RDBStorage("sqlite:///:memory:")
    try:
        with closing(storage.engine.raw_connection()) as connection:
            memory: Any = connection.driver_connection
        if path.is_file() and path.stat().st_size:
            with closing(sqlite3.connect(path)) as file:
                _require_same_schema(path, file, memory)
                file.backup(memory)
                _add_studies(storage, cases)
                memory.backup(file)  # This is one transaction, which a dashboard that has the file open can follow.
        else:
            _add_studies(storage, cases)
            write_file(path, memory.serialize())
    except sqlite3.Error as error:
        raise InputError(f"cannot add studies to {path}: {error}. Give -o a new name or an Optuna database") from None
    finally:
        storage.engine.dispose()


def _require_same_schema(path: Path, file: sqlite3.Connection, fresh: sqlite3.Connection) -> None:
    query = "SELECT version_num, schema_version FROM alembic_version, version_info"
    if file.execute(query).fetchall() != fresh.execute(query).fetchall():
        raise InputError(f"{path} is from another version of Optuna: see `optuna storage upgrade`, or give a new name")


def _add_studies(storage: optuna.storages.BaseStorage, cases: Sequence[Sequence[Row]]) -> None:
    for rows in filter(None, cases):
        name = f"{rows[0].case} ({rows[0].shape}) on {rows[0].device}, {rows[0].cache_mode} cache{rows[0].goal.label}"
        with suppress(KeyError):
            optuna.delete_study(study_name=name, storage=storage)
        study = optuna.create_study(storage=storage, study_name=name, direction="minimize")
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            study.set_metric_names(["time_us"])
        for key, value in rows[0].basis.items():
            study.set_user_attr(key, value)
        choices = distributions(Space.of([row.config for row in rows]))
        study.add_trials([_trial(row, choices) for row in rows])


def _trial(row: Row, choices: dict[str, BaseDistribution]) -> FrozenTrial:
    params, is_right = to_params(row.config), row.is_right and row.time_us is not None
    facts = {name: getattr(row, name) for name in ("status", "message", "registers", "spill_bytes", "shared_bytes")}
    trial = optuna.create_trial(
        state=TrialState.COMPLETE if is_right else TrialState.FAIL,
        value=row.time_us if is_right else None,
        params=params,
        distributions={name: choices[name] for name in params},
        user_attrs={name: value for name, value in facts.items() if value not in (None, "")},
    )
    trial.datetime_complete = datetime.fromtimestamp(row.timestamp)
    trial.datetime_start = trial.datetime_complete - timedelta(milliseconds=row.compile_ms or 0)
    return trial
