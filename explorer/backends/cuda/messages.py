"""What to tell a user when NVRTC or nvcc refuses their source."""

import difflib
import re

from explorer.backends.cuda.source import Source
from explorer.backends.cuda.toolkit import remedy
from explorer.errors import InputError

_NOISE = r"ptxas info|\s*#pragma nv_mangled|.* bytes stack frame"
_MAX_LINES = 30
PLANS_NAME = "the plan's kernel name"  # Generated code that repeats a name from the plan has this as its file.
_UNDEFINED_KERNEL = re.compile(r'__nv_name_map\(\d+\): error: .*?Input name expression was: " *([\w:]+)')
_UNDEFINED_NAME = re.compile(
    rf'(?:__nv_name_map\(\d+\): error: .*?expression was: " *&|{PLANS_NAME}\(\d+\): error: identifier ") *([\w:]+)'
)
# A log quotes the lines around a `Call`, which the user never wrote.
_GENERATED = re.compile(
    r"^ .*explorer_values.*\n *\^\n?|^ *instantiation of .*explorer_(?:host|entry).*\n?", re.MULTILINE
)
_HIDDEN_PARAMETER = re.compile(
    r'^(.*?\)|.*?:\d+):.*?#error(?: directive:)? "(.* hides the parameter .*)"', re.MULTILINE
)
_MISSING_HEADER = re.compile(r'(?:open source file "|fatal error: )([\w./]+)')
_CUDA_HEADER = re.compile(r"curand|crt/|cuda_(?:fp|bf)|cuda/std/|cub/|nv/|mma\.h|cooperative_")
_LIBRARY_HEADER = re.compile(r"cu(?:blas|sparse|solver|fft)")


def explain(log: str, text: str) -> str:
    """The log from its first error on, without what the signature probe adds to it."""
    if hidden := _HIDDEN_PARAMETER.search(log):  # This is a fault of the definition, whichever config met it first.
        raise InputError(f"{hidden[1]}: {hidden[2]}")
    blocks = [block.strip() for block in log.rstrip("\0").split("\n\n")]
    errors = [block for block in blocks if re.search(r"\b(error|fatal)\b ?\S* ?:", block)]
    own = [block for block in errors if "explorer_signature" not in block] or errors or blocks
    names = Source(text).names
    undefined = (kernel := _UNDEFINED_KERNEL.match(own[0])) or _UNDEFINED_NAME.match(own[0])
    if undefined and (name := undefined[1].rpartition(":")[2]) not in names:
        nearest = "".join(f"; did you mean {each!r}?" for each in difflib.get_close_matches(name, names, n=1))
        if kernel:
            return f"the plan launches {name!r}, and the source has no such kernel{nearest}"
        return f"the plan names {name!r}, which the source does not declare{nearest}"
    message = re.sub(r"__nv_name_map\(\d+\)", PLANS_NAME, _GENERATED.sub("", "\n".join(own)))
    message = re.sub(r"\n *detected during:\s*$", "", message)
    lines = [line for line in message.splitlines() if not re.match(_NOISE, line)][:_MAX_LINES]
    if (missing := _MISSING_HEADER.search(message)) and (advice := _how_to_get(missing[1])):
        lines.insert(1, f"({advice})")
    return "\n".join(lines)


def _how_to_get(header: str) -> str | None:
    if _CUDA_HEADER.match(header):
        return f"some of CUDA's headers are not installed: {remedy()}"
    if library := _LIBRARY_HEADER.match(header):
        return f"it comes with a CUDA build of torch, or with pip install 'cuda-toolkit[{library[0]}]'"
    if header.startswith(("cutlass/", "cute/")):
        return "run pip install nvidia-cutlass, or give the variant `include_dirs`"
    return None
