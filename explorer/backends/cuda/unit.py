"""What one compile takes, and what it gives."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from explorer.backends.cuda.host_calls import HostCall
from explorer.backends.cuda.signatures import Parameter, probe_expression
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
    variables: tuple[str, ...] = ()  # The plan fills these.
    calls: tuple[HostCall, ...] = ()
    opening: str = ""  # Units with calls and the same opening may share a run of nvcc. See sharing.py.

    @property
    def text(self) -> str:
        return self.prelude + self.source

    @lru_cache(maxsize=256)  # noqa: B019 (a call at a new shape mostly meets a unit again)
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    @property
    def default_standard(self) -> str:
        """torch's headers need C++20."""
        return "c++20" if any(each.parts[-2:] == ("torch", "include") for each in self.include_dirs) else "c++17"

    def name_expressions(self) -> tuple[dict[str, tuple[str, str]], dict[str, tuple[str, str]]]:
        """For each kernel, and then each variable, two addresses whose mangled names give its symbol and its types."""
        kernels = {name: (name, probe_expression(name)) for name in self.kernels}
        return kernels, {name: (f"&{name}", probe_expression(f"&{name}", "of_variable")) for name in self.variables}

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
    """A kernel or a host function. A variable has its type as the one parameter, and an array has none."""

    symbol: str
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Binary:
    image: bytes  # This is a shared library if there are calls or it is for the emulator, and otherwise a cubin.
    kernels: dict[str, CompiledKernel]  # The names are those that the plan uses.
    compile_ms: float
    registers: int | None = None  # This and the next two are the most that any of the kernels uses.
    spill_bytes: int | None = None
    static_shared_bytes: int = 0
    variables: dict[str, CompiledKernel] = field(default_factory=dict)
    calls: dict[HostCall, CompiledKernel] = field(default_factory=dict)
    has_host_code: bool = False  # It came from nvcc.
    hint: str = ""  # This is a likely cause, should the results be wrong.


def resources_in(log: str) -> tuple[int, int, int]:
    """The most registers, spilled bytes and static shared bytes of any kernel in the log of `ptxas -v`."""
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes smem"
    registers, spilled, shared = (max(map(int, re.findall(pattern, log)), default=0) for pattern in patterns)
    return registers, spilled, shared
