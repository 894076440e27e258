"""What to tell a user when NVRTC refuses their source."""

import difflib
import re

from explorer.backends.cuda.source import Source
from explorer.backends.cuda.toolkit import remedy
from explorer.errors import InputError

_NOISE = r"ptxas info|\s*#pragma nv_mangled|.* bytes stack frame"
_MAX_LINES = 30
_UNDEFINED_KERNEL = re.compile(r'__nv_name_map\(\d+\): error: .*?Input name expression was: " *([\w:]+)')
_HIDDEN_PARAMETER = re.compile(r'^(.*\)): .*#error directive: "(.* hides the parameter .*)"', re.MULTILINE)
_MISSING_HEADER = re.compile(r'open source file "(?:curand|crt/|cuda_(?:fp|bf)|cuda/std/|cub/|nv/|mma\.h|cooperative_)')
_HOST_CODE = re.compile(r"<<<|\bcudaMalloc\b|\bint\s+main\s*\(|#\s*include\s*[<\"](?:torch/|ATen/|iostream|vector)")


def explain(log: str, text: str) -> str:
    """The log from its first error on, without what the signature probe adds to it."""
    if hidden := _HIDDEN_PARAMETER.search(log):  # This is a fault of the definition, whichever config met it first.
        raise InputError(f"{hidden[1]}: {hidden[2]}")
    blocks = [block.strip() for block in log.rstrip("\0").split("\n\n")]
    errors = [block for block in blocks if re.search(r"\b(error|fatal)\b ?\S* ?:", block)]
    own = [block for block in errors if "explorer_signature" not in block] or errors or blocks
    names = Source(text).names
    if (kernel := _UNDEFINED_KERNEL.match(own[0])) and (name := kernel[1].rpartition(":")[2]) not in names:
        nearest = "".join(f"; did you mean {each!r}?" for each in difflib.get_close_matches(name, names, n=1))
        return f"the plan launches {name!r}, and the source has no such kernel{nearest}"
    message = re.sub(r"__nv_name_map\(\d+\)", "the plan's kernel name", "\n".join(own))
    lines = [line for line in message.splitlines() if not re.match(_NOISE, line)][:_MAX_LINES]
    if _HOST_CODE.search(text):
        lines.insert(1, "(a variant is device code only: remove the host code, or use `explorer tune-file`)")
    if _MISSING_HEADER.search(message):
        lines.insert(1, f"(some of CUDA's headers are not installed: {remedy()})")
    return "\n".join(lines)
