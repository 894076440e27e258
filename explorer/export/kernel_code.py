"""Each compiled unit as a namespace, so that one file can hold a source under several sets of constants."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from explorer.backends.cuda.unit import Unit
from explorer.export.names import identifier, one_line
from explorer.export.package import Package
from explorer.export.routes import ARCHITECTURES
from explorer.model.source import without_comments

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*)")
_TOOLKIT_TYPE = re.compile(r"struct __\w+;")  # declared ahead of its header; in a namespace it would be a new type
_ONCE = re.compile(r"EXPLORER_ONCE_\w+")
_EMULATOR = "EXPLORER_EMULATOR"
_ARCH_VALUE = [
    "#ifdef __CUDA_ARCH__",
    "constexpr int cuda_arch = __CUDA_ARCH__;",
    "#else",
    "constexpr int cuda_arch = 0;",
    "#endif",
]


@dataclass(frozen=True)
class Space:
    opening: str
    source: str  # a key of `KernelCode.sources`
    closing: str


class KernelCode:
    def __init__(self, package: Package, namespace: str, lowest_arch_macro: str) -> None:
        self.hoisted: dict[str, None] = {}  # lines that must stand outside any namespace
        self.sources: dict[str, str] = {}
        self.spaces: list[Space] = []
        self.kernels: dict[Unit, dict[str, str]] = {}  # the C++ for each kernel's address
        self._namespace, self._macro = namespace, lowest_arch_macro
        source_names: dict[str, str] = {}
        for route in package.routes:
            unit = route.unit
            if unit.source not in source_names:
                stem = package.problem.variants[route.config.variant].path.stem
                name = source_names[unit.source] = identifier(f"{stem.upper()}_SOURCE", self.sources)
                self.sources[name] = self._without_globals(unit.source)
            if unit not in self.kernels:
                lowest_arch = min(each.lowest_arch for each in package.routes if each.unit == unit)
                self._add(unit, source_names[unit.source], lowest_arch)

    def _add(self, unit: Unit, source: str, lowest_arch: int) -> None:
        name = f"{self._namespace}::unit_{len(self.spaces)}"
        defines = [flag[2:].partition("=") for flag in unit.flags if flag.startswith("-D")]
        lines = [f"#define {macro} {value if equals else 1}" for macro, equals, value in defines]
        prelude = "\n".join([*lines, self._without_globals(unit.prelude)])
        macros = dict.fromkeys(
            re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", f"{prelude}\n{self.sources[source]}", re.M)
        )
        opening = [f"namespace {name} {{ namespace {{", *(f'#pragma push_macro("{each}")' for each in macros), prelude]
        closing = [f"auto kernel_{index}() {{ return &{kernel}; }}" for index, kernel in enumerate(unit.kernels)]
        closing += [*(f'#pragma pop_macro("{each}")' for each in macros), f"}}}}  // namespace {name}"]
        if lowest_arch > ARCHITECTURES[0]:
            opening.insert(0, f"#if {self._macro} >= {lowest_arch}0")
            closing.append("#endif")
        self.spaces.append(Space("\n".join(opening), source, "\n".join(closing)))
        self.kernels[unit] = {kernel: f"::{name}::kernel_{index}()" for index, kernel in enumerate(unit.kernels)}

    def _without_globals(self, text: str) -> str:
        kept, needs_arch = [], False
        for line, code, is_conditional in _for_a_gpu(text):
            directive = _DIRECTIVE.match(code)
            if directive and directive[1] == "include" and directive[2][:1] in '<"':
                header = directive[2].strip()
                found = f"#include {header}"
                self.hoisted[f"#if __has_include({header})\n{found}\n#endif" if is_conditional else found] = None
            elif directive and directive[1] == "line":
                kept += [f"// ---- {one_line(directive[2][2:])}"] * directive[2].startswith('1 "')
            elif _TOOLKIT_TYPE.fullmatch(code.strip()):
                self.hoisted[line] = None
            elif "__CUDA_ARCH__" in code and not directive:  # nvcc also reads it for the host, where it is undefined
                kept.append(re.sub(r"\b__CUDA_ARCH__\b", "cuda_arch", line))
                needs_arch = True
            else:
                kept.append(line)
        # A C name would be the same in every namespace.
        body = re.sub(r'extern\s+"C"\s*(?=(?:\w+\s+)*__global__)', "", "\n".join(kept))
        body = re.sub(r'extern\s+"C"(?=\s*\{)', 'extern "C++"', body)
        return re.sub(r"\n{3,}", "\n\n", "\n".join([*_ARCH_VALUE * needs_arch, body])).strip()


def _for_a_gpu(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each line, the same without comments, and whether an `#if` is around it. Left out are the emulator's branches
    and the guards of headers that come only once."""
    needless = {name for name, count in Counter(_ONCE.findall(text)).items() if count == 2}
    open_ifs: list[str] = []  # "unsettled" if the compiler is to decide, else "waiting", "taken" or "over"
    for line, code in zip(text.split("\n"), without_comments(text).split("\n"), strict=True):
        directive = _DIRECTIVE.match(code)
        word, rest = (directive[1], directive[2].strip()) if directive else ("", "")
        is_settled = word == "define" and rest in needless
        if word.startswith("if"):
            is_settled = word != "if" and (rest == _EMULATOR or rest in needless)
            open_ifs.append("unsettled" if not is_settled else "taken" if word == "ifndef" else "waiting")
        elif word in ("else", "elif", "endif") and open_ifs:
            is_settled = open_ifs[-1] != "unsettled"
            if word == "endif":
                open_ifs.pop()
            elif word == "elif" and open_ifs[-1] == "waiting":
                open_ifs[-1], is_settled, line = "unsettled", False, f"#if {rest}"
            elif is_settled:
                open_ifs[-1] = "taken" if open_ifs[-1] == "waiting" else "over"
        if not is_settled and {"waiting", "over"}.isdisjoint(open_ifs):
            yield line, code, "unsettled" in open_ifs
