"""A `@triton.jit` function with a launch plan."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from explorer.backends.triton import internals
from explorer.backends.triton.builds import TritonBuild
from explorer.backends.triton.steps import LAUNCH_OPTIONS, Kernel, TritonLaunch, View
from explorer.errors import InputError
from explorer.model.case import Case
from explorer.model.config import Params, Value, plain
from explorer.model.dtypes import dtype_name
from explorer.model.hardware import Hardware
from explorer.model.plan import MAX_ALIGNMENT, MAX_GRID, Launch, Plan, Pointer, TensorMap, Workspace, require
from explorer.model.user_code import blaming_user_code
from explorer.model.variant import Variant


@dataclass(eq=False)
class TritonVariant(Variant):
    decorated: Any
    plan_function: Callable[[Case, Params], Any]
    _kernels: dict[int, Kernel] = field(default_factory=dict)  # Each is read once for a sweep, and kept by its id.

    @classmethod
    def declared(cls, source: Any, plan: Callable[..., Any], folder: Path, **common: Any) -> "TritonVariant":
        path = Path(inspect.getfile(internals.unwrap(source)[0].fn))
        return cls(path=path, decorated=source, plan_function=plan, **common)

    def plan(self, case: Case, params: Mapping[str, Value]) -> Plan:
        super().plan(case, params)
        with blaming_user_code(f"the plan of variant {self.name}"):
            plan = Plan.of(self.plan_function(case, Params(params)))
        if plan.calls or plan.symbols:
            raise InputError(f"variant {self.name} is a Triton kernel, so its plan can have no Call and no Symbol")
        require(case.device.arch >= 90 or {**params, **plan.constants}.get("num_ctas", 1) == 1, "clusters need sm_90")
        for launch in plan.launches:
            if not all(isinstance(size, int) for size in launch.grid):
                raise InputError(f"variant {self.name} has a grid size that is no integer: divide with // or ceil_div")
            require(all(0 <= n <= most for n, most in zip(launch.grid, MAX_GRID, strict=True)), "the grid is too large")
        return plan

    def lower(self, case: Case, params: Mapping[str, Value], sanitized: bool = False) -> TritonBuild:
        plan = self.plan(case, params)
        values = {**params, **{name: plain(value) for name, value in plan.constants.items()}}
        with blaming_user_code(f"the launch of variant {self.name}"):
            steps: Any = [self._launch(step, values) if isinstance(step, Launch) else step for step in plan.steps]
            return TritonBuild(steps, plan.workspaces, case.device)

    def compiler(self, hardware: Hardware) -> str:
        return TritonBuild.compiler(hardware)

    def dependencies(self) -> list[Any]:
        kernel = self._kernel(None)
        return [kernel.source.digest, kernel.heuristics, self.plan_function]

    def files(self) -> list[Path]:
        return [self.path] if self.path.is_file() else []

    def reload(self, moved: Callable[[Path], Path] = Path) -> None:
        super().reload(moved)
        self._kernels = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kernels": {}}

    def _kernel(self, given: Any) -> Kernel:
        decorated = self.decorated if given is None or isinstance(given, str) else given
        if id(decorated) not in self._kernels:
            self._kernels[id(decorated)] = Kernel(decorated)
        kernel = self._kernels[id(decorated)]
        if isinstance(given, str) and given != kernel.source.name:
            raise InputError(f"variant {self.name} is of {kernel.source.name}, not {given!r}: pass Launch the function")
        return kernel

    def _launch(self, launch: Launch, values: Mapping[str, Any]) -> TritonLaunch:
        """The plan's arguments go in order to the kernel's parameters that get no value by name."""
        kernel = self._kernel(launch.kernel)
        names = list(kernel.function.signature.parameters)
        named = {name: value for name, value in values.items() if name in (*names, *LAUNCH_OPTIONS)}
        open_names = [name for name in names if name not in named and name not in dict(kernel.heuristics)]
        if len(launch.args) > len(names):
            raise InputError(
                f"{kernel.source.name} takes {len(names)} arguments, and the plan passes {len(launch.args)}"
            )
        named |= zip(
            open_names if len(launch.args) <= len(open_names) else names, map(_as_arg, launch.args), strict=False
        )
        named |= {"launch_cooperative_grid": launch.cooperative, "launch_pdl": launch.overlap}
        return kernel.launch(launch.grid, named, _stand_in)


def _as_arg(arg: Any) -> Any:
    if not isinstance(arg, TensorMap):
        return arg
    descriptor = object.__new__(TensorDescriptor)  # Its own checks need a real tensor, and TensorMap has made them.
    descriptor.base = View(arg.tensor.name, arg.dtype, arg.byte_offset)
    descriptor.shape, descriptor.block_shape = arg.sizes, arg.box
    descriptor.strides = [*(stride // arg.itemsize for stride in arg.byte_strides), 1]
    return descriptor


def _stand_in(arg: Any) -> Any:
    if isinstance(arg, Pointer | Workspace):
        return View(arg.name, dtype_name(arg.dtype), alignment=getattr(arg, "alignment", MAX_ALIGNMENT))
    return plain(arg)
