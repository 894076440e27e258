"""One case's trials with the sources that they ran, for `--device replay`."""

import warnings
from pathlib import Path

from explorer.formats.stored import ExportWarning, change_note, changed_variants, history, searched
from explorer.model.problem import Problem
from explorer.model.trial import Phase
from explorer.results.recording import write_recording
from explorer.results.standing import Standing


def export_recording(problem: Problem, standing: Standing, folder: Path, path: Path) -> None:
    case = history(folder, standing)
    trials = searched(case)
    run_off = [
        row for row in case.rows if row.phase in (Phase.RUNOFF, Phase.RIVAL) and row.run_id == standing.winner.run_id
    ]
    if changed := changed_variants(problem, trials):
        warnings.warn(change_note(changed), ExportWarning, stacklevel=2)
    measured = {row.variant for row in trials}.difference(changed)
    sources = {name: variant.source.text for name, variant in problem.variants.items() if name in measured}
    write_recording(path, [*trials, *run_off], sources)
