"""With `override=True`, parameters and a plan's constants replace the values that the source gives their names."""

import re
from dataclasses import replace
from functools import lru_cache

from explorer.backends.cuda.aliases import TEXT_PREFIX
from explorer.backends.cuda.source import Source

_LITERAL = r"-?[\d.][\w.']*(?:(?<=[eE])[-+]\d+\w?)?|true|false"
_TYPE = r"const|constexpr|enum|auto|bool|u?int|unsigned|long|short|float|double|\w+_t"
# In each, the group is the value. A variable counts if it starts at a plain number, and is no loop's counter.
_DEFINITIONS = (
    r"#[ \t]*define[ \t]+{name}[ \t]+(\S(?:[^\n]*[^\s\\])?)[ \t]*$",
    r"\busing\s+{name}\s*=\s*([^;\n]+);",
    r"\btypedef\s+([^;{{\n]+?)\s+{name}\s*;",
    r"\bfor\s*\([^;]*;|\b(?:{type})\b(?:[\w \t]*|[^;()<>]*[,{{]\s*)\b{name}\s*[={{]\s*({literal})\s*(?=[;,}}>])",
)


@lru_cache(maxsize=64)
def overridden(source: Source, names: tuple[str, ...]) -> Source:
    """Each value becomes a macro that the prelude defines, so a constant keeps its type and its scope."""
    text = source.text
    patterns = [(name, each.format(name=name, type=_TYPE, literal=_LITERAL)) for name in names for each in _DEFINITIONS]
    values = [
        (*found.span(1), name)
        for name, pattern in patterns
        for found in re.finditer(pattern, source.code, re.MULTILINE)
        if found[1]
    ]
    for start, end, name in sorted(values, reverse=True):
        text = f"{text[:start]}{TEXT_PREFIX}{name}{text[end:]}"
    return replace(source, text=text)


def is_overridden(source: Source, name: str) -> bool:
    return TEXT_PREFIX + name in source.names
