"""A GPU MODE task folder (`reference.py`, `task.yml`) as a task. The keys of its tests are its sizes and options."""

import ast
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml

from explorer.errors import InputError
from explorer.formats.tasks.probing import Argument, ShapeFit, Sizes, Task, as_results, dimensions_of, new_name, operand
from explorer.formats.tasks.slicing import slice_file
from explorer.model.user_code import blaming_user_code
from explorer.paths import read_file

Specification = dict[str, Any]


def gpumode_task(folder: Path) -> Task:
    tests, benchmarks, neighbours = _read_task(folder)
    found = slice_file(neighbours.pop("reference"), ["generate_input", "ref_kernel"], neighbours)
    imports, text = list(map(ast.unparse, found.imports)), "\n\n\n".join(map(ast.unparse, found.statements))
    base = min(tests, key=lambda test: math.prod(size for key, size in test.items() if _is_size(key, size)))
    names: dict[str, str] = {}
    for key in filter("seed".__ne__, base):
        names[key] = new_name(key, names.values())
    with blaming_user_code(f"running the reference of {folder}"), torch.no_grad(), torch.random.fork_rng([]):
        functions: dict[str, Any] = {"torch": torch, "__name__": "reference"}
        exec(compile("\n".join([*imports, text]), "<reference>", "exec"), functions)

        def run(specification: Mapping[str, Any]) -> tuple[Any, list[torch.Tensor]]:
            data = functions["generate_input"](**specification)
            return data, as_results(functions["ref_kernel"](_copied(data)))

        def measure(sizes: Sizes) -> list[int]:
            data, results = run(base | {key: sizes[name] for key, name in names.items() if name in sizes})
            return dimensions_of([*_listed(data), *results])

        data, results = run(base)
        sizes = {names[key]: size for key, size in base.items() if _is_size(key, size)}
        fit = ShapeFit(measure, sizes, dimensions_of([*_listed(data), *results]))
        arguments = _arguments(data, results, functions["ref_kernel"], found.statements, list(names.values()))
    given = arguments[: len(_listed(data))]
    fit.describe(arguments)
    axes = [key for key, name in names.items() if name in fit.slopes]
    fixed = [key for key, name in names.items() if name in sizes and name not in (*fit.slopes, *fit.idle)]
    options = [key for key in names if key not in (*axes, *fixed)]

    def shapes(specifications: list[Specification]) -> list[tuple[int, ...]]:
        usable = (each for each in specifications if all(each[key] == base[key] for key in fixed))
        return list(dict.fromkeys(tuple(each[key] for key in axes) for each in usable))

    values = {key: repr(base[key]) if key in fixed else f"case.{name}" for key, name in names.items()}
    values |= {"seed": "torch.initial_seed() % 2**31"} if "seed" in base else {}
    is_written = any(each.kind != "Input" and each.kind != "Scalar" for each in given)
    return Task(
        imports,
        text + _functions(given, values, isinstance(data, tuple | list), results),
        given if is_written else arguments,
        [names[key] for key in axes],
        shapes(benchmarks) or shapes(tests),
        shapes(tests),
        options={names[key]: list(dict.fromkeys(each[key] for each in benchmarks + tests)) for key in options},
    )


def _read_task(folder: Path) -> tuple[list[Specification], list[Specification], dict[str, Path]]:
    """Its tests, its benchmarks, and its Python files by the names that they are imported under."""
    path = folder / "task.yml"
    try:
        task = yaml.safe_load(read_file(path))
        tests, benchmarks = list(task.get("tests") or task["benchmarks"]), list(task.get("benchmarks") or [])
        files = {Path(each["name"]).stem: folder / each["source"] for each in task.get("files") or []}
        is_even = all(each.keys() == tests[0].keys() for each in tests + benchmarks)
        is_plain = all(isinstance(value, int | float | str) for each in tests + benchmarks for value in each.values())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{path} needs `tests` or `benchmarks`: a list of generate_input's arguments") from None
    if not (tests and is_even and is_plain and all(str(key).isidentifier() for key in tests[0])):
        raise InputError(f"{path}: every test and benchmark must give numbers or words for the same arguments")
    beside = {each.stem: each for each in [*folder.resolve().parent.glob("utils.py"), *folder.glob("*.py")]}
    listed = {name: file for name, file in files.items() if file.is_file()}
    return tests, benchmarks, {"reference": folder / "reference.py"} | beside | listed


def _is_size(key: str, value: Any) -> bool:
    return key != "seed" and type(value) is int


def _listed(data: Any) -> list[Any]:
    return list(data) if isinstance(data, tuple | list) else [data]


def _copied(data: Any) -> Any:
    if isinstance(data, tuple | list):
        return tuple(map(_copied, data))
    return data.clone() if isinstance(data, torch.Tensor) else data


def _arguments(
    data: Any, results: list[torch.Tensor], kernel: Any, code: list[ast.stmt], taken: list[str]
) -> list[Argument]:
    """One for each item of the data, then one for each result. The last items are the outputs if the results fit
    them and do not depend on what they hold."""
    items = _listed(data)
    for name in [*_unpacked_names(code, len(items)), *["out"] * len(results)]:
        taken.append(new_name(name, taken))
    names = taken[-len(items) - len(results) :]
    arguments = [operand(name, item) for name, item in zip(names, items, strict=False)]
    last = arguments[-len(results) :]

    def results_with(fill: int) -> list[torch.Tensor]:
        copy = _copied(data)
        for tensor in _listed(copy)[-len(results) :]:
            tensor.fill_(fill)
        return as_results(kernel(copy))

    fits = [getattr(each.seen, "nbytes", None) for each in last] == [each.nbytes for each in results]
    if fits and len(items) > len(results) and all(map(torch.equal, results_with(0), results_with(1))):
        for argument in last:
            argument.kind = "Output"
    else:
        copy = _copied(data)
        returned = [each.data_ptr() for each in as_results(kernel(copy))]
        written = [
            each
            for each, item in zip(arguments, _listed(copy), strict=True)
            if each.dtype and item.data_ptr() in returned
        ]
        for argument in written if len(written) == len(results) else []:
            argument.kind = "InPlace"
    return arguments + [Argument(name, "Output", each) for name, each in zip(names[len(items) :], results, strict=True)]


def _unpacked_names(code: list[ast.stmt], count: int) -> list[str]:
    """What `ref_kernel` calls the items, as in `a, b, c = data`."""
    nodes = (node for each in code if getattr(each, "name", "") == "ref_kernel" for node in ast.walk(each))
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name) and isinstance(node.targets[0], ast.Tuple):
            names = [getattr(each, "id", "x") for each in node.targets[0].elts]
            if len(names) == count:
                return names
    return ["x"] * count


def _functions(given: list[Argument], values: dict[str, str], is_tuple: bool, results: list[torch.Tensor]) -> str:
    names = ", ".join(each.name for each in given)
    made = f"generate_input({', '.join(f'{key}={value}' for key, value in values.items())})"
    outputs = [each for each in given if each.kind == "Output"]
    data = f"({names}{',' * (len(given) == 1)})" if is_tuple else names
    is_reshaped = len(outputs) == 1 and outputs[0].seen.shape != results[0].shape
    return f"""


def inputs(case):
    return {made}{f"[:-{len(outputs)}]" if outputs else ""}


def reference({names}):
    return ref_kernel({data}){f".reshape({outputs[0].name}.shape)" if is_reshaped else ""}
"""
