"""Runs a case's winner once under Nsight Compute, and stores the figures as a row beside its trials."""

import json
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from explorer.backends.cuda import driver
from explorer.build.cache import compiled
from explorer.catalog import PackedProblem, definition_of
from explorer.errors import ExplorerError, InputError
from explorer.measure.device import DeviceSpec
from explorer.measure.fork_servers import BENCH
from explorer.measure.gpu import nsight
from explorer.model.case import Case
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import DeviceKind
from explorer.model.problem import Problem
from explorer.model.trial import Phase, TrialFailure
from explorer.processes import ChildDied, ChildTimedOut, spawn_under
from explorer.results.schema import Row
from explorer.results.standing import read_standings
from explorer.results.store import TrialWriter

TIMEOUT_S = 600  # Nsight Compute replays each kernel a dozen times or more, restoring memory in between.


def profile_winners(
    program: str, problem: Problem, cases: list[Case], results: Path, gpu: int, cache: str
) -> Iterator[Row]:
    """Each case's row, once stored. Its `extra` holds a KernelProfile for each launch, under "profile"."""
    device = driver.describe(gpu).name
    # This refuses before any has run.
    winners = [current_winner(problem, case, results, device, cache) for case in cases]
    for case, winner in zip(cases, winners, strict=True):
        with TrialWriter(results) as writer:
            row = profile_row(winner, _run(program, problem, case, winner, gpu))
            writer.add(row)
        yield row


def current_winner(problem: Problem, case: Case, results: Path, device: str, cache: str) -> Row:
    """Refuses a winner whose source has changed: its profile would sit beside the time of another kernel."""
    own = definition_of(problem)
    found = sorted(read_standings(results, problem.name), key=lambda each: each.winner.goal.preference)
    for standing in [each for each in found if each.winner.definition == own] or found:
        winner = standing.winner
        if (winner.case, winner.device, winner.cache_mode) == (case, device, cache):
            if variant_digests(problem).get(winner.variant) != winner.source_digest:
                raise InputError(f"{winner.variant} has changed since it won {case}: sweep again first")
            return winner
    raise InputError(f"{results} has no winner for {case} on {device} with a {cache} cache: sweep it first")


def profile_row(winner: Row, kernels: list[nsight.KernelProfile]) -> Row:
    """It has no time: what a kernel takes under the profiler must not pass for a trial's."""
    return replace(
        winner,
        trial_id=uuid.uuid4().hex,
        run_id=uuid.uuid4().hex,
        timestamp=time.time(),
        phase=Phase.PROFILE,
        time_us=None,
        time_low_us=None,
        time_high_us=None,
        samples_us=[],
        warnings=[],
        extra=json.dumps({"profile": [asdict(kernel) for kernel in kernels]}),
    )


def _run(program: str, problem: Problem, case: Case, winner: Row, gpu: int) -> list[nsight.KernelProfile]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ncu.csv")
        child = spawn_under([program, *nsight.options(log, winner.cache_mode)], nsight.ENVIRONMENT)
        try:
            build = problem.lower(problem.bind(case, driver.describe(gpu)), winner.config)
            # Nsight Compute flushes the caches itself.
            child.create(f"{BENCH}:Bench", DeviceSpec(DeviceKind.GPU, gpu, cache="hot", timeout_s=TIMEOUT_S))
            child.call("open", PackedProblem.of(problem), case, 0)
            child.call("run_for_profiler", (build, compiled(build)))
            child.finish()
        except (ChildDied, ChildTimedOut, TrialFailure) as error:
            cause = error.message if isinstance(error, TrialFailure) else str(error) or "it did not end in time"
            raise ExplorerError(f"profiling {winner.config} failed: {nsight.complaints(_text(log)) or cause}") from None
        finally:
            child.kill()
        return nsight.parse(_text(log))


def _text(log: Path) -> str:
    return log.read_text(errors="replace") if log.exists() else ""
