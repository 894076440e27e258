"""Users' names and text, made safe for generated C++ and Python."""

import keyword
import re
from collections.abc import Collection

_CPP_KEYWORDS = """alignas alignof asm auto bitand bitor bool case catch char compl concept const constexpr decltype
default delete do double enum explicit export extern false float friend goto inline int long mutable namespace new
nullptr operator private protected public register requires short signed sizeof static struct switch template this
throw true typedef typename union unsigned using virtual void volatile xor linux unix errno"""
# What the templates use where a user's name is in scope.
_OURS = """Call Job Size Workspace alignment_of bit_length call detail device fields floor_div floor_mod gpu is_storable
job kernels larger smaller std stream workspace torch self min max math main data len tuple isinstance load_inline
extension ModelNew custom_kernel"""
_RESERVED = {*keyword.kwlist, *_CPP_KEYWORDS.split(), *_OURS.split()}


def identifier(name: str, taken: Collection[str] = ()) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_")
    stem = stem if stem[:1].isalpha() else f"x{stem}"
    numbered = (f"{stem}_{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (f"{stem}_" if stem in _RESERVED else stem, *numbered) if each not in taken)


def one_line(text: object) -> str:
    """For a comment: nothing in it ends the line, continues it, or closes a Python string around it."""
    return " ".join(re.sub(r'[\\"\x00-\x1f]', " ", str(text)).split())
