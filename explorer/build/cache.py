"""Binaries on disk, under a key that covers everything they were made from."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from explorer.backends.cuda.binary import Binary, Kernel, Kind, Parameter, Toolchain
from explorer.backends.cuda.unit import Unit
from explorer.build.cache_limit import note_growth
from explorer.model.fingerprint import folder_stamp
from explorer.paths import cache_folder, write_atomically

_DIGEST_BYTES = 32
_stamp_once = cache(folder_stamp)


def cache_key(identity: str, unit: Unit) -> str:
    parts = [identity, unit.arch, unit.kernels, unit.flags, [_stamp_once(folder) for folder in unit.include_dirs]]
    return hashlib.sha256(f"{parts}{unit.text}".encode()).hexdigest()


def cached(key: str) -> Binary | None:
    """None for an entry that is missing or damaged, which is then built again."""
    try:
        content = _path(key).read_bytes()
    except OSError:
        return None
    digest, body = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        return None
    with suppress(OSError):
        os.utime(_path(key))  # the least recently used go first
    header, _, image = body.partition(b"\n")
    facts = json.loads(header)
    kernels = {
        name: Kernel(symbol, tuple(Parameter(Kind(kind), *layout) for kind, *layout in parameters))
        for name, (symbol, parameters) in facts.pop("kernels").items()
    }
    return Binary(image=image, kernels=kernels, **facts)


def build_and_keep(toolchain: Toolchain, unit: Unit, key: str) -> Binary:
    binary = toolchain.build(unit)
    facts = {name: value for name, value in vars(binary).items() if name != "image"}
    facts["kernels"] = {name: [kernel.symbol, kernel.parameters] for name, kernel in binary.kernels.items()}
    body = json.dumps(facts).encode() + b"\n" + binary.image
    with suppress(OSError):  # a cache that cannot be written only costs time
        write_atomically(_path(key), hashlib.sha256(body).digest() + body)
        note_growth(len(body))
    return binary


def build_here(toolchain: Toolchain, unit: Unit) -> Binary:
    """From the cache, or else compiled in this process."""
    key = cache_key(toolchain.identity(), unit)
    return cached(key) or build_and_keep(toolchain, unit, key)


def _path(key: str) -> Path:
    return cache_folder() / "binaries" / key
