"""Users' names and text, made safe for the generated code."""

import re
from collections.abc import Collection

from explorer.model.identifiers import free_identifier

# What the templates use where a user's name is in scope.
_OURS = """Address Call Job Size Tuned Wanted Workspace alignment_of begin bit_length call detail device fields
floor_div floor_mod gpu is_storable job larger offer smaller std stream tuned workspace torch self min max math pow
len tuple isinstance super extension"""
_RESERVED = frozenset(_OURS.split())


def identifier(name: str, taken: Collection[str] = ()) -> str:
    return free_identifier(name, taken, _RESERVED)


def one_line(text: object) -> str:
    """For a comment: nothing in it ends the line, continues it, or closes a Python string around it."""
    return " ".join(re.sub(r'[\\"\x00-\x1f]', " ", str(text)).split())
