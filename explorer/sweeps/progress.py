"""Progress, on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from explorer.sweeps.request import Job
from explorer.sweeps.summary import CaseResult, summary
from explorer.units import duration

_LOG_EVERY_SECONDS = 5.0


class ProgressDisplay:
    def __init__(self, quiet: bool, on_start: Callable[[], None] | None = None) -> None:
        self._on_start = on_start  # It is called once, when the first search has all that it needs.
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._has_bar = self._console.is_terminal or self._console.is_jupyter
        columns = [TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()]
        columns += [TextColumn("{task.fields[state]}"), TimeElapsedColumn()]
        self._bar = Progress(
            *columns, console=self._console, transient=True, disable=not self._has_bar, redirect_stdout=False
        )
        self._tasks: dict[int, TaskID] = {}  # The key is the job's id, since a cluster runs several at once.
        self._logged_at = time.monotonic()

    def searching(self, job: Job, done: int, total: int | None, best_us: float | None) -> None:
        state = f"best {duration(best_us)}" if best_us else "nothing right yet" if done else "starting"
        if on_start := self._on_start:
            self._on_start = None
            on_start()
        if id(job) not in self._tasks:
            self._tasks[id(job)] = self._bar.add_task(str(job.case), state=state)
            self._bar.start()
        self._bar.update(self._tasks[id(job)], completed=done, total=total, state=state)
        if not self._has_bar and time.monotonic() - self._logged_at > _LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            self._console.print(f"{job.case}: {done}{f'/{total}' if total else ''} configs, {state}", soft_wrap=True)

    def running_off(self, job: Job) -> None:
        if id(job) in self._tasks:
            self._bar.update(self._tasks[id(job)], state="run-off")

    def notice(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def showing(self, results: Generator[CaseResult, None, None]) -> Generator[CaseResult, None, None]:
        """Passes each result on, once its summary has taken the place of the bar."""
        with closing(self), closing(results):
            for result in results:
                self.close()
                if not self._console.quiet:
                    print(summary(result), flush=True)
                yield result

    def close(self) -> None:
        if self._has_bar:
            self._bar.stop()
        while self._tasks:
            self._bar.remove_task(self._tasks.popitem()[1])
