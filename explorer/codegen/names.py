"""Users' names and text, made safe for the generated code."""

import re
from collections.abc import Collection

from explorer.model.identifiers import free_identifier

# The templates use these names where a user's name is in scope.
_OURS = """Address Call Job Size Wanted Winner Workspace alignment_of begin bit_length build call ceil_div detail device
fields floor_div floor_mod gpu is_storable job maximum minimum offer refused slowdown std stream tolerated two_to where
winners workspace torch self min max math pow len tuple int isinstance super extension"""
_RESERVED = frozenset(_OURS.split())


def identifier(name: str, taken: Collection[str] = ()) -> str:
    return free_identifier(name, taken, _RESERVED)


def one_line(text: object) -> str:
    """Text for a comment: nothing in it ends the line, continues it, or closes a Python string around it."""
    return " ".join(re.sub(r'[\\"\x00-\x1f]', " ", str(text)).split())
