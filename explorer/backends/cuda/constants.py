"""How a config's values reach the source.

A value is a `constexpr`, a tuple an array and a type an alias, which leaves the name free for templates, members and
libraries. It is a macro only where the preprocessor needs one."""

import ctypes
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache

from explorer.backends.cuda.aliases import TEXT_PREFIX, with_aliases
from explorer.backends.cuda.hiding import has_kernel_tuner_defaults, with_hiding_errors
from explorer.backends.cuda.overrides import is_overridden
from explorer.backends.cuda.source import IDENTIFIER, MACRO_DEFINITION, Source
from explorer.errors import InputError
from explorer.model.config import Value, as_declared
from explorer.model.dtypes import DTYPES

_TYPE_NAME = re.compile(r"[A-Za-z_:][\w:<>,*& ]*")
_NUMBER_TYPE = r"u?(?:char|short|int|long|longlong|float|double)\d?"
_BUILT_IN_TYPE = re.compile(rf"(?:\b(?:const|(?:un)?signed|bool|void|size_t|scalar_t|__\w+|{_NUMBER_TYPE})\b|[ *])+")
# Host code and device code can both index an array that is declared like this.
_ARRAY = "#ifdef __CUDA_ARCH__\n__device__\n#endif\nconstexpr {element} %s[] = {{{text}}};"
_CUDA_GLOBALS = {"min", "max", "norm", "half", "rsqrt", "saturate", "std", "cuda", "cub", "uint", "ushort", "ulong"}
# CUDA's own headers test these.
TOOLKIT_SWITCH = re.compile(r"NDEBUG|_*(?:CUB|CCCL|THRUST|LIBCUDACXX)_\w+|__CUDA_\w+")
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:if|elif|ifdef|ifndef|include)\b(?![ \t]*[<\"])(?:\\\n|[^\n])*", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if|el|endif|include|line)(?:\\\n|[^\n])*\n", re.MULTILINE)
_TYPE = r"int|unsigned|bool|long|short|char|auto|float|double|class|typename|\w+_t"
VALUE_PREFIX = "EXPLORER_VALUE_"


@dataclass(frozen=True)
class _Constants:
    """They are compared as text, since 1, 1.0 and True are equal in Python and differ in C++."""

    text: str
    values: Mapping[str, Value] = field(compare=False)


def with_constants(
    source: Source, constants: Mapping[str, Value], kernels: tuple[str, ...], tuned: frozenset[tuple[str, bool]]
) -> tuple[str, str]:
    """The prelude, and the text that follows it. Only what the source names goes in, so configs and cases that differ
    in nothing else share a binary. `tuned` is as for `with_hiding_errors`."""
    return _with_constants(source, _Constants(repr(constants), constants), kernels, tuned)


@lru_cache(maxsize=256)  # A call at a new shape mostly meets the same constants again.
def _with_constants(
    source: Source, given: _Constants, kernels: tuple[str, ...], tuned: frozenset[tuple[str, bool]]
) -> tuple[str, str]:
    constants, from_plan = given.values, " ".join(kernels)
    in_kernels = IDENTIFIER.findall(from_plan)
    in_types = IDENTIFIER.findall(" ".join(value for value in constants.values() if isinstance(value, str)))
    skips_defaults = "kernel_tuner" not in constants and has_kernel_tuner_defaults(source, tuned)
    switches = ["#define kernel_tuner 1"] * skips_defaults
    headers, lines, scoped, aliases, epilogue = [], [], [], [], ""
    for name, value in constants.items():
        if TOOLKIT_SWITCH.fullmatch(name):
            switches += [f"#define {name} {c_text(name, value)}"] * (value is not False)
        elif name in source.names or name in in_kernels or name in in_types:
            text = c_text(name, value)
            headers += [f"#include <{each.header}>" for each in DTYPES.values() if each.header and each.c_type in text]
            is_replaced = is_overridden(source, name)
            is_own_type = not is_replaced and _is_own_type(source, name, value, text, in_kernels)
            is_spread = isinstance(as_declared(value), tuple) and re.search(rf"\b{name}\b(?!\s*\[)", from_plan)
            if is_replaced or is_own_type or is_spread:
                lines.append(f"#define {TEXT_PREFIX}{name} {text}")
                epilogue += f"#undef {name}\n#define {name} {TEXT_PREFIX}{name}\n" * (name in in_kernels)
            if is_replaced or is_own_type:
                aliases += [name] * is_own_type
                continue
            lines += _definitions(source, name, value, text)
            scoped += [name] * _is_scoped(source, name)
            if isinstance(value, int) and name in _library_macros(source):
                error = f'#error "a #define in a library header hides the parameter {name} from every config"'
                epilogue += f"#if defined({name}) && {name} != {text}\n{error}\n#endif\n"
    if any(line.startswith("#") for line in lines):
        headers += source.leading_includes  # They are read before a macro can rewrite their own names.
    prelude = "".join(f"{line}\n" for line in [*switches, *dict.fromkeys(headers), *lines])
    return prelude, _text(source, tuple(scoped), tuple(aliases), kernels, tuned) + epilogue


def c_text(name: str, value: Value) -> str:
    if isinstance(items := as_declared(value), tuple):
        return ", ".join(c_text(name, each) for each in items)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return repr(value)
    if isinstance(value, str) and _TYPE_NAME.fullmatch(value):
        return DTYPES[value].c_type if value in DTYPES else value
    raise InputError(f"{name}={value!r} is not a finite number, a boolean or the name of a type")


def _is_own_type(source: Source, name: str, value: Value, text: str, in_kernels: list[str]) -> bool:
    """Whether it is a type that only the source or its headers can declare. An alias that only a library header uses
    has to come ahead of that all the same."""
    if not isinstance(as_declared(value), str) or _BUILT_IN_TYPE.fullmatch(text) or name in _preprocessor_names(source):
        return False
    return name in in_kernels or bool(re.search(rf"\b{name}\b", source.code))


def _definitions(source: Source, name: str, value: Value, text: str) -> list[str]:
    declaration = f"using %s = {text};" if isinstance(value, str) else f"[[maybe_unused]] constexpr auto %s = {text};"
    if isinstance(items := as_declared(value), tuple):
        if not items or any(isinstance(each, str) for each in items):  # Only a kernel's name can use these.
            return []
        kinds = set(map(type, items))
        whole = "int" if all(abs(each) < 2**31 for each in items) else "long long"
        declaration = _ARRAY.format(
            element="double" if float in kinds else whole if int in kinds else "bool", text=text
        )
    if name in _preprocessor_names(source) and not (value is False and _is_switch(source, name)):
        is_scoped = _is_scoped(source, name)
        return [declaration % name, f"#define {VALUE_PREFIX}{name} {text}"] if is_scoped else [f"#define {name} {text}"]
    if _is_taken(name):  # The C library has this name, so it is renamed throughout.
        return [f"#define {name} explorer_{name}", declaration % f"explorer_{name}"]
    return [declaration % name]


@lru_cache(maxsize=256)
def _preprocessor_names(source: Source) -> frozenset[str]:
    """The identifiers that an `#if` tests, or that a macro pastes or quotes, directly or through other macros."""
    code = f"{source.code}\n{source.library_code}"
    needed = set(IDENTIFIER.findall(" ".join(_CONDITION.findall(code))))
    macros = [
        (name, {*IDENTIFIER.findall(body)} - {*IDENTIFIER.findall(own)}, "#" in body)
        for name, own, body in MACRO_DEFINITION.findall(code)
    ]
    pasting = {name for name, _, pastes in macros if pastes}
    while more := {name for name, body, _ in macros if body & pasting} - pasting:
        pasting |= more
    for macro, arguments in re.findall(r"(?=\b(\w+)\(([^()]*))", source.code) if pasting else []:
        needed.update(IDENTIFIER.findall(arguments) if macro in pasting else ())
    while more := {used for name, body, _ in macros if name in needed for used in body} - needed:
        needed |= more
    return frozenset(needed)


@lru_cache(maxsize=256)
def _library_macros(source: Source) -> frozenset[str]:
    return frozenset(name for name, own, _ in MACRO_DEFINITION.findall(source.library_code) if not own)


@lru_cache(maxsize=1024)
def _is_scoped(source: Source, name: str) -> bool:
    """Whether a macro must be defined only around directives, because the code also declares its name."""
    declaration = re.compile(rf"(?:\b(?:{_TYPE})[\s*&]+|\.|->|::){name}\b")
    is_macro = name in _preprocessor_names(source) and not _is_taken(name)
    return is_macro and any(map(declaration.search, (source.code, source.library_code)))


@lru_cache(maxsize=1024)
def _is_switch(source: Source, name: str) -> bool:
    """Whether False must leave the macro unset: an `#ifdef` asks for it, and none gives a default or demands it."""
    test = rf"(?:#[ \t]*ifn?def\s|\bdefined\b)[\s(]*{name}\b"
    blocks = [re.sub(test, "", block) for block in _blocks(f"{source.code}\n{source.library_code}", test)]
    has_default = any(re.search(rf"#[ \t]*(?:error|define[ \t]+{name})\b|\b{name}\s*=[^=]", each) for each in blocks)
    return not has_default and any(name not in IDENTIFIER.findall(each) for each in blocks)


def _blocks(code: str, test: str) -> Iterator[str]:
    """The text from each such test to its `#endif`, less the blocks that are nested in it."""
    for start in re.finditer(test, code):
        depth, pieces, position = 0, [], start.end()
        for directive in _DIRECTIVE.finditer(code + "\n", position):
            pieces += [code[position : directive.end()]] * (depth == 0)
            depth, position = depth + {"if": 1, "endif": -1}.get(directive[1], 0), directive.end()
            if depth < 0:
                break
        yield "".join(pieces)


@lru_cache(maxsize=256)
def _text(
    source: Source,
    scoped: tuple[str, ...],
    aliases: tuple[str, ...],
    kernels: tuple[str, ...],
    tuned: frozenset[tuple[str, bool]],
) -> str:
    """Each scoped name is defined just before a directive, and undefined just after it."""
    marked = Source(with_aliases(with_hiding_errors(source, kernels, tuned), aliases))
    if not scoped:
        return marked.text
    in_library = [name for name in scoped if name in _preprocessor_names(Source("", library_code=source.library_code))]
    pieces, position, number = [], 0, 1
    for directive in _DIRECTIVE.finditer(marked.code):
        line = marked.text[directive.start() : directive.end()]
        number += marked.code.count("\n", position, directive.start())
        names = {"include": in_library, "line": []}.get(directive[1], scoped)
        pieces.append(marked.text[position : directive.start()])
        if directive[1] in ("if", "include"):
            pieces += [
                f"#ifdef {VALUE_PREFIX}{name}\n#define {name} {VALUE_PREFIX}{name}\n#endif\n#line {number}\n"
                for name in names
            ]
        number = int(line.split()[1]) if directive[1] == "line" else number + line.count("\n")
        pieces += [line, *(f"#undef {name}\n#line {number}\n" for name in names)]
        position = directive.end()
    return "".join([*pieces, marked.text[position:]])


@cache
def _is_taken(name: str) -> bool:
    return name in _CUDA_GLOBALS or hasattr(ctypes.CDLL("libm.so.6"), name)  # Lookups in libm also reach libc.
