"""Cubins from NVRTC, which needs neither a driver nor an installed CUDA toolkit."""

import hashlib
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

from explorer.backends.cuda.binary import SIGNATURE_TEMPLATES, Binary, Kernel, Parameter
from explorer.backends.cuda.header_costs import needs_runtime_api, slow_includes
from explorer.backends.cuda.messages import explain
from explorer.backends.cuda.std_headers import ALWAYS_INCLUDED, STD_HEADERS
from explorer.backends.cuda.unit import Unit
from explorer.errors import Unavailable
from explorer.model.trial import Status, TrialFailure

_PROBE = "template <class Codes> __device__ char explorer_signature_probe;\n"
_PRECOMPILED_KEPT = 4  # of up to 200 MB each


class Nvrtc:
    def __init__(self, precompiles: bool = False, line_info: bool = False) -> None:
        """`precompiles` is for a process that builds many configs, and `line_info` for a sanitizer's messages."""
        self._precompiles = precompiles
        self._line_info = ["-lineinfo"] * line_info

    def identity(self) -> str:
        ours = repr([STD_HEADERS, SIGNATURE_TEMPLATES, _options(), self._line_info])
        return f"nvrtc {'.'.join(map(str, _version()))} ({hashlib.sha256(ours.encode()).hexdigest()[:8]})"

    def build(self, unit: Unit) -> Binary:
        nvrtc = _library()
        started = time.perf_counter()
        slow = slow_includes(unit.text)
        opening = ALWAYS_INCLUDED + slow + SIGNATURE_TEMPLATES + _PROBE
        includes = [f"-I{folder}" for folder in (*unit.include_dirs, *cuda_include_dirs())]
        options = [f"-arch={unit.arch}", *_options(), *self._line_info, *includes, *unit.flags]
        if _version() >= (12, 8):
            if slow and self._precompiles and (headers := _precompiled(opening, *options)):
                options.append(f"--use-pch=/proc/self/fd/{headers.fileno()}")
            if not needs_runtime_api(" ".join([unit.text, *unit.kernels, *unit.flags])):
                options.append("--minimal")
        names = [name for kernel in unit.kernels for name in (kernel, _probe(kernel))]
        with _compiled(opening + unit.text, names, options) as (program, log):
            return Binary(
                image=_fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program),
                kernels={kernel: _describe(program, kernel) for kernel in unit.kernels},
                compile_ms=(time.perf_counter() - started) * 1e3,
                registers=_most(r"Used (\d+) registers", log),
                spill_bytes=_most(r"(\d+) bytes spill stores", log),
                static_shared_bytes=_most(r"(\d+) bytes smem", log),
            )


@contextmanager
def _compiled(text: str, expressions: list[str], options: list[str]) -> Iterator[tuple[Any, str]]:
    """The program and its log."""
    nvrtc = _library()
    names, bodies = ([each.encode() for each in part] for part in (STD_HEADERS, STD_HEADERS.values()))
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"explorer_unit.cu", len(names), bodies, names)
    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (result,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program).decode(errors="replace")
        if result != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise TrialFailure(Status.COMPILE_ERROR, explain(log, text) or result.name)
        yield program, log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@lru_cache(_PRECOMPILED_KEPT)
def _precompiled(opening: str, *options: str) -> IO[bytes] | None:
    """The file is good only in the process that made it, so it is kept open and nameless, and goes when that does."""
    with suppress(TrialFailure, OSError), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "headers.pch")
        with _compiled(opening, [], [*options, f"--create-pch={path}"]):
            return path.open("rb")
    return None  # a full disk, say, which only costs time


@cache
def cuda_include_dirs() -> list[Path]:
    from cuda.pathfinder import find_nvidia_header_directory

    found = [Path(folder) for folder in map(find_nvidia_header_directory, ("cudart", "cccl")) if folder]
    # torch's own wheels lack crt/, which an installed CUDA toolkit keeps beside cccl/.
    return list(dict.fromkeys([*found, *(folder.parent for folder in found if (folder.parent / "crt").is_dir())]))


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise Unavailable(f"NVRTC cannot be loaded ({error}); install cuda-bindings and cuda-toolkit[nvrtc]") from None
    return nvrtc


def _version() -> tuple[int, ...]:
    return tuple(_library().nvrtcVersion()[1:])


def _options() -> list[str]:
    # A hit in NVRTC's own cache (12.9 and later) prints no register counts.
    uncached = ["--no-cache"] if _version() >= (12, 9) else []
    return ["-default-device", "--device-int128", "--ptxas-options=-v", *uncached]


def _probe(kernel: str) -> str:
    return f"&explorer_signature_probe<decltype(explorer_signature::of({kernel}))>"


def _describe(program: Any, kernel: str) -> Kernel:
    symbol, probe = (_library().nvrtcGetLoweredName(program, name.encode())[1] for name in (kernel, _probe(kernel)))
    # The probe's mangled name spells each code as Li<number>E.
    return Kernel(symbol.decode(), tuple(Parameter.decode(int(code)) for code in re.findall(rb"Li(\d+)E", probe)))


def _fetch(get_size: Any, get: Any, program: Any) -> bytes:
    buffer = bytearray(get_size(program)[1])  # not bytes: Python shares short ones, and NVRTC writes into this
    get(program, buffer)
    return bytes(buffer)


def _most(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)
