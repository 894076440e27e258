"""The constants that a user has marked, as in `int block_size = 512;  // tune: 128, 256, 512, 1024`."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from explorer.errors import InputError
from explorer.model.config import Value

_WORD = r"(?:tune|(?i:tune)(?=[ \t\w]*:[ \t\[({]*\d))"  # "Tune this: ..." is prose.
_MARK = re.compile(rf"(?://|#|/\*)[ \t]*{_WORD}(?:[ \t]+(?P<name>\w+))?[ \t]*:(?P<values>.*?)(?=\*/|//|#|[\"'\\]|$)")
_NUMBER = r"(?:0[xX][0-9a-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_LITERAL = re.compile(rf"(?<![\w.])(?:(?P<number>{_NUMBER})(?P<suffix>[uUlLfF]*)|[tT]rue|[fF]alse)(?![\w.])")
_NAME = re.compile(r"(?:#\s*(?:define|pragma)|\bdim3)\s+([A-Za-z_]\w*)|([A-Za-z_]\w*)\s*(?::\s*\w+\s*)?=(?!=)")


@dataclass(frozen=True)
class Mark:
    name: str
    start: int
    end: int
    written: str


class MarkedFile:
    """Bytes outside the marked constants stay as they are, whatever the encoding and the line ends."""

    def __init__(self, path: Path, content: bytes, reads_marks: bool = True) -> None:
        self._text = content.decode("latin-1")
        self._marks: list[Mark] = []
        self.params: dict[str, list[Value]] = {}  # Each list starts with the value that the file has now.
        tied: set[str] = set()
        for number, line in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|$)", self._text), 1):
            mark = _MARK.search(line[1]) if reads_marks else None
            code = line[1][: mark.start()] if mark else ""
            if not mark or re.match(r"\s*(//|#(?!\s*(define|pragma)\b))", code):
                continue
            place = f"{path}:{number}"
            listed = [_parse(text, place) for text in re.findall(r"[^\s,;|()[\]{}]+", mark["values"])]
            literals = _pick(code, listed, place)
            for position, literal in enumerate(literals):
                values = _alike([_parse(literal[0], place), *listed], place)
                name = mark["name"] or _name(code[: literal.start()], number) + f"_{position}" * (len(literals) > 1)
                if name in self.params and not (mark["name"] and name in tied):
                    name = f"{name}_line_{number}"
                elif name in self.params and self.params[name][0] != values[0]:
                    raise InputError(f"{place}: {name} is {values[0]} here and {self.params[name][0]} above")
                tied |= {name} if mark["name"] else set()
                self.params[name] = list(dict.fromkeys([*self.params.get(name, []), *values]))
                self._marks.append(Mark(name, line.start() + literal.start(), line.start() + literal.end(), literal[0]))

    def with_values(self, values: Mapping[str, Value]) -> bytes:
        text = self._text
        for mark in reversed(self._marks):
            if values[mark.name] != self.params[mark.name][0]:
                text = text[: mark.start] + _spelt(values[mark.name], mark.written) + text[mark.end :]
        return text.encode("latin-1")

    def skeleton(self) -> str:
        """The file without its marked values and their lists, so that timings outlive a change to those."""
        text = self._text
        for mark in reversed(self._marks):
            text = f"{text[: mark.start]}<{mark.name}>{text[mark.end :]}"
        return "\n".join(_MARK.sub("", line) for line in text.removeprefix("\xef\xbb\xbf").splitlines())


def _pick(code: str, listed: list[Value], place: str) -> list[re.Match[str]]:
    """Of several numbers, those in the list are tuned."""
    if not listed:
        raise InputError(f"{place}: the tune comment lists no value")
    found = list(_LITERAL.finditer(code))
    candidates = found if len(found) == 1 else [each for each in found if _parse(each[0], place) in listed]
    if not found:
        raise InputError(f"{place}: no number stands before the tune comment on its line")
    if not candidates:
        raise InputError(f"{place}: it is unclear which number to tune: add its present value to the list")
    return candidates


def _parse(text: str, place: str) -> Value:
    found = _LITERAL.fullmatch(text)
    if not found:
        raise InputError(f"{place}: {text!r} is not true, false or a number without a sign")
    if not found["number"]:
        return text.lower() == "true"
    try:
        return ast.literal_eval(found["number"])
    except SyntaxError:
        raise InputError(f"{place}: write {text} without its leading zero") from None


def _alike(values: list[Value], place: str) -> list[Value]:
    kind = type(values[0])
    if strange := [value for value in values if value != kind(value)]:
        raise InputError(f"{place}: {strange[0]} cannot stand where {values[0]} does")
    return [kind(value) for value in values]


def _name(before: str, line: int) -> str:
    found = _NAME.findall(before)
    return "".join(found[-1]) if found else f"line_{line}"


def _spelt(value: Value, like: str) -> str:
    if isinstance(value, bool):
        return str(value) if like[0].isupper() else str(value).lower()
    found = _LITERAL.fullmatch(like)
    assert found
    return f"{value!r}{found['suffix']}"
