"""Builds a CUDA unit with g++ into a library that holds its kernels and the scheduler."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any

from explorer.backends.cuda import host_calls
from explorer.backends.cuda.emulator import dialect
from explorer.backends.cuda.emulator.elf import read_symbols
from explorer.backends.cuda.messages import PLANS_NAME
from explorer.backends.cuda.nvcc import WITHOUT_TORCHS_CUDA_CONFIG, library_include_dirs
from explorer.backends.cuda.source import INCLUDE_FLAG, MACRO_FLAG, PRE_INCLUDE_FLAG
from explorer.backends.cuda.std_headers import ALWAYS
from explorer.backends.cuda.toolkit import cuda_include_dirs, remedy
from explorer.backends.cuda.unit import Binary, CompiledKernel, Unit
from explorer.build.cache import cache_key, kept
from explorer.errors import Unavailable
from explorer.model.trial import Status, TrialFailure, is_machines_fault

MAX_FRAME_BYTES = 64 << 10
_MAX_STATIC_SHARED_BYTES = 48 << 10
_HERE = Path(__file__).parent
_COMMON = ["-fPIC", "-fvisibility=hidden", "-fcf-protection=none", "-U_FORTIFY_SOURCE"]
_DEVICE_CODE = ["-fno-exceptions", "-fno-rtti", "-nostdlib"]
# Under another name, `main` is dropped like any function that no entry reaches.
_HOST_CODE = ["-DEMULATOR_HOST_CODE", "-Dmain=explorer_main", "-fpermissive", WITHOUT_TORCHS_CUDA_CONFIG]
_HOST_CODE += ["-DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP"]  # Thrust's algorithms then run as plain C++.
_LIKE_A_GPU = [
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv", "-fsigned-char", "-fno-math-errno", "-Wno-narrowing"),
    *(f"-fno-builtin-{name}" for name in ("fmin", "fminf", "fmax", "fmaxf")),
    "-fsanitize=alignment",
    "-fno-ipa-reference-addressable",  # Otherwise shared memory that is never written would read as zero.
]
_LIBRARY = [
    *("-O1", "-pipe", "-shared", "-fno-threadsafe-statics", "-fno-gnu-unique"),
    "-fwhole-program",  # This drops unused functions and their PTX, and lets AddressSanitizer guard templates' data.
    f"-Werror=frame-larger-than={MAX_FRAME_BYTES}",
]
# AddressSanitizer does not know the fibers' stacks.
_SANITIZE = ["-fsanitize=address", "--param=asan-stack=0", "-g1", "-fno-omit-frame-pointer"]
# nvcc includes the C library's usual headers by itself.
_HOST_HEADERS = "".join(f"#include <{name}.h>\n" for name in ("math", "string", "time", "emulator/runtime"))
_ENTRY = """
extern "C" EMULATOR_EXPORT void explorer_kernel_{index}(void** explorer_arguments) {{
  emulator::detail::call({kernel}, explorer_arguments);
}}
"""
_VARIABLE_ENTRY = """
extern "C" EMULATOR_EXPORT void* explorer_variable_{index}(size_t* explorer_size) {{
  return *explorer_size = sizeof({name}), (void*)&{name};
}}
"""
# g++ would take these headers' branches for the host, which do not do what those for a GPU do.
_DEVICE_ONLY_HEADER = re.compile(
    r'\n# 1 ".*/((?:cub|thrust)/[\w/]+\.c?u?h|cuda/(?:std/)?(?:barrier|latch|semaphore|pipeline|ptx))" 1 3'
)
# g++ would spend minutes on these libraries, and then refuse them.
_GPU_LIBRARY = re.compile(r'\n# 1 ".*/((?:cute|cutlass|ATen|c10)/[\w/]+\.h(?:pp)?)" 1')


def identity() -> str:
    return f"g++ {_version()} ({_digest()})"


def compile_unit(unit: Unit, for_gpu: Binary, sanitize: bool = False) -> Binary:
    """`for_gpu` is the same unit's build for a GPU, which says what parameters the kernels take."""
    try:
        return _compile_unit(unit, for_gpu, sanitize)
    except TrialFailure as failure:
        raise TrialFailure(failure.status, f"it compiles for {unit.arch}, and was not run: {failure.message}") from None


def _compile_unit(unit: Unit, for_gpu: Binary, sanitize: bool) -> Binary:
    scheduler = kept(cache_key(identity()), _compile_scheduler)
    started = time.perf_counter()
    standard = re.findall(r"-std[= ](c\+\+\d+)", " ".join(unit.flags)) or [unit.default_standard]
    common = [*_COMMON, *(_HOST_CODE if for_gpu.has_host_code else _DEVICE_CODE), f"-std={standard[-1]}", "-xc++"]
    text = _preprocess(unit, common, for_gpu.has_host_code)
    flags = [*common, "-fpreprocessed", *_LIKE_A_GPU, *_LIBRARY, *(_SANITIZE if sanitize else ["-Wl,-z,defs"])]
    if dialect.may_spin_on_loads(text):
        flags.append("-fsanitize-coverage=trace-pc")
    with tempfile.TemporaryDirectory(prefix="explorer-") as folder:
        linked, library = Path(folder, "scheduler.o"), Path(folder, "unit.so")
        linked.write_bytes(scheduler)
        _gxx(*flags, "-", "-xnone", linked, "-lm", "-lc", "-lgcc", "-o", library, stdin=dialect.to_cpp(text))
        image = library.read_bytes()
    shared_bytes = sum(variable.size for variable in dialect.shared_variables(read_symbols(image)))
    if shared_bytes > _MAX_STATIC_SHARED_BYTES:
        shared_bytes = for_gpu.static_shared_bytes  # NVRTC knows which kernel uses which variable.
    return Binary(
        image,
        _renamed(for_gpu.kernels, "explorer_kernel"),
        (time.perf_counter() - started) * 1e3,
        static_shared_bytes=shared_bytes,
        variables=_renamed(for_gpu.variables, "explorer_variable"),
        calls=_renamed(for_gpu.calls, "explorer_call"),
        hint=for_gpu.hint,
    )


def _renamed(entries: dict[Any, CompiledKernel], stem: str) -> dict[Any, CompiledKernel]:
    return {name: entry._replace(symbol=f"{stem}_{index}") for index, (name, entry) in enumerate(entries.items())}


def worker_environment(sanitize: bool) -> dict[str, str]:
    """What a process must start with to load what `compile_unit` builds."""
    if not sanitize:
        return {}
    # AddressSanitizer looks for the C++ runtime as it starts; without it, torch's first exception is fatal.
    libraries = [_gxx(f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
    if not Path(libraries[0]).is_absolute():
        raise Unavailable("--sanitize on the emulator needs g++'s AddressSanitizer library: install libasan")
    # Wide red zones catch an access that is a row out, not only one that is an element out.
    options = "detect_leaks=0:redzone=256:malloc_context_size=0:quarantine_size_mb=16:print_legend=0"
    return {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": f"{options}:alloc_dealloc_mismatch=0"}


def _wrap(unit: Unit, has_host_code: bool) -> str:
    # Of the unit's flags, only macros and include folders change the program; the rest steer a GPU's code generation.
    # The macros come after the emulator's own headers, which -DT=128 would break.
    macros = [
        f"#undef {name}\n" if "U" in flag or "undefine" in flag else f"#define {name} {value or 1}\n"
        for flag, name, value in MACRO_FLAG.findall("\n".join(unit.flags))
    ]
    macros += [f'#include "{name}"\n' for name in PRE_INCLUDE_FLAG.findall("\n".join(unit.flags))]
    entries = "".join(_ENTRY.format(index=index, kernel=kernel) for index, kernel in enumerate(unit.kernels))
    entries += "".join(_VARIABLE_ENTRY.format(index=index, name=name) for index, name in enumerate(unit.variables))
    entries += "".join(call.entry(f"explorer_call_{index}") for index, call in enumerate(unit.calls))
    head = "#include <emulator/cuda.h>\n" + (_HOST_HEADERS if has_host_code else ALWAYS)
    head += "".join([host_calls.support() * bool(unit.calls), *(call.includes for call in unit.calls), *macros])
    return f'{head}#include <assert.h>\n{unit.text}\n#line 1 "{PLANS_NAME}"\n{entries}'


def _preprocess(unit: Unit, flags: list[str], has_host_code: bool) -> str:
    folders = [*unit.include_dirs, *INCLUDE_FLAG.findall("\n".join(unit.flags))]
    own = [f"-D__CUDA_ARCH__={re.sub('[^0-9]', '', unit.arch)}0", *(f"-I{folder}" for folder in folders)]
    libraries = [f"-idirafter{folder}" for folder in library_include_dirs()] * has_host_code
    options = [*flags, "-E", "-ftrack-macro-expansion=0", *own, *_system_includes(), *libraries]
    text = _gxx(*options, "-", stdin=_wrap(unit, has_host_code))
    for header in [*_GPU_LIBRARY.findall(text), *_DEVICE_ONLY_HEADER.findall(text)]:
        if not (has_host_code and header.startswith("thrust/")):
            raise TrialFailure(Status.NOT_EMULATED, _explain(f"it includes <{header}>"))
    return text


def _system_includes() -> list[str]:
    if not cuda_include_dirs():
        raise Unavailable(f"the emulator needs CUDA's headers: {remedy()}")
    return [f"-isystem{folder}" for folder in (_HERE / "include", *cuda_include_dirs())]


def _explain(log: str) -> str:
    lines = log.splitlines()
    first = next((line for line in lines if re.search(r"(?i)error|undefined reference", line)), log).strip()
    # The assembler writes "Error", and the compiler "error".
    is_ptx = re.search(r"Error: |'asm'|(in|out)put constraint", first)
    if "nvcuda" in first:
        return "the emulator cannot run the tensor cores of nvcuda::wmma"
    return f"the emulator cannot run {'inline PTX' if is_ptx else 'this code'}: {first}"


def _compile_scheduler() -> bytes:
    """The scheduler's object file, which is built once for all units."""
    with tempfile.TemporaryDirectory(prefix="explorer-") as folder:
        source, built = _HERE / "scheduler" / "scheduler.cpp", Path(folder, "scheduler.o")
        try:
            _gxx(*_COMMON, *_DEVICE_CODE, "-std=c++17", "-O2", *_system_includes(), "-c", source, "-o", built)
        except TrialFailure as failure:
            raise Unavailable(f"g++ {_version()} cannot build the emulator:\n{failure.message}") from None
        return built.read_bytes()


@cache
def _digest() -> str:
    files = sorted(path for path in _HERE.rglob("*") if path.suffix in (".py", ".h", ".cpp"))
    texts = [ALWAYS, host_calls.support(), os.uname().machine, *(path.read_text() for path in files)]
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:8]


@cache
def _version() -> str:
    version = _gxx("-dumpfullversion", "-dumpversion").strip()
    if int(version.split(".")[0]) < 11:
        raise Unavailable(f"the emulator needs g++ 11 or later, and this is {version}")
    return version


def _gxx(*arguments: str | Path, stdin: str = "") -> str:
    if not shutil.which("g++"):
        raise Unavailable("the emulator needs g++, which is not on the PATH")
    done = subprocess.run(
        ["g++", *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "LC_ALL": "C", "LD_PRELOAD": ""},
    )
    if done.returncode:
        log = done.stderr + "it was killed by SIGKILL" * (done.returncode == -signal.SIGKILL)
        raise TrialFailure(Status.NOT_EMULATED, log if is_machines_fault(log) else _explain(log))
    return done.stdout
