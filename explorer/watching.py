"""`explorer watch`: tunes again on every save, from the last winners, and says what the edit did."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from explorer.errors import ExplorerError, Unavailable
from explorer.measure import idle_worker
from explorer.model.config import Config
from explorer.results.compare import verdict
from explorer.results.index import Best
from explorer.results.standing import Standing
from explorer.units import duration

FIRST, FAILED = "first", "failed"
_LEADERS_KEPT = 3
_POLL_SECONDS = 0.03


@dataclass(frozen=True)
class Update:
    """What one save did to one case. The fields are described in docs/existing-files.md."""

    verdict: str
    seconds: float
    cause: str = ""
    case: str = ""
    variant: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    time_us: float | None = None
    time_low_us: float | None = None
    time_high_us: float | None = None
    previous_us: float | None = None
    speedups: dict[str, float] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        if self.time_us is None:
            return f"{self.verdict} [{self.seconds:.1f} s]: {self.cause}"
        change = f", from {duration(self.previous_us)}" if self.previous_us else ""
        values = ", ".join(f"{name}={value}" for name, value in self.params.items())
        rivals = "".join(f"; {speedup:.2f}x {name}" for name, speedup in self.speedups.items())
        measured = f"{duration(self.time_us)}{change}, with {self.variant}({values}){rivals}"
        return f"{self.verdict} [{self.seconds:.1f} s]: {self.case}: {measured}"


def watch(tune: Callable[[list[Config]], Sequence[Standing]], files: Callable[[], Iterable[Path]]) -> Iterator[Update]:
    """`tune` is given the winners to start from. Each save is compared with the last that was right."""
    last: dict[object, Standing] = {}
    watched = set(files())
    with idle_worker.held():
        while True:
            with suppress(ExplorerError):  # A file that does not load cannot name the others.
                watched |= set(files())
            saved, began = _contents(watched), time.perf_counter()
            try:
                standings = tune(_leaders(list(last.values())))
            except Unavailable:
                raise
            except ExplorerError as error:
                yield Update(FAILED, time.perf_counter() - began, str(error))
            else:
                for standing in standings:
                    key = (standing.winner.case.identity, standing.winner.goal)
                    yield _update(last.get(key), standing, time.perf_counter() - began)
                    last[key] = standing
            _wait_for_save(saved)


def _leaders(standings: list[Standing]) -> list[Config]:
    """Every case's winner comes before any runner-up."""
    places = (row.config for place in range(_LEADERS_KEPT) for each in standings for row in each.finalists[place:][:1])
    return list(dict.fromkeys(places))


def _update(old: Standing | None, new: Standing, seconds: float) -> Update:
    winner = new.winner
    return Update(
        verdict(Best.of(old), Best.of(new), goal=winner.goal) if old else FIRST,
        seconds,
        case=str(winner.case),
        variant=winner.variant,
        params=dict(winner.config.params),
        time_us=winner.time_us,
        time_low_us=winner.time_low_us,
        time_high_us=winner.time_high_us,
        previous_us=old.time_us if old else None,
        speedups={row.variant: each for row in new.rivals if row.is_right and (each := new.speedup_over(row))},
    )


def _contents(paths: Iterable[Path]) -> dict[Path, bytes | None]:
    contents: dict[Path, bytes | None] = dict.fromkeys(paths)
    for path in contents:
        with suppress(OSError):
            contents[path] = path.read_bytes()
    return contents


def _wait_for_save(before: dict[Path, bytes | None]) -> None:
    """An editor may empty or remove a file on the way, so a change counts once it has stood for a moment."""
    now, earlier = before, before
    while now == before or now != earlier or any(before[path] and not now[path] for path in before):
        time.sleep(_POLL_SECONDS)
        earlier, now = now, _contents(before)
