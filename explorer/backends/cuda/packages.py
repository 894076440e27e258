"""Header libraries that come as Python packages, and that a source gets just by including them."""

import hashlib
import sysconfig
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple


class _Package(NamedTuple):
    module: str
    prefixes: tuple[str, ...]
    folders: tuple[str, ...]
    version_file: str


_PACKAGES = (
    _Package(
        "cutlass_library",
        ("cutlass/", "cute/"),
        ("source/include", "source/tools/util/include"),
        "source/include/cutlass/version.h",
    ),
    # torch/extension.h also includes Python.h.
    _Package(
        "torch",
        ("torch/", "ATen/", "c10/"),
        ("include", "include/torch/csrc/api/include", sysconfig.get_path("include")),
        "version.py",
    ),
)


class Packages(NamedTuple):
    folders: tuple[Path, ...] = ()
    stamps: tuple[tuple[Path, str], ...] = ()  # One file of each package, with its digest, stands for all its headers.


NO_PACKAGES = Packages()


def packages_for(included: Collection[str], own_folders: Sequence[Path]) -> Packages:
    """A package is left out if the user has a copy of it, which it would mix with another version."""
    folders, stamps = [], []
    for package in _PACKAGES:
        wanted = [name for name in included if name.startswith(package.prefixes)]
        is_own = wanted and any((folder / wanted[0]).is_file() for folder in own_folders)
        if wanted and not is_own and (spec := find_spec(package.module)) and spec.origin:
            root = Path(spec.origin).parent
            folders += [root / folder for folder in package.folders]
            version = root / package.version_file
            stamps.append((version, hashlib.sha256(version.read_bytes()).hexdigest()))
    return Packages(tuple(folders), tuple(stamps))
