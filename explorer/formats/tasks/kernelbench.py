"""A KernelBench reference (`Model`, `get_inputs`, `get_init_inputs`) as a task. Its top-level numbers are its sizes."""

import ast
import copy
import inspect
import textwrap
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from explorer.backends.pyfile.python_files import beside, bound_names, parse_file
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


def kernelbench_task(path: Path) -> Task:
    reference = _Reference(path)
    with beside(path.resolve()):
        device = "meta"  # The meta device computes shapes without data.
        try:
            base = reference.run(reference.sizes, device)
        except Exception:  # The model reads its data, so it needs a real device.
            device = "cpu"
            with blaming_user_code(f"running the Model of {path}"):
                base = reference.run(reference.sizes, device)

        def measure(sizes: Sizes) -> list[int]:
            return dimensions_of(reference.run({**reference.sizes, **sizes}, device).values)

        is_cheap = device == "meta" or sum(getattr(each, "nbytes", 0) for each in base.values) < _MOST_BYTES_TO_PROBE
        fit = ShapeFit(measure, reference.sizes if is_cheap else {}, dimensions_of(base.values))
        axes = list(fit.slopes)
        check_shapes = [tuple(each.values()) for each in _shrunk(reference.sizes, axes) if fit.holds(each)][:1]
        shifted = {axis: reference.arguments({**reference.sizes, axis: 2 * reference.sizes[axis]}) for axis in axes}
    arguments = _arguments(base, axes)
    fit.describe(arguments)
    text = reference.task_text(axes)
    return Task(
        [*reference.imports, "import functools", "import types"],
        text + _functions(base, arguments, "conv" in text.lower()),
        arguments,
        axes,
        [tuple(reference.sizes[axis] for axis in axes)],
        check_shapes,
        model_arguments=dict(_model_arguments(base, shifted, reference.sizes)),
    )


class _Reference:
    def __init__(self, path: Path) -> None:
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
        function.body += [*body, *ast.parse("return Model, get_inputs, get_init_inputs").body]
        return ast.unparse(function) + "\n"

    def arguments(self, sizes: Sizes) -> list[Any]:
        with torch.device("meta"):
            return list(self._task(SimpleNamespace(**sizes))[2]())

    def run(self, sizes: Sizes, device: str) -> _ModelRun:
        with torch.device(device), torch.no_grad(), torch.random.fork_rng([]):
            model_class, get_inputs, get_init_inputs = self._task(SimpleNamespace(**sizes))
            arguments, inputs = list(get_init_inputs()), list(get_inputs())
            model = model_class(*arguments)
            weights = {name: each for name, each in model.state_dict().items() if each.is_floating_point()}
            return _ModelRun(arguments, model, inputs, weights, as_results(model(*inputs)))

    @cached_property
    def _task(self) -> Any:
        names: dict[str, Any] = {"torch": torch, "__name__": "reference"}
        exec(compile("\n".join([*self.imports, self.task_text(self.sizes)]), "<reference>", "exec"), names)
        return names["task"]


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


def _functions(run: _ModelRun, arguments: list[Argument], convolves: bool) -> str:
    operands = [each.name for each in arguments if each.kind != "Output"]
    inputs, weights = operands[: len(run.inputs)], operands[len(run.inputs) :]
    device = next((f"{each.name}.device" for each in arguments if each.kind == "Input"), "None")
    made, body = "get_inputs()", f"return model({', '.join(inputs)})"
    if weights:
        made = f"[*get_inputs(), *map(Model(*get_init_inputs()).state_dict().get, {list(run.weights)})]"
        buffers = dict(run.model.named_buffers())  # They are copied, since a layer may update its running statistics.
        pairs = zip(run.weights, weights, strict=True)
        given = ", ".join(f"{key!r}: {name}{'.clone()' * (key in buffers)}" for key, name in pairs)
        body = f"return torch.func.functional_call(model, {{{given}}}, ({', '.join(inputs)},))"
    if convolves:
        body = f"with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):\n    {body}"
    return f"""

@functools.cache
def model_for(device, **sizes):
    Model, _, get_init_inputs = task(types.SimpleNamespace(**sizes))
    return Model(*get_init_inputs()).to(device)


def inputs(case):
    Model, get_inputs, get_init_inputs = task(case)
    return {made}


def reference({", ".join([*operands, "case"])}):
    model = model_for({device}, **case.axes)
{textwrap.indent(body, "    ")}
"""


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
            yield taken[-1], f"lambda case: task(case)[2]()[{index}]"
        else:
            yield taken[-1], repr(value)


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_literal, value))
    return isinstance(value, int | float | str | None) and repr(value) not in ("inf", "-inf", "nan")
