"""`explorer check`: are the variants right? A few configs of each run on small, awkward shapes. Nothing is timed."""

import random
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from rich.console import Console
from rich.progress import track

from explorer.catalog import ProblemLike, find_problem
from explorer.errors import ExplorerError, InputError
from explorer.measure.device import Device, DeviceSpec
from explorer.measure.gpu import sanitizer
from explorer.measure.opening import open_device
from explorer.model.case import Case, Shape, as_list
from explorer.model.config import Config
from explorer.model.hardware import DeviceKind
from explorer.model.plan import Illegal, ignoring_preferences
from explorer.model.problem import Problem
from explorer.model.space import Space
from explorer.model.trial import Outcome, Status, TrialFailure
from explorer.sweeps.proposals import nothing_legal
from explorer.sweeps.request import Narrowing, as_shapes, cases_of, parse_seconds

_DRAWS = 300
# The last axis is the longest. One shape divides by nothing, and one by every usual tile.
_SMALL_SIZES = ((1031, 37, 5), (256, 128, 64), (1, 1, 1))


@dataclass(frozen=True)
class CheckResult:
    case: Case
    config: Config
    outcome: Outcome
    checked_against: str = ""  # With no reference, this names what took its place.


def check(
    problem: ProblemLike,
    shapes: Any = None,
    *,
    dtypes: Any = None,
    options: Mapping[str, Any] | None = None,
    variants: Sequence[str] | str = (),
    params: Mapping[str, Any] | None = None,
    configs: int = 3,
    device: str | None = None,
    sanitize: bool = False,
    seed: int = 0,
    timeout: str | float = "60s",
) -> list[CheckResult]:
    """Checks up to `configs` configs of each variant on each case: its default, and others drawn at random."""
    if configs < 1:
        raise InputError(f"configs must be at least 1, not {configs}")
    spec = DeviceSpec.parse(device, DeviceKind.EMULATOR, timeout_s=parse_seconds("timeout", timeout))
    if spec.kind is DeviceKind.REPLAY:
        raise InputError("a recording cannot be checked again: use --device cuda or --device cpu")
    tools = sanitizer.TOOLS if spec.kind is DeviceKind.GPU else ["address"]
    given, narrowing = as_shapes(shapes), Narrowing(as_list(variants), params or {})
    found = None
    results: dict[tuple[int, Config], CheckResult] = {}
    for tool in tools if sanitize else [None]:
        with closing(open_device(replace(spec, sanitizer=tool))) as opened:
            found = found or find_problem(problem)  # Loading it now lets the worker import torch while the file does.
            cases = cases_of(found, given, dtypes, options) if given else _small_cases(found, dtypes, options)
            for index, config, outcome in _check_on(opened, found, cases, narrowing, configs, seed, bool(given)):
                if (index, config) not in results or not outcome.status.is_right:
                    results[index, config] = CheckResult(cases[index], config, outcome, found.checked_against)
    return list(results.values())


def _check_on(
    device: Device, problem: Problem, cases: list[Case], narrowing: Narrowing, count: int, seed: int, strict: bool
) -> list[tuple[int, Config, Outcome]]:
    spaces = [narrowing.apply(device.set_up(problem, case).space) for case in cases]
    chosen = [_choose(space, count, seed) for space in spaces]
    for case, space, configs in zip(cases, spaces, chosen, strict=True):
        if not configs and strict:
            raise nothing_legal(case, space)
    results = _verify(device, problem, cases, chosen, seed)
    # A variant that is preferred only on large inputs would otherwise go unchecked on the small shapes.
    unchecked = set(spaces[0].variants) - {config.variant for configs in chosen for config in configs}
    if unchecked and not strict:
        with ignoring_preferences():
            slow = [[each for each in _choose(space, count, seed) if each.variant in unchecked] for space in spaces]
            results += _verify(device, problem, cases, slow, seed)
    if not results:
        raise nothing_legal(cases[0], spaces[0])
    return results


def _verify(
    device: Device, problem: Problem, cases: list[Case], chosen: list[list[Config]], seed: int
) -> list[tuple[int, Config, Outcome]]:
    results = []
    bar: dict[str, Any] = {"console": Console(stderr=True), "transient": True, "disable": not sys.stderr.isatty()}
    for index, configs in track(list(enumerate(chosen)), f"checking {problem.name}", **bar):
        if configs:
            device.open(problem, cases[index], seed)
            try:
                outcomes = device.verify(configs)
            except ExplorerError as error:  # The config that stands in for a reference may be beyond the emulator.
                if not (isinstance(cause := error.__cause__, TrialFailure) and cause.status is Status.NOT_EMULATED):
                    raise
                outcomes = {configs[0]: Outcome(cause.status, cause.message)}
            results += [(index, config, outcome) for config, outcome in outcomes.items()]
    return results


def _choose(space: Space, count: int, seed: int) -> list[Config]:
    """Makes the same draws for every case, so that most compiles are shared."""
    chosen = []
    for variant in space.variants:
        rng = random.Random(seed)
        is_small = space.variant_size(variant) <= count
        drawn = list(space.combinations(variant)) if is_small else [space.draw(variant, rng) for _ in range(_DRAWS)]
        defaults = [space.nearest_legal(default) for default in space.defaults if default.variant == variant]
        chosen += list(dict.fromkeys([*filter(None, defaults), *filter(space.is_legal, drawn)]))[:count]
    return chosen


def _small_cases(problem: Problem, dtypes: Any, options: Mapping[str, Any] | None) -> list[Case]:
    cases, refusal = [], None
    for shape in problem.check_shapes or _small_shapes(problem):
        for dtype in as_list(dtypes) or problem.dtypes:
            try:
                cases += cases_of(problem, [shape], [dtype], options)
            except Illegal as reason:
                refusal = reason
    if not cases:
        raise InputError(f"{problem.name} takes none of the small shapes ({refusal}): give --shape or `check_shapes`")
    return cases


def _small_shapes(problem: Problem) -> list[Shape]:
    rank = len(problem.shapes[0] if problem.shapes else problem.axes)
    return [tuple(reversed((*sizes, *[2] * rank)[:rank])) for sizes in _SMALL_SIZES]
