"""Rewrites the few CUDA keywords that no macro can turn into C++. It reads preprocessed text, and keeps its lines."""

import re
from collections.abc import Iterator

from explorer.backends.cuda.emulator.elf import ElfSymbol

_TAG = "explorer_shared"  # An ABI tag ends up in a variable's symbol, which is how the emulator finds it.
_NOT_CODE = re.compile(r"""^#.*|"(?:\\.|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'""", re.MULTILINE)
_LINE_MARK = re.compile(r'^# \d+ ".*"(.*)$', re.MULTILINE)
_SPIN_LOAD = re.compile(r"(?<!asm )(?<!asm__ )\bvolatile\b|::atomic")
_ALIGNAS = re.compile(r"\s*alignas\s*(?=\()")
_UNSIZED_ARRAY = re.compile(r"(\w+)\s*(?=\[\s*\])")
_EXTERN = re.compile(r"\bextern\b")
_CHEVRONS = re.compile(r"<<(?<!operator<<)(?<!operator <<) ?<([^;]*?)>>>(?=\s*\()")

Edit = tuple[int, int, str]  # An edit is a start, an end and a replacement.


def to_cpp(text: str) -> str:
    code = _NOT_CODE.sub(lambda found: " " * len(found[0]), text)
    pieces, position = [], 0
    for start, end, replacement in sorted([*_shared_declarations(code), *_kernel_attributes(code), *_launches(code)]):
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def may_spin_on_loads(text: str) -> bool:
    """Whether the user's own code has volatile data or libcu++'s atomics. Flag 3 marks a system header's lines."""
    parts = _LINE_MARK.split(text)
    return any(
        "3" not in flags and _SPIN_LOAD.search(part) for flags, part in zip(parts[1::2], parts[2::2], strict=True)
    )


def shared_variables(symbols: dict[str, ElfSymbol]) -> list[ElfSymbol]:
    # _ZGV marks the guard of a variable that has a constructor.
    return [symbol for name, symbol in symbols.items() if _TAG in name and not name.startswith("_ZGV")]


def _shared_declarations(code: str) -> Iterator[Edit]:
    """Static shared memory becomes a tagged static variable, and dynamic a reference to the scheduler's buffer."""
    for keyword in _words("__shared__", code):
        start = max(code.rfind(mark, 0, keyword.start()) for mark in ";{}") + 1
        end = code.find(";", keyword.end())
        yield *keyword.span(), ""
        extern, array = _EXTERN.search(code, start, end), _UNSIZED_ARRAY.search(code, start, end)
        if extern and array:
            yield *extern.span(), ""
            yield *array.span(1), f"(&{array[1]})"
            yield end, end, f" = reinterpret_cast<decltype({array[1]})>(*emulator::detail::dynamic_shared)"
            added = "static"
        else:
            is_static = re.search(r"\bstatic\b", code[start:end].partition("{")[0])
            added = f'{"" if is_static else "static"} __attribute__((abi_tag("{_TAG}")))'
        position = keyword.end()
        while aligned := _ALIGNAS.match(code, position):  # g++ wants alignas ahead of every specifier.
            position = _after_parentheses(code, aligned.end())
        yield position, position, f" {added} "


def _kernel_attributes(code: str) -> Iterator[Edit]:
    """__launch_bounds__ and __cluster_dims__ become calls at the top of the kernel's body."""
    for name in ("launch_bounds", "cluster_dims"):
        for keyword in _words(f"__{name}__", code):
            position = end = _after_parentheses(code, keyword.end())
            yield keyword.start(), end, "\n" * code.count("\n", keyword.start(), end)
            while position < len(code) and code[position] not in "{;":
                position = _after_parentheses(code, position) if code[position] == "(" else position + 1
            if code.startswith("{", position):
                arguments = " ".join(code[keyword.end() : end].split())
                yield position + 1, position + 1, f"emulator::detail::declare_{name}{arguments};"


def _launches(code: str) -> Iterator[Edit]:
    """`kernel<<<sizes>>>` becomes a function that launches it with the arguments that follow."""
    for chevrons in _CHEVRONS.finditer(code):
        start = _start_of_callee(code, chevrons.start())
        yield start, start, "emulator::detail::chevrons([&](auto&... explorer_values) { "
        yield chevrons.start(), chevrons.start(1), "(explorer_values...); }, "
        yield chevrons.end(1), chevrons.end(1) + 3, ")"
        for null in re.compile(r"\b__null\b").finditer(code, chevrons.end(), _after_parentheses(code, chevrons.end())):
            yield *null.span(), "nullptr"  # NULL is a number once it has been passed on.


def _start_of_callee(code: str, end: int) -> int:
    """The callee is a name with any scopes, template arguments and subscripts, or stands in parentheses."""
    start = end
    while True:
        start, parentheses, angles = _before_spaces(code, start), 0, 0
        is_parenthesised = code[start - 1] == ")"
        while start and (parentheses or angles or code[start - 1] in ")]>"):
            start -= 1
            parentheses += (code[start] in ")]") - (code[start] in "([")
            angles += 0 if parentheses else (code[start] == ">") - (code[start] == "<")
            if is_parenthesised and not parentheses:
                return start
        start = _before_spaces(code, start)
        while code[start - 1].isalnum() or code[start - 1] == "_":
            start -= 1
        if not (joint := re.search(r"(?:::|\.|->)\s*$", code[start - 40 : start])):
            return start
        start -= len(joint[0])
        if not re.search(r"[\w>\]]$", code[start - 1]):  # It starts with `::`.
            return start


def _before_spaces(code: str, position: int) -> int:
    while code[position - 1].isspace():
        position -= 1
    return position


def _words(word: str, code: str) -> Iterator[re.Match[str]]:
    return re.finditer(rf"{word}\b(?<!\w{word})", code)  # A pattern that starts with plain text is found far faster.


def _after_parentheses(code: str, start: int) -> int:
    depth = 0
    for bracket in re.compile("[()]").finditer(code, start):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            return bracket.end()
    return len(code)
