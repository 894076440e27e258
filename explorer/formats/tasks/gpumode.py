"""A GPU MODE task folder (`reference.py`, `task.yml`) as a task. The keys of its tests are its sizes and options."""

import ast
import inspect
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import yaml

from explorer.errors import InputError
from explorer.formats.tasks.harnesses import running_on
from explorer.formats.tasks.nesting import cloned, listed, tensors_in
from explorer.formats.tasks.probing import Argument, ShapeFit, Task, as_results, dimensions_of, new_name, operand
from explorer.formats.tasks.slicing import DEFAULT_DEVICE, slice_file
from explorer.model.user_code import blaming_user_code
from explorer.paths import read_file

Specification = dict[str, Any]

_FUNCTIONS = ["generate_input", "ref_kernel", "check_implementation"]
_LARGE = 10**8  # A test whose sizes have this product is shrunk before it runs on the CPU.
_SMALL_SIZES = (4, 64)


class _Reference:
    """It takes specifications under the names that the problem gives their keys, and with no seed."""

    def __init__(self, folder: Path) -> None:
        tests, benchmarks, neighbours = _read_task(folder)
        path = neighbours.pop("reference")
        self.found = slice_file(path, _FUNCTIONS, neighbours)
        kernel = slice_file(path, ["ref_kernel"], neighbours).statements
        self.names_a_device = any(DEFAULT_DEVICE in ast.unparse(each) for each in kernel)
        self.imports = list(map(ast.unparse, self.found.imports))
        self.text = "\n\n\n".join(map(ast.unparse, self.found.statements))
        functions: dict[str, Any] = {"torch": torch, "__name__": __name__}
        exec(compile("\n".join([*self.imports, self.text]), "<reference>", "exec"), functions)
        self._generate, self.kernel = functions["generate_input"], functions["ref_kernel"]

        parameters = inspect.signature(self._generate).parameters
        defaults = {key: each.default for key, each in parameters.items() if each.default is not each.empty}
        keys = dict.fromkeys(key for each in tests + benchmarks for key in each)
        if missing := [key for key in keys if key not in defaults and any(key not in e for e in tests + benchmarks)]:
            raise InputError(f"{folder / 'task.yml'}: only some tests give {missing[0]}, and it has no default")
        self.is_seeded, self.names = "seed" in keys, dict[str, str]()
        for key in filter("seed".__ne__, keys):
            self.names[key] = new_name(key, self.names.values())
        self.tests, self.benchmarks = (
            [{name: (defaults | each)[key] for key, name in self.names.items()} for each in given]
            for given in (tests, benchmarks or tests)
        )

    def data(self, specification: Specification, device: str) -> Any:
        with running_on(device):
            given = {key: specification[name] for key, name in self.names.items()}
            return self._generate(**given, **{"seed": 0} if self.is_seeded else {})

    def run(self, specification: Specification, device: str) -> tuple[Any, list[torch.Tensor]]:
        data = self.data(specification, device)
        with running_on(device):
            return data, as_results(self.kernel(cloned(data)))

    def smallest(self, fixed: Collection[str] = ()) -> Specification:
        found = min(self.tests + self.benchmarks, key=lambda each: math.prod(filter(None, _sizes(each).values())))
        if math.prod(_sizes(found).values()) < _LARGE:
            return found
        sizes = {name: size for name, size in _sizes(found).items() if name not in fixed}
        shrunk = (found | {name: min(size, most) for name, size in sizes.items()} for most in _SMALL_SIZES)
        return next((each for each in shrunk if _works(self.data, each, "meta")), found)

    def settle_structure(self) -> list[str]:
        """Gives the sizes that change how many tensors there are. A problem has one list of arguments, so only
        the tests that agree with the benchmarks in those sizes stay."""
        base, first, fixed = self.smallest(), self.benchmarks[0], []
        device = "meta" if _works(self.data, base, "meta") else "cpu"
        count = len(tensors_in(self.data(base, device)))
        for name, size in _sizes(base).items():
            with suppress(Exception):
                fixed += [name] * (len(tensors_in(self.data(base | {name: size + 1}, device))) != count)
        if varying := [name for name in fixed if any(each[name] != first[name] for each in self.benchmarks)]:
            raise InputError(f"the benchmarks differ in {varying[0]}, which changes the number of input tensors")
        self.tests = [each for each in self.tests if all(each[name] == first[name] for name in fixed)]
        return fixed


def gpumode_task(folder: Path) -> Task:
    with blaming_user_code(f"running the reference of {folder}"):
        reference = _Reference(folder)
        fixed = reference.settle_structure()
        base, listed_cases = reference.smallest(fixed), reference.benchmarks + reference.tests
        for path, tensor in tensors_in(reference.data(base, "cpu")).items():
            if not operand(f"data{list(path)}", tensor).seen.is_contiguous():
                raise InputError(f"the input data{list(path)} is not contiguous, and a problem's tensors are")
        # A reference that only a GPU can run still shows its shapes on the meta device.
        devices = ["cpu", *["cuda"] * torch.cuda.is_available(), "meta"]
        device = next((each for each in devices if _works(reference.run, base, each)), "cpu")
        data, results = reference.run(base, device)
        is_free = _works(reference.run, base, "meta")
        with running_on(device):
            arguments, returned = _arguments(data, results, reference)
    items = arguments[: len(_items(data))]
    new = [index for index, name in enumerate(returned) if name not in [each.name for each in items]]

    def measure(specification: Any) -> list[int]:
        data, results = reference.run(specification, "meta" if is_free else device)
        values = [*_items(data).values(), *(results[index] for index in new)]
        for argument, value in zip(arguments, values, strict=False):
            argument.has_several_dtypes |= getattr(value, "dtype", None) != getattr(argument.seen, "dtype", None)
        return dimensions_of(values)

    sizes = {name: size for name, size in _sizes(base).items() if name not in fixed}
    fit = ShapeFit(measure, base, dimensions_of(each.seen for each in arguments), sizes)
    for specification in listed_cases if is_free else []:
        fit.at(specification)
    axes = [name for name in sizes if name not in fit.idle]
    options = [name for name in base if name not in (*axes, *fixed)]
    fit.describe(arguments, also=[*axes, *options])

    def shapes(specifications: list[Specification]) -> list[tuple[int, ...]]:
        return list(dict.fromkeys(tuple(each[name] for name in axes) for each in specifications))

    def table(specifications: list[Specification]) -> str:
        rows = dict.fromkeys(repr({name: each[name] for name in (*axes, *options)}) for each in specifications)
        return "[" + "".join(f"\n        {row}," for row in rows) + "\n    ]"

    values = {key: repr(base[name]) if name in fixed else f"case.{name}" for key, name in reference.names.items()}
    values |= {"seed": "torch.initial_seed() % 2**31"} if reference.is_seeded else {}
    definitions = f"""{reference.text}


harness = GpuMode(
    lambda case: generate_input({", ".join(f"{key}={value}" for key, value in values.items())}),
    ref_kernel,
    check_implementation,
    form={_form(data)!r},
    items={[each.name for each in items]},
    outputs={[each.name for each in items if each.kind == "Output"]},
    results={returned},
    tests={table(reference.tests)},
    benchmarks={table(reference.benchmarks)},
    names_a_device={reference.names_a_device},
)
"""
    choices = {name: list(dict.fromkeys(each[name] for each in listed_cases)) for name in options}
    benchmarks, tests = shapes(reference.benchmarks), shapes(reference.tests)
    return Task(
        reference.imports,
        definitions,
        "GpuMode",
        [each.name for each in items],
        arguments,
        axes,
        benchmarks,
        tests,
        choices,
    )


def _read_task(folder: Path) -> tuple[list[Specification], list[Specification], dict[str, Path]]:
    """Its tests, its benchmarks, and its Python files by the names that they are imported under."""
    path = folder / "task.yml"
    try:
        task = yaml.safe_load(read_file(path))
        tests, benchmarks = list(task.get("tests") or task["benchmarks"]), list(task.get("benchmarks") or [])
        files = {Path(each["name"]).stem: folder / each["source"] for each in task.get("files") or []}
        given = [pair for each in tests + benchmarks for pair in each.items()]
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{path} needs `tests` or `benchmarks`: a list of generate_input's arguments") from None
    if task.get("multi_gpu"):
        raise InputError(f"{path} is a task for several GPUs, and a problem runs on one")
    for key, value in given:
        if not (str(key).isidentifier() and isinstance(value, int | float | str)):
            raise InputError(f"{path}: a test gives {key} the value {value!r}, and a case takes numbers and words")
    beside = {each.stem: each for each in [*folder.resolve().parent.glob("utils.py"), *folder.glob("*.py")]}
    present = {name: file for name, file in files.items() if file.is_file()}
    return tests, benchmarks, {"reference": folder / "reference.py"} | beside | present


def _works(function: Callable[..., Any], *arguments: Any) -> bool:
    with suppress(Exception):
        function(*arguments)
        return True
    return False


def _sizes(specification: Specification) -> dict[str, int]:
    return {name: value for name, value in specification.items() if type(value) is int}


def _form(data: Any) -> str:
    if isinstance(data, torch.Tensor):
        return "tensor"
    is_flat = isinstance(data, tuple | list) and all(isinstance(each, torch.Tensor | int | float) for each in data)
    return "tuple" if is_flat else "nested"


def _items(data: Any) -> dict[tuple[Any, ...], Any]:
    return tensors_in(data) if _form(data) == "nested" else {(index,): each for index, each in enumerate(listed(data))}


def _arguments(data: Any, results: list[torch.Tensor], reference: _Reference) -> tuple[list[Argument], list[str]]:
    """One for each item of the data, then one for each result that is no item. The names of the results follow."""
    taken, outer = list(reference.names.values()), _unpacked_names(reference.found.statements, len(listed(data)))

    def named(wanted: str) -> str:
        taken.append(new_name(wanted, taken))
        return taken[-1]

    arguments = [
        operand(named("_".join(map(str, inner or [outer[first] if isinstance(first, int) else first]))), item)
        for (first, *inner), item in _items(data).items()
    ]
    if _ends_with_outputs(data, results, reference.kernel):
        for argument in arguments[-len(results) :]:
            argument.kind = "Output"
        return arguments, [each.name for each in arguments[-len(results) :]]
    copy, returned = cloned(data), []
    items = list(zip(arguments, _items(copy).values(), strict=True))
    for result in as_results(reference.kernel(copy)):
        shared = (each for each, item in items if each.dtype and item.untyped_storage() is result.untyped_storage())
        if written := next((each for each in shared if each.seen.numel() == result.numel()), None):
            written.kind = "InPlace"
        else:
            arguments.append(written := Argument(named("out"), "Output", result))
        returned.append(written.name)
    return arguments, returned


def _ends_with_outputs(data: Any, results: list[torch.Tensor], kernel: Callable[[Any], Any]) -> bool:
    """The last items are the outputs if the results fit them, and do not depend on what they hold."""

    def results_with(fill: int) -> list[torch.Tensor]:
        copy = cloned(data)
        for tensor in copy[-len(results) :]:
            tensor.fill_(fill)
        return as_results(kernel(copy))

    if _form(data) != "tuple" or len(data) <= len(results) or results[0].is_meta:
        return False
    counts = [torch.is_tensor(each) and each.numel() for each in data[-len(results) :]]
    return counts == [each.numel() for each in results] and all(map(torch.equal, results_with(0), results_with(1)))


def _unpacked_names(code: list[ast.stmt], count: int) -> list[str]:
    """What `ref_kernel` calls the items, as in `a, b, c = data`."""
    nodes = (node for each in code if getattr(each, "name", "") == "ref_kernel" for node in ast.walk(each))
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name) and isinstance(node.targets[0], ast.Tuple):
            names = [getattr(each, "id", "x") for each in node.targets[0].elts]
            if len(names) == count:
                return names
    return ["x"] * count
