"""A KernelBench file (`ModelNew`) or a GPU MODE submission (`custom_kernel`), called on a problem's arguments."""

import inspect
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from explorer.backends.pyfile.extensions import BUILD_SECONDS, cached_load_inline, load_extension
from explorer.backends.pyfile.python_files import beside, bound_names, execute, parse
from explorer.build.interface import Arguments, Artifact, Build, Program
from explorer.errors import InputError
from explorer.model.case import Case
from explorer.model.problem import Problem
from explorer.model.user_code import failing_the_trial
from explorer.paths import read_file

_WANTS_FEWER = re.compile(r"too many values to unpack|\btuple\b|Invoked with: \(")
_modules: dict[tuple[Path, bytes], ModuleType] = {}


@dataclass(frozen=True)
class Submission(Build):
    """A file as it stands. Its extensions are built when it first runs."""

    name: str
    path: Path
    content: bytes

    runs_host_code = True
    setup_s = float(BUILD_SECONDS)

    @classmethod
    def read(cls, given: str | os.PathLike[str]) -> "Submission":
        path = Path(given).expanduser()
        content = read_file(path)
        if {"ModelNew", "custom_kernel"}.isdisjoint(bound_names(parse(path, content))):
            raise InputError(f"{path} defines neither ModelNew (KernelBench) nor custom_kernel (GPU MODE)")
        return cls(path.name, path.resolve(), content)

    def load(self, artifact: Artifact, problem: Problem, case: Case) -> "FileProgram":
        return FileProgram(self, problem, case)


class FileProgram(Program):
    def __init__(
        self, file: Submission, problem: Problem, case: Case, get_extension: Callable[..., Any] = load_extension
    ) -> None:
        self._file, self._problem, self._case, self._get_extension = file, problem, case, get_extension
        self._operands, self._results = problem.operands, problem.results
        self._outputs = [name for name in problem.results if name not in problem.operands]
        self._call: Callable[[list[Any], list[Any]], Any] | None = None
        self._copied: dict[str, Any] = {}
        self.weights = self._copied.keys()

    def run(self, arguments: Arguments, stream: int = 0) -> Any:
        operands = {name: arguments[name] for name in self._operands if arguments[name] is not None}
        outputs, written = [arguments[name] for name in self._outputs], arguments[self._results[0]]
        with failing_the_trial(self._file.name):
            if self._call and all(arguments[name] is tensor for name, tensor in self._copied.items()):
                returned = self._call(list(operands.values()), outputs)
            else:
                returned = self._first_call(operands, outputs, written.device)
        keeps_an_axis = len(self._results) == 1 and hasattr(returned, "squeeze") and returned.shape != written.shape
        if keeps_an_axis and returned.squeeze().shape == written.squeeze().shape:
            return returned.reshape(written.shape)
        return returned

    def _first_call(self, operands: dict[str, Any], outputs: list[Any], device: Any) -> Any:
        """A file may build its extensions at any point up to the end of this call."""
        key = (self._file.path, self._file.content)
        with beside(self._file.path), cached_load_inline(self._get_extension):
            module = _modules[key] = _modules.get(key) or execute(*key)
            if hasattr(module, "ModelNew"):
                self._call = self._model_call(module, operands, device)
                return self._call(list(operands.values()), outputs)
            kernel = module.custom_kernel
            self._call = lambda inputs, outputs: kernel((*inputs, *outputs))
            try:
                return self._call(list(operands.values()), outputs)
            except (ValueError, TypeError, AttributeError) as error:
                if not _WANTS_FEWER.search(str(error)):
                    raise
            # GPU MODE's older tasks give no outputs, and a lone input bare.
            self._call = lambda inputs, _: kernel(inputs[0] if len(inputs) == 1 else tuple(inputs))
            return self._call(list(operands.values()), outputs)

    def _model_call(self, module: ModuleType, operands: dict[str, Any], device: Any) -> Callable[..., Any]:
        import torch

        model = module.ModelNew(*_constructor_arguments(module, self._problem, self._case))
        self._copied.clear()
        if isinstance(model, torch.nn.Module):
            model.to(device)
            # A problem made from a model lists the weights after the inputs.
            weights = [each for each in model.state_dict().values() if each.is_floating_point()]
            last = dict(list(operands.items())[len(operands) - len(weights) :])
            shapes_agree = [each.shape for each in weights] == [getattr(each, "shape", None) for each in last.values()]
            if 0 < len(weights) < len(operands) and shapes_agree:
                for weight, given in zip(weights, last.values(), strict=True):
                    weight.copy_(given)
                self._copied |= last
        count = len(operands) - len(self._copied)
        return lambda inputs, _: model(*inputs[:count])


def read_submissions(paths: Iterable[str | os.PathLike[str]]) -> dict[str, Submission]:
    """Reads the files, and names each by its file name, or by its path where several share a name."""
    given = {Path(path).expanduser().resolve(): path for path in paths}
    found = {os.fspath(path): Submission.read(path) for path in given.values()}
    names = [each.name for each in found.values()]
    named = (
        replace(each, name=path) if names.count(each.name) > 1 or "." not in each.name else each
        for path, each in found.items()
    )
    return {each.name: each for each in named}


def _constructor_arguments(module: ModuleType, problem: Problem, case: Case) -> list[Any]:
    """Takes them from the case where it has them, by name or else in order, and otherwise from the file."""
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
