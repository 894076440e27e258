"""One compile: a variant's source under the constants of a config."""

import ctypes
import math
import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from explorer.errors import InputError
from explorer.model.case import Case
from explorer.model.config import Config, Value
from explorer.model.dtypes import DTYPES
from explorer.model.plan import Plan
from explorer.model.source import IDENTIFIER, Source
from explorer.model.variant import Flags, Variant

_TYPE_NAME = re.compile(r"[A-Za-z_:][\w:<>,*& ]*")
_CUDA_GLOBALS = {"min", "max", "norm", "half", "rsqrt", "saturate", "std", "cuda", "cub", "uint", "ushort", "ulong"}


@dataclass(frozen=True)
class Unit:
    prelude: str  # the generated text: only constants
    source: str
    kernels: tuple[str, ...]
    flags: tuple[str, ...]
    include_dirs: tuple[Path, ...]
    arch: str

    @property
    def text(self) -> str:
        return self.prelude + self.source


def make_unit(variant: Variant, case: Case, config: Config, plan: Plan) -> Unit:
    """Only what the source names goes in, so configs and cases that differ in nothing else share a binary."""
    kernels = tuple(dict.fromkeys(launch.kernel for launch in plan.launches))
    constants: dict[str, Value] = {"scalar_t": case.dtype}
    flags = list(variant.flags)
    for name, value in config.params.items():
        if isinstance(variant.params[name], Flags):
            flags += shlex.split(str(value))
        else:
            constants[name] = value
    named = variant.source.names.union(IDENTIFIER.findall(" ".join(kernels)))
    used = {name: value for name, value in {**constants, **plan.constants}.items() if name in named}
    if variant.source.defines_scalar_t:
        used.pop("scalar_t", None)
    arch = variant.arch if variant.arch.endswith("a") else f"sm_{case.device.arch}"
    prelude = write_prelude(used, variant.source)
    return Unit(prelude, variant.source.text, kernels, tuple(flags), tuple(variant.include_dirs), arch)


def write_prelude(constants: dict[str, Value], source: Source) -> str:
    """Constants are `constexpr` and types are aliases, which leaves the name free for templates and members.
    A macro is used only where nothing else works: for `#if`, and for a name that the C library has taken."""
    headers, declarations, macros = [], [], []
    for name, value in constants.items():
        text = c_text(name, value)
        headers += [f"#include <{dtype.header}>" for dtype in DTYPES.values() if dtype.header and dtype.c_type in text]
        if name in source.preprocessor_names or _is_taken(name):
            macros.append(f"#define {name} {text}")
        elif isinstance(value, str):
            declarations.append(f"using {name} = {text};")
        else:
            declarations.append(f"[[maybe_unused]] constexpr auto {name} = {text};")
    if macros:
        headers += source.leading_includes  # read before a macro can rewrite their own names
    return "".join(f"{line}\n" for line in [*dict.fromkeys(headers), *declarations, *macros])


def c_text(name: str, value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return repr(value)
    if isinstance(value, str) and _TYPE_NAME.fullmatch(value):
        return DTYPES[value].c_type if value in DTYPES else value
    raise InputError(f"{name}={value!r} is not a finite number, a boolean or the name of a type")


@cache
def _is_taken(name: str) -> bool:
    return name in _CUDA_GLOBALS or hasattr(_c_library(), name)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("libm.so.6")  # lookups also reach libc, which it depends on
