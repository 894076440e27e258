"""A CUDA source with its own headers folded in: one text that a cache key covers and that travels whole."""

import hashlib
import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from explorer.errors import InputError
from explorer.paths import VARIANTS, read_file

MAX_SOURCE_BYTES = 16 << 20
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_SYSTEM_INCLUDE = re.compile(r"\s*#\s*include\s*<[^>]+>")
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_OPENS = re.compile(r"\s*#\s*if")
_CLOSES = re.compile(r"\s*#\s*endif")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:if|elif|ifdef|ifndef)\b(?:\\\n|[^\n])*", re.MULTILINE)
_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\n|[^\n])*)", re.MULTILINE)
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Source:
    text: str
    files: tuple[Path, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Source":
        folder = _Folder(path.resolve().parent)
        folder.add(path.resolve(), conditional=False, parents=())
        return cls("\n".join(folder.lines) + "\n", tuple(folder.files))

    @cached_property
    def _code(self) -> str:
        return _COMMENT_OR_STRING.sub(" ", self.text)

    @cached_property
    def names(self) -> frozenset[str]:
        """Every identifier in the code. A parameter that is not among them costs no compile."""
        return frozenset(IDENTIFIER.findall(self._code))

    @cached_property
    def defines_scalar_t(self) -> bool:
        return bool(re.search(r"\busing\s+scalar_t\s*=|\btypedef[^;]*\bscalar_t\s*;", self._code))

    def line_that_fixes(self, name: str) -> str | None:
        """A macro or a constant that would hide a parameter of this name. A default under `#ifndef` does not."""
        if re.search(rf"(?:#\s*ifn?def\s|\bdefined\b)[\s(]*{name}\b", self._code):
            return None
        constant = rf"\bconst(?:expr)?\s[\w \t]*?\b{name}\s*=\s*(?:-?[\d.]\w*|true|false)\s*;"
        found = re.search(rf"#[ \t]*define[ \t]+{name}\b.*|{constant}", self._code)
        return found[0].strip() if found else None

    @cached_property
    def preprocessor_names(self) -> frozenset[str]:
        """The identifiers that an `#if` tests, directly or through other macros."""
        tested = set(IDENTIFIER.findall(" ".join(_CONDITION.findall(self._code))))
        macros = [(name, set(IDENTIFIER.findall(body))) for name, body in _DEFINITION.findall(self._code)]
        while more := {used for name, body in macros if name in tested for used in body} - tested:
            tested |= more
        return frozenset(tested)

    @cached_property
    def leading_includes(self) -> list[str]:
        """The system headers included before any other directive that could change what they mean."""
        found = []
        for line in self._code.splitlines():
            if _SYSTEM_INCLUDE.match(line):
                found.append(line.strip())
            elif re.match(r"\s*#\s*(if|define)", line) and "EXPLORER_ONCE_" not in line:
                break
        return found


def without_comments(text: str) -> str:
    """Every line keeps its number."""
    return _COMMENT_OR_STRING.sub(lambda found: found[0] if found[0][0] == '"' else "\n" * found[0].count("\n"), text)


class _Folder:
    """Inlines the headers that lie beside a source or in variants/, with `#line` marks so that errors point home."""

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
            guard = "EXPLORER_ONCE_" + hashlib.sha256(f"{label}{text}".encode()).hexdigest()[:12]
            self.lines += [f"#ifndef {guard}", f"#define {guard}"]
            if not conditional:
                self.settled.add(path)
        self.lines.append(f'#line 1 "{label}"')
        depth = 0
        code = without_comments(text)  # so that a directive inside one is left alone
        for number, (line, directive) in enumerate(zip(text.split("\n"), code.split("\n"), strict=True), 1):
            depth += bool(_OPENS.match(directive)) - bool(_CLOSES.match(directive))
            header = self._own_header(directive, path)
            if header:
                self.add(header, conditional or depth > 0, (*parents, path))
                self.lines.append(f'#line {number} "{label}"')
            self.lines.append(_INCLUDE.sub("", line, count=1) if header else line)  # a comment may begin after it
            if _CLOSES.match(directive) or re.match(r"\s*#\s*el", directive):
                # A skipped branch hides the marks inside it, so the count is set again after each one.
                self.lines.append(f'#line {number + 1} "{label}"')
        if once:
            self.lines.append("#endif")

    def _read(self, path: Path) -> str:
        content = read_file(path, MAX_SOURCE_BYTES)
        self.size += len(content)
        if self.size > MAX_SOURCE_BYTES:
            raise InputError(f"{path}: the source and its headers pass the limit of {MAX_SOURCE_BYTES >> 20} MiB")
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()

    def _own_header(self, line: str, including: Path) -> Path | None:
        found = _INCLUDE.match(line)
        candidates = (folder / found[1] for folder in (including.parent, self.root, VARIANTS)) if found else ()
        return next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)

    def _label(self, path: Path) -> str:
        base = next((base for base in (self.root, VARIANTS) if path.is_relative_to(base)), path.parent)
        return re.sub(r'["\\\n]', "_", path.relative_to(base).as_posix())
