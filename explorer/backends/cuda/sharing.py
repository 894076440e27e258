"""Several configs in one run of nvcc, which spends most of its time on headers. Those are read once, and then each
config has a namespace. Code that cannot live in one does not compile there, and so gets a run of its own."""

import re
from functools import lru_cache

from explorer.backends.cuda.constants import TOOLKIT_SWITCH, VALUE_PREFIX
from explorer.backends.cuda.source import IDENTIFIER, Source, defined_macros, without_comments

_NAMESPACE = "explorer_config_{}_"  # In a mangled name, digits follow it.
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if|el|endif|include|define|undef)(?:\\\n|[^\n])*\n", re.MULTILINE)
_C_LINKAGE = re.compile(r'extern\s+"C"')
_LINE_FILE = re.compile(r'^#line \d+ "', re.MULTILINE)


def shared_opening(source: Source, prelude: str, text: str) -> str:
    """The directives that include a unit's headers just as it does. A constant that they cannot see is left out, so
    that configs which differ only in such constants have the same opening."""
    seen = _names_seen(source, text)

    def is_seen(macro: str) -> bool:
        return bool({macro, macro.removeprefix(VALUE_PREFIX)} & seen or TOOLKIT_SWITCH.fullmatch(macro))

    lines = (found[0] for found in _DIRECTIVE.finditer(prelude))
    return "".join(line for line in lines if all(map(is_seen, defined_macros(line)))) + _includes(text)


def in_namespace(text: str, number: int) -> str:
    """File names carry the number too, so that an error shows whose it is. A C name would be the same for all."""
    namespace, text = _NAMESPACE.format(number), _C_LINKAGE.sub('extern "C++"', text)
    labelled = _LINE_FILE.sub(rf"\g<0>{namespace}/", f'#line 1 "constants"\n{text}')
    # A function that is only declared now has a name that no library has. Since it is hidden, the linker says so.
    return with_macros_undone(f'namespace [[gnu::visibility("hidden")]] {namespace} {{\n{labelled}\n}}\n')


def with_macros_undone(text: str) -> str:
    pushes, pops = (
        "".join(f'#pragma {action}_macro("{name}")\n' for name in defined_macros(text)) for action in ("push", "pop")
    )
    return pushes + text + pops


def blamed(log: str) -> set[int]:
    """The numbers of the configs that a compiler's errors name."""
    return set(map(int, re.findall(_NAMESPACE.format(r"(\d+)"), log)))


@lru_cache(maxsize=64)
def _includes(text: str) -> str:
    """The directives up to the last `#include`, and on to where no `#if` is open."""
    lines, depth, kept, is_pending = [], 0, 0, False
    for directive in _DIRECTIVE.finditer(without_comments(text) + "\n"):
        lines.append(directive[0])
        depth += {"if": 1, "endif": -1}.get(directive[1], 0)
        is_pending |= directive[1] == "include"
        if is_pending and not depth:
            kept, is_pending = len(lines), False
    return "".join(lines[:kept])


@lru_cache(maxsize=64)
def _names_seen(source: Source, text: str) -> frozenset[str]:
    return frozenset(IDENTIFIER.findall(f"{_includes(text)} {source.library_code}"))
