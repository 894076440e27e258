"""The kernels' sources as one text that holds each file once, and a namespace for each build that includes it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from explorer.backends.cuda.constants import VALUE_PREFIX
from explorer.backends.cuda.source import GUARD_PREFIX, IDENTIFIER, Source, defined_macros, without_comments
from explorer.backends.cuda.unit import Unit
from explorer.codegen.names import one_line

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*)")
_TOOLKIT_TYPE = re.compile(r"struct __\w+;")  # In a namespace, this would declare a new type.
_ONCE = re.compile(rf"{GUARD_PREFIX}\w+")
_EMULATOR = "EXPLORER_EMULATOR"


def merged_sources(sources: Mapping[str, str], hoisted: dict[str, None]) -> str:
    """Each source is what remains of the result where the macro that is its key is defined.
    The lines that must stand outside any namespace are moved to `hoisted`."""
    files = {macro: _files(text, hoisted) for macro, text in sources.items()}
    unshared: set[str] = set()
    while True:
        order: TopologicalSorter[tuple[Any, ...]] = TopologicalSorter()
        users = defaultdict(list)
        for macro, texts in files.items():
            parts = [(text, macro, at) if text in unshared else (text,) for at, text in enumerate(texts)]
            for earlier, later in pairwise([("",), *parts]):
                order.add(later, earlier)
                users[later].append(f"defined({macro})")
        try:
            ordered = [part for part in order.static_order() if part in users]
            return "\n\n".join(f"#if {' || '.join(users[part])}\n{part[0]}\n#endif" for part in ordered)
        except CycleError as cycle:  # Two sources include these files in different orders.
            unshared.update(part[0] for part in cycle.args[1])


def file_flags(unit: Unit, source: Source) -> list[str]:
    """The flags that a unit needs for the whole file. Its macros are defined around its own build, except those that
    a library header tests, since such a header is included once, ahead of all builds."""
    tested = IDENTIFIER.findall(" ".join(re.findall(r"^[ \t]*#[ \t]*(?:el)?if.*", source.library_code, re.M)))
    macros = re.findall(rf"^#define (?:{VALUE_PREFIX})?(\w+) (.*)", unit.prelude, re.M)
    flags = [*unit.flags, *(f"-D{name}={value}" for name, value in macros)]
    return [flag for flag in flags if not flag.startswith("-D") or flag[2:].partition("=")[0] in tested]


def prelude_of(unit: Unit, hoisted: dict[str, None]) -> tuple[str, list[str]]:
    """A build's constants, and the macros that it defines, which must not reach the next build."""
    defines = [flag[2:].partition("=") for flag in unit.flags if flag.startswith("-D")]
    lines = [f"#define {macro} {value if equals else 1}" for macro, equals, value in defines]
    prelude = "\n".join([*lines, *_files(unit.prelude, hoisted)])
    return prelude, defined_macros("\n".join([prelude, *_files(unit.source, {})]))


def _files(text: str, hoisted: dict[str, None]) -> list[str]:
    """A source, split where one of the files that were inlined into it begins or resumes, and fit for a namespace."""
    parts: list[tuple[str, list[str]]] = [("", [])]
    for line, code, is_conditional in _for_a_gpu(text):
        directive = _DIRECTIVE.match(code)
        if directive and directive[1] == "include" and directive[2][:1] in '<"':
            header = directive[2].strip()
            found = f"#include {header}"
            hoisted[f"#if __has_include({header})\n{found}\n#endif" if is_conditional else found] = None
        elif directive and directive[1] == "line":
            name = one_line(directive[2].partition(" ")[2])
            if name not in ("", parts[-1][0]) and not is_conditional:
                parts.append((name, []))
        elif _TOOLKIT_TYPE.fullmatch(code.strip()):
            hoisted[line] = None
        else:  # The host's compiler reads this code too, and has no __CUDA_ARCH__.
            parts[-1][1].append(line if directive else re.sub(r"\b__CUDA_ARCH__\b", "cuda_arch", line))
    files: list[str] = []
    comments: dict[str, str] = defaultdict(str)  # A file's opening comment waits for the code after its includes.
    for name, lines in parts:
        body = "\n".join([comments.pop(name, ""), *lines])
        if not without_comments(body).strip():
            comments[name] = body
            continue
        # A C name would be the same in every namespace.
        body = re.sub(r'extern\s+"C"\s*(?=(?:\w+\s+)*__global__)', "", body)
        body = re.sub(r'extern\s+"C"(?=\s*\{)', 'extern "C++"', body)
        files.append(f"// ---- {name}\n" * bool(name) + re.sub(r"\n{3,}", "\n\n", body).strip("\n"))
    return files


def _for_a_gpu(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each line, the same without comments, and whether an `#if` is around it. Left out are the emulator's branches
    and the guards of headers that come only once."""
    needless = {name for name, count in Counter(_ONCE.findall(text)).items() if count == 2}
    open_ifs: list[str] = []  # Each is "unsettled" if the compiler is to decide, else "waiting", "taken" or "over".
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
