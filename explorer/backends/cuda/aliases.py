"""Places a parameter's type alias. The type may be the source's own, or a header's, so the alias cannot go first."""

import re
from collections.abc import Collection, Iterator

from explorer.backends.cuda.source import MACRO_DEFINITION, Source

TEXT_PREFIX = "EXPLORER_TEXT_"  # The prelude gives the value such a macro, so every config has the same source.
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_CHARACTER = re.compile(r"'(?:\\.|[^'\\\n])'")
_OPENS_NAMESPACE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[\w:\s]*|extern\s*)")
_NEXT_DECLARATION = re.compile(r"\s*(?:[\w\[}]|$)")


def with_aliases(text: str, names: Collection[str]) -> str:
    """An alias may be repeated, so it goes ahead of each declaration that uses it. Lines keep their numbers."""
    if not names:
        return text
    whole = Source(text).code
    code = _DIRECTIVE.sub(_blanked, whole)
    uses = {name: _use_of(name, whole) for name in names}
    for start, end in reversed(list(declarations(code))):
        declaration = code[start:end]
        used = [name for name in names if uses[name].search(declaration) and not _declares(declaration, name)]
        at = end - len(declaration.lstrip())
        text = text[:at] + "".join(f"using {name} = {TEXT_PREFIX}{name}; " for name in used) + text[at:]
    return text


def _use_of(name: str, code: str) -> re.Pattern[str]:
    """It finds the name, or a macro that leads to it, unless that is a member."""
    macros, names = MACRO_DEFINITION.findall(code), [name]
    for each in names:
        names += {macro for macro, _, body in macros if re.search(rf"\b{each}\b", body)} - {*names}
    return re.compile(rf"(?<![\w.])(?<!->)(?<!::)(?:{'|'.join(names)})\b")


def _declares(declaration: str, name: str) -> bool:
    return bool(re.search(rf"\b(?:class|typename|struct|using)[\s.]+{name}\b(?!\s*::)", declaration))


def declarations(code: str) -> Iterator[tuple[int, int]]:
    """Where each declaration starts and ends, of those that are in no class and no function."""
    code, start, depth = _CHARACTER.sub(_blanked, _DIRECTIVE.sub(_blanked, code)), 0, 0
    for mark in re.finditer("[{};]", code):
        if mark[0] == "{" and not depth and _OPENS_NAMESPACE.fullmatch(code, start, mark.start()):
            start = mark.end()
            continue
        depth = max(depth + {"{": 1, "}": -1, ";": 0}[mark[0]], 0)
        if not depth and (mark[0] == ";" or _NEXT_DECLARATION.match(code, mark.end())):
            yield start, mark.end()
            start = mark.end()


def _blanked(found: re.Match[str]) -> str:
    return " " * len(found[0])
