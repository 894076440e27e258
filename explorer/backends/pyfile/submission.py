"""A KernelBench file (`ModelNew`) or a GPU MODE submission (`custom_kernel`), called on a problem's arguments."""

import inspect
import os
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from explorer.backends.pyfile.compiling import BUILD_SECONDS
from explorer.backends.pyfile.extensions import cached_load_inline, load_extension, take_cuda_error
from explorer.backends.pyfile.python_files import beside, bound_names, execute, neighbours, parse, parse_file
from explorer.backends.pyfile.settings import TorchSettings, settings_of_loaded_files
from explorer.build.interface import Arguments, Artifact, Build, Program
from explorer.errors import InputError
from explorer.model.case import Case
from explorer.model.hardware import EMULATED
from explorer.model.problem import Problem
from explorer.model.trial import Status, TrialFailure
from explorer.model.user_code import failing_the_trial
from explorer.paths import read_file

EAGER = "eager PyTorch"  # A contest scores the speed-up over this rival.
_ENTRY_POINTS = {"ModelNew", "custom_kernel"}
_UNTOUCHED = TorchSettings()
_WANTS_FEWER = re.compile(r"too many values to unpack|\btuple\b|Invoked with: \(")
_modules: dict[tuple[object, ...], tuple[ModuleType, TorchSettings]] = {}


@dataclass(frozen=True)
class Submission(Build):
    """A file as it stands. Its extensions are built when it first runs."""

    name: str
    path: Path
    content: bytes
    task_home: Path | None = field(default=None, kw_only=True)  # It is a GPU MODE task that the file is not in.

    runs_host_code = True
    setup_s = float(BUILD_SECONDS)

    @classmethod
    def read(cls, given: str | os.PathLike[str]) -> "Submission":
        path = Path(given).expanduser()
        content = read_file(path)
        if _ENTRY_POINTS.isdisjoint(bound_names(parse(path, content))):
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
        self._call: Callable[[Arguments], Any] | None = None
        self._settings: TorchSettings | None = None  # They are as the file left them after its first call.
        self._copied: dict[str, Any] = {}
        self._is_in_harness = False
        self.weights = self._copied.keys()

    def run(self, arguments: Arguments, stream: int = 0) -> Any:
        written = arguments[self._results[0]]
        try:
            with failing_the_trial(self._file.name):
                returned = self._call_with_settings(arguments)
        finally:
            error = take_cuda_error() if written.is_cuda else None
        if error:
            raise TrialFailure(Status.LAUNCH_ERROR, f"a launch or another CUDA call failed unchecked: {error}")
        if self._is_in_harness:
            if returned is None:
                raise TrialFailure(Status.WRONG, "it returns None, and the harness checks what is returned")
            return returned
        keeps_an_axis = len(self._results) == 1 and hasattr(returned, "squeeze") and returned.shape != written.shape
        if keeps_an_axis and returned.squeeze().shape == written.squeeze().shape:
            return returned.reshape(written.shape)
        return returned

    def close(self) -> None:
        if self._settings:
            settings_of_loaded_files.remove(self._settings)
        self._settings = None

    def _call_with_settings(self, arguments: Arguments) -> Any:
        if self._call and self._settings and all(arguments[name] is each for name, each in self._copied.items()):
            with nullcontext() if self._settings == _UNTOUCHED else self._settings.applied():
                return self._call(arguments)
        return self._first_call(arguments)

    def _first_call(self, arguments: Arguments) -> Any:
        """A file may build its extensions, and change torch's settings, at any point up to the end of this call."""
        file, harness = self._file, self._problem.harness
        sources = [each.read_bytes() for each in neighbours(file.path, file.content)]
        key: tuple[object, ...] = (file.path, file.content, *sources)
        if supplied := harness.supplied(self._case) if harness else {}:  # The module may hold on to those names.
            key += (harness.task.__code__, self._case.shape)
        module, settings = _modules.get(key, (None, _UNTOUCHED))
        with (
            beside(file.path, file.task_home),
            cached_load_inline(self._get_extension, self._case.bound.get("device", EMULATED)),
            settings.applied(),
        ):
            module = module or execute(file.path, file.content, supplied)
            try:
                returned = self._call_entry_point(module, arguments)
            finally:
                _modules[key] = module, TorchSettings.current()
        self.close()
        self._settings = _modules[key][1]
        settings_of_loaded_files.append(self._settings)
        return returned

    def _call_entry_point(self, module: ModuleType, arguments: Arguments) -> Any:
        operands = {name: arguments[name] for name in self._operands if arguments[name] is not None}
        if (harness := self._problem.harness) and hasattr(module, harness.entry_point):
            self._is_in_harness = True
            call = harness.caller(getattr(module, harness.entry_point), self._case, operands)
        elif hasattr(module, "ModelNew"):
            call = self._model_call(module, operands, arguments[self._results[0]].device)
        else:
            kernel = module.custom_kernel
            self._call = lambda given: kernel((*self._inputs(given), *(given[name] for name in self._outputs)))
            try:
                return self._call(arguments)
            except (ValueError, TypeError, AttributeError) as error:
                if not _WANTS_FEWER.search(str(error)):
                    raise

            def call(given: Arguments) -> Any:
                """GPU MODE's older tasks give no outputs, and a lone input bare."""
                inputs = self._inputs(given)
                return kernel(inputs[0] if len(inputs) == 1 else inputs)

        self._call = call
        return call(arguments)

    def _inputs(self, arguments: Arguments) -> tuple[Any, ...]:
        given = (arguments[name] for name in self._operands if name not in self._copied)
        return tuple(each for each in given if each is not None)

    def _model_call(self, module: ModuleType, operands: dict[str, Any], device: Any) -> Callable[[Arguments], Any]:
        """A problem with no harness has no seed for weights, so they are copied from the operands that come last."""
        import torch

        model = module.ModelNew(*_constructor_arguments(module, self._problem, self._case))
        self._copied.clear()
        if isinstance(model, torch.nn.Module):
            model.to(device)
            weights = [each for each in model.state_dict().values() if each.is_floating_point()]
            last = dict(list(operands.items())[len(operands) - len(weights) :])
            shapes_agree = [each.shape for each in weights] == [getattr(each, "shape", None) for each in last.values()]
            if 0 < len(weights) < len(operands) and shapes_agree:
                for weight, given in zip(weights, last.values(), strict=True):
                    weight.copy_(given)
                self._copied |= last
        return lambda given: model(*self._inputs(given))


def is_submission(path: Path) -> bool:
    is_python = path.suffix == ".py" and path.expanduser().is_file()
    return is_python and not _ENTRY_POINTS.isdisjoint(bound_names(parse_file(path.expanduser())))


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
