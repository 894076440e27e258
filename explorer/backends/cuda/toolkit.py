"""Which NVRTC and headers to use. Several CUDA versions may be installed, and torch's is the one that the GPU runs."""

import ctypes
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from explorer.errors import Unavailable

_PACKAGES = "cuda-toolkit[nvrtc,cudart,cccl,crt,nvcc,nvvm,curand]"
_CUDA_12_WHEELS = ("cuda_nvrtc", "cuda_runtime", "cuda_cccl", "cuda_nvcc", "curand")
_MARKS = {"cudart": "cuda_fp16.h", "cccl": "cuda/std/version"}  # Each header shows that its library is there.


@cache
def torch_cuda() -> tuple[int, int] | None:
    """The CUDA version that torch was built for. It is read from a file, since importing torch takes seconds."""
    spec = find_spec("torch")
    with suppress(OSError):
        text = Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""
        if found := re.search(r"^cuda\b.*= ['\"](\d+)\.(\d+)", text, re.MULTILINE):
            return int(found[1]), int(found[2])
    return None


@cache
def nvrtc_api() -> Any:
    try:
        from cuda.bindings import nvrtc

        # The bindings take the NVRTC that is loaded already, and otherwise the newest that is installed.
        major = wanted_version()[0]
        for library in [each / f"libnvrtc.so.{major}" for each in in_wheels(major, "lib")]:
            if library.is_file():
                for each in [*library.parent.glob("libnvrtc-builtins.so.*"), library]:
                    ctypes.CDLL(str(each))
                break
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise Unavailable(f"NVRTC cannot be loaded ({str(error).splitlines()[0]}): {remedy()}") from None
    return nvrtc


def nvrtc_version() -> tuple[int, ...]:
    return tuple(nvrtc_api().nvrtcVersion()[1:])


@cache
def cuda_include_dirs() -> list[Path]:
    """The wheels of NVRTC's own major version come first, and an installed toolkit gives what they lack."""
    from cuda.pathfinder import find_nvidia_header_directory

    major = nvrtc_version()[0]
    found = [*in_wheels(major, "include"), *in_wheels(major, "include/cccl")]
    for library, mark in _MARKS.items():
        is_missing = not any((folder / mark).is_file() for folder in found)
        if is_missing and (other := find_nvidia_header_directory(library)) and "-packages/nvidia/" not in other:
            # A toolkit keeps crt/, which torch's own wheels lack, beside cccl/.
            found += [Path(other), *(each for each in [Path(other).parent] if (each / "crt").is_dir())]
    return list(dict.fromkeys(found))


def require_runnable(driver_major: int) -> None:
    """A driver runs code from any CUDA of its own major version or an older one."""
    limit = f"and the NVIDIA driver runs only CUDA {driver_major}"
    if (built_for := torch_cuda()) and built_for[0] > driver_major:
        raise Unavailable(f"torch was built for CUDA {built_for[0]}, {limit}: update the driver, or {torch_remedy()}")
    for name, major in {"cuda-bindings": _bindings_major(), "NVRTC": nvrtc_version()[0]}.items():
        if major > driver_major:
            raise Unavailable(f"{name} is from CUDA {major}, {limit}: {remedy(driver_major)}")


def remedy(driver_major: int = 0) -> str:
    """How to install the packages that go with torch."""
    version = wanted_version(driver_major)
    return f"run pip install '{_PACKAGES}=={'.'.join(map(str, version))}.*' 'cuda-bindings=={version[0]}.*'"


def torch_remedy() -> str:
    """uv picks the build of torch that this machine's driver runs, which pip cannot."""
    options = "--torch-backend=auto --reinstall-package torch"
    return f"run pip install uv && python -m uv pip install {options} torch '{_PACKAGES}'"


def wanted_version(driver_major: int = 0) -> tuple[int, ...]:
    """A CPU build of torch leaves the choice to the driver, if that was asked, and else to the bindings."""
    return torch_cuda() or (driver_major or _bindings_major(),)


def _bindings_major() -> int:
    try:
        return int(import_module("cuda.bindings").__version__.partition(".")[0])
    except (ImportError, AttributeError):
        return 13


def in_wheels(major: int, part: str) -> list[Path]:
    """Each CUDA 12 wheel has a folder of its own, and those of a later version share one."""
    names = _CUDA_12_WHEELS if major == 12 else [f"cu{major}"]
    folders = (Path(root, "nvidia", name, part).absolute() for root in sys.path for name in names)
    return list(filter(Path.is_dir, folders))
