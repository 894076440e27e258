"""The formats that `explorer export` writes, by name. Each writer imports only what it needs."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from explorer.catalog import built_in, definition_path, find_problem
from explorer.errors import ExplorerError, InputError
from explorer.formats import stored
from explorer.model.hardware import DeviceKind
from explorer.model.problem import Problem
from explorer.model.trial import Phase
from explorer.results.index import read_user_index
from explorer.results.standing import Standing, winners_json

CODE_FORMATS = ("kernelbench", "gpumode", "header")
_MOST_LISTED = 8


def case_lines(standings: Sequence[Standing]) -> str:
    """Lists the cases for the end of an error message."""
    return "".join(f"\n  {each.winner.case} on {each.winner.device}{each.winner.goal.label}" for each in standings)


@dataclass(frozen=True)
class ExportRequest:
    format_name: str
    standings: Sequence[Standing]
    folder: Path
    named: str | None = None  # This is the problem as the user gave it.
    output: Path | None = None

    @cached_property
    def problem(self) -> Problem:
        """Loads the problem from the file that the user named, else from the one that this user swept."""
        names = list(dict.fromkeys(each.winner.problem for each in self.standings))
        if len(names) > 1:
            raise InputError(f"a {self.format_name} file holds one problem: name one of {', '.join(names)}")
        if self.standings[0].winner.compiler.startswith("load_inline"):
            raise InputError(f"{names[0]} comes from tune-file, whose copy of the file already runs without explorer")
        if self.named and not built_in(self.named) and definition_path(self.named):
            return find_problem(self.named)
        latest = max((each.winner for each in self.standings), key=lambda row: row.timestamp)
        definition = f"{latest.definition}:{names[0]}" if latest.definition else latest.extras["definition"]
        if not built_in(definition) and not definition_path(definition):
            raise InputError(f"{names[0]} was defined by {definition}, which is no problem's file here: give its path")
        if not built_in(definition) and definition not in read_user_index().definitions.values():
            # Results may come from anywhere, and loading a file runs it.
            raise InputError(f"the results say that {definition} defines {names[0]}: to run that file, give its path")
        return find_problem(definition)

    @property
    def standing(self) -> Standing:
        if len(self.standings) > 1:
            cases = case_lines(self.standings[:_MOST_LISTED])
            raise InputError(
                f"a {self.format_name} file holds one case, and the results have {len(self.standings)}: "
                f"pick one with PROBLEM, --shape, --dtype, --option, --device, --cache, --load or --objective{cases}"
            )
        return self.standings[0]

    @property
    def from_gpus(self) -> list[Standing]:
        found = [each for each in self.standings if each.winner.device_kind is not DeviceKind.EMULATOR]
        if not found:
            raise ExplorerError("these results are the emulator's, whose times cannot pick a config for a GPU")
        return found

    @property
    def path(self) -> Path:
        if self.output is None:
            raise InputError(f"the {self.format_name} format is not text: name it with -o")
        return self.output


def _json(request: ExportRequest) -> str:
    return winners_json(request.from_gpus)


def _recording(request: ExportRequest) -> None:
    """Writes one case's trials with the sources that they ran, for `--device replay`."""
    from explorer.backends.cuda.variant import CudaVariant
    from explorer.results.recording import write_recording

    winner = request.standing.winner
    if not winner.is_measured:
        raise InputError(f"a recording holds a GPU's trials, and these are from {winner.device}")
    problem, path, case = request.problem, request.path, stored.history(request.folder, request.standing)
    trials = stored.searched(case)
    run_off = [row for row in case.rows if row.phase in (Phase.RUNOFF, Phase.RIVAL) and row.run_id == winner.run_id]
    if changed := stored.changed_variants(problem, trials):
        warnings.warn(stored.change_note(changed), stored.ExportWarning, stacklevel=2)
    measured = {row.variant for row in trials}.difference(changed)
    variants = (each for each in problem.variants.values() if each.name in measured)
    sources = {each.name: each.source.text for each in variants if isinstance(each, CudaVariant)}
    write_recording(path, [*trials, *run_off], sources)


def _t4(request: ExportRequest) -> str:
    from explorer.formats.t4 import write_t4

    return write_t4(stored.judged(stored.history(request.folder, request.standing)))


def _optuna(request: ExportRequest) -> None:
    from explorer.formats.studies import write_studies

    write_studies(request.path, [stored.judged(stored.history(request.folder, each)) for each in request.standings])


def _code(request: ExportRequest) -> str:
    from explorer.codegen.export import make_export
    from explorer.codegen.extensions import write_gpumode, write_kernelbench
    from explorer.codegen.header import write_header
    from explorer.codegen.routes import Router

    problem, standings, folder = request.problem, request.from_gpus, request.folder
    standings = [each for each in standings if each.winner.is_measured] or standings
    if len(devices := dict.fromkeys(each.winner.device for each in standings)) > 1:
        raise InputError(f"the results are from {' and '.join(devices)}: pick one with --device")
    standings = [each for each in standings if not each.winner.goal.is_energy] or standings
    defaults = {name: option.default for name, option in problem.options.items()}
    # Where a call cannot tell two cases apart, the first one's config serves it.
    standings.sort(
        key=lambda each: (
            each.winner.case.options != defaults,
            each.winner.goal.preference,
            each.winner.cache_mode != "cold",
        )
    )
    changed = stored.changed_variants(problem, (row for each in standings for row in each.finalists))
    rankings, unchecked = [stored.ranking(folder, each) for each in standings], list[str]()
    if built_in(problem.name) is not problem:
        if changed:
            raise ExplorerError(f"{stored.change_note(changed)}, since an export holds only source that was checked")
        is_current = stored.current_test(problem)
        rankings = [list(filter(is_current, rows)) for rows in rankings]
        unchecked = sorted(problem.variants.keys() - {row.variant for rows in rankings for row in rows})
    plain_only = request.format_name == "gpumode"
    export = make_export(Router(problem, plain_only, stored.trust_test(standings, unchecked)), rankings)
    export.notes.extend(f"variant {name} is left out, since it was right in none of these sweeps" for name in unchecked)
    limits = (each.fails_at for standing in standings for each in standing.failures if not each.superseded)
    export.notes.extend(f"it has no fallbacks, since {each}" for each in dict.fromkeys(limits) if each)
    export.notes.extend(dict.fromkeys(caveat for each in standings for caveat in each.winner.caveats))
    if not standings[0].winner.is_measured:
        export.notes.append("its times were replayed from a recording, not measured")
    elif changed:
        export.notes.append(stored.change_note(changed))
    if request.format_name == "header":
        text = write_header(export, request.output.name if request.output else None)
    else:
        text = write_gpumode(export) if plain_only else write_kernelbench(export)
    for note in export.notes:
        warnings.warn(note, stored.ExportWarning, stacklevel=2)
    return text


# A writer returns the file's text, or writes to `request.path` itself.
FORMATS: dict[str, Callable[[ExportRequest], str | None]] = {
    "json": _json,
    **dict.fromkeys(CODE_FORMATS, _code),
    "t4": _t4,
    "optuna": _optuna,
    "recording": _recording,
}
