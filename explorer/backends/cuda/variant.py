"""A CUDA source with a launch plan."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from explorer.backends.cuda.builds import CudaBuild, EmulatedBuild
from explorer.backends.cuda.constants import with_constants
from explorer.backends.cuda.host_calls import HostCall
from explorer.backends.cuda.overrides import overridden
from explorer.backends.cuda.sharing import shared_opening
from explorer.backends.cuda.source import Source, shows_host_code
from explorer.backends.cuda.unit import Unit
from explorer.model.case import Case, as_list
from explorer.model.config import Params, Value, as_value
from explorer.model.hardware import DeviceKind, Hardware
from explorer.model.plan import Plan, Step, Struct
from explorer.model.user_code import blaming_user_code
from explorer.model.variant import Flags, Variant

PlanFunction = Callable[[Case, Params], Plan | Step | Sequence[Step]]
_BUILDS = {DeviceKind.GPU: CudaBuild, DeviceKind.EMULATOR: EmulatedBuild}
_FORGOTTEN_FIELDS = 8  # A struct is opened even if the plan leaves out this many of its fields.


@dataclass(eq=False)
class CudaVariant(Variant):
    plan_function: PlanFunction
    flags: Sequence[str]
    include_dirs: Sequence[Path]
    override: bool = False

    @classmethod
    def declared(
        cls, source: Any, plan: PlanFunction, folder: Path, flags: Any = (), include_dirs: Any = (), **common: Any
    ) -> "CudaVariant":
        words = shlex.split(flags) if isinstance(flags, str) else flags
        includes = [folder / each for each in as_list(include_dirs)]
        return cls(path=folder / source, plan_function=plan, flags=words, include_dirs=includes, **common)

    @cached_property
    def source(self) -> Source:
        """It is read once for a sweep, so that an edit cannot mix two versions."""
        tuned = [shlex.split(each) for values in self.params.values() if isinstance(values, Flags) for each in values]
        return Source.read(self.path, self.include_dirs, [*self.flags, *(flag for each in tuned for flag in each)])

    def plan(self, case: Case, params: Mapping[str, Value]) -> Plan:
        super().plan(case, params)
        with blaming_user_code(f"the plan of variant {self.name}"):
            plan = Plan.of(self.plan_function(case, Params(params)))
        for launch in plan.launches:
            launch.require_fits(case.device)
        return plan

    def lower(self, case: Case, params: Mapping[str, Value], sanitized: bool = False) -> CudaBuild:
        plan, source, flags = self.plan(case, params), self.source, list(self.flags)
        constants: dict[str, Value] = {} if source.defines_scalar_t else {"scalar_t": case.dtype}
        for name, value in params.items():
            if isinstance(self.params[name], Flags):
                flags += shlex.split(str(value))
            else:
                constants[name] = value
        constants |= {name: as_value(value) for name, value in plan.constants.items()}
        if self.override:
            source = overridden(source, tuple(constants))
        kernels = tuple(dict.fromkeys(launch.kernel for launch in plan.launches))
        variables = tuple(dict.fromkeys(symbol.name for symbol in plan.symbols))
        calls = tuple(dict.fromkeys(map(HostCall.of, plan.calls)))
        named = (*kernels, *(call.name for call in calls), *variables)
        prelude, text = with_constants(source, constants, named, self._tuned_constants)
        structs = [len(arg.fields) for step in plan.steps for arg in step.args if isinstance(arg, Struct)]
        unit = Unit(
            prelude,
            text,
            kernels,
            tuple(flags),
            (*self.include_dirs, *source.extra_dirs, *source.packages.folders),
            self.arch if self.arch.endswith(("a", "f")) else f"sm_{case.device.arch}",
            source.headers + source.packages.stamps,
            max(structs) + _FORGOTTEN_FIELDS if structs else 0,
            variables,
            calls,
            shared_opening(source, prelude, text) if calls else "",
        )
        return _BUILDS[case.device.kind](unit, plan, sanitized)

    def compiler(self, hardware: Hardware) -> str:
        return _BUILDS[hardware.kind].compiler(shows_host_code(self.source.text))

    def dependencies(self) -> list[Any]:
        headers = [(path.name, digest) for path, digest in self.source.headers + self.source.packages.stamps]
        return [
            self.source.text,
            headers,
            self.plan_function,
            self.arch,
            list(self.flags),
            *["override"] * self.override,
        ]

    def files(self) -> list[Path]:
        return [*self.source.files, *(path for path, _ in self.source.headers)]

    def reload(self, moved: Callable[[Path], Path] = Path) -> None:
        super().reload(moved)
        self.include_dirs = list(map(moved, self.include_dirs))
        vars(self).pop("source", None)

    @cached_property
    def _tuned_constants(self) -> frozenset[tuple[str, bool]]:
        """Each parameter that is no flag, with whether the plan's own code reads it."""
        code = getattr(self.plan_function, "__code__", None)
        read = (*code.co_names, *code.co_consts) if code else ()
        return frozenset((name, name in read) for name, values in self.params.items() if not isinstance(values, Flags))
