"""The rules of KernelBench and GPU MODE: how each makes its inputs, calls a solution and judges what that returns.
A problem that is made from a task holds one of these, and its `inputs`, `reference` and `check` are their methods."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal

import torch

from explorer.backends.pyfile.settings import TorchSettings, settings_of_loaded_files
from explorer.formats.tasks.nesting import cloned, listed, tensors_in, with_tensors
from explorer.measure.worker.comparison import Expected
from explorer.model.case import Case, Shape
from explorer.model.problem import Tolerance
from explorer.torch_internals import poisoned_allocations

Tensors = Mapping[str, Any]

_WEIGHT_SEED = 42
_TOLERANCE = Tolerance(1e-4, 1e-4)
_MODELS_KEPT = 7  # A final has four finalists, the default, the reference and a rival.
_GROSS_ERROR = 0.1
_models: dict[tuple[object, ...], Any] = {}  # The one that was used last is at the end.


@dataclass(eq=False)
class KernelBench:
    task: Callable[[Case], Any]  # It gives the reference file's names, at the case's sizes.
    weights: Mapping[str, str] = field(default_factory=dict)  # Each operand that is a weight has its key in the model.

    entry_point = "ModelNew"

    def __post_init__(self) -> None:
        self._compiled: dict[Shape, Any] = {}

    def inputs(self, case: Case) -> list[Any]:
        made = list(self.task(case).get_inputs())
        state = self._model(case, torch.get_default_device()).state_dict() if self.weights else {}
        return made + [state[key] for key in self.weights.values()]

    def reference(self, case: Case, *operands: Any) -> Any:
        if not self.weights:
            return self.eager(case, *operands)
        model = self._model(case, _device_of(operands))
        inputs, weights = operands[: -len(self.weights)], operands[-len(self.weights) :]
        buffers = dict(model.named_buffers())  # They are copied, since a layer may update its running statistics.
        pairs = zip(self.weights.values(), weights, strict=True)
        state = {key: weight.clone() if key in buffers else weight for key, weight in pairs}
        return torch.func.functional_call(model, state, inputs)

    def eager(self, case: Case, *operands: Any) -> Any:
        return self._model(case, _device_of(operands))(*operands[: len(operands) - len(self.weights)])

    def compiled_solution(self, case: Case) -> Any:
        """It is the same object each time, so that its model is kept."""
        return self._compiled.setdefault(case.shape, lambda *given: torch.compile(self.task(case).Model(*given)))

    def supplied(self, case: Case) -> dict[str, Any]:
        """The harness runs a solution among the reference's own names."""
        imported = {name: each for name, each in self.task.__globals__.items() if isinstance(each, ModuleType)}
        return imported | {name: each for name, each in vars(self.task(case)).items() if name != "case"}

    def caller(self, solution: Any, case: Case, operands: Tensors) -> Callable[[Tensors], Any]:
        model = self._model(case, _device_of(operands.values()), solution)
        names = [name for name in operands if name not in self.weights]
        return lambda arguments: model(*(arguments[name] for name in names))

    def check(self, case: Case, operands: Tensors, returned: Any, written: Tensors, expected: Tensors) -> str | None:
        results = list(written.values()) if returned is None else listed(returned)

        def rerun(mode: AbstractContextManager[None]) -> Tensors:
            with mode:
                return dict(zip(expected, listed(self.reference(case, *operands.values())), strict=True))

        if not (fault := _mismatch(results, expected)):
            return self._hidden_error(case, operands, results, expected)
        for settings in dict.fromkeys(settings_of_loaded_files):
            # A file is checked with poisoned allocations, and cuDNN then picks from fewer algorithms.
            with poisoned_allocations():
                if not _mismatch(results, rerun(settings.applied())):
                    return None
        if any(each.isnan().any() for each in expected.values()):
            return "the reference gives NaN, so KernelBench refuses every solution"
        if _mismatch(list(rerun(TorchSettings().applied()).values()), expected):
            cause = "as one with dropout does in training mode, so KernelBench refuses every solution"
            return f"{fault}. The reference differs from itself, {cause}"
        if not _mismatch(results, rerun(TorchSettings(cudnn_tf32=False).applied())):
            return f"{fault}. It would be right if the reference ran without cuDNN's TF32, which KernelBench leaves on"
        return fault

    def _hidden_error(self, case: Case, operands: Tensors, results: list[Any], expected: Tensors) -> str | None:
        """Where every result is tiny, the harness passes even zeros. Tiny results may also be mere rounding noise,
        which the reference shows by giving others in float64."""
        for index, (got, (name, wanted)) in enumerate(zip(results, expected.items(), strict=True)):
            if wanted.is_floating_point() and (error := _relative_error(got, wanted)) > _GROSS_ERROR:
                with suppress(RuntimeError):
                    model = self._build(case, wanted.device).double()
                    given = {self.weights.get(key, key): _in_float64(each) for key, each in operands.items()}
                    weights = {key: given.pop(key) for key in self.weights.values()}
                    precise = listed(torch.func.functional_call(model, weights, tuple(given.values())))[index]
                    if _relative_error(precise.to(wanted.dtype), wanted) < _GROSS_ERROR**2:
                        return f"{name} is off by {error:.0%}. KernelBench would pass that, as the results are so small"
        return None

    def _model(self, case: Case, device: torch.device, solution: Any = None) -> Any:
        """Models are kept, since their weights are drawn on the CPU, which is slow."""
        key = (self, case.shape, device, solution)
        if any(other[0] is not self for other in _models):  # The worker has gone on to this problem.
            _models.clear()
        _models[key] = _models.pop(key) if key in _models else self._build(case, device, solution)
        if len(_models) > _MODELS_KEPT:
            del _models[next(iter(_models))]
        return _models[key]

    def _build(self, case: Case, device: torch.device, solution: Any = None) -> Any:
        """Equal seeds give equal weights. The model stays in training mode, as it does in the harness."""
        task = self.task(case)
        with torch.device(device if device.type == "meta" else "cpu"):
            torch.manual_seed(_WEIGHT_SEED)
            arguments = [each.to(device) if torch.is_tensor(each) else each for each in task.get_init_inputs()]
            torch.manual_seed(_WEIGHT_SEED)
            model = (solution or task.Model)(*arguments)
        return model.to(device) if isinstance(model, torch.nn.Module) else model


@dataclass(eq=False)
class GpuMode:
    generate: Callable[[Case], Any]
    ref_kernel: Callable[[Any], Any]
    check_implementation: Callable[[Any, Any], Any]
    form: Literal["tuple", "tensor", "nested"]
    items: Sequence[str]  # These arguments make up the data, in order.
    outputs: Sequence[str]  # These items are there only to be written.
    results: Sequence[str]  # `ref_kernel` returns these, in order.
    tests: Sequence[Mapping[str, Any]]  # Each has a value for every axis and option.
    benchmarks: Sequence[Mapping[str, Any]]
    names_a_device: bool = False  # `ref_kernel` then asks torch for the default one.

    entry_point = "custom_kernel"

    def __post_init__(self) -> None:
        self._layouts: dict[str, Any] = {}
        self._measured: dict[str, dict[str, torch.Tensor]] = {}

    def inputs(self, case: Case) -> dict[str, Any]:
        data = self.generate(case)
        self._layouts[str(case)] = _without_memory(data) if self.form == "nested" else None
        return {name: item for name, item in self._items(data).items() if name not in self.outputs}

    def reference(self, case: Case, *items: Any) -> dict[str, Any]:
        given = dict(zip(self.items, items, strict=True))
        results = zip(self.results, listed(self.eager(case, *items)), strict=True)
        return {name: each.reshape(given[name].shape) if name in given else each for name, each in results}

    def eager(self, case: Case, *items: Any) -> Any:
        data = self._data(case, dict(zip(self.items, items, strict=True)))
        with torch.device(_device_of(items)) if self.names_a_device else nullcontext():  # The mode slows every op.
            return self.ref_kernel(data)

    def compiled_solution(self, case: Case) -> Any:
        return torch.compile(self.ref_kernel)

    def supplied(self, case: Case) -> dict[str, Any]:
        return {}

    def caller(self, solution: Any, case: Case, operands: Tensors) -> Callable[[Tensors], Any]:
        return lambda arguments: solution(self._data(case, arguments))

    def check(self, case: Case, operands: Tensors, returned: Any, written: Tensors, expected: Tensors) -> str | None:
        data = self._data(case, {**written, **operands})
        with torch.device(_device_of(written.values())):
            if returned is None:  # A kernel's outputs are handed over in the form that the reference gives its own.
                like = self.ref_kernel(cloned(data))
                pairs = zip(self.results, listed(like), strict=True)
                returned = with_tensors(like, (written[name].reshape(each.shape) for name, each in pairs))
            for settings in dict.fromkeys([*settings_of_loaded_files, TorchSettings()]):
                with settings.applied():
                    verdict = self.check_implementation(cloned(data), returned)
                # The older tasks give only a message, which is empty if all is well.
                is_right, message = verdict if isinstance(verdict, tuple) else (not verdict, verdict)
                if is_right:
                    return None
        return f"the task's checker says: {message}"

    def like(self, case: Case, name: str) -> torch.Tensor:
        """A tensor with the shape and dtype that the task gives this argument."""
        if str(case) not in self._measured:
            data, returned = run_for_shapes(lambda: (data := self.generate(case), self.ref_kernel(cloned(data))))
            self._measured[str(case)] = dict(zip(self.results, listed(returned), strict=True)) | self._items(data)
        return self._measured[str(case)][name]

    def _items(self, data: Any) -> dict[str, Any]:
        return dict(zip(self.items, tensors_in(data).values() if self.form == "nested" else listed(data), strict=True))

    def _data(self, case: Case, arguments: Tensors) -> Any:
        items = tuple(arguments[name] for name in self.items)
        if self.form != "nested":
            return items if self.form == "tuple" else items[0]
        if str(case) not in self._layouts:
            self._layouts[str(case)] = run_for_shapes(lambda: self.generate(case))
        return with_tensors(self._layouts[str(case)], items)


def run_for_shapes(function: Callable[[], Any]) -> Any:
    """Code that reads no values runs without memory, and any other runs on the CPU."""
    with suppress(Exception), running_on("meta"):
        return function()
    with running_on("cpu"):
        return _without_memory(function())


@contextmanager
def running_on(device: str) -> Iterator[None]:
    with torch.device(device), torch.no_grad(), torch.random.fork_rng([]):
        yield


def _without_memory(data: Any) -> Any:
    return with_tensors(data, (each.to("meta") for each in tensors_in(data).values()))


def _device_of(values: Any) -> torch.device:
    return next((each.device for each in values if torch.is_tensor(each)), torch.get_default_device())


def _mismatch(results: list[Any], expected: Tensors) -> str | None:
    if len(results) != len(expected) or not all(map(torch.is_tensor, results)):
        return f"it returns {', '.join(type(each).__name__ for each in results)}, not {len(expected)} tensor(s)"
    for got, (name, wanted) in zip(results, expected.items(), strict=True):
        kinds = [f"{each.dtype} {tuple(each.shape)} on {each.device}" for each in (got, wanted)]
        if kinds[0] != kinds[1]:
            return f"{name} is {kinds[0]}, and KernelBench expects {kinds[1]}"
        if (judged := Expected(name, wanted, _TOLERANCE)).mismatched(got):
            return f"{judged.describe_mismatch(got)}, by KernelBench's tolerance of {_TOLERANCE.relative:g}"
        if got.is_floating_point() and got.isnan().any():
            return f"{name} has NaN"
    return None


def _relative_error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    return (torch.dist(got, wanted) / torch.linalg.vector_norm(wanted)).item()


def _in_float64(value: Any) -> Any:
    return value.double() if torch.is_tensor(value) and value.is_floating_point() else value
