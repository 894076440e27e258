"""What goes into a file that runs without explorer: the tuned configs, and the routes that serve other shapes."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from explorer.backends.cuda.unit import Unit
from explorer.errors import ExplorerError, InputError
from explorer.export.coverage import Router, build_flags
from explorer.export.examples import nearby_examples, other_examples
from explorer.export.far_shapes import far_routes
from explorer.export.forms import Example, Form, shown_options
from explorer.export.routes import ARCHITECTURES, Route
from explorer.export.stored import ExportWarning
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.hardware import Hardware
from explorer.model.problem import Problem
from explorer.results.index import Best
from explorer.runtime.choice import Known

_OVERLAP_US = 2.0  # about what overlapping a launch saves


@dataclass(frozen=True)
class Tuned:
    case: Case
    hardware: Hardware
    times_us: dict[Config, float]  # of the right configs: the run-off's order, then the search's


@dataclass(frozen=True)
class Group:
    """The routes that a tuned case lends to the shapes nearest to it. The first serves the case itself."""

    example: Example
    routes: list[Route]
    time_us: float | None

    @property
    def figure(self) -> str:
        return "not timed" if self.time_us is None else f"{self.time_us:.2f} us"


@dataclass
class Service:
    form: Form
    groups: list[Group] = field(default_factory=list)
    far: dict[Example, Route] = field(default_factory=dict)
    fallbacks: list[Route] = field(default_factory=list)

    @property
    def routes(self) -> list[Route]:
        tuned = (route for group in self.groups for route in group.routes)
        return list(dict.fromkeys([*tuned, *self.far.values(), *self.fallbacks]))


@dataclass(frozen=True)
class Package:
    problem: Problem
    services: list[Service]
    notes: list[str]

    @property
    def routes(self) -> list[Route]:
        return [route for service in self.services for route in service.routes]

    @property
    def units(self) -> list[Unit]:
        return [route.unit for route in self.routes]

    @property
    def flags(self) -> list[str]:
        folders = dict.fromkeys(folder for unit in self.units for folder in unit.include_dirs)
        return [*build_flags(self.units[0]), *(f"-I{folder}" for folder in folders)]

    @property
    def specific_arch(self) -> str | None:
        """Such as sm_90a, where a kernel is written for that architecture alone."""
        return next((unit.arch for unit in self.units if unit.arch.endswith("a")), None)


def make_package(
    problem: Problem,
    tuned: Sequence[Tuned],
    failed: Collection[Config] = (),
    *,
    winners: Sequence[Best] = (),
    plain_only: bool = False,
    notes: Sequence[str] = (),
) -> Package:
    router = Router(plain_only, failed)
    services: dict[tuple[str, int], Service] = {}
    notes = list(notes)
    # A call does not show these options, so every case is exported under the first one's.
    settled = {name: value for name, value in tuned[0].case.options.items() if name not in shown_options(problem)}
    for each in tuned:
        case = problem.case(each.case.shape, each.case.dtype, {**each.case.options, **settled})
        key = (case.dtype, len(case.shape))
        service = services[key] = services.get(key) or Service(Form(problem, case, each.hardware))
        example = Example(service.form, case, each.hardware)
        winner = next(iter(each.times_us))
        measured = _without_overlap(example, each.times_us) if plain_only else list(each.times_us)
        _require_same_plan(example, each, winner)
        if any(group.example.case == case for group in service.groups):
            continue
        if plain_only:  # a sweep may have tried only configs with clusters
            defaults = problem.space(example.bound).defaults
            measured += [config for config in defaults if config not in measured and config not in failed]
        first = next(filter(None, (router.route(example, config) for config in measured)), None)
        if first is None:
            raise ExplorerError(f"no config that was right for {case} {_condition(router)}: sweep it again")
        if plain_only and _overlaps(example, first.config):
            notes.append(f"{case} was timed with overlapped launches, and takes a microsecond or two more without")
        if first.config != winner:
            notes.append(f"{case} gets the best config that {_condition(router)}, which the winner does not")
        service.groups.append(
            Group(example, router.nearby_routes(example, first, measured), each.times_us.get(first.config))
        )
    for service in services.values():
        centres = [group.example for group in service.groups]
        by_options = {tuple(each.case.options.items()): each for each in centres}
        others = [other for each in by_options.values() for other in other_examples(each)]
        service.far = far_routes(router, Known(winners), others, centres, service.routes)
        service.fallbacks, missed = router.fallbacks(list(_around(centres)), others, service.routes)
        if missed:
            notes.append(f"some shapes that have a legal config are refused, such as {missed[0].case}")
    package = Package(problem, list(services.values()), notes)
    if folders := [flag[2:] for flag in package.flags if flag.startswith("-I")]:
        notes.append(f"building it needs the headers in {', '.join(folders)}")
    for note in notes:
        warnings.warn(note, ExportWarning, stacklevel=2)
    return package


def _around(tuned: Iterable[Example]) -> Iterable[Example]:
    for example in tuned:
        nearby = nearby_examples(example)
        yield from nearby
        # nvcc builds for an old architecture unless it is told otherwise.
        oldest = replace(example.hardware, arch=ARCHITECTURES[0])
        yield from (replace(each, hardware=oldest) for each in (example, *nearby[::4]))


def _without_overlap(example: Example, times_us: dict[Config, float]) -> list[Config]:
    """The configs as they would rank. A search's time may flatter, so none counts as less than one ahead of it."""
    ranked = dict(zip(times_us, accumulate(times_us.values(), max), strict=True))
    return sorted(ranked, key=lambda config: ranked[config] + _OVERLAP_US * _overlaps(example, config))


def _overlaps(example: Example, config: Config) -> int:
    problem = example.form.problem
    if problem.why_illegal(example.bound, config):
        return 0
    return sum(launch.overlap for launch in problem.plan(example.bound, config).launches)


def _require_same_plan(example: Example, tuned: Tuned, config: Config) -> None:
    if example.case.options == tuned.case.options:
        return
    as_tuned = replace(example, case=example.form.problem.case(tuned.case.shape, tuned.case.dtype, tuned.case.options))
    one, other = (Router(False, ()).route(each, config) for each in (example, as_tuned))
    if (one and (one.unit, one.ways)) != (other and (other.unit, other.ways)):
        name = next(name for name, value in tuned.case.options.items() if example.case.options[name] != value)
        raise InputError(f"the results have several values of {name}, which changes the kernel: pick one with --option")


def _condition(router: Router) -> str:
    conditions = ["needs only plain launches"] * router.plain_only
    conditions += ["takes the first case's compiler flags"] * bool(router.like and build_flags(router.like))
    return " and ".join(conditions) or "suits the source as it is now"
