"""Finds a macro or a constant that hides a parameter from the kernel, which would make every config the same.
Each gets an `#error` ahead of it, which leaves it to the preprocessor to say whether that line is ever read."""

import re
from functools import lru_cache

from explorer.backends.cuda.aliases import declarations
from explorer.backends.cuda.overrides import is_overridden
from explorer.backends.cuda.source import Source

_REMEDY = "remove it, or give the variant override=True"
_KERNEL_TUNER_BLOCK = re.compile(
    r"#[ \t]*(?:ifndef\s|if\s*!\s*defined)[\s(]*kernel_tuner\b(.*?)#[ \t]*e(?:ndif|l)", re.DOTALL
)


def with_hiding_errors(source: Source, kernels: tuple[str, ...], tuned: frozenset[tuple[str, bool]]) -> str:
    """`tuned` holds each parameter's name, with whether the plan reads it."""
    errors = {}
    for name, is_read_by_plan in sorted(tuned):
        if name not in source.names or is_overridden(source, name):
            continue
        macros = re.finditer(rf"#[ \t]*define[ \t]+{name}\b(?!\().*", source.code)
        for found in [*macros, *_hiding_constants(source.code, name, kernels, is_read_by_plan)]:
            start = source.code.rfind("\n", 0, found.start()) + 1
            if not source.code.endswith("\\\n", 0, start):
                line = " ".join(found[0].replace("\\", "").split())
                errors[start] = f'#error "`{line}` hides the parameter {name} from every config: {_REMEDY}"\n'
    text = source.text
    for start in sorted(errors, reverse=True):
        text = text[:start] + errors[start] + text[start:]
    return text


@lru_cache(maxsize=256)
def has_kernel_tuner_defaults(source: Source, tuned: frozenset[tuple[str, bool]]) -> bool:
    """Kernel Tuner defines `kernel_tuner`, and sources written for it keep their defaults under `#ifndef`."""
    defaults = re.findall(r"\w+", " ".join(_KERNEL_TUNER_BLOCK.findall(source.code)))
    return "#define kernel_tuner" not in source.library_code and any(name in defaults for name, _ in tuned)


def _hiding_constants(code: str, name: str, kernels: tuple[str, ...], is_read_by_plan: bool) -> list[re.Match[str]]:
    """A local constant hides a parameter only if that leaves it no other use."""
    declaration = rf"(?:\bconst(?:expr)?\s(?:[\w \t]*|[^;()<>]*,\s*)|(?<=enum)\s*\{{(?:[^}}]*,)?\s*)\b{name}"
    found = list(
        re.finditer(rf"{declaration}\s*(?:=|\{{)\s*(?:-?[\d.]\w*|true|false)\s*(?:\}}\s*;|;|(?=,[^;()]*;))", code)
    )
    if not found:
        return []
    scopes = [(each, *_enclosing_block(code, each.start())) for each in found]
    mentions = (each.start() for each in re.finditer(rf"\b{name}\b", code))
    # A template or a function that has a parameter of this name makes no use of the config's.
    own = re.compile(rf"[^{{;]*[<(,][\w\s]*\b(?:u?int|unsigned|long|bool|\w+_t)\s+{name}\b")
    shadowed = [(each.start(), end) for each, _, end in scopes]
    shadowed += [(start, end) for start, end in declarations(code) if own.match(code, start, end)]
    is_used = any(not any(start <= at < end for start, end in shadowed) for at in mentions)
    is_used |= name in re.findall(r"\w+", " ".join(kernels))
    if is_read_by_plan:  # The launch has a use for it, unless every kernel that is launched has its own.
        heads = " ".join(head for _, head, _ in scopes)
        is_used |= not all(
            re.search(rf"\b{re.findall(r'[^:<> ]+', kernel.partition('<')[0])[-1]}\s*\(", heads) for kernel in kernels
        )
    return [each for each, head, _ in scopes if not is_used or not head or head.split() == ["namespace"]]


def _enclosing_block(code: str, position: int) -> tuple[str, int]:
    """What stands before the block's `{`, and where the block ends. Outside any block, that is "" and the end."""
    opened: list[int] = []
    for brace in re.finditer("[{}]", code):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened and (start := opened.pop()) < position < brace.start():
            return code[max(code.rfind(mark, 0, start) for mark in ";{}") + 1 : start] or " ", brace.start()
    return "", len(code)
