"""Turns a case's outcomes into stored rows, and finds the stored rows that still hold."""

import json
import shlex
import time
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from explorer.catalog import definition_of, edited_at, locator
from explorer.measure.device import Setup
from explorer.model.case import shape_text
from explorer.model.config import Config
from explorer.model.fingerprint import UNKNOWN_FILES
from explorer.model.floor import floor_of
from explorer.model.hardware import DeviceKind
from explorer.model.trial import FLOORS, FailedShape, Outcome, Phase, Status
from explorer.model.user_code import needed_names
from explorer.results.schema import CASE_COLUMNS, Extras, Row, case_columns, to_rows, where_equal
from explorer.search.runoff import RunOff, is_tie, median_interval
from explorer.sweeps.request import Job

_SAME_TIMING = (*CASE_COLUMNS, "driver", "compiler")


class CaseRows:
    def __init__(self, job: Job, setup: Setup, run_id: str, timeout_s: float) -> None:
        problem, case = job.problem, job.case
        self._job, self._setup, self._timeout_s = job, setup, timeout_s
        self._began = time.monotonic()
        self.reads_unknown_files = any(digest.endswith(UNKNOWN_FILES) for digest in setup.digests.values())
        # This tells later whether a faster winner from before this sweep was still of the same source.
        self._narrowed = bool(job.narrowing) and {"digests": dict(setup.digests), "edited_at": edited_at(problem)}
        self._basis: Extras = {}  # A stored verdict and time hold only while this stays the same.
        if problem.checked_against:
            self._basis["checked_against"] = problem.checked_against
        if problem.reference is None and setup.hardware:
            stand_in = problem.stand_in(problem.bind(case, setup.hardware))
            self._basis["stand_in"] = f"{stand_in} {setup.digests[stand_in.variant]}"
        counted = needed_names(problem.flops)
        self.unit_of_work = {name: value for name, value in problem.work_parameters.items() if name in counted}
        if self.unit_of_work:
            self._basis["unit_of_work"] = self.unit_of_work
        self.columns: dict[str, Any] = {
            **asdict(setup.conditions),
            **case_columns(job.stored_case),
            **job.goal._asdict(),
            "run_id": run_id,
            "family": job.stored_as or problem.family,
            "definition": definition_of(problem),
            "bytes_moved": problem.traffic(case),
            "flops": problem.count_flops(case),
        }

    def reusable(self, stored: pa.Table) -> dict[Config, Row]:
        """The latest trial of each config that was tried with this source, definition and conditions."""
        same = pc.field("phase").isin([Phase.SEARCH.value, Phase.RUNOFF.value])
        same &= where_equal(_SAME_TIMING, self.columns)
        if self.reads_unknown_files:
            same &= pc.field("run_id") == self.columns["run_id"]
        rows = to_rows(stored.filter(same))
        other_source_at = {row.variant: row.timestamp for row in rows if not self._is_current(row)}
        if self._basis:
            basis = json.loads(json.dumps(self._basis))
            rows = [row for row in rows if all(row.extras.get(name) == value for name, value in basis.items())]
        verdicts = (row for row in rows if self._is_current(row) and (row.phase == Phase.SEARCH or not row.is_right))

        latest, here = {row.config: row for row in verdicts}, self.columns["definition"]  # The problem may have moved.
        any_right = any(row.is_right for row in latest.values())

        def holds(row: Row) -> bool:
            had_less_time = row.extras.get("timeout_s", self._timeout_s) < self._timeout_s
            # After an edit is undone, failures run again, so that the newest rows show that this source fails.
            is_newest = row.is_right or row.timestamp > other_source_at.get(row.variant, 0)
            # If all was wrong, the fault may have been in a file of the reference's that the digest cannot see.
            return row.is_verdict and is_newest and not had_less_time and (any_right or row.status != Status.WRONG)

        return {config: replace(row, definition=here) for config, row in latest.items() if holds(row)}

    def trial(self, config: Config, outcome: Outcome, phase: Phase = Phase.SEARCH, **extra: Unpack[Extras]) -> Row:
        if phase == Phase.RUNOFF:
            extra["narrowed"] = self._narrowed
        if outcome.status == Status.TIMEOUT:
            extra["timeout_s"] = self._timeout_s
        work = self._job.problem.work(self._job.case, config).units
        if self.unit_of_work:
            extra["work"] = work
        own = {
            "params": config.params_json,
            "source_digest": self._setup.digests[config.variant],
            "extra": json.dumps(extra | self._basis),
            "bytes_moved": round(self.columns["bytes_moved"] / work),
        }
        return self._row(phase, config.variant, outcome, **own)

    def run_off(
        self, result: RunOff, default: Config | None, searched: dict[Config, Row], fails_at: list[FailedShape]
    ) -> list[Row]:
        rows = [self.trial(config, outcome, Phase.RUNOFF) for config, outcome in result.failed.items()]
        winner = next(iter(result.finalists.values()), None)
        for rank, (config, outcome) in enumerate(result.finalists.items()):
            assert winner
            for fact in ("registers", "spill_bytes", "shared_bytes", "occupancy", "compile_ms"):
                setattr(outcome, fact, getattr(searched[config], fact))
            extra: Extras = {
                "rank": rank,
                "tie": rank > 0 and is_tie(*map(self._job.goal.samples, (winner, outcome))),
                "default": config == default,
                "command": self._job.command or self._command(config),
                "hardware": asdict(self._setup.hardware) if self._setup.hardware else None,
                "definition": locator(self._job.problem),
            }
            if rank == 0:
                extra |= {"fails_at": fails_at} if fails_at else {}
                right = (each for each, row in searched.items() if row.is_right and each not in result.failed)
                extra["passed"] = {each.variant: self._setup.digests[each.variant] for each in right}
            rows.append(self.trial(config, outcome, Phase.RUNOFF, **extra))
        rows += [
            self.trial(config, outcome, Phase.HEAT)
            for config, outcome in result.heat.items()
            if config not in result.failed
        ]
        for name, outcome in result.rivals.items():
            if outcome.status is Status.UNAVAILABLE:
                continue
            floor = floor_of(self._job.problem, self._job.case) if name in FLOORS else None
            rows.append(self._row(Phase.RIVAL, name, outcome, **({"bytes_moved": floor.nbytes} if floor else {})))
        return rows

    def _is_current(self, row: Row) -> bool:
        return row.source_digest == self._setup.digests.get(row.variant)

    def _row(self, phase: Phase, variant: str, outcome: Outcome, **own: Any) -> Row:
        if phase != Phase.SEARCH and outcome.samples_us:
            own["time_low_us"], own["time_high_us"] = median_interval(outcome.samples_us)
        if outcome.energy_mj and outcome.time_us:
            own["energy_low_mj"], own["energy_high_mj"] = median_interval(outcome.samples_mj)
            own["energy_mj"], own["power_w"] = outcome.energy_mj, 1e3 * outcome.energy_mj / outcome.time_us
        return Row(
            **self.columns | vars(outcome) | own,
            trial_id=uuid.uuid4().hex,
            timestamp=time.time(),
            elapsed_s=time.monotonic() - self._began,
            phase=phase,
            variant=variant,
            time_us=outcome.time_us,
        )

    def _command(self, config: Config) -> str:
        case = self._job.case
        words = [
            "explorer",
            "sweep",
            # The command goes into reports, which are shared.
            locator(self._job.problem).removeprefix(f"{Path.cwd()}/"),
            "--shape",
            shape_text(case.shape),
            "--dtype",
            case.dtype,
        ]
        words += [word for name, value in case.options.items() for word in ("--option", f"{name}={value}")]
        words += ["--cache", "hot"] if self.columns["cache_mode"] == "hot" else []
        words += ["--device", "cpu"] if DeviceKind.of(self.columns["device"]) is DeviceKind.EMULATOR else []
        words += [word for name, value in self._job.goal.stated.items() for word in (f"--{name}", value)]
        words += ["--variant", config.variant]
        words += [word for name, value in config.params.items() for word in ("--param", f"{name}={value}")]
        return shlex.join(words)
