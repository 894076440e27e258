"""What one compile takes, and what it gives."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from explorer.backends.cuda.signatures import Parameter
from explorer.backends.cuda.source import digest_of
from explorer.errors import ExplorerError


@dataclass(frozen=True)
class Unit:
    prelude: str  # This generated text holds only the constants.
    source: str
    kernels: tuple[str, ...]
    flags: tuple[str, ...]
    include_dirs: tuple[Path, ...]
    arch: str
    headers: tuple[tuple[Path, str], ...] = ()  # The compiler opens these itself. Each has its digest.
    struct_members: int = 0  # The compiler reports the fields of structs that have up to this many members.

    @property
    def text(self) -> str:
        return self.prelude + self.source

    @lru_cache(maxsize=256)  # noqa: B019 (a call at a new shape mostly meets a unit again)
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    @contextmanager
    def unchanged_headers(self) -> Iterator[None]:
        """Raises if a header was edited, since neither a binary nor an error would belong to this unit's version."""
        try:
            yield
        finally:
            for path, digest in self.headers:
                if not path.is_file() or digest_of(path.read_bytes()) != digest:
                    raise ExplorerError(f"{path} was edited while it was in use: run this again")


class CompiledKernel(NamedTuple):
    symbol: str
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Binary:
    image: bytes
    kernels: dict[str, CompiledKernel]  # The names are those that the plan uses.
    compile_ms: float
    registers: int | None = None  # This and the next two are the most that any of the kernels uses.
    spill_bytes: int | None = None
    static_shared_bytes: int = 0
