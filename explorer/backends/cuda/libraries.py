"""Opens a shared library from its bytes. Each opening is a copy with static variables of its own."""

import ctypes
import re
import tempfile
from contextlib import ExitStack
from functools import cache
from typing import IO

# A launcher's calls to these are bound as it is loaded, since no wheel has a name that a linker would find.
# Each has the start of its functions' names.
LOADED_ON_DEMAND = {
    "cuda": "cu[A-Z]",
    "cublasLt": "cublasLt",
    **{name: f"{name}[A-Z]" for name in ("cublas", "cusparse", "cusolver", "cufft", "curand", "cudnn")},
}
_PROCESS = ctypes.CDLL(None)


def open_library(image: bytes, resources: ExitStack) -> ctypes.CDLL:
    """Raises OSError."""
    file: IO[bytes]
    with ExitStack() as loading:
        if hasattr(_PROCESS, "__asan_init"):
            # AddressSanitizer reads line numbers from it and then ends the process, so a name would be left behind.
            file = resources.enter_context(tempfile.TemporaryFile())
            path = f"/proc/self/fd/{file.fileno()}"
        else:
            file = loading.enter_context(tempfile.NamedTemporaryFile(prefix="explorer-", suffix=".so"))
            path = file.name
        file.write(image)
        file.flush()
        library = ctypes.CDLL(path)
    resources.callback(_PROCESS.dlclose, ctypes.c_void_p(library._handle))
    return library


def open_with_cuda_libraries(image: bytes, resources: ExitStack) -> ctypes.CDLL:
    """The loader names the first function that it lacks, which says what to load before the next try."""
    waiting = dict(LOADED_ON_DEMAND)
    while True:
        try:
            return open_library(image, resources)
        except OSError as error:
            lacking = [name for name, start in waiting.items() if re.search(f"undefined symbol: {start}", str(error))]
            if not lacking:
                raise
            del waiting[lacking[0]]
            _make_global(lacking[0])


@cache
def _make_global(name: str) -> ctypes.CDLL:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        path = "libcuda.so.1" if name == "cuda" else load_nvidia_dynamic_lib(name).abs_path
    except DynamicLibNotFoundError:
        raise OSError(f"lib{name} is not installed") from None
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
