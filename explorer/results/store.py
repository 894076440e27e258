"""A results folder, which any number of sweeps and readers may share."""

import json
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from explorer.errors import ExplorerError, InputError, NoSuchFile
from explorer.paths import data_folder, existing_results, write_atomically
from explorer.results import definitions, parts
from explorer.results.compaction import compact
from explorer.results.schema import FORMAT, SCHEMA, Row, to_rows, to_table

if TYPE_CHECKING:
    import pandas as pd

FLUSH_SECONDS = 0.5
PARTS_PER_COMPACTION = 64
_READING_THREADS = 4


class WriteFailure(ExplorerError):
    """The results folder takes no more, so the sweep must stop."""


class TrialReader:
    """Follows a folder that is being written to, and reads each part once."""

    def __init__(self, folder: Path, where: pc.Expression | None = None, columns: Sequence[str] = SCHEMA.names) -> None:
        self._folder, self._where = folder, where
        wanted = {*columns, "trial_id", "timestamp", *(definitions.COLUMNS if "problem" in columns else ())}
        self._columns = [name for name in SCHEMA.names if name in wanted]
        self._empty = SCHEMA.empty_table().select(self._columns)
        self._tables: dict[Path, pa.Table] = {}

    def read(self, where: pc.Expression | None = None) -> pa.Table:
        """The trials that are there now, oldest first, each once."""
        # A listing taken during a compaction can miss both the old parts and the new one, so list until it holds still.
        while (listed := set(parts.list_parts(self._folder))) - self._tables.keys():
            unread = sorted(listed - self._tables.keys())
            with ThreadPoolExecutor(_READING_THREADS) as threads:
                self._tables |= zip(unread, threads.map(self._read_part, unread), strict=True)
        if self._tables.keys() - listed:
            still_listed = listed.union(parts.list_parts(self._folder))
            self._tables = {path: table for path, table in self._tables.items() if path in still_listed}
            if still_listed - listed:
                return self.read(where)
        table = pa.concat_tables([self._empty, *self._tables.values()])
        return _in_order(table if where is None else table.filter(where), self._folder)

    def _read_part(self, path: Path) -> pa.Table:
        try:
            return parts.read_or_set_aside(path, self._where, self._columns)
        except NoSuchFile:  # Its trials are in a newer part.
            return self._empty


def read_table(folder: Path, where: pc.Expression | None = None, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
    """The trials in a folder (or in one Parquet file), oldest first, each once, with those columns at least."""
    if folder.is_file():
        return _in_order(parts.read_part(folder, where), folder.parent)
    return TrialReader(folder, where, columns).read()


def read_rows(folder: Path, where: pc.Expression | None = None) -> list[Row]:
    return to_rows(read_table(folder, where))


def problem_rows(folder: Path, problem: str | None, where: pc.Expression = pc.scalar(True)) -> list[Row]:  # noqa: B008
    return read_rows(folder, where & (pc.field("problem") == problem) if problem else where)


def load(results: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """Every trial in a results folder, with a column for each parameter (`param_<name>` where the name is taken)."""
    import pandas as pd

    trials = read_table(existing_results(results)).to_pandas()
    codes, distinct = pd.factorize(trials["params"].fillna("{}"))
    params = pd.DataFrame([json.loads(text) for text in distinct]).convert_dtypes().take(codes)
    params.columns = [f"param_{name}" if name in SCHEMA.names else name for name in params.columns]
    return pd.concat([trials, params.reset_index(drop=True)], axis=1)


def _in_order(table: pa.Table, folder: Path) -> pa.Table:
    table = parts.each_once(table).sort_by("timestamp")
    return definitions.resolved(table, folder) if "problem" in table.column_names else table


class TrialWriter:
    """Writes rows in the background, a small part at a time, and compacts the folder now and then.
    Rows that are added together land in one part, so a run-off is stored whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._waiting: list[Row] = []
        self._parts_written = 0
        self._adding, self._flushing = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._failure: ExplorerError | None = None
        parts.require_known_format(folder)
        try:
            write_atomically(folder / parts.MARKER, f"{FORMAT}\n".encode())  # This fails before any trial is spent.
        except OSError as error:
            raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
        self._thread = threading.Thread(target=self._keep_flushing, daemon=True)
        self._thread.start()

    def add(self, *rows: Row) -> None:
        with self._adding:
            self._waiting += rows
        if self._failure:
            raise self._failure

    def flush(self) -> None:
        with self._flushing:
            with self._adding:
                rows = list(self._waiting)
            if rows:
                try:
                    parts.write_part(self.folder, self._table(rows))
                except OSError as error:
                    raise WriteFailure(f"cannot write results to {self.folder}: {error.strerror}") from None
                with self._adding:
                    del self._waiting[: len(rows)]
                self._parts_written += 1

    def __enter__(self) -> "TrialWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        try:
            self.flush()
        except WriteFailure as failure:
            raise WriteFailure(f"{failure}. Earlier trials are stored there. {self._rescue()}") from None
        compact(self.folder)

    def _table(self, rows: list[Row]) -> pa.Table:
        return definitions.stored_relative(to_table(rows), self.folder)

    def _keep_flushing(self) -> None:
        try:
            while not self._closing.wait(FLUSH_SECONDS):
                self.flush()
                if self._parts_written >= PARTS_PER_COMPACTION:
                    self._parts_written = 0
                    compact(self.folder)
        except ExplorerError as failure:
            self._failure = failure

    def _rescue(self) -> str:
        """The user's data folder is often on another disk."""
        with suppress(OSError):
            path = parts.write_part(data_folder() / "unsaved", self._table(self._waiting))
            return f"The last {len(self._waiting)} are in {path}: move that file there once it can be written."
        return f"The last {len(self._waiting)} will run again."
