"""Most of a first tuning is the wait for a worker to import torch. That can begin when the kernel is defined."""

import inspect
import json
from pathlib import Path
from typing import Any

from explorer.backends.cuda.driver import gpu_is_present
from explorer.build.pool import CompilePool
from explorer.measure import fork_servers
from explorer.model.user_code import is_user_file
from explorer.results.index import user_index_path

COMPILER_MODULES = ("explorer.backends.triton.preload",)


def start_servers_if_needed(function: Any) -> None:
    """The fork servers never touch the GPU. An installed library starts none, since few of its kernels may run.
    Nor does a problem's file, which a sweep and its workers load."""
    is_program = is_user_file(inspect.getfile(function)) and not str(function.__module__).startswith(
        "explorer_problem_"
    )
    if is_program and is_likely_untuned(function) and gpu_is_present(at_a_glance=True):
        fork_servers.for_gpu()
        CompilePool(*COMPILER_MODULES).close()


def is_likely_untuned(function: Any) -> bool:
    """The digest cannot tell yet, because the kernel may call a function that is defined after it."""
    index, source = user_index_path(), Path(inspect.getfile(function))
    try:
        is_edited = source.stat().st_mtime > index.stat().st_mtime
        return is_edited or json.dumps(function.__name__).encode() not in index.read_bytes()
    except OSError:
        return True
