"""A problem from a T1 file, the input format that Kernel Tuner, KTT and BAT share."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_pascal

from explorer.backends.cuda.source import IDENTIFIER, Source
from explorer.errors import InputError
from explorer.formats.drafts.draft import Draft, literal, parameter
from explorer.formats.drafts.expressions import evaluate, translate
from explorer.model.dtypes import DTYPES
from explorer.paths import read_file

_KINDS = {"ReadOnly": "Input", "WriteOnly": "Output", "ReadWrite": "InPlace"}
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
Size = int | str


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, str_strip_whitespace=True, allow_inf_nan=False)


class _Parameter(_Part):
    name: str = Field(pattern=f"^{IDENTIFIER.pattern}$")
    values: str | list[Any]
    default: Any = None


class _Condition(_Part):
    expression: str


class _Space(_Part):
    tuning_parameters: list[_Parameter]
    conditions: list[_Condition] = []


class _Argument(_Part):
    name: str = "argument"
    type: str
    memory_type: str = Field(pattern="^(Scalar|Vector|Local|Symbol)$")
    mem_type: str = ""
    access_type: str = Field("ReadWrite", pattern=f"^({'|'.join(_KINDS)})$")
    size: Size = 1
    fill_type: str = "Constant"
    fill_value: int | float = 0
    data_source: str = ""
    output: bool = False


class _Kernel(_Part):
    language: str
    kernel_name: str
    kernel_file: str
    compiler_options: list[str] = []
    global_size_type: str = "CUDA"
    global_size: dict[str, Size]
    local_size: dict[str, Size]
    problem_size: list[int] | int = []
    grid_div_x: list[Size] = []
    grid_div_y: list[Size] = []
    grid_div_z: list[Size] = []
    shared_memory: Size | None = 0
    arguments: list[_Argument] = []


class _File(_Part):
    configuration_space: _Space
    kernel_specification: _Kernel
    benchmark_config: dict[str, Any] = {}


def t1_draft(path: Path) -> Draft:
    try:
        document = _File.model_validate(json.loads(read_file(path)))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise InputError(f"{path} is not a T1 file: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    try:
        return _Importer(path, document).draft
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _Importer:
    def __init__(self, path: Path, document: _File) -> None:
        kernel, space = document.kernel_specification, document.configuration_space
        if kernel.language.upper() != "CUDA":
            raise InputError(f"its kernel is in {kernel.language}, and explorer takes CUDA")
        self._folder, self._kernel = path.parent, kernel
        notes = [
            f"From {path.name}. It has no reference, so configs are checked against the default: add one if you can."
        ]
        draft = self.draft = Draft(self._find(kernel.kernel_file), notes)
        self._source = Source.read(draft.source)
        sizes = self._sizes = kernel.problem_size if isinstance(kernel.problem_size, list) else [kernel.problem_size]
        self._fixed = {name: each for name, each in document.benchmark_config.items() if isinstance(each, int | float)}
        self._fixed |= {"ProblemSize": sizes}  # type: ignore[dict-item]
        draft.params = {each.name: self._values(each) for each in space.tuning_parameters}
        draft.keywords = {
            "default": dict(filter(None, map(self._default, space.tuning_parameters))),
            # Older standards lack what explorer's own code needs.
            "flags": [each for each in kernel.compiler_options if not re.match(r"--?std\b", each)],
        }
        draft.statements = [
            f"require({self._python(each.expression)}, {literal(each.expression)})" for each in space.conditions
        ]
        tensors = [each for each in kernel.arguments if each.memory_type in ("Vector", "Symbol")]
        if not any(_KINDS[each.access_type] != "Input" or each.output for each in tensors):
            raise InputError("none of its Arguments is a vector that the kernel writes")
        draft.dtype = _element(max(tensors, key=self._count))[0]
        named = zip(("size_x", "size_y", "size_z"), sizes, strict=False)
        draft.axes = dict(named) or {"length": max(map(self._count, tensors))}
        shape = tuple(draft.axes.values())
        draft.fields = {
            "check_shapes": repr([shape]),
            "requires": f'lambda case: require(case.shape == {shape}, "the sizes are fixed")',
        }
        self._add_launch([each for each in map(self._add_argument, kernel.arguments) if each])

    def _find(self, name: str) -> Path:
        places = (folder / name.replace("\\", "/") for folder in (self._folder, self._folder / "..", Path()))
        if found := next(filter(Path.is_file, places), None):
            return found
        raise InputError(f"it names the file {name}, which is not beside it")

    def _values(self, given: _Parameter) -> list[Any]:
        values = evaluate(given.values, self._fixed)
        if not (isinstance(values, list) and values and all(map(_is_value, values))):
            raise InputError(f"the Values of {given.name} are not a list of numbers or names")
        return list(dict.fromkeys(values))

    def _default(self, given: _Parameter) -> tuple[str, Any] | None:
        """Published files also have defaults that are no values."""
        default = given.default[0] if isinstance(given.default, list) and given.default else given.default
        return next(
            ((given.name, each) for each in self.draft.params[given.name][1:] if default in (each, str(each))), None
        )

    def _python(self, expression: Size) -> str:
        largest = {
            name: max(each, key=lambda one: (isinstance(one, str), one)) for name, each in self.draft.params.items()
        }
        return translate(expression, self._fixed | largest, {name: parameter(name) for name in largest})

    def _whole(self, expression: Size) -> str:
        python = self._python(expression)
        return f"int({python})" if re.search(r"(?<!/)/(?!/)|\d\.", python) else python

    def _count(self, argument: _Argument) -> int:
        """A size may not depend on the config, so a parameter's name stands for all its values, as in `max(width)`."""
        count = evaluate(argument.size, self._fixed | self.draft.params)
        if not (isinstance(count, int | float) and 0 <= count < math.inf):
            raise InputError(f"the Size of {argument.name} is not a number of elements")
        return int(count) * _element(argument)[1]

    def _add_argument(self, argument: _Argument) -> str | None:
        """Gives what the launch passes, if anything."""
        draft, (dtype, width) = self.draft, _element(argument)
        if argument.memory_type == "Local":
            raise InputError(f"the argument {argument.name} is in Local memory, which only OpenCL has")
        if argument.memory_type == "Scalar":
            if width > 1:
                raise InputError(f"the scalar {argument.name} is a {argument.type}, which has several values")
            if "float" in dtype:
                return f"case.{draft.add_scalar(argument.name, float(argument.fill_value))}"
            return str(int(argument.fill_value))  # It is mostly a size, which a check must not move.
        kind = _KINDS[argument.access_type]
        kind = "InPlace" if argument.output and kind == "Input" else kind
        kind = "Input" if argument.memory_type == "Symbol" else kind
        name = draft.add_tensor(argument.name, kind, [self._count(argument)], dtype)
        if kind != "Output":
            draft.inputs[name] = self._filling(argument, dtype)
        is_variable = IDENTIFIER.fullmatch(argument.name) and argument.name in self._source.names
        if argument.memory_type == "Symbol" or (argument.mem_type == "Constant" and is_variable):
            draft.steps.append(f"Symbol({literal(argument.name)}, case.{name})")
        return None if argument.memory_type == "Symbol" else f"case.{name}"

    def _filling(self, argument: _Argument, dtype: str) -> str:
        count, value = self._count(argument), argument.fill_value
        match argument.fill_type:
            case "Constant":
                return f"torch.full([{count}], {value})"
            case "Random":
                return f"torch.rand({count})" + f" * {value}" * (value not in (0, 1))
            case "Generator":
                python = translate(argument.data_source, self._fixed | {"i": 1}, {"i": "i"})
                return f"[{python} for i in range({count})]"
            case "BinaryRaw":
                return f"numpy.fromfile({literal(str(self._find(argument.data_source).resolve()))}, {literal(dtype)})"
        raise InputError(f"{argument.name} has the FillType {argument.fill_type}, which explorer cannot read")

    def _add_launch(self, args: list[str]) -> None:
        kernel, draft = self._kernel, self.draft
        divisors: Mapping[str, list[Size]] = {"X": kernel.grid_div_x, "Y": kernel.grid_div_y, "Z": kernel.grid_div_z}
        block = {axis: self._whole(kernel.local_size.get(axis, 1)) for axis in "XYZ"}
        if self._sizes and any(divisors.values()):  # Kernel Tuner reads these, and its files' GlobalSize is stale.
            tiles = (
                self._whole("*".join(f"({one})" for one in each)) if each else block[axis]
                for axis, each in divisors.items()
            )
            grid = [f"ceil_div(case.{axis}, {tile})" for axis, tile in zip(draft.axes, tiles, strict=False)]
        else:
            grid = [self._whole(kernel.global_size.get(axis, 1)) for axis in "XYZ"]
            if kernel.global_size_type.lower() == "opencl":  # It counts threads.
                grid = [
                    each if by == "1" else f"ceil_div({each}, {by})"
                    for each, by in zip(grid, block.values(), strict=True)
                ]
        draft.statements += [
            f"grid = {_sizes(grid)}",
            f"block = {_sizes(list(block.values()))}",
            f"args = [{', '.join(args)}]",
        ]
        shared = f", shared={self._whole(kernel.shared_memory)}" if kernel.shared_memory else ""
        draft.steps.append(f"Launch({literal(kernel.kernel_name)}, grid=grid, block=block, args=args{shared})")
        for axis, size in block.items():  # Kernel Tuner defines these, tuned or not.
            name = f"block_size_{axis.lower()}"
            is_declared = re.search(rf"(?:define|int|auto)\s+{name}\b", self._source.code)
            if name in self._source.names and name not in draft.params and not is_declared:
                draft.constants[name] = size


def _element(argument: _Argument) -> tuple[str, int]:
    """The dtype, and how many of those one element has. In T1, `float16` is a vector of 16 floats."""
    if found := re.fullmatch(r"(half|float|double)(2|4|8|16)?", argument.type):
        return _FLOATS[found[1]], int(found[2] or 1)
    dtype = argument.type if argument.type in DTYPES else argument.type.removeprefix("u")  # The bits are the same.
    if dtype not in DTYPES:
        raise InputError(f"the argument {argument.name} has the type {argument.type}, which explorer cannot fill")
    return dtype, 1


def _is_value(value: object) -> bool:
    return isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))


def _sizes(sizes: list[str]) -> str:
    while sizes[1:] and sizes[-1] == "1":
        sizes.pop()
    return ", ".join(sizes)
