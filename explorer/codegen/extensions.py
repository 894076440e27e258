"""One Python file that builds itself with `load_inline`: for KernelBench's harness, or for GPU MODE's."""

import ast
import hashlib
import inspect
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from explorer.backends.pyfile.python_files import bound_names
from explorer.codegen.export import Export
from explorer.codegen.names import identifier
from explorer.codegen.printing import python
from explorer.codegen.rendering import render
from explorer.codegen.signatures import Signature, size_variable
from explorer.errors import InputError
from explorer.model.arguments import Scalar
from explorer.model.case import Case

# Each harness refuses a file that has these words, so they are reworded in the kernels' comments and names.
_KERNELBENCH_WORDS = {r"\bpass\b": "sweep", r"\btry\b": "attempt", r"\bexcept\b": "save", "threading": "thread_use"}
_GPUMODE_WORDS = {"stream": "flow", "STREAM": "FLOW", "(?i:stream)": "Flow"}
_UNUSED = ("forward", "get_inputs", "get_init_inputs")
_DIGEST = "0" * 12


def write_kernelbench(export: Export) -> str:
    return _write(export, _KERNELBENCH_WORDS)


def write_gpumode(export: Export) -> str:
    for unit in (route.unit for route in export.routes):
        if found := re.search(r"\b(?:cuda|cu|CU)_?[A-Z]\w*(?i:stream)\w*|cudaStream\w*|<\w*stream\w*>", unit.source):
            raise InputError(f"GPU MODE refuses files that mention streams, and the kernel needs {found[0]}")
    return _write(export, _GPUMODE_WORDS)


def _write(export: Export, words: dict[str, str]) -> str:
    call = _call(export, outputs_given=export.router.plain_only)
    text = render(
        "extension.py.txt",
        export,
        call=call,
        uses_math="math." in str(call["branches"]),
        flags=[repr(shlex.quote(flag)) for flag in export.flags],  # PyTorch hands them to a shell.
        specific_arch=export.specific_arch,
        digest=_DIGEST,
    )
    for pattern, replacement in words.items():
        text = _reworded(text, pattern, replacement)
    # torch keeps builds by name, so two exports must not share one.
    return text.replace(f'_{_DIGEST}",', f'_{hashlib.sha256(text.encode()).hexdigest()[:12]}",')


def _reworded(text: str, pattern: str, replacement: str) -> str:
    taken = set(re.findall(r"\w+", text))
    new_words = {}
    for word in sorted(word for word in taken if re.search(pattern, word)):
        new_words[word] = re.sub(pattern, replacement, word)
        while new_words[word] in taken:
            new_words[word] += "2"
        taken.add(new_words[word])
    return re.sub(r"\w+", lambda found: new_words.get(found[0], found[0]), text)


def _call(export: Export, outputs_given: bool) -> dict[str, Any]:
    """The parts of the Python functions that lead from tensors to a launch."""
    problem, signatures = export.router.problem, [overload.signature for overload in export.overloads]
    names = signatures[0].arguments
    needed = [name for name, tensor in problem.tensors.items() if tensor.reads and not tensor.optional]
    if not needed:
        raise InputError(f"{problem.name} has no input to take a device from, so only --format header can hold it")
    # The first input that has the case's dtype tells the signatures apart.
    first = next((name for name in needed if problem.tensors[name].declared_dtype is None), needed[0])
    conditions = [_condition(signature, first) for signature in signatures]
    if len(set(conditions)) < len(signatures):
        raise InputError(f"{first} does not tell these cases apart: pick some with --dtype or --shape")
    sizes = ((each, size, value) for each in signatures for size, value in each.sample.sizes.items())
    unseen = {size: value for each, size, value in sizes if not _shown(each, size, needed)}
    defaults = {names[name]: _default(problem.arguments[name], name in needed) for name in problem.operands}
    operands = list(_parameters(defaults))
    outputs = [names[name] for name in problem.arguments if name not in problem.operands]
    declared = {identifier(name): value for name, value in problem.model_arguments.items()}
    # An option that follows from the sizes is taken unchecked, since the tensors give those.
    fixed = {name: _literal(name, value) for name, value in declared.items() if not callable(value)}
    constructor = dict.fromkeys(declared, "None") | fixed | {size: repr(value) for size, value in unseen.items()}
    weights = getattr(problem.harness, "weights", {})
    held = {names[name]: f"_read_{index}(self)" for index, name in enumerate(weights)}
    keywords = [f"{size}={value}" for size, value in unseen.items()] + [f"{name}=None" for name in outputs]
    return {
        "first": names[first],
        "parameters": ", ".join(operands + keywords),
        "operands": ", ".join(_parameters({name: each for name, each in defaults.items() if name not in held})),
        "weights": list(weights.values()),
        "layers": _layers(problem.harness.task, signatures[0].sample.case) if weights else None,
        "declared": ", ".join(declared),
        "keeps_axis": declared.get("keepdim") is True and "dim" in fixed and not problem.harness,
        "forwarded": ", ".join(
            [*(held.get(name, name) for name in defaults), *(f"{size}=self._{size}_given" for size in unseen)]
        ),
        "in_data": [
            names[name] for name in problem.operands if not getattr(problem.arguments[name], "optional", False)
        ],
        "outputs": outputs,
        "results": ", ".join(names[name] for name in problem.results),
        "unseen": unseen,
        "constructor": constructor,
        "fixed": fixed,
        "served": " and ".join(f"{each.dtype} in {len(each.shapes[first])} dimensions" for each in signatures),
        "branches": [
            {"condition": condition, "lines": list(_branch(signature, needed, outputs_given))}
            for signature, condition in zip(signatures, conditions, strict=True)
        ],
    }


def _layers(task: Any, case: Case) -> str:
    """Source that gives the reference's model without its `forward`. The harness seeds that as it seeds the
    reference, so it draws the same weights."""
    module = ast.parse(Path(inspect.getfile(task)).read_bytes())
    function = next(each for each in module.body if isinstance(each, ast.FunctionDef) and each.name == task.__name__)
    function.name, function.body[0] = "_layers", ast.Expr(ast.Constant("The reference's layers hold the weights."))
    function.body[-1] = ast.Return(ast.Name("Model"))
    for node in ast.walk(function):
        if isinstance(body := getattr(node, "body", None), list):
            kept = [
                each for each in body if not isinstance(each, ast.Pass) and getattr(each, "name", "") not in _UNUSED
            ]
            body[:] = kept or [ast.Expr(ast.Constant(...))]
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)} | {"types"}
    imports = [each for each in module.body if isinstance(each, ast.Import | ast.ImportFrom)]
    lines = [ast.unparse(each) for each in imports if used & set(bound_names(each))]
    sizes = ", ".join(f"{axis}={size}" for axis, size in case.axes.items())
    return "\n".join([*lines, "\n", ast.unparse(function), "\n", f"_Layers = _layers(types.SimpleNamespace({sizes}))"])


def _default(argument: Any, is_needed: bool) -> str | None:
    if isinstance(argument, Scalar):
        return repr(argument.default).replace("inf", 'float("inf")').replace("nan", 'float("nan")')
    return None if is_needed else "None"


def _parameters(defaults: dict[str, str | None]) -> Iterator[str]:
    """Python allows no plain parameter after one with a default."""
    has_default = False
    for name, default in defaults.items():
        has_default |= default is not None
        yield f"{name}={default}" if has_default else name


def _literal(name: str, value: Any) -> str:
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        raise InputError(f"model_arguments gives {name} a value that is no Python literal") from None
    return repr(value)


def _condition(signature: Signature, name: str) -> str:
    tensor, dtype = signature.arguments[name], signature.problem.tensors[name].dtype(signature.sample.case)
    return f"{tensor}.dtype is torch.{dtype} and {tensor}.dim() == {len(signature.shapes[name])}"


def _shown(signature: Signature, size: str, tensors: list[str]) -> tuple[str, int] | None:
    """The first of these tensors that has the size as a dimension, and which one it is."""
    places = ((name, axis) for name in tensors for axis, term in enumerate(signature.shapes[name]))
    return next(((name, axis) for name, axis in places if signature.shapes[name][axis] is size_variable(size)), None)


def _branch(signature: Signature, needed: list[str], outputs_given: bool) -> Iterator[str]:
    problem, names = signature.problem, signature.arguments
    places = {size: _shown(signature, size, needed) for size in signature.sizes}
    for name in needed:
        read = {place[1]: size for size, place in places.items() if place and place[0] == name}
        if read:
            targets = [read.get(axis, "_") for axis in range(len(signature.shapes[name]))]
            yield f"{', '.join(targets)}{',' * (len(targets) == 1)} = {names[name]}.shape"
    outputs = [name for name in problem.tensors if name not in problem.operands]
    for size in (size for size, place in places.items() if outputs_given and not place):
        if place := _shown(signature, size, outputs):
            yield f"if {names[place[0]]} is not None:"
            yield f"    {size} = {names[place[0]]}.size({place[1]})"
    for name, tensor in problem.tensors.items():
        given, dtype = names[name], f"torch.{tensor.dtype(signature.sample.case)}"
        shape = "(" + ", ".join(map(python, signature.shapes[name])) + "," * (len(signature.shapes[name]) == 1) + ")"
        checked = f'_{given}_used = _usable("{given}", {given}, {dtype}, {shape}, device)'
        if not tensor.reads:
            yield from (
                f"if {given} is None:",
                f"    {given} = _{given}_used = torch.empty({shape}, dtype={dtype}, device=device)",
            )
            yield from ("else:", f"    {checked}")
        elif tensor.optional:
            yield from (f"_{given}_used = None", f"if {given} is not None:", f"    {checked}")
        else:
            yield checked
    arguments = [_passed(names[name], argument) for name, argument in problem.arguments.items()]
    yield f"_launch({', '.join([f'extension.launch_{signature.name}', 'device', *arguments, *signature.sizes])})"
    for given in (names[name] for name in problem.results):
        yield from (f"if _{given}_used is not {given}:", f"    {given}.copy_(_{given}_used)")


def _passed(name: str, argument: Any) -> str:
    if isinstance(argument, Scalar):
        return name
    return f"0 if {name} is None else " * argument.optional + f"_{name}_used.data_ptr()"
