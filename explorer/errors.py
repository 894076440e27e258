"""Errors that reach the user as one message, with no traceback."""

import difflib
import errno
from collections.abc import Iterable
from pathlib import Path


class ExplorerError(Exception):
    """Something failed that was not the input's fault."""

    exit_code = 1


class InputError(ExplorerError, ValueError):
    """An argument, a file or a definition that cannot be used as it is."""

    exit_code = 2


class NoSuchFile(InputError):
    """The file does not exist, not even as a broken link."""


class Unavailable(InputError):
    """This machine lacks what was asked for. A rival raises it to be left out, with the reason shown."""


def machine_error(error: Exception) -> ExplorerError | None:
    """The message for a full disk, a closed folder or a lack of memory, which almost any line may meet."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return ExplorerError(f"cannot write {error.filename or 'a file'}: {error.strerror}")
    if isinstance(error, PermissionError | NotADirectoryError) and error.filename:
        advice = "EXPLORER_CACHE, EXPLORER_DATA and EXPLORER_RESULTS move the folders that explorer writes to"
        return ExplorerError(f"cannot use {error.filename}: {error.strerror}. {advice}")
    if isinstance(error, MemoryError) or "DefaultCPUAllocator: can't allocate memory" in str(error):
        return ExplorerError("this machine ran out of memory: try a smaller shape")
    return None


def refuse_newer(path: Path, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has format {found}, and this explorer reads up to {known}: upgrade it")


def match_name(kind: str, name: str, known: Iterable[str], where: str = "") -> str:
    """The known name that `name` spells, in any letter case, or an error that offers the nearest."""
    choices = list(map(str, known))
    if name in choices:
        return name
    by_lower_case = {choice.lower(): choice for choice in choices}
    wanted = name.strip().lower()
    if wanted in by_lower_case:
        return by_lower_case[wanted]
    listed = ", ".join(choices) or "none"
    raise InputError(f"unknown {kind} {name!r}{where}; {did_you_mean(name, choices) or f'known: {listed}'}")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Suggests the nearest known name. The text is empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.strip().lower(), by_lower_case, n=1)
    return f"did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
