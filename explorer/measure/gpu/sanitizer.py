"""Runs the worker under compute-sanitizer, and reads what it finds."""

import re

from explorer.backends.cuda.tools import require_tool
from explorer.errors import Unavailable

TOOLS = ("memcheck", "racecheck")
# Without this, torch carves many tensors from one allocation and hides the edges of each.
ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
_PREFIX = "========= "
_MAX_LINES = 6
_OWN_FAILURE = re.compile(
    "Error: (Device not supported|Failed to initialize|No attachable process|Target application terminated)"
    "|Internal Sanitizer Error: (?!.*hardware exception)"
)


def command(tool: str) -> list[str]:
    program = require_tool("compute-sanitizer")
    torch_kernels = ["--kernel-name-exclude", "kns=2at6native"]  # The references are not under test.
    return [program, "--tool", tool, "--report-api-errors", "no", "--show-backtrace", "device", *torch_kernels]


def finding(output: str) -> str | None:
    lines = [line.removeprefix(_PREFIX) for line in output.splitlines() if line.startswith(_PREFIX)]
    lines = [line for line in lines if line.strip() and not re.match(r"COMPUTE-SANITIZER|\w+ SUMMARY: 0 ", line)]
    if lines and _OWN_FAILURE.match(lines[0]):
        raise cannot_check(lines[0])
    return "\n".join(lines[:_MAX_LINES]) or None


def cannot_check(said: str) -> Unavailable:
    return Unavailable(f"compute-sanitizer cannot check kernels here, so leave out --sanitize. It says: {said}")
