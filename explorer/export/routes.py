"""A route is one config, compiled for one set of constants, with its plan traced for every call that it can serve."""

import struct
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from explorer.backends.cuda.binary import Binary, Kind, Parameter
from explorer.backends.cuda.nvrtc import Nvrtc
from explorer.backends.cuda.packing import PackedArguments
from explorer.backends.cuda.unit import Unit, make_unit
from explorer.build.cache import build_here
from explorer.errors import InputError
from explorer.export.expressions import Expression, Term, variable
from explorer.export.forms import Example
from explorer.export.tracing import Path, explore, follow_example, term_of
from explorer.model.config import Config
from explorer.model.plan import Illegal, Launch, Number, Plan, Pointer, Struct, Workspace, Zero, require
from explorer.model.problem import Problem
from explorer.model.source import IDENTIFIER

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
LONG = 1 << 63


class Address(NamedTuple):
    name: str
    is_workspace: bool


class Fields(NamedTuple):
    layout: str
    values: tuple[Any, ...]


class Fill(NamedTuple):
    target: Address
    nbytes: Term


class Run(NamedTuple):
    kernel: str
    grid: tuple[Term, ...]
    block: tuple[Term, ...]
    shared: Term
    cluster: tuple[Term, ...]
    cooperative: bool
    overlap: bool
    args: tuple[Any, ...]  # terms, addresses, fields, scalars and None


class Space(NamedTuple):
    name: str
    nbytes: Term
    zeroed: bool


class Steps(NamedTuple):
    workspaces: tuple[Space, ...]
    steps: tuple[Run | Fill, ...]


@dataclass(frozen=True, eq=False)
class Route:
    config: Config
    unit: Unit
    lowest_arch: int
    ways: dict[Steps, Term]  # each with the condition under which it is the plan
    names: dict[Expression, str]

    def serves(self, example: Example) -> bool:
        return example.hardware.arch >= self.lowest_arch and any(map(example.values, self.ways.values()))


def specialisation(problem: Problem, config: Config, plan: Plan) -> tuple[Any, ...]:
    """Calls that agree on this can share compiled code."""
    kernels = [launch.kernel for launch in plan.launches]
    return frozenset(kernels), tuple(_compiled_constants(problem, config, plan, kernels).items())


def is_plain(plan: Plan) -> bool:
    """A launch that may overlap the one before it is also right when it does not."""
    return not any(each.cooperative for each in plan.launches)


def unit_of(example: Example, config: Config) -> Unit:
    problem = example.form.problem
    return make_unit(problem.variants[config.variant], example.bound, config, problem.plan(example.bound, config))


def trace_route(example: Example, config: Config, plain_only: bool = False) -> Route:
    """Raises Illegal if the config cannot serve the example, and TrialFailure if it does not compile."""
    plan, unit = example.form.problem.plan(example.bound, config), unit_of(example, config)
    binary = build_here(Nvrtc(), unit)
    for launch in plan.launches:
        PackedArguments(launch, binary.kernels[launch.kernel])
    trace = partial(_trace, example, config, plan, binary, plain_only)
    _, names = follow_example(trace, example.values)
    ways = explore(trace, example.values, f"the plan of variant {config.variant}")
    route = Route(config, unit, _lowest_arch(example, config), ways, names)
    if not route.serves(example):
        raise InputError(f"the plan of variant {config.variant} cannot be exported: it does not repeat itself")
    return route


def _compiled_constants(problem: Problem, config: Config, plan: Plan, kernels: list[str]) -> dict[str, Any]:
    in_source, in_names = problem.variants[config.variant].source.names, IDENTIFIER.findall(" ".join(kernels))
    return {name: value for name, value in plan.constants.items() if name in in_source or name in in_names}


def _lowest_arch(example: Example, config: Config) -> int:
    """Below it, the source may hold instructions that do not assemble."""
    for arch in ARCHITECTURES:
        older = replace(example, hardware=replace(example.hardware, arch=arch))
        if arch < example.hardware.arch and example.form.problem.why_illegal(older.bound, config) is None:
            return arch
    return example.hardware.arch


def _trace(example: Example, config: Config, compiled: Plan, binary: Binary, plain_only: bool, path: Path) -> Steps:
    form, kernels = example.form, list(binary.kernels)
    case = form.traced_case(path, example)
    plan = form.problem.plan(case, config)
    wanted, constants = (_compiled_constants(form.problem, config, each, kernels) for each in (compiled, plan))
    require(constants.keys() == wanted.keys(), "it was compiled for other constants")
    for name, value in constants.items():
        path.assume((path.pin(value) if isinstance(value, str) else value) == wanted[name])
    require(not plain_only or is_plain(plan), "it needs more than plain launches")

    def argument(value: Any, parameter: Parameter) -> Any:
        if isinstance(value, Struct):
            return Fields(value.layout, tuple(map(argument, value.fields, map(_field_type, value.layout))))
        if value is None or isinstance(value, Pointer | Workspace):
            return value and _address(value)
        if isinstance(value, Number):
            name = form.arguments[value.name]
            _assume_fits(path, path.wrap(variable(name, -LONG, LONG - 1)), parameter)
            return Number(name)
        _assume_fits(path, value, parameter)
        return term_of(value)

    def run(launch: Launch) -> Run:
        kernel = path.pin(launch.kernel)
        require(kernel in kernels, "it was compiled for other kernels")
        path.assume(launch.shared + binary.static_shared_bytes <= case.device.shared_per_block)
        grid, block, cluster = (tuple(map(term_of, each)) for each in (launch.grid, launch.block, launch.cluster))
        args = tuple(argument(*each) for each in zip(launch.args, binary.kernels[kernel].parameters, strict=True))
        flags = bool(launch.cooperative), not plain_only and bool(launch.overlap)
        return Run(kernel, grid, block, term_of(launch.shared), cluster, *flags, args)

    steps = [
        Fill(_address(step.target), term_of(step.target.nbytes)) if isinstance(step, Zero) else run(step)
        for step in plan.steps
    ]
    return Steps(tuple(Space(each.name, term_of(each.nbytes), each.zeroed) for each in plan.workspaces), tuple(steps))


def _address(target: Pointer | Workspace) -> Address:
    return Address(target.name, isinstance(target, Workspace))


def _field_type(code: str) -> Parameter:
    kind = Kind.SIGNED if code in "bhilqn" else Kind.UNSIGNED if code in "BHILQN" else Kind.FLOAT
    return Parameter(kind, struct.calcsize(code), struct.calcsize(code))


def _assume_fits(path: Path, value: Any, parameter: Parameter) -> None:
    """A sweep refuses a number that the kernel's type cannot hold, where C++ would cut it short."""
    if parameter.kind in (Kind.SIGNED, Kind.UNSIGNED):
        if isinstance(value, float):
            raise Illegal("the kernel takes a whole number")
        count = 1 << 8 * parameter.size
        lowest = -count // 2 if parameter.kind == Kind.SIGNED else 0
        if lowest > -LONG:
            path.assume(value >= lowest)
        if lowest + count < LONG:
            path.assume(value < lowest + count)
