"""Turns a trace into a plan that spends its trials where the gain can be."""

import json
import math
import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from explorer.backends.cuda import driver
from explorer.catalog import definition_of
from explorer.errors import InputError
from explorer.model.case import Case
from explorer.model.floor import LAUNCH_US, peak_teraflops
from explorer.model.problem import Problem
from explorer.results.gains import HOST_US, is_near
from explorer.runtime.kernel import hardware_of
from explorer.units import duration

_HEADING = "# The cases that a traced program ran, the heaviest first. A sweep skips those with `trials = 0`."
_OWN_ENTRY = 0.02  # A shape with this share of the GPU's time is never merged into a nearby one.
_LEAST_ROOM = 0.005  # A case is swept if it might save this share.
_MOST_SWEPT, _ALL_TRIALS, _LEAST_TRIALS, _MOST_TRIALS = 12, 400, 24, 120
_REACHABLE_FLOPS, _REACHABLE_BANDWIDTH = 0.8, 0.9  # No kernel gets much nearer to the peaks than this.
_MOST_UNSERVED, _MOST_SHOWN = 8, 8


@dataclass
class Tally:
    problem: Problem
    case: Case
    device: torch.device
    replaces: str  # This names torch's op, and is empty for a call of explorer's own.
    file: Path | None  # A user's problem has one, unless a sweep could not load it.
    count: int = 0
    gpu_us: float = 0.0
    room_us: float = 0.0
    nearby: int = 0
    trials: int = 0

    @property
    def can_be_swept(self) -> bool:
        return bool(self.file or not definition_of(self.problem))


def file_of(problem: Problem) -> Path | None:
    """Loading a problem from the running script would run that script again."""
    path, script = Path(definition_of(problem)), getattr(sys.modules["__main__"], "__file__", "")
    return path if path.is_file() and path != Path(script).resolve() else None


def require_replaceable(path: Path) -> None:
    """`trace -o train.py` must not cost the script, and a long run must not end at a path that was wrong."""
    if path.suffix.lower() != ".toml" or path.is_dir():
        raise InputError(f"a plan is a .toml file, and {path.name} is not")
    if path.is_file() and path.stat().st_size and not path.read_bytes().startswith(_HEADING[:40].encode()):
        raise InputError(f"{path} exists, and no trace wrote it: choose another name")


class TracedPlan:
    def __init__(self, tallies: list[Tally], unserved_us: Counter[str], is_cut_short: bool) -> None:
        self._unserved, self._is_cut_short = unserved_us.most_common(_MOST_UNSERVED), is_cut_short
        self._served_us = sum(each.gpu_us for each in tallies)
        self._total_us = self._served_us + unserved_us.total()
        self._entries = _merged([replace(each, room_us=_room_us(each)) for each in tallies], self._total_us)
        worthwhile = (
            each for each in self._entries if each.room_us > _LEAST_ROOM * self._total_us and each.can_be_swept
        )
        self._swept = sorted(worthwhile, key=lambda each: -each.room_us)[:_MOST_SWEPT]
        for each in self._swept:
            share = each.room_us / sum(other.room_us for other in self._swept)
            each.trials = min(max(round(_ALL_TRIALS * share), _LEAST_TRIALS), _MOST_TRIALS)

    def summary(self) -> str:
        lines = [
            f"  {self._share(each.gpu_us):>6} {each.count:>7,} x {each.case}{' (swept)' * bool(each.trials)}"
            for each in self._entries[:_MOST_SHOWN]
        ]
        return "\n".join([*self._totals(), *lines, *self._unserved_lines()])

    def text(self, folder: Path) -> str:
        lines = [_HEADING, *(f"# {line}" for line in (*self._totals(), *self._unserved_lines()))]
        lines.append(f"gpu_us = {self._total_us:.1f}")
        for each in self._entries:
            table = list(self._table(each, folder))
            if not each.can_be_swept:
                table = [f"# {line}" for line in ("A sweep needs this problem in a file of its own.", *table)]
            lines += ["", *table]
        return "\n".join([*lines, ""])

    def _totals(self) -> Iterator[str]:
        start = ", in the first part of the run" * self._is_cut_short
        yield f"The GPU worked for {duration(self._total_us)}{start}."
        swept = f"{len(self._swept)} of them, with {self._share(sum(each.gpu_us for each in self._swept))}"
        yield f"{len(self._entries)} cases cover {self._share(self._served_us)} of that. A sweep may gain on {swept}."

    def _unserved_lines(self) -> Iterator[str]:
        if self._unserved:
            yield "Nothing serves these:"
        for name, time_us in self._unserved:
            yield f"  {self._share(time_us):>6} {''.join(filter(str.isprintable, name))[:100]}"

    def _table(self, entry: Tally, folder: Path) -> Iterator[str]:
        problem, case = entry.problem, entry.case
        name = f"{os.path.relpath(entry.file, folder.resolve())}:{problem.name}" if entry.file else problem.name
        options = {key: value for key, value in case.options.items() if value != problem.options[key].default}
        yield f"[[sweep]]  # {self._share(entry.gpu_us)}" + f", with {entry.nearby} nearby shapes" * bool(entry.nearby)
        yield f"problems = [{_toml(name)}]"
        yield f"shapes = [{list(case.shape)}]"
        yield f"dtypes = [{_toml(case.dtype)}]"
        if options:
            yield f"options = {{ {', '.join(f'{key} = {_toml(value)}' for key, value in options.items())} }}"
        if entry.replaces:
            yield f"replaces = {_toml(entry.replaces)}"
        yield from (f"count = {entry.count}", f"gpu_us = {entry.gpu_us:.1f}", f"trials = {entry.trials}")

    def _share(self, time_us: float) -> str:
        return f"{time_us / (self._total_us or 1):.1%}"


def _room_us(tally: Tally) -> float:
    """The time that would be saved if each call ran as fast as the hardware allows."""
    problem, case, hardware = tally.problem, tally.case, hardware_of(tally.device)
    assert hardware
    bandwidth = driver.peak_bytes_per_us(tally.device.index) if tally.device.type == "cuda" else math.inf
    flops_per_us = 1e6 * (peak_teraflops(hardware.arch, hardware.sm_count, case.dtype) or math.inf)
    floor_us = max(
        HOST_US if tally.replaces else LAUNCH_US,
        problem.traffic(case) / (_REACHABLE_BANDWIDTH * bandwidth),
        (problem.count_flops(case) or 0) / (_REACHABLE_FLOPS * flops_per_us),
    )
    return max(tally.gpu_us - tally.count * floor_us, 0.0)


def _merged(tallies: list[Tally], total_us: float) -> list[Tally]:
    """Each light shape goes to the heaviest one near it."""
    entries: list[Tally] = []
    for tally in sorted(tallies, key=lambda each: -each.gpu_us):
        same = (each for each in entries if (each.case.problem, each.file) == (tally.case.problem, tally.file))
        near = next((each for each in same if is_near(each.problem, each.case, tally.case)), None)
        if near is None or tally.gpu_us > _OWN_ENTRY * total_us:
            entries.append(tally)
        else:
            near.count, near.nearby = near.count + tally.count, near.nearby + 1
            near.gpu_us, near.room_us = near.gpu_us + tally.gpu_us, near.room_us + tally.room_us
    return sorted(entries, key=lambda each: -each.gpu_us)


def _toml(value: object) -> str:
    return json.dumps(value if isinstance(value, int) else str(value), ensure_ascii=False)
