"""A route is one config, built for one set of constants, with its plan traced for every call that it can serve."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from explorer.backends.cuda.packing import PackedArguments
from explorer.backends.cuda.source import IDENTIFIER
from explorer.backends.cuda.unit import Binary, Unit
from explorer.backends.cuda.variant import CudaVariant
from explorer.build.cache import compiled
from explorer.codegen.signatures import SampleCall, size_variable
from explorer.codegen.sources import file_flags
from explorer.codegen.steps import step_lines
from explorer.codegen.symbols import ExecutionPath
from explorer.codegen.tracing import Nested, Trace, explore
from explorer.errors import InputError
from explorer.model.config import Config, Value
from explorer.model.plan import Call, Plan, Symbol, ignoring_preferences, require
from explorer.model.problem import Problem
from explorer.model.trial import TrialFailure

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)


@dataclass(frozen=True, eq=False)
class Route:
    config: Config
    unit: Unit
    plan: Plan  # This is the plan of the call that it was built for.
    lowest_arch: int  # An older architecture may lack some of the source's instructions.
    trace: Trace  # Its results are lines of C++.

    def serves(self, sample: SampleCall) -> bool:
        return sample.hardware.arch >= self.lowest_arch and not any(map(sample.value, self.trace.refusals.values()))

    def slowdown(self, sample: SampleCall) -> float:
        """The plan's own estimate, for a call that the route serves."""
        return math.prod(sample.value(factor) for unmet, factor in self.trace.slowdowns.values() if sample.value(unmet))


@dataclass
class Router:
    """Makes the routes of one file."""

    problem: Problem
    plain_only: bool = False  # If it is set, every launch must be a `<<<>>>` on the default stream.
    is_trusted: Callable[[Config], bool] = lambda config: True  # An untrusted config serves only its swept shapes.
    flags: list[str] | None = None  # The first route sets them, since one compiler command builds the whole file.
    _made: dict[Hashable, Route] = field(default_factory=dict)

    @cached_property
    def _variants(self) -> dict[str, CudaVariant]:
        """Only a CUDA source with a launch plan can be printed as C++."""
        return {name: each for name, each in self.problem.variants.items() if isinstance(each, CudaVariant)}

    def needs(self, sample: SampleCall, config: Config) -> tuple[Hashable, float] | None:
        """What the config must be built for to serve the call, and its slowdown there. None if it is illegal."""
        if config.variant not in self._variants:
            return None
        try:
            with ignoring_preferences() as preferences:
                plan = self.problem.plan(sample.bound, config)
        except InputError:
            return None
        if plan.calls or plan.symbols:
            return None
        if self.plain_only and any(launch.cooperative for launch in plan.launches):
            return None
        kernels = frozenset(launch.kernel for launch in plan.launches)
        build = sample.signature, config, kernels, tuple(self._constants(config, plan, " ".join(kernels)).items())
        return build, math.prod(factor for is_met, _, factor in preferences if not is_met)

    def route(self, sample: SampleCall, config: Config) -> Route | None:
        """Returns None if the config cannot serve the call, does not compile, or needs other flags than the file's."""
        if not (needs := self.needs(sample, config)):
            return None
        if (known := self._made.get(needs[0])) and known.serves(sample):
            return known
        with ignoring_preferences():
            build = self._variants[config.variant].lower(sample.bound, config.params)
        plan, flags = build.plan, file_flags(build.unit, self._variants[config.variant].source)
        if self.flags not in (None, flags):
            return None
        try:
            binary = compiled(build)
            for launch in plan.launches:
                PackedArguments(launch, binary.kernels[launch.kernel])
        except TrialFailure:
            return None
        if binary.has_host_code:
            return None
        trace = explore(partial(self._trace, sample, config, plan, binary), sample.value)
        route = Route(config, build.unit, plan, self._lowest_arch(sample, config), trace)
        if not route.serves(sample):
            reason = next(reason for reason, condition in trace.refusals.items() if sample.value(condition))
            raise InputError(f"variant {config.variant} cannot be exported for {sample.case}: {reason}")
        self.flags, self._made[needs[0]] = flags, route
        return route

    def require_exportable(self, sample: SampleCall, config: Config) -> None:
        """Refuses a winner that no file can hold, since a slower config must not quietly take its place."""
        if config.variant not in self._variants or self.problem.why_illegal(sample.bound, config):
            return
        build = self._variants[config.variant].lower(sample.bound, config.params)
        steps = (step for step in build.plan.steps if isinstance(step, Call | Symbol))
        held = [f'the step {type(step).__name__}("{step.name}")' for step in steps]
        with suppress(TrialFailure):
            held = held or ["a source with host code"] * compiled(build).has_host_code
        if held:
            raise InputError(
                f"an export cannot hold {held[0]}, which variant {config.variant} needs for {sample.case}: "
                "export its config as JSON, or call it with explorer.kernel"
            )

    def _trace(self, sample: SampleCall, config: Config, built: Plan, binary: Binary, path: ExecutionPath) -> Nested:
        if not self.is_trusted(config):
            for name, size in sample.sizes.items():
                path.assume(path.wrap(size_variable(name)) == size, "this config is known to be right at one shape")
        case = sample.signature.traced_case(path, sample)
        plan = self.problem.plan(case, config)
        wanted, constants = (self._constants(config, each, " ".join(binary.kernels)) for each in (built, plan))
        require(constants.keys() == wanted.keys(), "it was built for other constants")
        for name, value in constants.items():
            is_same = (path.pin(value) if isinstance(value, str) else value) == wanted[name]
            path.assume(is_same, f"it was built for {name} = {wanted[name]}")
        for launch in plan.launches:
            shared = launch.shared + binary.static_shared_bytes
            path.assume(shared <= case.device.shared_per_block, "the block needs too much shared memory")
        return tuple(step_lines(path, sample.signature, plan, binary, self.plain_only))

    def _constants(self, config: Config, plan: Plan, kernels: str) -> dict[str, Value]:
        """The plan's constants that the source or a kernel's name mentions."""
        in_source, in_kernels = self._variants[config.variant].source.names, IDENTIFIER.findall(kernels)
        return {name: value for name, value in plan.constants.items() if name in in_source or name in in_kernels}

    def _lowest_arch(self, sample: SampleCall, config: Config) -> int:
        older = (replace(sample.hardware, arch=arch) for arch in ARCHITECTURES if arch < sample.hardware.arch)
        legal = (each.arch for each in older if self.needs(replace(sample, hardware=each), config))
        return next(legal, sample.hardware.arch)
