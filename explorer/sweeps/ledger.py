"""A results folder as one sweep uses it: which cases are free, what is stored for each, and where new rows go."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from explorer.locks import Claim
from explorer.measure.device import Conditions
from explorer.results.schema import CASE_COLUMNS, case_columns, to_table, where_equal
from explorer.results.store import TrialReader, TrialWriter, WriteFailure
from explorer.search.warm_start import Precedent, precedents_in
from explorer.sweeps.case_sweep import Run
from explorer.sweeps.request import Job
from explorer.sweeps.summary import CaseResult


class Ledger:
    def __init__(self, reader: TrialReader, writer: TrialWriter, settings: Run) -> None:
        self._reader, self._writer = reader, writer
        self.precedents = [*precedents_in(reader.read()), *map(Precedent.of, settings.known)]
        self.add = writer.add

    def claim(self, job: Job, setting: Conditions) -> ExitStack | None:
        """None while another sweep is at this case, on this kind of device. Closing it first writes the case's
        rows, so that the next holder finds them all."""
        folder = self._writer.folder
        name = hashlib.sha256(repr(_case_key(job, setting)).encode()).hexdigest()[:16]
        try:
            claim = Claim.attempt(folder / f"_case-{name}.lock")
        except OSError as error:
            raise WriteFailure(f"cannot lock a file in {folder}: {error.strerror}") from None
        if claim is None:
            return None
        held = ExitStack()
        held.callback(claim.close)
        held.callback(self._writer.flush)
        return held

    def stored(self, job: Job, setting: Conditions) -> pa.Table:
        """The case's trials as they are now, with those that other sweeps have added since this one began."""
        self._writer.flush()
        return self._reader.read(where_equal(CASE_COLUMNS, _case_key(job, setting)))

    def learn(self, result: CaseResult) -> None:
        self.precedents[:0] = precedents_in(to_table(result.trials))


@contextmanager
def open_ledger(folder: Path, jobs: Sequence[Job], settings: Run, fresh: bool) -> Iterator[Ledger]:
    relatives = pc.field("problem").isin(list({job.stored_case.problem for job in jobs}))
    for root in {job.problem.family.split("/")[0] for job in jobs}:
        relatives |= pc.starts_with(pc.field("family"), root)
    reader = TrialReader(folder, pc.field("run_id") == settings.run_id if fresh else relatives)
    with TrialWriter(folder) as writer:
        yield Ledger(reader, writer, settings)


def _case_key(job: Job, setting: Conditions) -> dict[str, str]:
    columns = asdict(setting) | case_columns(job.stored_case)
    return {column: columns[column] for column in CASE_COLUMNS}
