"""A results folder as one sweep uses it: which cases are free, what is stored for each, and where new rows go."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from explorer.catalog import definition_of
from explorer.locks import Claim
from explorer.measure.device import Conditions
from explorer.results.failures import failures_after
from explorer.results.index import usable_by
from explorer.results.schema import CASE_COLUMNS, case_columns, to_rows, to_table, where_equal, with_goals
from explorer.results.standing import IS_DECIDING, failures_in
from explorer.results.store import TrialReader, TrialWriter, WriteFailure
from explorer.search.warm_start import Leaderboard, leaderboard_of, leaderboards_in, without_failures
from explorer.sweeps.case_sweep import Run
from explorer.sweeps.request import Job
from explorer.sweeps.summary import CaseResult


class ResultsFolder:
    def __init__(self, reader: TrialReader, writer: TrialWriter, run: Run) -> None:
        self._reader, self._writer = reader, writer
        stored = reader.read()
        self._leaderboards = [*leaderboards_in(stored), *map(leaderboard_of, run.known)]
        self._failures = failures_in(to_rows(stored.filter(IS_DECIDING)))
        self.add = writer.add

    def claim(self, job: Job, conditions: Conditions) -> ExitStack | None:
        """None while another sweep is at this case, on this kind of device. Closing it first writes the case's
        rows, so that the next holder finds them all."""
        folder = self._writer.folder
        name = hashlib.sha256(repr((_case_key(job, conditions), job.goal.label)).encode()).hexdigest()[:16]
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

    def stored(self, job: Job, conditions: Conditions) -> pa.Table:
        """The case's trials as they are now, with those that other sweeps have added since this one began."""
        self._writer.flush()
        table = self._reader.read(where_equal(CASE_COLUMNS, _case_key(job, conditions)))
        own = definition_of(job.problem)
        # A problem that is gone may have moved here. Its trials are reused only if their source is the same.
        others = [
            path for path in table["definition"].unique().to_pylist() if path and path != own and Path(path).exists()
        ]
        is_own = ~pc.field("definition").isin(pa.array(others, pa.string()))
        return with_goals(table).filter(is_own & where_equal(job.goal._fields, job.goal._asdict()))

    def leaderboards(self, job: Job) -> list[Leaderboard]:
        is_usable = usable_by(job.problem, [best for best, _ in self._leaderboards])
        return without_failures((each for each in self._leaderboards if is_usable(each[0])), self._failures)

    def learn(self, result: CaseResult) -> None:
        self._leaderboards[:0] = leaderboards_in(to_table(result.trials))
        finalists = result.standing.finalists if result.standing else []
        self._failures = failures_after([[*result.trials, *finalists]], self._failures)


@contextmanager
def open_results(folder: Path, jobs: Sequence[Job], run: Run, fresh: bool) -> Iterator[ResultsFolder]:
    relatives = pc.field("problem").isin(list({job.stored_case.problem for job in jobs}))
    for root in {job.problem.family.split("/")[0] for job in jobs}:
        relatives |= pc.starts_with(pc.field("family"), root)
    reader = TrialReader(folder, pc.field("run_id") == run.run_id if fresh else relatives)
    with TrialWriter(folder) as writer:
        yield ResultsFolder(reader, writer, run)


def _case_key(job: Job, conditions: Conditions) -> dict[str, str]:
    columns = asdict(conditions) | case_columns(job.stored_case)
    return {column: columns[column] for column in CASE_COLUMNS}
