"""A KernelBench file (`ModelNew`) or a GPU MODE submission (`custom_kernel`), called on a problem's arguments."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from explorer.backends.pyfile.python_files import MAX_BYTES, beside, bound_names, execute, parse
from explorer.errors import InputError
from explorer.measure.outside import Deferred
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.paths import read_file

_BUILD_SECONDS = 900
_WANTS_FEWER = re.compile(r"too many values to unpack|\btuple\b|Invoked with: \(")
_modules: dict[tuple[Path, bytes], ModuleType] = {}


@dataclass(frozen=True)
class Submission:
    name: str
    path: Path
    content: bytes
    setup_seconds: float = _BUILD_SECONDS
    defers_builds: bool = False  # to the sweep, which runs many at once

    @classmethod
    def read(cls, given: str | os.PathLike[str]) -> "Submission":
        path = Path(given).expanduser()
        content = read_file(path, MAX_BYTES)
        if {"ModelNew", "custom_kernel"}.isdisjoint(bound_names(parse(path, content))):
            raise InputError(f"{path} defines neither ModelNew (KernelBench) nor custom_kernel (GPU MODE)")
        return cls(path.name, path.resolve(), content)

    def bind(self, problem: Problem, case: Case, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        from explorer.backends.pyfile.builds import build_here, cached_load_inline

        operands = [arguments[name] for name in problem.operands if arguments[name] is not None]
        written = [arguments[name] for name in problem.results]
        outputs = [arguments[name] for name in problem.results if name not in problem.operands]
        try:
            with beside(self.path), cached_load_inline(_defer if self.defers_builds else build_here):
                key = (self.path, self.content)
                module = _modules[key] = _modules.get(key) or execute(*key)
                if hasattr(module, "ModelNew"):
                    call = _model_call(module, problem, case, operands, written[0].device)
                    first = call()  # it may build its extension only now
                else:
                    call, first = _kernel_call(module.custom_kernel, operands, outputs)
        except SystemExit as leaving:
            raise InputError(f"{self.name} exits with {leaving.code}") from None
        shape = written[0].shape
        keeps_an_axis = len(written) == 1 and hasattr(first, "squeeze") and first.shape != shape
        if keeps_an_axis and first.squeeze().shape == written[0].squeeze().shape:
            return lambda: call().reshape(shape)
        return call


def read_submissions(paths: Iterable[str | os.PathLike[str]]) -> list[Submission]:
    """Each is named by its file, or by its path where several share a name."""
    given = {Path(path).expanduser().resolve(): path for path in paths}
    found = {os.fspath(path): Submission.read(path) for path in given.values()}
    names = [each.name for each in found.values()]
    return [
        replace(each, name=path) if names.count(each.name) > 1 or "." not in each.name else each
        for path, each in found.items()
    ]


def _defer(folder: Path) -> None:
    raise Deferred(folder)


def _kernel_call(
    kernel: Callable[[Any], Any], operands: list[Any], outputs: list[Any]
) -> tuple[Callable[[], Any], Any]:
    """With its first result. GPU MODE's older tasks give no outputs, and a lone input bare."""
    call = partial(kernel, (*operands, *outputs))
    try:
        return call, call()
    except (ValueError, TypeError, AttributeError) as error:
        if not _WANTS_FEWER.search(str(error)):
            raise
    call = partial(kernel, operands[0] if len(operands) == 1 else tuple(operands))
    return call, call()


def _model_call(
    module: ModuleType, problem: Problem, case: Case, operands: list[Any], device: Any
) -> Callable[[], Any]:
    import torch

    model = module.ModelNew(*_constructor_arguments(module, problem, case))
    if not isinstance(model, torch.nn.Module):
        return partial(model, *operands)
    model.to(device)
    # A problem made from a model lists the weights after the inputs.
    weights = [each for each in model.state_dict().values() if each.is_floating_point()]
    last = operands[len(operands) - len(weights) :]
    shapes_agree = [each.shape for each in weights] == [getattr(each, "shape", None) for each in last]
    if 0 < len(weights) < len(operands) and shapes_agree:
        for weight, given in zip(weights, last, strict=True):
            weight.copy_(given)
        operands = operands[: -len(weights)]
    return partial(model, *operands)


def _constructor_arguments(module: ModuleType, problem: Problem, case: Case) -> list[Any]:
    """From the case where it has them, by name or else in order, and otherwise the file's own."""
    declared = {name: each(case) if callable(each) else each for name, each in problem.model_arguments.items()}
    known = {**case.axes, **case.options, **declared}
    shown = {size for name in problem.operands for size in getattr(problem.arguments[name], "dimensions", ())}
    unseen = [] if problem.fold else [axis for axis in problem.axes if axis not in shown and axis not in declared]
    in_order = [known[name] for name in [*declared, *unseen]]
    own = list(module.get_init_inputs()) if hasattr(module, "get_init_inputs") else []
    parameters = inspect.signature(module.ModelNew).parameters.values()
    named = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    arguments = []
    for index, parameter in enumerate(named):
        spellings = [name for name in (parameter.name, re.sub("^(num|n)_", "", parameter.name)) if name in known]
        needed = parameter.default is parameter.empty
        offers = [known[name] for name in spellings]
        if needed or len(named) == len(in_order):
            offers += in_order[index : index + 1]
        offers += own[index : index + 1] + [parameter.default] * (not needed)
        if not offers:
            raise InputError(f"ModelNew needs {parameter.name}, which neither {problem.name} nor get_init_inputs gives")
        arguments.append(offers[0])
    return arguments
