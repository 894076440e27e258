"""The programs that come with the CUDA toolkit."""

import os
import shutil
from pathlib import Path

from explorer.errors import Unavailable


def find_tool(name: str) -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which(name) or shutil.which(name, path=toolkit)


def require_tool(name: str) -> str:
    program = find_tool(name)
    if program is None:
        raise Unavailable(f"{name} is not on PATH or in CUDA_HOME; it comes with the CUDA toolkit")
    return program
