"""The files of a results folder: Parquet parts, each written once and never changed."""

import re
import sys
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from explorer.errors import InputError, refuse_newer
from explorer.model.trial import Phase
from explorer.paths import read_file, write_atomically
from explorer.results.schema import FORMAT, REQUIRED_COLUMNS, SCHEMA

MARKER = "_format"
DAMAGED = "_damaged-"  # Pandas skips a name that starts with `_`.
OWN_NAME = re.compile(r"part-[0-9a-f]{32}\.parquet")
MAX_BYTES = 2 << 30
MAX_ROWS = 20_000_000
_PARQUET = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(page_checksum_verification=True, pre_buffer=False)
)


class DamagedPart(InputError):
    pass


def list_parts(folder: Path) -> Iterator[Path]:
    """The parts of a results folder that was copied into this one count too, as they do for pandas."""
    require_known_format(folder)
    yield from folder.glob("[!_.]*.parquet")
    for marker in folder.glob(f"[!_.]*/{MARKER}"):
        if not marker.parent.is_symlink():
            yield from list_parts(marker.parent)


def require_known_format(folder: Path) -> None:
    try:
        found = int((folder / MARKER).read_bytes())
    except (OSError, ValueError):  # Each part says its format as well.
        return
    refuse_newer(folder, found, FORMAT)


def read_part(path: Path, where: pc.Expression | None = None, columns: list[str] | None = None) -> pa.Table:
    """Raises NoSuchFile for a part that compaction has just removed."""
    # Arrow's threads may drop this last, while Python exits. To free Python's own bytes then would abort the process.
    copy = pa.BufferOutputStream()
    copy.write(read_file(path, MAX_BYTES))
    content = copy.getvalue()
    try:
        part = _PARQUET.make_fragment(content)
        names = part.physical_schema.names
        if part.metadata.num_rows > MAX_ROWS:
            raise InputError(f"{path} is over the limit of {MAX_ROWS:,} trials for one file")
        if "format" in names and _may_be_newer(part.metadata):
            newer = part.to_table(schema=SCHEMA, columns=["format"], filter=pc.field("format") > FORMAT)
            refuse_newer(path, pc.max(newer["format"]).as_py() or FORMAT, FORMAT)
        if missing := [name for name in REQUIRED_COLUMNS if name not in names]:
            kind = DamagedPart if OWN_NAME.fullmatch(path.name) else InputError
            raise kind(f"{path} is not a file of trials: it has no column {missing[0]}")
        return part.to_table(schema=SCHEMA, columns=columns, filter=where, use_threads=len(content) > 1 << 22)
    except MemoryError:
        raise InputError(f"{path} does not fit in memory") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0].removeprefix("Could not open Parquet input source '<Buffer>': ")
        raise DamagedPart(f"{path} is damaged, or is not Parquet: {cause}") from None


def read_or_set_aside(path: Path, where: pc.Expression | None = None, columns: list[str] | None = None) -> pa.Table:
    try:
        return read_part(path, where, columns)
    except DamagedPart as damage:
        aside = path.with_name(DAMAGED + path.name)
        if aside.exists():
            aside = path.with_name(f"{DAMAGED}{uuid.uuid4().hex[:8]}-{path.name}")
        try:
            path.rename(aside)
            print(f"warning: {damage}\n  It is set aside as {aside.name}.", file=sys.stderr)
        except OSError as error:
            _warn_once(f"{damage}\n  It is left out, and could not be set aside: {error.strerror}.")
        return SCHEMA.empty_table().select(columns or SCHEMA.names)


def write_part(folder: Path, table: pa.Table, durably: bool = False) -> Path:
    path = folder / f"part-{uuid.uuid4().hex}.parquet"
    write_atomically(path, parquet_bytes(table), durably)
    return path


def parquet_bytes(table: pa.Table) -> bytes:
    """The search's rows get row groups of their own, which a reader of winners then skips."""
    sink = pa.BufferOutputStream()
    is_search = pc.fill_null(pc.equal(table["phase"], Phase.SEARCH.value), False)
    with pq.ParquetWriter(sink, table.schema, compression="zstd", write_page_checksum=True) as writer:
        for group in filter(len, (table.filter(is_search), table.filter(pc.invert(is_search)))):
            writer.write_table(group)
    return sink.getvalue().to_pybytes()


def each_once(table: pa.Table) -> pa.Table:
    """A trial is there twice after an interrupted compaction, or after a folder was copied twice."""
    distinct = pc.unique(table["trial_id"])
    if len(distinct) == len(table):
        return table
    return table.take(pc.index_in(distinct, table["trial_id"].combine_chunks()))


def _may_be_newer(metadata: pq.FileMetaData) -> bool:
    """The footer usually rules out a newer format, which saves a scan."""
    firsts = (metadata.row_group(index).column(0) for index in range(metadata.num_row_groups))
    return not all(
        first.path_in_schema == "format" and first.is_stats_set and first.statistics.max == FORMAT for first in firsts
    )


@cache
def _warn_once(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
