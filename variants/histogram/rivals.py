"""What a sweep times beside the variants."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from explorer import ExplorerError, Unavailable, cache_folder

from .data import BINS

if TYPE_CHECKING:
    from torch import Tensor

CUB_SOURCE = Path(__file__).with_name("cub_rival.cu")


def bincount(x: Tensor) -> Tensor:
    import torch

    return torch.bincount(x, minlength=BINS)


def cub(x: Tensor) -> Tensor:
    """The counts stay int32, since widening them would add a kernel to CUB's time."""
    import torch

    if not x.is_cuda:
        raise Unavailable("CUB needs a GPU")
    if len(x) >= 2**31:
        raise Unavailable("its 32-bit counters may overflow at this length")
    count_bytes = _load_cub("sm_{}{}".format(*torch.cuda.get_device_capability(x.device)))
    counts = x.new_empty(BINS, dtype=torch.int32)
    scratch_bytes = ctypes.c_size_t()
    arguments = (scratch_bytes, x.data_ptr(), counts.data_ptr(), len(x), torch.cuda.current_stream().cuda_stream)
    error = count_bytes(None, *arguments)
    scratch = x.new_empty(scratch_bytes.value)
    if error := error or count_bytes(scratch.data_ptr(), *arguments):
        raise ExplorerError(f"CUB failed: {error.decode()}")
    return counts


def build_cub(arch: str) -> Path:
    """CUB's device-wide algorithms have host code, which NVRTC refuses. nvcc takes seconds, so its library is kept."""
    nvcc = shutil.which("nvcc") or shutil.which(
        "nvcc", path=Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    )
    if nvcc is None:
        raise Unavailable("nvcc is not on PATH or in CUDA_HOME")
    version = subprocess.run([nvcc, "--version"], capture_output=True).stdout
    digest = hashlib.sha256(version + CUB_SOURCE.read_bytes()).hexdigest()[:16]
    library = cache_folder() / "rivals" / f"cub_histogram_{arch}_{digest}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            fresh = Path(folder, library.name)
            flags = ["-O3", f"-arch={arch}", "-shared", "-Xcompiler=-fPIC"]
            built = subprocess.run([nvcc, *flags, CUB_SOURCE, "-o", fresh], capture_output=True, text=True)
            if built.returncode:
                raise Unavailable(f"nvcc cannot build it: {built.stderr.strip()[:300]}")
            fresh.replace(library)
    return library


@cache
def _load_cub(arch: str) -> Callable[..., bytes | None]:
    function, pointer = ctypes.CDLL(str(build_cub(arch))).count_bytes, ctypes.c_void_p
    function.argtypes = [pointer, ctypes.POINTER(ctypes.c_size_t), pointer, pointer, ctypes.c_int, pointer]
    function.restype = ctypes.c_char_p
    return function
