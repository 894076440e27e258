"""`explorer.judge`: whether a KernelBench or GPU MODE file is right as it stands, and how fast it is."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from explorer.backends.pyfile.compiled_reference import COMPILED, CompiledReference
from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.submission import Submission
from explorer.catalog import ProblemLike
from explorer.contest_files import ContestFile, FileRequest, device_for_files
from explorer.errors import InputError
from explorer.measure.device import Device, DeviceSpec
from explorer.model.case import Case
from explorer.model.hardware import DeviceKind
from explorer.model.trial import FLOORS, Outcome, Status
from explorer.paths import read_file
from explorer.search.runoff import median_interval, run_off
from explorer.sweeps.request import parse_seconds, require_seed
from explorer.units import duration

if TYPE_CHECKING:
    import torch

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Timing:
    """One timed case. The interval is the median's, at 95%."""

    axes: Mapping[str, int]
    options: Mapping[str, Any]
    time_us: float
    time_low_us: float
    time_high_us: float
    eager_us: float | None
    compiled_us: float | None
    registers: int | None
    spill_bytes: int | None
    warnings: list[str]


@dataclass(frozen=True)
class Judgement:
    """The fields are described in docs/existing-files.md. It is true if the file is right."""

    file: str
    status: Status
    cause: str = ""
    device: str = ""
    tests_passed: int = 0
    timings: list[Timing] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.status.is_right

    @property
    def time_us(self) -> float | None:
        return _mean(each.time_us for each in self.timings)

    @property
    def speedup(self) -> float | None:
        return _mean(each.eager_us and each.eager_us / each.time_us for each in self.timings)

    @property
    def speedup_over_compiled(self) -> float | None:
        return _mean(each.compiled_us and each.compiled_us / each.time_us for each in self.timings)

    def as_dict(self) -> dict[str, Any]:
        means = {name: getattr(self, name) for name in ("time_us", "speedup", "speedup_over_compiled")}
        return {"schema": SCHEMA_VERSION, "right": bool(self), **means, **asdict(self)}

    def __str__(self) -> str:
        if not self:
            return f"{self.file}: {self.status}\n{self.cause}"
        tests = f", also on the task's {self.tests_passed} tests" * bool(self.tests_passed)
        lines = [f"{self.file}: right{tests}, on {self.device}"]
        for timing in self.timings:
            lines += [f"  {_values_text(timing)}", *(f"    {label:<10}{text}" for label, text in _lines(timing))]
        if len(self.timings) > 1 and self.time_us and self.speedup:
            lines.append(f"  geometric mean: {duration(self.time_us)}, {self.speedup:.2f}x eager PyTorch")
        return "\n".join(lines)


def judge(
    file: str | os.PathLike[str],
    reference: str | os.PathLike[str] | None = None,
    *,
    problem: ProblemLike | None = None,
    shapes: Any = None,
    dtypes: Any = None,
    options: Mapping[str, Any] | None = None,
    compile: bool = False,
    seed: int = 0,
    device: "str | torch.device | None" = None,
    timeout: str | float = "30s",
) -> Judgement:
    """Checks a file by its contest's rules and by explorer's, and times it against eager PyTorch, and with `compile`
    against torch.compile. Any fault of the file is a verdict. A fault of the request or the machine is raised."""
    require_seed(seed)
    request = FileRequest(problem, reference, shapes, dtypes, options)
    spec = DeviceSpec.parse(device, DeviceKind.EMULATOR, timeout_s=parse_seconds("timeout", timeout))
    name = os.fspath(file)
    read_file(Path(name).expanduser())
    try:
        submission = Submission.read(file)
    except InputError as error:
        return Judgement(name, Status.COMPILE_ERROR, str(error))
    with device_for_files(spec, {COMPILED: CompiledReference()} if compile else {}) as opened:
        marked = MarkedFile(submission.path, submission.content, reads_marks=False)
        return _judge(name, ContestFile(submission, marked, request), opened, seed)


def _judge(name: str, file: ContestFile, device: Device, seed: int) -> Judgement:
    setups = [device.set_up(file.problem, case) for case in file.cases]
    where = setups[0].conditions.device
    config, timings, passed = file.variant.default_config(file.cases[0]), list[Timing](), 0

    def failed(case: Case, outcome: Outcome) -> Judgement:
        place = f"at {_values_text(case)}: " * (len(file.cases + file.tests) > 1)
        return Judgement(name, outcome.status, place + outcome.message, where, passed)

    for case in file.cases:
        device.compile_ahead(file.problem, case, [config])
    for case in file.cases:
        device.open(file.problem, case, seed)
        trial = device.submit(config).result()
        if not (trial.status.is_right and trial.time_us):
            return failed(case, trial)
        for test, outcome in () if timings else file.tested(device, config):
            if not outcome.status.is_right:
                return failed(test, outcome)
            passed += 1
        result = run_off(device, {config: trial.time_us})
        if result.failed:
            return failed(case, result.failed[config])
        final, rivals = result.finalists[config], result.rivals
        eager = next((each for rival, each in rivals.items() if rival not in (*FLOORS, COMPILED)), None)
        notes = [f"{rival} is {each.status}: {each.message}" for rival, each in rivals.items() if each.message]
        low_us, high_us = median_interval(final.samples_us)
        timing = Timing(
            axes=dict(case.axes),
            options=dict(case.options),
            time_us=final.time_us or 0.0,
            time_low_us=low_us,
            time_high_us=high_us,
            eager_us=eager.time_us if eager else None,
            compiled_us=rivals[COMPILED].time_us if COMPILED in rivals else None,
            registers=trial.registers,
            spill_bytes=trial.spill_bytes,
            warnings=final.warnings + notes,
        )
        timings.append(timing)
    return Judgement(name, Status.OK, "", where, passed, timings)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [each or 0.0 for each in values]
    return geometric_mean(known) if known and all(known) else None


def _values_text(case: Case | Timing) -> str:
    return " ".join(f"{name}={value}" for name, value in {**case.axes, **case.options}.items()) or "its one case"


def _lines(timing: Timing) -> Iterator[tuple[str, str]]:
    yield "time", f"{duration(timing.time_us)} (95%: {duration(timing.time_low_us)} to {duration(timing.time_high_us)})"
    for rival, time_us in (("eager PyTorch", timing.eager_us), (COMPILED, timing.compiled_us)):
        if time_us:
            yield "against", f"{time_us / timing.time_us:.2f}x {rival} ({duration(time_us)})"
    if timing.registers is not None:
        yield "registers", f"{timing.registers}, with {timing.spill_bytes} bytes spilled"
    yield from (("warning", each) for each in timing.warnings)
