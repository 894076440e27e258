"""A CUDA source with its own headers folded into one text, and the library headers that the compiler will open."""

import hashlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from explorer.backends.cuda.packages import NO_PACKAGES, Packages, packages_for
from explorer.errors import InputError
from explorer.paths import HEADER_SUFFIXES, MAX_SOURCE_BYTES, VARIANTS, read_file

IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
INCLUDE = re.compile(r'[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]')
MACRO_FLAG = re.compile(r"^(-[DU]|--(?:un)?define-macro)[=\s]?(\w+)(?:=(.*))?", re.MULTILINE)
INCLUDE_FLAG = re.compile(r"^(?:-I|--include-path)[=\s]?(.+)", re.MULTILINE)
PRE_INCLUDE_FLAG = re.compile(r"^(?:-include|--pre-include)[=\s](.+)", re.MULTILINE)
MACRO_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(\([^)]*\))?((?:\\\n|[^\n])*)", re.MULTILINE)
GUARD_PREFIX = "EXPLORER_ONCE_"  # The include guards that replace `#pragma once` start with this.
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_OPENS = re.compile(r"\s*#\s*if")
_CLOSES = re.compile(r"\s*#\s*endif")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_NAMED_FILE = re.compile(r'(?:#[ \t]*include(?:_next)?|__has_include\s*\()\s*["<]([^">\n]+)[">]')
_FILE_MACRO = re.compile(r'#[ \t]*define[ \t]+(\w+)[ \t]+["<]([^">\n]+)[">]')
_COMPUTED_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+(\w.*?)\s*$", re.MULTILINE)
_HOST_CODE = re.compile(
    r"<<<|\b(?:cuda(?:Malloc|Memcpy|Stream_t|Error_t)|int\s+main\s*\()"
    r'|#\s*include\s*[<"](?:torch/|ATen/|c10/|thrust/|cublas|(?:iostream|vector|string)>)'
)


@dataclass(frozen=True, eq=False)
class Source:
    text: str
    files: tuple[Path, ...] = ()  # These are folded into the text.
    headers: tuple[tuple[Path, str], ...] = ()  # The compiler may open these. Each has its digest.
    library_code: str = ""  # This is the code of those headers, and the macros that flags define.
    extra_dirs: tuple[Path, ...] = ()  # The compiler must search these too, to find some of those headers.
    packages: Packages = NO_PACKAGES

    @classmethod
    def read(cls, path: Path, include_dirs: Sequence[Path] = (), flags: Sequence[str] = ()) -> "Source":
        own = _Inliner(path.resolve().parent)
        own.add(path.resolve(), conditional=False, parents=())
        text, flag_lines = "\n".join(own.lines) + "\n", "\n".join(flags)
        from_flags = [f"#define {name} {value}" for _, name, value in MACRO_FLAG.findall(flag_lines)]
        from_flags += [f'#include "{name}"' for name in PRE_INCLUDE_FLAG.findall(flag_lines)]
        libraries = [*include_dirs, *(Path(each).absolute() for each in INCLUDE_FLAG.findall(flag_lines))]
        beside = list(dict.fromkeys(file.parent for file in own.files))
        found = _headers("\n".join([*from_flags, text]), libraries, beside)
        library_code = "\n".join([*from_flags, *(_code_of(content) for _, content in found.values())])
        return cls(
            text,
            tuple(own.files),
            tuple((header, digest_of(content)) for header, (_, content) in found.items()),
            library_code,
            tuple(dict.fromkeys(folder for folder, _ in found.values() if folder in beside)),
            packages_for(_NAMED_FILE.findall("\n".join([without_comments(text), library_code])), libraries + beside),
        )

    @cached_property
    def code(self) -> str:
        """The text with its comments and strings blanked. Every character keeps its place."""
        return _COMMENT_OR_STRING.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), self.text)

    @cached_property
    def names(self) -> frozenset[str]:
        """Every identifier that the compiler may read. A parameter that is not among them costs no compile."""
        return frozenset(IDENTIFIER.findall(f"{self.code} {_COMMENT_OR_STRING.sub(' ', self.library_code)}"))

    @cached_property
    def defines_scalar_t(self) -> bool:
        """A library's own `scalar_t` counts only at the start of a line, since most are members or locals."""
        declaration = r"(?:using\s+scalar_t\s*=|typedef[^;]*\bscalar_t\s*;)"
        return bool(re.search(rf"\b{declaration}", self.code) or re.search(f"\n{declaration}", self.library_code))

    @cached_property
    def leading_includes(self) -> list[str]:
        """The system headers included before any other directive that could change what they mean."""
        found = []
        for line in self.code.splitlines():
            if included := INCLUDE.match(line):
                if any(path.match(included[1]) for path, _ in self.headers):
                    break
                found.append(line.strip())
            elif re.match(r"\s*#\s*(if|define|include)", line) and GUARD_PREFIX not in line:
                break
        return found


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@lru_cache(maxsize=256)
def shows_host_code(text: str) -> bool:
    """This is only a sign, which picks messages and versions to record. It is NVRTC that says what it can compile."""
    return bool(_HOST_CODE.search(text) and _HOST_CODE.search(without_comments(text)))


def defined_macros(text: str) -> list[str]:
    return list(dict.fromkeys(name for name, _, _ in MACRO_DEFINITION.findall(text)))


def reachable_headers(text: str, include_dirs: list[Path]) -> list[tuple[Path, str]]:
    """Each header of the user's that a compiler may open for this text, with its digest."""
    return [(path, digest_of(content)) for path, (_, content) in _headers(text, include_dirs, []).items()]


def without_comments(text: str) -> str:
    """Every line keeps its number."""
    return _COMMENT_OR_STRING.sub(lambda found: found[0] if found[0][0] == '"' else "\n" * found[0].count("\n"), text)


def _headers(text: str, libraries: list[Path], beside: list[Path]) -> dict[Path, tuple[Path, bytes]]:
    """Every header that some config may include, with the folder that it was found from and its content.
    NVRTC does not say what it opens, so this follows every branch, and takes each match in any folder."""
    found: dict[Path, tuple[Path, bytes]] = {}
    folders = [*libraries, *beside, Path.cwd()]
    file_macros: list[tuple[str, str]] = []
    computed: set[str] = set()

    def take(name: str | Path, near: list[Path]) -> None:
        for folder in [*near, *folders]:
            path = Path(os.path.normpath(folder / name))
            if path not in found and os.path.isfile(path):  # noqa: PTH113 (a name that is too long must not raise)
                found[path] = folder, read_file(path)
                unread.append((_code_of(found[path][1]), [path.parent]))

    unread: list[tuple[str, list[Path]]] = [(without_comments(text), [])]
    while unread:
        code, near = unread.pop()
        file_macros += _FILE_MACRO.findall(code)
        computed.update(_COMPUTED_INCLUDE.findall(code))
        for name in _NAMED_FILE.findall(code):
            take(name, near)
        if computed and not unread:
            parents = list(dict.fromkeys(path.parent for path in found))
            for _, name in file_macros:
                take(name, parents)
            if computed - dict(file_macros).keys():  # The name is pasted together, so it may be any header's.
                for name in _header_names(libraries, beside):
                    take(name, [])
    return found


def _header_names(libraries: list[Path], beside: list[Path]) -> Iterator[Path]:
    """A source's own folder may be the user's home, so it is searched only one level down."""
    patterns = [*((each, "**/*") for each in libraries), *((each, deep) for each in beside for deep in ("*", "*/*"))]
    for folder, pattern in patterns:
        yield from (each.relative_to(folder) for each in sorted(folder.glob(pattern)) if each.suffix in HEADER_SUFFIXES)


@lru_cache(maxsize=4096)
def _code_of(content: bytes) -> str:
    return without_comments(_decoded(content))


def _decoded(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()


class _Inliner:
    """Inlines the headers beside a source or in variants/, with `#line` directives so that errors name them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.lines: list[str] = []
        self.files: dict[Path, None] = {}
        self.settled: set[Path] = set()
        self.size = 0

    def add(self, path: Path, conditional: bool, parents: tuple[Path, ...]) -> None:
        if path in self.settled or path in parents:
            return
        text = self._read(path)
        self.files[path] = None
        label = self._label(path)
        text, once = _ONCE.subn("", text)
        if once:
            guard = GUARD_PREFIX + digest_of(f"{label}{text}".encode())[:12]
            self.lines += [f"#ifndef {guard}", f"#define {guard}"]
            if not conditional:
                self.settled.add(path)
        self.lines.append(f'#line 1 "{label}"')
        depth = 0
        code = without_comments(text)  # A directive inside a comment must be left alone.
        for number, (line, directive) in enumerate(zip(text.split("\n"), code.split("\n"), strict=True), 1):
            depth += bool(_OPENS.match(directive)) - bool(_CLOSES.match(directive))
            header = self._own_header(directive, path)
            if header:
                self.add(header, conditional or depth > 0, (*parents, path))
                self.lines.append(f'#line {number} "{label}"')
            self.lines.append(INCLUDE.sub("", line, count=1) if header else line)  # A comment may begin after it.
            if _CLOSES.match(directive) or re.match(r"\s*#\s*el", directive):
                # A skipped branch hides the marks inside it, so the count is set again after each one.
                self.lines.append(f'#line {number + 1} "{label}"')
        if once:
            self.lines.append("#endif")

    def _read(self, path: Path) -> str:
        content = read_file(path)
        if b"\0" in content[:200]:  # Every other byte of UTF-16 code is zero.
            raise InputError(f"{path} is UTF-16, or is not text: save it as UTF-8")
        self.size += len(content)
        if self.size > MAX_SOURCE_BYTES:
            raise InputError(f"{path}: the source and its headers pass the limit of {MAX_SOURCE_BYTES >> 20} MiB")
        return _decoded(content)

    def _own_header(self, line: str, including: Path) -> Path | None:
        found = INCLUDE.match(line)
        candidates = (folder / found[1] for folder in (including.parent, self.root, VARIANTS)) if found else ()
        return next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)

    def _label(self, path: Path) -> str:
        base = next((base for base in (self.root, VARIANTS) if path.is_relative_to(base)), path.parent)
        return re.sub(r'["\\\n]', "_", path.relative_to(base).as_posix())
