"""Keeps the cache folder under a size by removing what was used longest ago."""

import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from explorer.errors import InputError
from explorer.model.plan import ceil_div
from explorer.paths import cache_folder

DEFAULT_SIZE = "4G"
# Only these folders are trimmed, since EXPLORER_CACHE may hold other things too.
KINDS = ("binaries", "bundles", "extensions", "references", "rivals")
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_BLOCK = 4096
_SLACK = 8  # A trim leaves 1/8 of the limit free, and the next comes when that much has been written.
_IN_USE_SECONDS = 24 * 3600


class _Entry(NamedTuple):
    used_at: float
    nbytes: int
    path: Path


def limit_bytes() -> int:
    given = os.environ.get("EXPLORER_CACHE_SIZE") or DEFAULT_SIZE
    if not (found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt]?)(?:i?b)?", given.strip().lower())):
        raise InputError(f"EXPLORER_CACHE_SIZE must be a size such as 500M or 4G, not {given!r}")
    return int(float(found[1]) * _UNITS[found[2]])


def note_growth(nbytes: int) -> None:
    """All processes append to one tally, a byte for each block, so that hardly any of them lists the folder."""
    tally = cache_folder() / "_written"
    with suppress(OSError):
        with tally.open("ab") as file:
            file.write(b"." * ceil_div(nbytes, _BLOCK))
            is_due = file.tell() * _BLOCK > limit_bytes() // _SLACK
        if is_due:
            tally.unlink()
            trim()


def trim() -> None:
    entries = sorted(filter(None, (_entry(path) for kind in KINDS for path in (cache_folder() / kind).glob("*"))))
    excess = sum(entry.nbytes for entry in entries) - limit_bytes() * (_SLACK - 1) // _SLACK
    for used_at, nbytes, path in entries:
        if excess <= 0:
            return
        with suppress(OSError):
            # A binary is read once and whole. A running sweep may go back to any of the other things.
            if path.parent.name != "binaries" and time.time() - used_at < _IN_USE_SECONDS:
                continue
            if path.is_dir():
                shutil.rmtree(path.rename(path.with_name(f"_{uuid.uuid4().hex}.tmp")))  # No reader sees half a folder.
            else:
                path.unlink()
            excess -= nbytes


def _entry(path: Path) -> _Entry | None:
    try:
        stats = [each.lstat() for each in (path, *(path.rglob("*") if path.is_dir() else ()))]
    except OSError:  # Another process is trimming too.
        return None
    blocks = sum(ceil_div(each.st_size, _BLOCK) for each in stats)
    return _Entry(max(each.st_mtime for each in stats), blocks * _BLOCK, path)
