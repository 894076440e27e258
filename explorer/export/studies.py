"""Trials as an SQLite file that Optuna and optuna-dashboard open, with a study for each case."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from explorer.model.space import Space
from explorer.paths import write_file
from explorer.results.schema import Row
from explorer.search.distributions import distributions, to_params


def write_studies(path: Path, cases: Sequence[Sequence[Row]]) -> None:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # Built in memory, since Optuna commits each trial to a file on its own.
    storage = optuna.storages.RDBStorage("sqlite:///:memory:")
    try:
        for rows in filter(None, cases):
            _add_study(storage, rows)
        with closing(storage.engine.raw_connection()) as connection:
            write_file(path, connection.driver_connection.serialize())  # type: ignore[union-attr]
    finally:
        storage.engine.dispose()
        optuna.logging.set_verbosity(verbosity)


def _add_study(storage: optuna.storages.BaseStorage, rows: Sequence[Row]) -> None:
    first = rows[0]
    name = f"{first.case} ({first.shape}) on {first.device}, {first.cache_mode} cache"
    study = optuna.create_study(storage=storage, study_name=name, direction="minimize")
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.set_metric_names(["time_us"])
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
