"""Cubins from NVRTC, which needs neither a driver nor an installed CUDA toolkit."""

import hashlib
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

from explorer.backends.cuda.header_costs import needs_runtime_api, slow_includes
from explorer.backends.cuda.messages import explain
from explorer.backends.cuda.signatures import more_probe_templates, probe_templates, read_parameters
from explorer.backends.cuda.std_headers import ALWAYS_INCLUDED, STD_HEADERS
from explorer.backends.cuda.toolkit import cuda_include_dirs, nvrtc_api, nvrtc_version
from explorer.backends.cuda.unit import Binary, CompiledKernel, Unit, resources_in
from explorer.backends.cuda.variables import require_filled
from explorer.model.trial import Status, TrialFailure

_PRECOMPILED_KEPT = 4  # Each takes up to 200 MB.
_VERSIONED_HEADERS = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h")


@cache
def identity() -> str:
    """The compiler's version, and a digest of the headers and options that it runs with."""
    versioned = (folder / name for folder in cuda_include_dirs() for name in _VERSIONED_HEADERS)
    ours = [STD_HEADERS, probe_templates(1), _options(), [path.read_bytes() for path in versioned if path.is_file()]]
    return f"nvrtc {'.'.join(map(str, nvrtc_version()))} ({hashlib.sha256(repr(ours).encode()).hexdigest()[:8]})"


def compile_unit(unit: Unit, precompiles: bool = False, line_info: bool = False) -> Binary:
    """`precompiles` is for a process that builds many configs, and `line_info` for a sanitizer's messages."""
    nvrtc = nvrtc_api()
    started = time.perf_counter()
    slow = slow_includes(unit.text)
    opening = ALWAYS_INCLUDED + slow + probe_templates(unit.struct_members) + more_probe_templates()
    includes = [f"-I{folder}" for folder in (*unit.include_dirs, *cuda_include_dirs())]
    options = [f"-arch={unit.arch}", *_options(), *["-lineinfo"] * line_info, *includes, *unit.flags]
    if nvrtc_version() >= (12, 8):
        if slow and precompiles and (headers := _precompiled(opening, *options)):
            options.append(f"--use-pch=/proc/self/fd/{headers.fileno()}")
        if not needs_runtime_api(" ".join([unit.text, *unit.kernels, *unit.flags])):
            options.append("--minimal")
    kernels, variables = unit.name_expressions()
    expressions = [each for pair in (*kernels.values(), *variables.values()) for each in pair]
    with _compiled(opening + unit.text, expressions, options) as (program, log):
        binary = Binary(
            _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program),
            {name: _describe(program, *pair) for name, pair in kernels.items()},
            (time.perf_counter() - started) * 1e3,
            *resources_in(log),
            variables={name: _describe(program, *pair) for name, pair in variables.items()},
        )
        require_filled(unit, binary, lambda: _fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, program).decode())
    return binary


@contextmanager
def _compiled(text: str, expressions: list[str], options: list[str]) -> Iterator[tuple[Any, str]]:
    """The program and its log."""
    nvrtc = nvrtc_api()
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
    return None  # A full disk, say, only costs time.


def _options() -> list[str]:
    # A hit in NVRTC's own cache (12.9 and later) prints no register counts.
    uncached = ["--no-cache"] if nvrtc_version() >= (12, 9) else []
    return ["-default-device", "--device-int128", "--ptxas-options=-v", *uncached]


def _describe(program: Any, *names: str) -> CompiledKernel:
    symbol, probe = (nvrtc_api().nvrtcGetLoweredName(program, name.encode())[1] for name in names)
    return CompiledKernel(symbol.decode(), read_parameters(probe))


def _fetch(get_size: Any, get: Any, program: Any) -> bytes:
    buffer = bytearray(get_size(program)[1])  # NVRTC writes into this, and Python shares short `bytes`.
    get(program, buffer)
    return bytes(buffer)
