"""An autotuner for CUDA kernels. Names load on first use, so `import explorer` costs next to nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from explorer.acceleration.replacing import accelerate as accelerate
    from explorer.acceleration.tracing import trace as trace
    from explorer.api import sweep as sweep
    from explorer.autotuning.decorator import autotune as autotune
    from explorer.errors import ExplorerError as ExplorerError
    from explorer.errors import InputError as InputError
    from explorer.errors import Unavailable as Unavailable
    from explorer.formats.tasks.harnesses import GpuMode as GpuMode
    from explorer.formats.tasks.harnesses import KernelBench as KernelBench
    from explorer.judging import judge as judge
    from explorer.model.arguments import InPlace as InPlace
    from explorer.model.arguments import Input as Input
    from explorer.model.arguments import Output as Output
    from explorer.model.arguments import Scalar as Scalar
    from explorer.model.case import Case as Case
    from explorer.model.config import Config as Config
    from explorer.model.config import Params as Params
    from explorer.model.plan import Call as Call
    from explorer.model.plan import Launch as Launch
    from explorer.model.plan import Plan as Plan
    from explorer.model.plan import Stream as Stream
    from explorer.model.plan import Struct as Struct
    from explorer.model.plan import Symbol as Symbol
    from explorer.model.plan import TensorMap as TensorMap
    from explorer.model.plan import Workspace as Workspace
    from explorer.model.plan import Zero as Zero
    from explorer.model.plan import ceil_div as ceil_div
    from explorer.model.plan import maximum as maximum
    from explorer.model.plan import minimum as minimum
    from explorer.model.plan import prefer as prefer
    from explorer.model.plan import require as require
    from explorer.model.plan import where as where
    from explorer.model.problem import Family as Family
    from explorer.model.problem import Inputs as Inputs
    from explorer.model.problem import Option as Option
    from explorer.model.problem import Problem as Problem
    from explorer.model.problem import Tolerance as Tolerance
    from explorer.model.variant import Flags as Flags
    from explorer.paths import cache_folder as cache_folder
    from explorer.results.store import load as load
    from explorer.runtime.choice import use as use
    from explorer.runtime.kernel import kernel as kernel
    from explorer.sweeps.checking import check as check

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "acceleration.replacing": ["accelerate"],
    "acceleration.tracing": ["trace"],
    "api": ["sweep"],
    "autotuning.decorator": ["autotune"],
    "judging": ["judge"],
    "formats.tasks.harnesses": ["GpuMode", "KernelBench"],
    "paths": ["cache_folder"],
    "results.store": ["load"],
    "runtime.choice": ["use"],
    "runtime.kernel": ["kernel"],
    "sweeps.checking": ["check"],
    "errors": ["ExplorerError", "InputError", "Unavailable"],
    "model.arguments": ["InPlace", "Input", "Output", "Scalar"],
    "model.case": ["Case"],
    "model.config": ["Config", "Params"],
    "model.plan": [
        "Call",
        "Launch",
        "Plan",
        "Stream",
        "Struct",
        "Symbol",
        "TensorMap",
        "Workspace",
        "Zero",
        "ceil_div",
        "maximum",
        "minimum",
        "prefer",
        "require",
        "where",
    ],
    "model.problem": ["Family", "Inputs", "Option", "Problem", "Tolerance"],
    "model.variant": ["Flags"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


def __dir__() -> list[str]:
    return [*__all__, "ops", "__version__"]


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("explorer.ops")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'explorer' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"explorer.{_MODULE_BY_NAME[name]}"), name)
    return globals()[name]
