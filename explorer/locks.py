"""Locks between processes. The kernel drops one when its holder dies, so none is ever stale."""

import fcntl
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from explorer.errors import ExplorerError

_MACHINE_WIDE = Path("/tmp")  # TMPDIR would not do, since it differs between users and between jobs.
_seats: dict[Path, int] = {}
_users: Counter[Path] = Counter()
_seating = threading.Lock()


class Claim:
    """An exclusive lock on a piece of work. Its file exists only while it is held."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor

    @classmethod
    def attempt(cls, path: Path) -> "Claim | None":
        """Returns None while another process holds the claim."""
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with suppress(OSError):
                    os.fchmod(descriptor, 0o666)  # Whoever shares the folder must be able to try too.
                with suppress(FileNotFoundError):  # The last holder may have removed the file meanwhile.
                    if os.path.samestat(os.fstat(descriptor), path.stat()):
                        return cls(path, os.dup(descriptor))
            except BlockingIOError:
                return None
            finally:
                os.close(descriptor)

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        os.close(self._descriptor)


class Turns:
    """Processes of any user on this machine take turns at something, such as a GPU."""

    def __init__(self, name: str) -> None:
        self._stem = _MACHINE_WIDE / f"explorer-{name}"
        self._next, self._current = (_open_shared(Path(f"{self._stem}.{end}")) for end in ("next", "lock"))
        with _seating:
            if not _users[self._stem]:  # A process counts once, however many of these it has.
                for seat in self._seats():  # The first free one stays locked until `close`, or until the process ends.
                    _seats[self._stem] = _open_shared(seat)
                    if _try_lock(_seats[self._stem], fcntl.LOCK_EX):
                        break
                    os.close(_seats[self._stem])
            _users[self._stem] += 1

    def close(self) -> None:
        os.close(self._next)
        os.close(self._current)
        with _seating:
            _users[self._stem] -= 1
            if not _users[self._stem]:
                os.close(_seats.pop(self._stem))

    def takers(self) -> int:
        """How many processes take these turns, this one included."""
        held = 0
        for seat in takewhile(Path.exists, self._seats()):
            held += not _try_lock(descriptor := _open_shared(seat), fcntl.LOCK_SH)
            os.close(descriptor)
        return held

    def _seats(self) -> Iterator[Path]:
        return (Path(f"{self._stem}.{number}") for number in count())

    @contextmanager
    def take(self) -> Iterator[None]:
        # flock is not fair. Whoever waits holds `next`, so a process that has just had a turn cannot jump ahead.
        with _locked(self._next):
            fcntl.flock(self._current, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._current, fcntl.LOCK_UN)


@contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_shared(path: Path) -> int:
    try:
        with suppress(FileExistsError):  # Linux refuses a plain O_CREAT on another user's file in /tmp.
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(descriptor, 0o444)
            return descriptor
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise ExplorerError(f"cannot open the lock {path}: {error.strerror}") from None
