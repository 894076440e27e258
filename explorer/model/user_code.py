"""A fault in a user's definition becomes one message that points at their line."""

import sysconfig
import traceback
from pathlib import Path
from types import TracebackType

from explorer.errors import ExplorerError, InputError

_PACKAGE = Path(__file__).resolve().parent.parent
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_user_file(filename: str) -> bool:
    """False for Python's, explorer's and installed libraries' files. The shipped families count as users' code."""
    path = Path(filename)
    if path.is_relative_to(_PACKAGE):
        return path.is_relative_to(_PACKAGE / "shipped")
    return not (filename.startswith((*_LIBRARIES, "<frozen")) or "site-packages" in path.parts)


class blaming_user_code:
    def __init__(self, what: str) -> None:
        self.what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception) or isinstance(error, ExplorerError):
            return
        frames = [frame for frame in traceback.extract_tb(trace) if is_user_file(frame.filename) and frame.line]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise InputError(f"{self.what} failed{place}: {type(error).__name__}: {error}") from error
