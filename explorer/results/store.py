"""A results folder: Parquet parts that are written once and never changed, so any number of sweeps may share it."""

import json
import os
import threading
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from explorer.errors import ExplorerError, InputError
from explorer.paths import results_folder, write_atomically
from explorer.results.schema import FORMAT, SCHEMA, Row, to_rows, to_table

if TYPE_CHECKING:
    import pandas as pd

FLUSH_SECONDS = 0.5


def read_table(folder: Path, where: pc.Expression | None = None) -> pa.Table:
    """The trials in a folder (or in one Parquet file), oldest first, each once."""
    while True:
        paths = [folder] if folder.is_file() else sorted(folder.glob("[!_.]*.parquet"))
        try:
            table = pa.concat_tables([SCHEMA.empty_table(), *(_read_part(path, where) for path in paths)])
        except FileNotFoundError:
            if all(path.exists() or path.is_symlink() for path in paths):
                raise
            continue  # a running sweep has just compacted its parts
        if pc.count_distinct(table["trial_id"]).as_py() < len(table):  # left twice by an interrupted compaction
            table = table.take(pc.index_in(pc.unique(table["trial_id"]), table["trial_id"].combine_chunks()))
        return table.sort_by("timestamp")


def read_rows(folder: Path, where: pc.Expression | None = None) -> list[Row]:
    return to_rows(read_table(folder, where))


def load(results: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """Every trial in a results folder, with a column for each parameter (`param_<name>` where the name is taken)."""
    import pandas as pd

    folder = results_folder(results)
    if not folder.exists():
        raise InputError(f"there are no results at {folder}")
    trials = read_table(folder).to_pandas()
    codes, distinct = pd.factorize(trials["params"])
    params = pd.DataFrame([json.loads(text) for text in distinct]).convert_dtypes().take(codes)
    params.columns = [f"param_{name}" if name in SCHEMA.names else name for name in params.columns]
    return pd.concat([trials, params.reset_index(drop=True)], axis=1)


def _read_part(path: Path, where: pc.Expression | None) -> pa.Table:
    try:
        with pq.ParquetFile(path) as part:
            table = part.read()
        newest = pc.max(table["format"]).as_py() or FORMAT
        if newest > FORMAT:
            raise InputError(f"{path} has format {newest}, and this explorer reads up to {FORMAT}: upgrade it")
        table = table.select(SCHEMA.names).cast(SCHEMA)
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{path} is not a file of trials: {error}") from None
    return table if where is None else table.filter(where)


class TrialWriter:
    """Writes rows in the background, a small part at a time, and merges those parts when it closes.
    Rows that are added together land in one part, so a run-off is stored whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._waiting: list[Row] = []
        self._parts: list[Path] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failure: ExplorerError | None = None
        try:
            write_atomically(folder / "_format", f"{FORMAT}\n".encode())  # fails now, before any trial is spent
        except OSError as error:
            raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
        self._thread = threading.Thread(target=self._keep_flushing, daemon=True)
        self._thread.start()

    def add(self, *rows: Row) -> None:
        with self._lock:
            self._waiting += rows
        if self._failure:
            raise self._failure

    def flush(self) -> None:
        with self._lock:
            if self._waiting:
                self._parts.append(self._write(to_table(self._waiting)))
                self._waiting = []

    def __enter__(self) -> "TrialWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        self.flush()
        if len(self._parts) > 1:
            self._write(pa.concat_tables(_read_part(part, None) for part in self._parts))
            for part in self._parts:
                part.unlink()

    def _keep_flushing(self) -> None:
        try:
            while not self._closing.wait(FLUSH_SECONDS):
                self.flush()
        except ExplorerError as failure:
            self._failure = failure

    def _write(self, table: pa.Table) -> Path:
        path = self.folder / f"part-{uuid.uuid4().hex}.parquet"
        try:
            write_atomically(path, parquet_bytes(table))
        except OSError as error:
            raise ExplorerError(f"cannot write results to {self.folder}: {error.strerror}") from None
        return path


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()
