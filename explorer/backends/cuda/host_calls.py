"""The C++ that runs a plan's `Call`, under nvcc and in the emulator."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from explorer.model.dtypes import DTYPES
from explorer.model.plan import Call, Number, Pointer, StreamHandle, Struct, TensorMap, Workspace
from explorer.model.trial import Status, TrialFailure

_ENTRY = """
struct {symbol}_caller {{
  using Given = explorer_host::List<{types}>;
  template <class explorer_list>
  static auto declared(explorer_list explorer_given) -> decltype(explorer_host::declared(explorer_given, {name}));
  template <class... explorer_types>
  static auto takes(explorer_types&... explorer_values) -> decltype({name}(explorer_values...));
  template <class... explorer_types>
  static auto invoke(explorer_types&... explorer_values) {{ return {name}(explorer_values...); }}
}};
EXPLORER_EXPORT const char* {symbol}(void** explorer_packed) {{
  return explorer_host::call<{symbol}_caller>(explorer_packed, {parameters});
}}
"""
_OTHER_TYPES = {
    type(None): "decltype(nullptr)",
    StreamHandle: "cudaStream_t",
    TensorMap: "CUtensorMap",
    Struct: "explorer_host::StructNeedsFunctionWithNoDeductionOrOverload",
}


class HostCall(NamedTuple):
    name: str
    types: tuple[str, ...]  # The arguments have these if the function is overloaded, or deduces its types.

    @classmethod
    def of(cls, call: Call) -> "HostCall":
        has_doubles = any(isinstance(arg, Pointer) and arg.dtype == "float64" for arg in call.args)
        return cls(call.name, tuple(_own_type(arg, has_doubles) for arg in call.args))

    @property
    def includes(self) -> str:
        headers = [each.header for each in DTYPES.values() if each.header and f"{each.c_type}*" in self.types]
        return "".join(f"#include <{header}>\n" for header in [*headers, *["cuda.h"] * ("CUtensorMap" in self.types)])

    def entry(self, symbol: str) -> str:
        """A C function that takes the packed arguments, and returns what went wrong or null."""
        return _ENTRY.format(symbol=symbol, name=self.name, types=", ".join(self.types), parameters=parameters(symbol))


def parameters(symbol: str) -> str:
    """An expression whose type lists the types that an entry takes."""
    return f"explorer_host::Parameters<{symbol}_caller>()"


@cache
def support() -> str:
    return Path(__file__).with_suffix(".h").read_text()


def run_entry(entry: Any, name: str, *arguments: Any) -> None:
    """Runs a function of the library that returns what went wrong."""
    entry.restype = ctypes.c_char_p
    if complaint := entry(*arguments):
        raise TrialFailure(Status.LAUNCH_ERROR, f"{name}: {complaint.decode(errors='replace')}")


def _own_type(arg: Any, has_doubles: bool) -> str:
    value = arg.default if isinstance(arg, Number) else arg
    if isinstance(arg, Workspace) and arg.dtype == "uint8":
        return "void*"
    if isinstance(arg, Pointer | Workspace):
        return DTYPES[arg.dtype].c_type.replace("long long", "long") + "*"  # This is int64_t on the host.
    if isinstance(value, int):
        return "bool" if isinstance(value, bool) else "int" if -(2**31) <= value < 2**31 else "long long"
    if isinstance(value, float):
        return "double" if has_doubles else "float"
    return _OTHER_TYPES.get(type(arg), "int")  # Packing refuses any other argument, and names it.
