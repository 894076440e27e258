"""The formats by name. Each writer imports only what it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from explorer.catalog import built_in, definition_path, find_problem
from explorer.errors import ExplorerError, InputError
from explorer.export.stored import only_case
from explorer.model.problem import Problem
from explorer.results.index import Best, configs_json
from explorer.results.standing import Standing


@dataclass(frozen=True)
class Request:
    format_name: str
    standings: Sequence[Standing]
    folder: Path
    named: str | None = None  # the problem as the user gave it
    output: Path | None = None

    @cached_property
    def problem(self) -> Problem:
        """From the file that the user named, else from the one that was swept."""
        names = list(dict.fromkeys(each.winner.problem for each in self.standings))
        if len(names) > 1:
            raise InputError(f"a {self.format_name} file holds one problem: name one of {', '.join(names)}")
        if self.named and not built_in(self.named) and definition_path(self.named):
            return find_problem(self.named)
        return find_problem(
            max((each.winner for each in self.standings), key=lambda row: row.timestamp).extras["definition"]
        )

    @property
    def standing(self) -> Standing:
        return only_case(self.standings, self.format_name)

    @property
    def from_gpus(self) -> list[Standing]:
        found = [each for each in self.standings if each.winner.device != "cpu"]
        if not found:
            raise ExplorerError("these results are the emulator's, whose times cannot pick a config for a GPU")
        return found

    @property
    def path(self) -> Path:
        if self.output is None:
            raise InputError(f"a {self.format_name} file is not text: name it with -o")
        return self.output


def _json(request: Request) -> str:
    return configs_json(map(Best.of, request.from_gpus))


def _recording(request: Request) -> None:
    from explorer.export.recording import export_recording

    if not request.standing.winner.is_measured:
        raise InputError(f"a recording holds a GPU's trials, and these are from {request.standing.winner.device}")
    export_recording(request.problem, request.standing, request.folder, request.path)


# A writer returns the file's text, or writes to `request.path` itself.
FORMATS: dict[str, Callable[[Request], str | None]] = {"json": _json, "recording": _recording}
