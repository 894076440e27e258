"""Artifacts on disk, each under a key that covers everything it was made from."""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from explorer import __version__
from explorer.build.cache_limit import note_growth
from explorer.build.interface import Artifact, Build
from explorer.errors import ExplorerError
from explorer.model.trial import TrialFailure, is_machines_fault
from explorer.paths import cache_folder, write_atomically

_DIGEST_BYTES = 32


def cache_key(*parts: object) -> str:
    return hashlib.sha256(repr((__version__, parts)).encode()).hexdigest()


def compiled(build: Build, pooled: bool = False) -> Artifact:
    """The artifact from the cache, or else compiled in this process."""
    if (key := build.key) is None:
        return None
    try:
        return kept(key, partial(build.compile, pooled)) if build.is_cached else build.compile(pooled)
    except TrialFailure as failure:
        if is_machines_fault(failure.message):
            raise ExplorerError(f"the machine failed during a compile: {failure.message}") from None
        raise


def kept(key: str, make: Callable[[], Artifact]) -> Artifact:
    if (artifact := cached(key)) is None:
        artifact = make()
        body = pickle.dumps(artifact)
        with suppress(OSError):  # A cache that cannot be written only costs time.
            write_atomically(_path(key), hashlib.sha256(body).digest() + body)
            note_growth(len(body))
    return artifact


def cached(key: str) -> Artifact | None:
    """Returns None for an entry that is missing or damaged, which is then built again."""
    try:
        content = _path(key).read_bytes()
    except OSError:
        return None
    digest, body = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        return None
    with suppress(OSError):
        os.utime(_path(key))  # The least recently used are removed first.
    return pickle.loads(body)


def _path(key: str) -> Path:
    return cache_folder() / "binaries" / key
