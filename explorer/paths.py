"""Where things are kept, and how a file is read and replaced safely."""

import os
import uuid
from pathlib import Path

import platformdirs

from explorer.errors import InputError, NoSuchFile

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds variants/ and sweeps/ inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
VARIANTS = SHIPPED / "variants"
SHIPPED_CONFIGS = SHIPPED / "sweeps" / "configs"
RECORDINGS = Path(os.environ.get("EXPLORER_RECORDINGS") or SHIPPED / "sweeps" / "recordings")
MAX_SOURCE_BYTES = 16 << 20
HEADER_SUFFIXES = {".h", ".hh", ".hpp", ".hxx", ".cuh", ".cu", ".inl", ".inc", ".ipp", ".tpp", ".def"}


def results_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("EXPLORER_RESULTS") or "sweeps/results").expanduser()


def existing_results(given: str | os.PathLike[str] | None = None) -> Path:
    if not (folder := results_folder(given)).exists():
        raise InputError(f"there are no results at {folder.absolute()}: sweep first, or name the results folder")
    return folder


def cache_folder() -> Path:
    return Path(os.environ.get("EXPLORER_CACHE") or platformdirs.user_cache_dir("explorer"))


def data_folder() -> Path:
    return Path(os.environ.get("EXPLORER_DATA") or platformdirs.user_data_dir("explorer"))


def read_file(path: Path, limit: int = MAX_SOURCE_BYTES) -> bytes:
    """A user's file of at most `limit` bytes, or an InputError that names the file and the cause."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # It is 0 for a pipe, whose size shows only in the reading.
            if size <= limit and len(content := file.read(size or limit + 1)) <= limit:
                return content
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError) and not path.is_symlink()
        raise (NoSuchFile if is_missing else InputError)(f"cannot read {path}: {error.strerror}") from None
    raise InputError(f"{path} is over the limit of {limit >> 20:,} MiB")


def write_file(path: Path, content: bytes) -> None:
    """Writes a file that the user asked for, or raises an InputError that names the file and the cause."""
    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes, durably: bool = False) -> None:
    """Readers see the old file or the whole new one. The temporary name starts with `_`, which pandas skips.
    A file written `durably` also survives a power cut."""
    if path.is_char_device() or path.is_fifo():  # `-o /dev/null` must write to it, not replace it.
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))  # A symbolic link must stay a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"_{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(content)
        if durably:
            _sync(temporary)
        temporary.replace(path)
        if durably:
            _sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
