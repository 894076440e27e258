"""A KernelBench reference (`Model`, `get_inputs`, `get_init_inputs`) as a task. Its top-level numbers are its sizes."""

import ast
import copy
import inspect
import types
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from explorer.backends.pyfile.python_files import beside, bound_names, parse_file
from explorer.formats.tasks.harnesses import running_on
from explorer.formats.tasks.probing import Argument, ShapeFit, Sizes, Task, as_results, dimensions_of, new_name, operand
from explorer.formats.tasks.slicing import slice_file
from explorer.model.user_code import blaming_user_code

_MOST_BYTES_TO_PROBE = 64 << 20


class _ModelRun(NamedTuple):
    arguments: list[Any]
    model: torch.nn.Module
    inputs: list[Any]
    weights: dict[str, torch.Tensor]
    results: list[torch.Tensor]

    @property
    def values(self) -> list[Any]:
        return [*self.inputs, *self.weights.values(), *self.results]


def kernelbench_task(path: Path, takes_weights: bool) -> Task:
    """A kernel `takes_weights` as inputs, and a file builds its own."""
    reference = _Reference(path, takes_weights)
    with beside(path.resolve()):
        device = "meta"  # The meta device computes shapes without data.
        try:
            base = reference.run(reference.sizes, device)
        except Exception:  # The model reads its data, so it needs a real device.
            device = "cpu"
            with blaming_user_code(f"running the Model of {path}"):
                base = reference.run(reference.sizes, device)

        def measure(sizes: Sizes) -> list[int]:
            return dimensions_of(reference.run(sizes, device).values)

        is_cheap = device == "meta" or sum(getattr(each, "nbytes", 0) for each in base.values) < _MOST_BYTES_TO_PROBE
        fit = ShapeFit(measure, reference.sizes, dimensions_of(base.values), reference.sizes if is_cheap else {})
        axes = list(fit.slopes)
        check_shapes = [tuple(each.values()) for each in _shrunk(reference.sizes, axes) if fit.holds(each)][:1]
        shifted = {axis: reference.arguments({**reference.sizes, axis: 2 * reference.sizes[axis]}) for axis in axes}
    arguments = _arguments(base, axes)
    fit.describe(arguments)
    operands = [each.name for each in arguments if each.kind != "Output"]
    weights = dict(zip(operands[len(base.inputs) :], base.weights, strict=True))
    return Task(
        [*reference.imports, "import types"],
        f"{reference.task_text(axes)}\n\nharness = KernelBench(task, weights={weights})\n",
        "KernelBench",
        operands,
        arguments,
        axes,
        [tuple(reference.sizes[axis] for axis in axes)],
        check_shapes,
        model_arguments=dict(_model_arguments(base, shifted, reference.sizes)),
    )


class _Reference:
    def __init__(self, path: Path, takes_weights: bool) -> None:
        self._takes_weights = takes_weights
        has_arguments = "get_init_inputs" in bound_names(parse_file(path))
        found = slice_file(path, ["Model", "get_inputs", *["get_init_inputs"] * has_arguments], {})
        self.imports = list(map(ast.unparse, found.imports))
        self._statements = found.statements + ([] if has_arguments else ast.parse("get_init_inputs = list").body)
        with blaming_user_code(f"working out the sizes of {path}"):
            self.sizes = {name: value for name, value, _, _ in _sizes(self._statements)}

    def task_text(self, axes: Collection[str]) -> str:
        body = copy.deepcopy(self._statements)
        for name, _, holder, place in list(_sizes(body)):
            if name in axes:
                read = ast.parse(f"case.{name}", mode="eval").body
                if isinstance(holder, ast.Tuple):
                    holder.elts[place] = read
                else:
                    holder.value = read
        function: Any = ast.parse('def task(case):\n "The original, with its sizes taken from the case."').body[0]
        function.body += [*body, *ast.parse("return types.SimpleNamespace(**locals())").body]
        return ast.unparse(function) + "\n"

    def arguments(self, sizes: Sizes) -> list[Any]:
        with torch.device("meta"):
            return list(self._task(types.SimpleNamespace(**sizes)).get_init_inputs())

    def run(self, sizes: Sizes, device: str) -> _ModelRun:
        with running_on(device):
            task = self._task(types.SimpleNamespace(**sizes))
            arguments, inputs = list(task.get_init_inputs()), list(task.get_inputs())
            model = task.Model(*arguments)
            for layer in model.modules() if device == "meta" else ():
                if isinstance(layer, torch.nn.RNNBase):
                    layer.forward = partial(_in_one_step, layer)
            state = model.state_dict() if self._takes_weights else {}
            weights = {name: each for name, each in state.items() if each.is_floating_point()}
            return _ModelRun(arguments, model, inputs, weights, as_results(model(*inputs)))

    @cached_property
    def _task(self) -> Any:
        names: dict[str, Any] = {"torch": torch, "types": types, "__name__": "reference"}
        exec(compile("\n".join([*self.imports, self.task_text(self.sizes)]), "<reference>", "exec"), names)
        return names["task"]


def _in_one_step(layer: torch.nn.RNNBase, sequence: torch.Tensor, *state: Any) -> tuple[torch.Tensor, Any]:
    """One step shows the shapes. The meta device would take minutes to go through them all."""
    axis = int(layer.batch_first and sequence.dim() == 3)
    output, last = type(layer).forward(layer, sequence.narrow(axis, 0, 1), *state)
    return output.new_empty(*sequence.shape[:-1], output.shape[-1]), last


def _sizes(statements: list[ast.stmt]) -> Iterator[tuple[str, int, Any, int]]:
    """Each whole number that a top-level assignment spells out: a name for it, its value, and where it stands."""
    taken: list[str] = []
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and (names := list(bound_names(statement))):
            value = statement.value
            items = value.elts if isinstance(value, ast.Tuple) else [value]
            is_unpacked = len(names) == len(items) or not isinstance(value, ast.Tuple)
            for place, item in enumerate(items):
                if item and (size := _whole_number(item)):
                    taken.append(new_name(names[place] if is_unpacked else f"{names[0]}_{place}", taken))
                    yield taken[-1], size, value if isinstance(value, ast.Tuple) else statement, place


def _whole_number(node: ast.expr) -> int | None:
    if not all(isinstance(each, ast.Constant | ast.BinOp | ast.operator) for each in ast.walk(node)):
        return None
    value = eval(compile(ast.Expression(node), "<size>", "eval"))  # It holds only numbers and operators.
    return value if type(value) is int and value > 0 else None


def _shrunk(sizes: Sizes, axes: list[str]) -> Iterator[Sizes]:
    """Small sizes in the same order, for `explorer check`: odd ones, then round ones."""
    ranks = sorted({sizes[axis] for axis in axes})
    for first, step in ((7, 6), (32, 32)):
        yield {axis: min(sizes[axis], first + step * ranks.index(sizes[axis])) for axis in axes}


def _parameter_names(function: Any, count: int, stem: str) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"{stem}_{index}" for index in range(len(names), count))][:count]


def _arguments(run: _ModelRun, axes: list[str]) -> list[Argument]:
    wanted = [*_parameter_names(run.model.forward, len(run.inputs), "input"), *run.weights, *["out"] * len(run.results)]
    names = list(axes)
    for name in wanted:
        names.append(new_name(name, names))
    operands = len(wanted) - len(run.results)
    return [
        operand(name, value) if index < operands else Argument(name, "Output", value)
        for index, (name, value) in enumerate(zip(names[len(axes) :], run.values, strict=True))
    ]


def _model_arguments(run: _ModelRun, shifted: dict[str, list[Any]], sizes: Sizes) -> Iterator[tuple[str, str]]:
    """`shifted` has the constructor's arguments with each axis doubled."""
    taken: list[str] = []
    names = _parameter_names(type(run.model), len(run.arguments), "argument")
    for index, (name, value) in enumerate(zip(names, run.arguments, strict=True)):
        moving = [axis for axis, arguments in shifted.items() if repr(arguments[index]) != repr(value)]
        is_axis = len(moving) == 1 and moving[0] not in taken and repr(value) == repr(sizes[moving[0]])
        taken.append(moving[0] if is_axis else new_name(name, [*taken, *shifted]))
        if is_axis:
            yield taken[-1], f"lambda case: case.{moving[0]}"
        elif moving or not _is_literal(value):
            yield taken[-1], f"lambda case: task(case).get_init_inputs()[{index}]"
        else:
            yield taken[-1], repr(value)


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_literal, value))
    return isinstance(value, int | float | str | None) and repr(value) not in ("inf", "-inf", "nan")
