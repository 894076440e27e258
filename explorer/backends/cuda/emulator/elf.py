"""The symbol table of a 64-bit little-endian library."""

import struct
from typing import NamedTuple

_SECTION = struct.Struct("<4xI16xQQI20x")  # The fields are type, offset, size and link.
_SYMBOL = struct.Struct("<I4xQQ")  # The fields are name, value and size.
_SYMBOL_TABLE = 2


class ElfSymbol(NamedTuple):
    offset: int  # It counts from the library's load address.
    size: int


def read_symbols(image: bytes) -> dict[str, ElfSymbol]:
    start, count = struct.unpack_from("<Q12xH", image, 0x28)
    sections = list(_SECTION.iter_unpack(image[start : start + count * _SECTION.size]))
    _, offset, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    names = sections[link][1]
    return {
        image[names + name : image.index(0, names + name)].decode(): ElfSymbol(value, length)
        for name, value, length in _SYMBOL.iter_unpack(image[offset : offset + size])
    }
