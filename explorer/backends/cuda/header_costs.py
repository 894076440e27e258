"""Which headers a unit needs. Parsing them is a quarter of a small compile, and nine tenths of one that uses CUB."""

import re
from itertools import takewhile

from explorer.backends.cuda.source import Source
from explorer.backends.cuda.std_headers import STD_HEADERS, USE_LIBCUDACXX

_INCLUDED = re.compile(r'#\s*include\s*["<]?([^">\n]*)')
_LIBRARIES = ("cub/", "cuda/", "thrust/", "cooperative_groups")
_SMALL = {*STD_HEADERS, "cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h"}
_RUNTIME_NAME = re.compile(r"\b(?:tex|surf|cuda[A-Z]|CUDA|CU[a-z_]|make_cuda)|<<<")


def slow_includes(text: str) -> str:
    """The includes that a unit opens with, if they are worth precompiling. A header of the user's ends the list,
    since it may need the constants that come before it."""
    leading = (_INCLUDED.findall(line)[0] for line in Source(text).leading_includes)
    known = list(takewhile(lambda name: name in _SMALL or _is_slow(name), leading))
    return "".join(f"#include <{name}>\n" for name in known) if any(map(_is_slow, known)) else ""


def needs_runtime_api(text: str) -> bool:
    """Whether it may use textures, surfaces or the runtime's types, which NVRTC's `--minimal` leaves out."""
    return bool(_RUNTIME_NAME.search(text)) or any(
        _is_slow(name) or name not in _SMALL for name in _INCLUDED.findall(text)
    )


def _is_slow(name: str) -> bool:
    return name.startswith(_LIBRARIES) or name in USE_LIBCUDACXX
