"""A call with a new key: which case it is, which configs it may have, and which of them has won before."""

import hashlib
import re
import statistics
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
import triton

from explorer.autotuning.memory import dtype_text, tensors_in
from explorer.autotuning.settings import as_value, by_stored_config
from explorer.backends.cuda import driver
from explorer.backends.triton import internals
from explorer.backends.triton.steps import Kernel
from explorer.errors import InputError
from explorer.model.case import MAX_SIZE, Case
from explorer.model.config import Config, Value
from explorer.model.dtypes import DTYPES
from explorer.model.hardware import EMULATED
from explorer.model.problem import TAKEN_BY_CASE
from explorer.model.syntax import syntax_of
from explorer.results.index import Best
from explorer.results.nearness import shape_distance, sizes_of
from explorer.runtime.choice import own_configs

if TYPE_CHECKING:
    from explorer.autotuning.autotuner import Autotuner

_DIGEST_LENGTH = 20


class TritonCall:
    def __init__(self, tuner: "Autotuner", args: Mapping[str, Any], grid: Any, candidates: list[Any]) -> None:
        """`args` holds the caller's arguments and options by name."""
        self.tuner, self.grid, self.kernel = tuner, grid, Kernel(tuner.fn)
        self.args = {name: args[name] for name in dict.fromkeys([*tuner.arg_names, *args]) if name in args}
        self.tensors = [tensor for _, tensor in tensors_in(self.args)]
        self.device = self._device()
        self.hardware = driver.describe(self.device.index) if self.device.type == "cuda" else EMULATED
        self.configs = by_stored_config(candidates, tuner.configs)
        self.case, self.digest = self._case(), self._digest()

    def stored_winner(self) -> Config | None:
        return next((each.config for each in self._winners() if tuple(each.shape) == self.case.shape), None)

    def untuned(self) -> Config:
        """The winner of the nearest key, which has at least been right there, or else the first config."""
        winners = sorted(self._winners(), key=lambda each: shape_distance(self.case, sizes_of(each, self.case)))
        return winners[0].config if winners else next(iter(self.configs))

    def _winners(self) -> list[Best]:
        """Pruning may depend on an argument that is not in the key, so a winner must be among this call's configs."""
        case = self.case
        same = case.problem, self.digest, self.hardware.name, case.dtype, case.options, case.axes.keys()
        return [
            each
            for each in own_configs()
            if (each.problem, each.source_digest, each.device, each.dtype, each.options, each.axes.keys()) == same
            and each.config in self.configs
        ]

    def _device(self) -> torch.device:
        from explorer.runtime.kernel import is_emulating

        if not self.tensors:
            raise InputError(f"{self.kernel.source.name} gets no tensor, so there is nothing to tune it on")
        device = next((each.device for each in self.tensors if each.is_cuda), self.tensors[0].device)
        if device.type != "cuda" and not (device.type == "cpu" and (internals.is_interpreting() or is_emulating())):
            raise InputError(
                f"{self.kernel.source.name} takes CUDA tensors, and these are on {device}. "
                "With no GPU, TRITON_INTERPRET=1 runs it on CPU tensors"
            )
        return torch.device("cpu") if internals.is_interpreting() else device

    def _case(self) -> Case:
        """The whole numbers of the key are the axes. Its other values, and the dtypes, are options."""
        axes, options = dict[str, int](), dict[str, Value]()
        for name in (name for name in self.tuner.keys if name in self.args):
            given, label = self.args[name], name + "_" * (name in TAKEN_BY_CASE)
            if isinstance(given, torch.Tensor):
                options[f"{name}_shape"] = str(list(given.shape))
            elif type(value := as_value(given)) is int and 0 <= value < MAX_SIZE:
                axes[label] = value
            else:
                options[label] = value
        dtypes = [(name, dtype_text(tensor)) for name, tensor in tensors_in(self.args)]
        main = statistics.mode([dtype for _, dtype in dtypes if dtype in DTYPES] or ["uint8"])
        options |= {f"{name}_dtype": dtype for name, dtype in dtypes if dtype != main}
        axes = axes or {"keys": 0}  # A stored case needs a shape.
        return Case(re.sub(r"\W", "_", self.kernel.source.name, flags=re.ASCII), (*axes.values(),), main, axes, options)

    def _digest(self) -> str:
        tuner, settings = self.tuner, self.tuner.settings
        functions = [settings.reference, *(each for _, each in self.kernel.heuristics)]
        functions += dict.fromkeys(each.pre_hook for each in tuner.configs)
        configs = sorted(each.params_json for each in by_stored_config(tuner.configs, ()))
        parts = self.kernel.source.digest, triton.__version__, configs, list(map(_text, functions))
        checks = settings.tolerance, sorted(settings.unchecked), settings.budget
        return hashlib.sha256(repr((parts, checks)).encode()).hexdigest()[:_DIGEST_LENGTH]


def _text(function: Callable[..., Any] | None) -> str:
    """The values that it closes over do not count, since they may be the tensors of one run."""
    code = getattr(function, "__code__", None)
    return syntax_of(code)[0] if code else getattr(function, "__name__", type(function).__name__)
