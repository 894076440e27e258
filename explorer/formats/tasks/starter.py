"""`explorer new --from`: a problem whose inputs and reference are those of a KernelBench or GPU MODE task."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from explorer.backends.pyfile.submission import EAGER
from explorer.formats.tasks.gpumode import gpumode_task
from explorer.formats.tasks.kernelbench import kernelbench_task
from explorer.formats.tasks.probing import Argument
from explorer.model.dtypes import DTYPES

_SCALAR_TYPES = {bool: "bool", int: "long long", float: "float"}


def starter_files(name: str, source: Path, for_files: bool = False) -> tuple[str, str]:
    """The Python definition and the CUDA source. The definition stands alone: it has its own copy of the reference.
    One that is `for_files` only judges them, so it leaves the weights inside the model."""
    source = source.expanduser()
    is_in_task = source.name in ("task.yml", "reference.py") and source.with_name("task.yml").is_file()
    task = (
        gpumode_task(source.parent if is_in_task else source)
        if is_in_task or source.is_dir()
        else kernelbench_task(source, takes_weights=not for_files)
    )
    tensors = [each for each in task.arguments if each.dtype]
    dtype = next((each for each in tensors if each.seen.is_floating_point()), tensors[0]).dtype
    result = next(each for each in tensors if each.kind != "Input")
    sizes = [text.removeprefix("lambda case: ") for text in result.dimensions]
    factors = [f"case.{text[1:-1]}" if text[0] == '"' else f"({text})" if " " in text else text for text in sizes]
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    kinds = {each.kind for each in task.arguments} | ({"Option"} if task.options else set())
    facts = {
        "name": name,
        "task": task,
        "eager": EAGER,
        "for_files": for_files,
        "dtype": dtype,
        "imports": sorted({"import torch", *task.imports}, key=lambda line: (line.startswith("from"), line)),
        "imported": ", ".join([*sorted({*kinds, task.harness, "Launch", "Problem"}), "ceil_div"]),
        "declarations": {each.name: _declaration(each, dtype) for each in task.arguments},
        "parameters": [f"{_c_type(each, dtype)} {each.name}" for each in task.arguments],
        "headers": sorted({DTYPES[each.dtype or ""].header or "" for each in tensors} - {""}),
        "result": result.name,
        "count": " * ".join(factors) or "1",
    }
    python, cuda = (environment.get_template(f"problem.{kind}.txt").render(facts) for kind in ("py", "cu"))
    return python, cuda


def _declaration(argument: Argument, dtype: str | None) -> str:
    if argument.kind == "Scalar":
        return f"Scalar({argument.seen!r})"
    own_dtype = [f'dtype="{argument.dtype}"'] * (argument.dtype != dtype)
    if argument.has_several_dtypes:
        own_dtype = [f'dtype=lambda case: harness.like(case, "{argument.name}").dtype']
    return f"{argument.kind}({', '.join(argument.dimensions + own_dtype)})"


def _c_type(argument: Argument, dtype: str | None) -> str:
    if argument.dtype is None:
        return _SCALAR_TYPES[type(argument.seen)]
    element = "scalar_t" if argument.dtype == dtype else DTYPES[argument.dtype].c_type
    element = "void" if argument.has_several_dtypes else element
    return f"{'const ' * (argument.kind == 'Input')}{element}* __restrict__"
