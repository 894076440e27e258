"""One case's trials with the sources that they ran, for `--device replay`."""

import warnings
from pathlib import Path

from explorer.backends.cuda.variant import CudaVariant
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
    variants = (each for each in problem.variants.values() if each.name in measured)
    sources = {each.name: each.source.text for each in variants if isinstance(each, CudaVariant)}
    write_recording(path, [*trials, *run_off], sources)
