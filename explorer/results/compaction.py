"""Merges a folder's small parts. The merged part is on disk before any of the small ones is removed, so a kill at any
moment leaves every trial there at least once. The next compaction removes what is there twice."""

import time
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from explorer.errors import InputError, NoSuchFile
from explorer.locks import Claim
from explorer.results.parts import DAMAGED, OWN_NAME, each_once, read_or_set_aside, read_part, write_part

SMALL_BYTES = 1 << 20  # A larger part is never written again.
_BATCH_BYTES = 8 << 20
_ABANDONED_SECONDS = 3600


def compact(folder: Path) -> None:
    """Merges the small parts, unless another process is compacting or the disk has no room."""
    with suppress(OSError, NoSuchFile):
        if claim := Claim.attempt(folder / "_compacting.lock"):
            with closing(claim):
                _tidy(folder)
                while _merge_a_batch(folder):
                    pass


def _merge_a_batch(folder: Path) -> bool:
    """Returns whether small parts are left over."""
    sizes = {path: path.stat().st_size for path in folder.iterdir() if OWN_NAME.fullmatch(path.name)}
    small = [path for path, size in sizes.items() if size < SMALL_BYTES]
    batch, batch_bytes = [], 0
    for path in small:
        if (batch_bytes := batch_bytes + sizes[path]) <= _BATCH_BYTES:
            batch.append(path)
    if not batch:
        return False
    found = pa.concat_tables([read_or_set_aside(path) for path in batch])
    merged = each_once(found.combine_chunks())
    for path in sizes.keys() - small:
        merged = _without_trials_of(path, merged)
    if len(batch) > 1 or len(merged) < len(found):
        if len(merged):
            write_part(folder, merged.sort_by("timestamp"), durably=True)
        for path in batch:
            path.unlink(missing_ok=True)
    return len(batch) < len(small)


def _without_trials_of(large: Path, table: pa.Table) -> pa.Table:
    ours = pc.field("trial_id").isin(table["trial_id"].combine_chunks())
    # Only a part that is too new to be ruled out by its statistics is decoded.
    recent = pc.field("timestamp") >= (pc.min(table["timestamp"]).as_py() or 0)
    if not len(read_or_set_aside(large, recent & ours, ["trial_id"])):
        return table
    # The merged part is read whole, because it becomes the only copy.
    return table.filter(~pc.field("trial_id").isin(read_or_set_aside(large)["trial_id"].combine_chunks()))


def _tidy(folder: Path) -> None:
    for path in folder.glob(f"_{'[0-9a-f]' * 32}.tmp"):  # A writer that was killed left these.
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    for path in folder.glob(f"{DAMAGED}*.parquet"):  # A part that was read during its copy is whole by now.
        original = path.with_name(path.name.removeprefix(DAMAGED))
        with suppress(InputError):
            read_part(path)
            if not original.exists():
                path.rename(original)
