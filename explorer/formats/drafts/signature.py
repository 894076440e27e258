"""A problem from the signature of a kernel, or of the function that launches it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from explorer.backends.cuda.source import IDENTIFIER, Source
from explorer.errors import InputError, match_name
from explorer.formats.drafts.draft import Draft, literal, parameter
from explorer.formats.drafts.expressions import evaluate
from explorer.model.dtypes import DTYPES

_ELEMENT_BITS = 20  # The guessed axes make tensors of about 2^20 elements.
_BLOCK_SIZES = [256, 64, 128, 512, 1024]
_BLOCK_SIZE = re.compile(r"(?i)_*k?(block_?(size|dim)|(n|num)?_?threads(_?per_?block)?)(_?x)?")
_QUALIFIER = re.compile(r"\b(const|volatile|struct|signed|restrict|__restrict(__)?|__grid_constant__)\b|\bstd::")
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # They may nest three deep.
_ATTRIBUTE = re.compile(rf"\b__(launch_bounds|cluster_dims|attribute|maxnreg)__\s*{_PARENTHESES}")
_DTYPES = {
    **{each.c_type.removeprefix("signed "): name for name, each in DTYPES.items()},
    **{f"{sign}{name}_t": name for name in ("int8", "int16", "int32", "int64") for sign in ("", "u")},
    **dict.fromkeys(["long", "long int", "long long int", "size_t", "ptrdiff_t", "ulong"], "int64"),
    **{"uint8_t": "uint8", "half": "float16", "nv_bfloat16": "bfloat16", "uint": "int32", "unsigned": "int32"},
}


class _Function(NamedTuple):
    name: str  # It has its namespaces.
    is_kernel: bool
    templated: list[str]
    parameters: list[str]
    body: str


def signature_draft(path: Path, kernel: str | None) -> Draft:
    code = _ATTRIBUTE.sub(" ", Source.read(path).code)
    name, _, given = (kernel or "").strip().removesuffix(">").partition("<")
    function = _choose(path, list(_functions(re.sub(r"(?m)^[ \t]*#(?:\\\n|.)*", "", code))), name.strip())
    notes = [
        f"From the signature of {function.name}. It does not show shapes or launch sizes, so those are guesses.",
        "With no `reference`, configs are checked against the default: add one if you can.",
    ]
    draft = Draft(path, notes)
    types = _aliases(code)
    for guard, block in re.findall(r"#[ \t]*ifndef[ \t]+(\w+)(.*?)#[ \t]*e(?:ndif|lse)", code, re.DOTALL):
        defaults = re.findall(r"(?m)#[ \t]*define[ \t]+(\w+)[ \t]+(\d+)\s*$", block)
        draft.params |= {macro: [int(value)] for macro, value in defaults if guard in (macro, "kernel_tuner")}
    instance = _instantiate(draft, function, _split(given), types)
    declared = [_declared(text, number, types) for number, text in enumerate(function.parameters)]
    pointed = [dtype for _, _, dtype, is_pointer in declared if is_pointer and dtype]
    draft.dtype = next((each for each in pointed if "float" in each), next(iter(pointed), "float32"))
    numbers = [name for name, _, dtype, is_pointer in declared if not is_pointer and "int" in dtype]
    draft.params |= dict.fromkeys(filter(_BLOCK_SIZE.fullmatch, numbers), _BLOCK_SIZES)
    passed = {each: parameter(each) for each in numbers if each in draft.params}
    sizes = [each for each in numbers if each not in passed] or ["length"]
    for each in sizes:
        draft.axes[axis := draft.free_name(each)] = 1 << max(_ELEMENT_BITS // len(sizes), 1)
        passed[each] = f"case.{axis}"
    args = [passed[each[0]] if each[0] in numbers else _add_argument(draft, function, *each) for each in declared]
    if not any(each.startswith(("Output", "InPlace")) for each in draft.arguments.values()):
        raise InputError(f"{function.name} takes no pointer that it writes through, so it has no result to check")
    _add_constant_memory(draft, code, function.body, types)
    draft.statements.append(f"args = [{', '.join(args)}]")
    draft.steps.append(_launch(draft, function, instance) if function.is_kernel else f"Call({instance}, args=args)")
    return draft


def _choose(path: Path, functions: list[_Function], name: str) -> _Function:
    kernels = [each for each in functions if each.is_kernel]
    if not name:
        if len(names := dict.fromkeys(each.name for each in kernels)) == 1:
            return kernels[0]
        raise InputError(
            f"name a kernel or a launcher of {path} with --kernel. Its kernels: {', '.join(names) or 'none'}"
        )
    by_name = {spelling: each for each in functions[::-1] for spelling in (each.name.rpartition("::")[2], each.name)}
    return by_name[match_name("kernel", name, by_name, f" in {path}")]


def _functions(code: str) -> Iterator[_Function]:
    """The kernels and host functions that are defined outside any class."""
    scopes: list[tuple[str, int]] = []  # Each open brace has what stands before it, and its place.
    start = 0
    for mark in re.finditer("[{};]", code):
        if mark[0] == "{":
            scopes.append((code[start : mark.start()], mark.end()))
        elif mark[0] == "}" and scopes:
            head, body_start = scopes.pop()
            outer = [re.search(r"\b(?:namespace\s*([\w:]*)|extern)\s*$", each) for each, _ in scopes]
            found = re.search(rf"(\w+)\s*({_PARENTHESES})\s*(?:noexcept\s*)?$", head) if all(outer) else None
            if found and "__device__" not in head:
                template = re.search(r"\btemplate\s*<((?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*)>", head)
                name = "::".join([*(each[1] for each in outer if each and each[1]), found[1]])
                parameters = [each for each in _split(found[2][1:-1]) if each != "void"]
                body = code[body_start : mark.start()]
                yield _Function(name, "__global__" in head, _split(template[1] if template else ""), parameters, body)
        start = mark.end()


def _split(text: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        parts[-1:] = [parts[-1], ""] if character == "," and not depth else [parts[-1] + character]
    return [" ".join(each.split()) for each in parts if each.strip()]


def _aliases(code: str) -> dict[str, str]:
    """Where a name has several meanings, the last is taken, as it is mostly under the `#else`."""
    patterns = (
        r"\btypedef\s+(?P<type>[\w: ]+?)\s+(?P<name>\w+)\s*;",
        r"\busing\s+(?P<name>\w+)\s*=\s*(?P<type>[\w: ]+);",
        r"(?m)#[ \t]*define[ \t]+(?P<name>\w+)[ \t]+(?P<type>[\w: ]+)$",
    )
    return {found["name"]: found["type"].strip() for each in patterns for found in re.finditer(each, code)}


def _instantiate(draft: Draft, function: _Function, given: list[str], types: dict[str, str]) -> str:
    """Types that are not given become the case's dtype, and values become parameters."""
    chosen = []
    for place, text in enumerate(function.templated):
        declaration, _, default = (each.strip() for each in text.partition("="))
        kind, *_, name = IDENTIFIER.findall(declaration) * 2
        if place < len(given):
            types[name] = given[place]
        elif kind in ("typename", "class"):
            types[name] = default or "scalar_t"
        else:
            guesses = [False, True] if kind == "bool" else _BLOCK_SIZES if _BLOCK_SIZE.fullmatch(name) else [1]
            draft.params[name] = [int(default)] if default.isdigit() else guesses
        chosen.append(name if name in draft.params and place >= len(given) else types[name])
    return literal(function.name + f"<{', '.join(chosen)}>" * bool(chosen))


def _declared(text: str, number: int, types: dict[str, str]) -> tuple[str, str, str, bool]:
    """A parameter's name, its declaration, its dtype if that is known, and whether it is a pointer."""
    text = text.partition("=")[0].strip()
    words = re.findall(r"[\w:]+", _QUALIFIER.sub(" ", re.sub(r"\[.*\]", "", text)))
    is_named = len(words) > 1 and " ".join(words) not in _DTYPES
    kind = " ".join(words[: -1 if is_named else None])
    for _ in types:
        kind = types.get(kind, kind)
    kind = "float" if kind == "scalar_t" else kind
    is_pointer = "*" in text or "[" in text
    kind = re.sub(r"(?<=[a-z])[234]$|(?<=bfloat16)2$", "", kind) if is_pointer else kind  # These are vector types.
    dtype = _DTYPES.get(kind) or _DTYPES.get(kind.removeprefix("unsigned "), "")
    return words[-1] if is_named else f"argument_{number}", text, dtype, is_pointer


def _add_argument(draft: Draft, function: _Function, name: str, text: str, dtype: str, is_pointer: bool) -> str:
    """Gives what the plan passes."""
    if is_pointer:
        if not dtype:
            draft.notes.append(f"Give `{text}` its dtype.")
        kind = "Input" if re.search(r"\bconst\b.*[*\[]", text) else _use(name, function.body)
        kind = "InPlace" if kind == "Output" and len(draft.axes) > 1 else kind  # Its guessed shape may be too large.
        return f"case.{draft.add_tensor(name, kind, draft.axes, dtype or draft.dtype)}"
    if dtype:
        return f"case.{draft.add_scalar(name, False if dtype == 'bool' else 1.0)}"
    if "cudaStream_t" in text:
        return "Stream"
    draft.notes.append(
        f"In `args`, replace the None for `{text}`: a Struct passes a struct, and a TensorMap a descriptor."
    )
    return "None"


def _use(name: str, body: str) -> str:
    """A pointer that is only ever indexed shows whether it is read or written. Any other may be both."""
    mention, index = rf"(?<![\w.])(?<!->){name}\b", r"\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\](?:\.\w+)?\s*"
    count = len(re.findall(mention, body))
    if count and count == len(re.findall(rf"{mention}{index}=(?!=)", body)):
        return "Output"
    is_changed = re.search(rf"(&|\+\+|--)\s*{mention}|{mention}{index}(\+\+|--|([-+*/%&|^]|<<|>>)?=(?!=))", body)
    return "InPlace" if is_changed or count > len(re.findall(rf"{mention}\s*\[", body)) else "Input"


def _add_constant_memory(draft: Draft, code: str, body: str, types: dict[str, str]) -> None:
    numbers = {name: int(text) for name, text in types.items() if text.isdigit()}
    for text, sizes in re.findall(r"__constant__\s+([\w: ]+?)\s*((?:\[[^\]]*\]\s*)*);", code):
        name, _, dtype, _ = _declared(text, 0, types)
        if name in IDENTIFIER.findall(body):
            with suppress(InputError):  # The sweep then says that nothing fills it.
                shape = [int(evaluate(each, numbers)) for each in re.findall(r"\[(.*?)\]", sizes)]
                draft.steps.append(
                    f'Symbol("{name}", case.{draft.add_tensor(name, "Input", shape, dtype or draft.dtype)})'
                )


def _launch(draft: Draft, function: _Function, instance: str) -> str:
    name = next(filter(_BLOCK_SIZE.fullmatch, draft.params), "threads")
    draft.params[name] = list(dict.fromkeys([*draft.params.get(name, ()), *_BLOCK_SIZES]))
    threads, height = parameter(name), re.sub("X$", "Y", re.sub("x$", "y", name))
    block = f"({threads}, {parameter(height)})" if height != name and height in draft.params else threads
    draft.statements.append(f"grid = ceil_div({' * '.join(f'case.{axis}' for axis in draft.axes)}, {threads})")
    shared = f", shared=4 * {threads}" if re.search(r"\bextern\s+__shared__", function.body) else ""
    return f"Launch({instance}, grid=grid, block={block}, args=args{shared})"
