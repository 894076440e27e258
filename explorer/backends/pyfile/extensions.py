"""`load_inline`, with builds that are cached by their content. torch only writes each build's sources and commands."""

import ctypes
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from filelock import FileLock

from explorer.backends.cuda.source import INCLUDE_FLAG, digest_of, reachable_headers
from explorer.backends.pyfile.compiling import build_extension, path_with_ninja
from explorer.errors import Unavailable
from explorer.model.case import as_list
from explorer.model.hardware import EMULATED, Hardware, host_memory_bytes
from explorer.paths import cache_folder

_BYTES_PER_COMPILER = 3 << 30
_SETTINGS = ("CC", "CXX", "PYTORCH_NVCC", "TORCH_CUDA_ARCH_LIST", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH")
_NO_EFFECT_ON_A_BUILD = ("build_directory", "verbose", "keep_intermediates", "use_pch")


def most_builds() -> int:
    """How many builds this machine can run at once. MAX_JOBS is torch's own setting for that."""
    given = os.environ.get("MAX_JOBS", "")
    return max(1, int(given) if given.isdigit() else host_memory_bytes() // _BYTES_PER_COMPILER)


@contextmanager
def cached_load_inline(get: Callable[[Path, str, bool], Any], gpu: Hardware) -> Iterator[None]:
    """In this block, `load_inline` only writes its build's folder. It returns what `get` makes of that folder,
    the extension's name and `is_python_module`."""
    from torch.utils import cpp_extension

    original = cpp_extension.load_inline

    def load_inline(*args: Any, **keywords: Any) -> Any:
        arguments = inspect.signature(original).bind(*args, **keywords).arguments
        arguments = {name: value for name, value in arguments.items() if name not in _NO_EFFECT_ON_A_BUILD}
        # Asking torch for the architecture would start the driver, in each of many processes.
        arch = os.environ.get("TORCH_CUDA_ARCH_LIST") or f"{gpu.arch // 10}.{gpu.arch % 10}"
        with patch.dict(os.environ, TORCH_CUDA_ARCH_LIST=arch):
            setting = _setting(arguments, has_gpu=gpu != EMULATED)
            folder = cache_folder().resolve() / "extensions" / digest_of(f"{arguments}{setting}".encode())[:24]
            _write_build(original, arguments, folder, setting)
        return get(folder, arguments["name"], arguments.get("is_python_module", True))

    cpp_extension.load_inline = load_inline
    try:
        yield
    finally:
        cpp_extension.load_inline = original


@cache
def load_extension(folder: Path, name: str, is_python_module: bool) -> Any:
    """It is built first, unless the pool has done that."""
    import torch

    build_extension(folder)
    library = folder / f"{name}.so"
    if not is_python_module:
        torch.ops.load_library(library)
        return str(library)
    # pybind11 hands back an earlier module of the same full name, and Python looks up only the last part.
    spec = importlib.util.spec_from_file_location(f"build_{folder.name}.{name}", library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def take_cuda_error() -> str | None:
    """A launch that fails leaves its error in the runtime that torch shares. Unless that is taken, torch raises it at
    its own next launch."""
    error = _runtime().cudaGetLastError()
    return _runtime().cudaGetErrorString(error).decode() if error else None


@cache
def _runtime() -> ctypes.CDLL:
    import torch

    runtime = ctypes.CDLL(f"libcudart.so.{str(torch.version.cuda).partition('.')[0]}")  # torch has loaded it.
    runtime.cudaGetErrorString.restype = ctypes.c_char_p
    return runtime


def _setting(arguments: dict[str, Any], has_gpu: bool) -> str:
    """This text stands for all that a build depends on, apart from its arguments."""
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    if arguments.get("cuda_sources") and not (has_gpu and CUDA_HOME):
        raise Unavailable("building its CUDA source needs nvcc, an NVIDIA GPU and a CUDA build of torch")
    flags = "\n".join([*(arguments.get("extra_cflags") or []), *(arguments.get("extra_cuda_cflags") or [])])
    folders = [*(arguments.get("extra_include_paths") or []), *INCLUDE_FLAG.findall(flags)]
    folders += [folder for name in _SEARCH_PATHS for folder in os.environ.get(name, "").split(os.pathsep)]
    texts = [text for kind in ("cpp_sources", "cuda_sources", "extra_cflags") for text in as_list(arguments.get(kind))]
    headers = reachable_headers("\n".join(texts), [Path(each.strip()).resolve() for each in folders if each.strip()])
    toolkit = CUDA_HOME and Path(CUDA_HOME).resolve()
    return repr([torch.__version__, sys.version, toolkit, headers, [os.environ.get(name) for name in _SETTINGS]])


def _write_build(original: Callable[..., Any], arguments: dict[str, Any], folder: Path, setting: str) -> None:
    from explorer.torch_internals import stopping_before_ninja

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "writing"):
        if (folder / "setting").exists():
            return
        (folder / "lock").unlink(missing_ok=True)  # torch would wait for ever on one that a killed process left.
        os.environ["PATH"] = path_with_ninja()
        copies = {name: list(each) if isinstance(each, list) else each for name, each in arguments.items()}
        with stopping_before_ninja(arguments["name"]):
            original(**copies, build_directory=str(folder))  # It adds to the lists that it is given.
        (folder / "setting").write_text(setting)
