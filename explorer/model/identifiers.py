"""Names that generated C++ and Python can both use."""

import keyword
import re
from collections.abc import Collection

_CPP_KEYWORDS = """alignas alignof asm auto bitand bitor bool case catch char compl concept const constexpr decltype
default delete do double enum explicit export extern false float friend goto inline int long mutable namespace new
nullptr operator private protected public register requires short signed sizeof static struct switch template this
throw true typedef typename union unsigned using virtual void volatile xor linux unix errno"""
_KEYWORDS = {*keyword.kwlist, *_CPP_KEYWORDS.split()}


def free_identifier(wanted: str, taken: Collection[str] = (), reserved: Collection[str] = ()) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]", "_", wanted).lstrip("_")
    stem = stem if stem[:1].isalpha() else f"x{stem}"
    first = f"{stem}_" if stem in _KEYWORDS or stem in reserved else stem
    numbered = (f"{stem}_{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (first, *numbered) if each not in taken)
