"""A list of cases on one device, into one results folder."""

from collections.abc import Generator, Sequence
from pathlib import Path

import pyarrow.compute as pc

from explorer.devices.device import Device
from explorer.results.schema import SCHEMA, to_table
from explorer.results.store import TrialWriter, read_table
from explorer.results.summary import CaseResult
from explorer.search.warm_start import Precedent, precedents_in
from explorer.sweeps.case_sweep import CaseSweep, Observer, Settings
from explorer.sweeps.request import Job


def sweep_jobs(
    jobs: Sequence[Job], device: Device, settings: Settings, folder: Path, observer: Observer, fresh: bool
) -> Generator[CaseResult, None, None]:
    stages = [device.stage(job.problem, job.case) for job in jobs]
    for job, stage in zip(jobs, stages, strict=True):
        job.narrowing.apply(stage.space)  # a mistake in the last case is refused before the first one runs
    relatives = pc.field("problem").isin(list({job.problem.name for job in jobs}))
    for root in {job.problem.family.split("/")[0] for job in jobs}:
        relatives |= pc.starts_with(pc.field("family"), root)
    stored = SCHEMA.empty_table() if fresh else read_table(folder, relatives)
    precedents = [*precedents_in(stored), *map(Precedent.of, settings.known)]
    with TrialWriter(folder) as writer:
        for job, stage in zip(jobs, stages, strict=True):
            result = CaseSweep(job, stage, device, settings, writer.add, observer).run(stored, precedents)
            precedents[:0] = precedents_in(to_table(result.trials))
            writer.flush()
            yield result
