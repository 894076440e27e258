"""One templated CUDA design for a problem."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from explorer.errors import InputError, match_name
from explorer.model.case import Case
from explorer.model.config import Config, Params, Value
from explorer.model.plan import Illegal, Launch, Plan, Pointer, Zero, require
from explorer.model.source import IDENTIFIER, Source
from explorer.model.user_code import blaming_user_code

PlanFunction = Callable[[Case, Params], Plan | Launch | Sequence[Launch | Zero]]
Default = Mapping[str, Value] | Callable[[Case], Mapping[str, Value]]


class Flags(tuple[str, ...]):
    """A parameter whose values are compiler flags, as in `Flags(["", "--use_fast_math"])`."""


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    path: Path
    params: Mapping[str, Sequence[Value]]
    plan_function: PlanFunction
    default: Default
    arch: str
    alignment: int
    flags: Sequence[str]
    include_dirs: Sequence[Path]

    def __post_init__(self) -> None:
        if not re.fullmatch(r"sm_\d+a?", self.arch):
            raise InputError(f"variant {self.name}: arch is {self.arch!r}, not a name like sm_75 or sm_90a")
        for name, values in self.params.items():
            if not IDENTIFIER.fullmatch(name):
                raise InputError(f"variant {self.name}: the parameter name {name!r} is not a C identifier")
            if not values or not all(isinstance(value, Value) for value in values):
                raise InputError(f"variant {self.name}: {name} needs a list of numbers, booleans or type names")

    @cached_property
    def source(self) -> Source:
        """Read once, so that an edit during a sweep cannot mix two versions."""
        source = Source.read(self.path)
        for name in source.names.intersection(self.params):
            if line := source.line_that_fixes(name):
                raise InputError(f"{self.path}: `{line}` hides the parameter {name} from every config: remove it")
        return source

    @property
    def min_arch(self) -> int:
        return int(self.arch.removeprefix("sm_").removesuffix("a"))

    def default_config(self, case: Case) -> Config:
        """The first value of each parameter, unless `default` says otherwise. It may be illegal for this case."""
        with blaming_user_code(f"the default of variant {self.name}"):
            chosen = self.default(case) if callable(self.default) else self.default
        firsts = {name: values[0] for name, values in self.params.items()}
        return Config(self.name, firsts | {match_name("parameter", name, firsts): chosen[name] for name in chosen})

    def plan(self, case: Case, params: Mapping[str, Value]) -> Plan:
        """The launches for a bound case. Raises Illegal, with the reason, for a config that cannot serve it."""
        require(params.keys() == self.params.keys(), "the variant has other parameters")
        device = case.device
        runs_here = device.arch == self.min_arch if self.arch.endswith("a") else device.arch >= self.min_arch
        require(runs_here, f"needs {self.arch}")
        for argument in case.bound.values():
            if isinstance(argument, Pointer) and argument.alignment < self.alignment:
                raise Illegal(f"{argument.name} must start at a multiple of {self.alignment} bytes")
        with blaming_user_code(f"the plan of variant {self.name}"):
            plan = as_plan(self.plan_function(case, Params(params)))
        for launch in plan.launches:
            launch.require_fits(device)
        return plan


def as_plan(returned: Any) -> Plan:
    plan = returned if isinstance(returned, Plan) else Plan(returned if isinstance(returned, Sequence) else [returned])
    if not all(isinstance(step, Launch | Zero) for step in plan.steps):
        raise TypeError(f"it must return a Launch, a list of steps or a Plan, not {returned!r}")
    return plan


def distinct_values(values: Iterable[Value] | Value) -> Sequence[Value]:
    if isinstance(values, Value):
        return (values,)
    kind: Any = Flags if isinstance(values, Flags) else tuple
    return kind(dict.fromkeys(values))
