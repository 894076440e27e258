"""What goes into a file that runs without explorer: the measured winners, and the fallbacks for other shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from explorer.codegen.fallbacks import choose_fallbacks
from explorer.codegen.routes import Route, Router
from explorer.codegen.signatures import SampleCall, Signature, shown_options
from explorer.codegen.tracing import UNTRACED
from explorer.errors import ExplorerError, InputError
from explorer.model.config import Config
from explorer.model.hardware import H100, Hardware, gpu_name
from explorer.results.schema import Row

_OVERLAP_US = 2.0  # Overlapping a launch saves about this much.


@dataclass
class Overload:
    """The routes of one signature."""

    signature: Signature
    winners: list[tuple[SampleCall, Route, float | None]] = field(default_factory=list)  # Times are in µs.
    fallbacks: list[Route] = field(default_factory=list)

    @property
    def routes(self) -> list[Route]:
        return list(dict.fromkeys([*(route for _, route, _ in self.winners), *self.fallbacks]))


@dataclass(frozen=True)
class Export:
    router: Router
    overloads: list[Overload]
    notes: list[str]  # They say how the file differs from what was measured.

    @property
    def routes(self) -> list[Route]:
        return [route for overload in self.overloads for route in overload.routes]

    @property
    def flags(self) -> list[str]:
        folders = dict.fromkeys(folder for route in self.routes for folder in route.unit.include_dirs)
        return [*(self.router.flags or []), *(f"-I{folder}" for folder in folders)]

    @property
    def specific_arch(self) -> str | None:
        """The architecture, such as sm_90a, that a kernel is written for alone."""
        return next((route.unit.arch for route in self.routes if route.unit.arch.endswith(("a", "f"))), None)


def make_export(router: Router, rankings: Sequence[Sequence[Row]]) -> Export:
    """Each ranking has the right trials of one case, the winner first."""
    problem, export = router.problem, Export(router, [], [])
    # A call does not show these options, so every case is exported under the first one's.
    fixed = {name: value for name, value in rankings[0][0].case.options.items() if name not in shown_options(problem)}
    overloads: dict[tuple[str, int], Overload] = {}
    for ranking in rankings:
        swept, hardware = ranking[0].case, _hardware_of(ranking[0])
        case = problem.case(swept.shape, swept.dtype, {**swept.options, **fixed})
        if (key := (case.dtype, len(case.shape))) not in overloads:
            overloads[key] = Overload(Signature(problem, case, hardware))
            export.overloads.append(overloads[key])
        sample = SampleCall(overloads[key].signature, case, hardware)
        _require_same_plan(sample, ranking[0])
        if all(other.case != case for other, _, _ in overloads[key].winners):
            overloads[key].winners.append(_winner(export, sample, ranking))
    notes = export.notes
    for overload in export.overloads:
        overload.fallbacks, missed = choose_fallbacks(router, [each[:2] for each in overload.winners])
        if missed:
            notes.append(f"some shapes that have a legal config are refused, such as {missed.case}")
    for name in dict.fromkeys(route.config.variant for route in export.routes if UNTRACED in route.trace.refusals):
        notes.append(f"variant {name} serves few shapes, since {UNTRACED}: use explorer's minimum, maximum and where")
    if folders := [flag[2:] for flag in export.flags if flag.startswith("-I")]:
        notes.append(f"building it needs the headers in {', '.join(folders)}")
    return export


def _winner(export: Export, sample: SampleCall, ranking: Sequence[Row]) -> tuple[SampleCall, Route, float | None]:
    """The fastest config that the file can hold."""
    router, case = export.router, sample.case
    times_us = {row.config: row.time_us or 0 for row in ranking}
    configs = list(times_us)
    router.require_exportable(sample, configs[0])
    if router.plain_only:
        # A search's time may be too low by luck, so none counts as less than the one ranked ahead of it.
        ranked = dict(zip(times_us, accumulate(times_us.values(), max), strict=True))
        configs.sort(key=lambda config: ranked[config] + _OVERLAP_US * _overlaps(sample, config))
        space = router.problem.space(sample.bound)  # The sweep may have tried only cooperative launches.
        configs += [config for config in space.defaults if router.is_trusted(config) and space.is_legal(config)]
    needs = ["needs only plain launches"] * router.plain_only + ["takes the first case's flags"] * bool(router.flags)
    condition = " and ".join(needs) or "suits the source as it is now"
    route = next(filter(None, (router.route(sample, config) for config in configs)), None)
    if route is None:
        raise ExplorerError(f"no config that was right for {case} {condition}: sweep it again")
    if router.plain_only and _overlaps(sample, route.config):
        export.notes.append(f"{case} was timed with overlapped launches, and takes a microsecond or two more without")
    if route.config != ranking[0].config:
        export.notes.append(f"{case} gets the best config that {condition}, which the winner does not")
    if not router.is_trusted(route.config):
        export.notes.append(f"the config for {case} serves that shape alone, since it or its variant failed at another")
    return sample, route, times_us.get(route.config)


def _overlaps(sample: SampleCall, config: Config) -> int:
    problem = sample.signature.problem
    if problem.why_illegal(sample.bound, config):
        return 0
    return sum(launch.overlap for launch in problem.plan(sample.bound, config).launches)


def _require_same_plan(sample: SampleCall, winner: Row) -> None:
    """Refuses a winner whose plan differs between the options that it was swept with and the exported ones."""
    problem, swept = sample.signature.problem, winner.case
    if name := next((name for name, value in swept.options.items() if sample.case.options[name] != value), None):
        as_swept = replace(sample, case=problem.case(swept.shape, swept.dtype, swept.options))
        one, other = (Router(problem).route(each, winner.config) for each in (sample, as_swept))
        if (one and (one.unit, one.trace)) != (other and (other.unit, other.trace)):
            raise InputError(f"the results differ in {name}, which changes the kernel: pick one with --option")


def _hardware_of(row: Row) -> Hardware:
    """A replay stores no hardware. Plans are exported for any GPU, so this only picks the compiled constants."""
    stored = row.extras.get("hardware")
    return Hardware(**stored) if stored else replace(H100, name=gpu_name(row.device))
