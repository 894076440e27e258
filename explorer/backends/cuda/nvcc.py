"""Builds sources that have host code: into a cubin, or into a shared library if the plan calls that code."""

import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from explorer.backends.cuda import host_calls, sharing
from explorer.backends.cuda.libraries import LOADED_ON_DEMAND
from explorer.backends.cuda.messages import PLANS_NAME, explain
from explorer.backends.cuda.signatures import more_probe_templates, probe_expression, probe_templates, read_parameters
from explorer.backends.cuda.toolkit import in_wheels, remedy, wanted_version
from explorer.backends.cuda.tools import find_tool
from explorer.backends.cuda.unit import Binary, CompiledKernel, Unit, resources_in
from explorer.backends.cuda.variables import require_filled, unfilled
from explorer.errors import Unavailable
from explorer.model.trial import Status, TrialFailure

WITHOUT_TORCHS_CUDA_CONFIG = "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"  # A CPU build of torch lacks that generated header.
# These only allow more, and published code often counts on them.
_OPTIONS = ("-w", "--expt-relaxed-constexpr", "--extended-lambda", WITHOUT_TORCHS_CUDA_CONFIG)
# The linker drops the host code that no entry reaches, such as `main`, and with it the need for its libraries.
_HOST_OPTIONS = (
    "-Xcompiler=-O1,-fPIC,-fvisibility=hidden,-ffunction-sections,-fdata-sections,-fno-gnu-unique,-Wno-psabi"
)
_LINK_OPTIONS = ("-shared", "-Wl,--gc-sections,-Bsymbolic")
_ARCH_FLAG = re.compile(r"^(?:-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)[=\n].*", re.MULTILINE)
# nvcc has no call that gives a mangled name, but its PTX shows the name in the initialiser of a pointer.
_NAME = "__device__ const void* {label} = (const void*)({expression});\n"
_NAME_IN_PTX = re.compile(r"(explorer_name_\d+_\d+)E? = (?:generic\()?([\w$]+)\)?")
_KERNEL_ENTRY = """EXPLORER_EXPORT const char* {symbol}(cudaFunction_t* explorer_found) {{
  return explorer_host::failure(cudaGetFuncBySymbol(explorer_found, (const void*)({name})));
}}
"""
_VARIABLE_ENTRY = """EXPLORER_EXPORT const char* {symbol}(void** explorer_found, size_t* explorer_size) {{
  cudaGetSymbolSize(explorer_size, {name});
  return explorer_host::failure(cudaGetSymbolAddress(explorer_found, {name}));
}}
"""


class _Refused(Exception):
    """It holds the compiler's whole log."""


@cache
def find() -> str | None:
    """The wheels' nvcc has torch's version of CUDA, so it comes before the machine's."""
    in_a_wheel = (folder / "nvcc" for folder in in_wheels(wanted_version()[0], "bin"))
    return next((str(each) for each in in_a_wheel if each.is_file()), None) or find_tool("nvcc")


@cache
def identity() -> str:
    """The compiler's version, and a digest of all that is added to a source."""
    ours = [find(), _OPTIONS, _HOST_OPTIONS, host_calls.support(), probe_templates(1), more_probe_templates()]
    return f"nvcc {_about('--version', r'V([0-9.]+)')} ({hashlib.sha256(repr(ours).encode()).hexdigest()[:8]})"


def compile_unit(unit: Unit, line_info: bool = False) -> Binary:
    try:
        return _library([unit], line_info)[0] if unit.calls else _cubin(unit, line_info)
    except _Refused as refusal:
        raise TrialFailure(Status.COMPILE_ERROR, explain(str(refusal), unit.text)) from None


def compile_together(units: Sequence[Unit], line_info: bool = False) -> dict[Unit, Binary]:
    """The units have calls, and differ only in their text and in the names that their plans use.
    Those that an error names are left out, and all are if it names none."""
    while len(units) > 1:
        try:
            return dict(zip(units, _library(units, line_info), strict=True))
        except _Refused as refusal:
            blamed = sharing.blamed(str(refusal))
            units = [unit for number, unit in enumerate(units) if blamed and number not in blamed]
    return {}


@cache
def library_include_dirs() -> list[Path]:
    """Where the headers of cuBLAS and its kin may be, if they are not beside the compiler's own."""
    in_any_wheel = (each for root in sys.path for each in sorted(Path(root, "nvidia").glob("*/include")))
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    return [folder.absolute() for folder in (*in_any_wheel, toolkit) if folder.is_dir()]


def _cubin(unit: Unit, line_info: bool) -> Binary:
    started = time.perf_counter()
    kernels, variables = unit.name_expressions()
    expressions = [each for pair in (*kernels.values(), *variables.values()) for each in pair]
    with tempfile.TemporaryDirectory(prefix="explorer-") as folder:
        source, assembly, cubin = (Path(folder, f"unit.{suffix}") for suffix in ("cu", "ptx", "cubin"))
        source.write_text(_probes(unit) + unit.text + _from_plan(_names(expressions, 0)), encoding="utf-8")
        _nvcc(unit, line_info, folder, "-ptx", source, "-o", assembly)
        ptx = assembly.read_text(errors="replace")
        mangled = _mangled(ptx, expressions, 0)
        assembly.write_text(re.sub(r"(explorer_name_\w+) = [\w$]+;", r"\1;", ptx))  # No kernel's address is taken.
        entries = [f"-Xptxas=--entry={mangled[kernel]}" for kernel in unit.kernels]  # A file may have many others.
        log = _nvcc(unit, line_info, folder, "-cubin", "-Xptxas=-v", *entries, assembly, "-o", cubin)
        image = cubin.read_bytes()

    def described(names: dict[str, tuple[str, str]]) -> dict[str, CompiledKernel]:
        return {name: _described(mangled[own], mangled[probe]) for name, (own, probe) in names.items()}

    elapsed_ms = (time.perf_counter() - started) * 1e3
    binary = Binary(image, described(kernels), elapsed_ms, *resources_in(log), described(variables), has_host_code=True)
    require_filled(unit, binary, lambda: ptx)
    return binary


def _library(units: Sequence[Unit], line_info: bool) -> list[Binary]:
    started, first = time.perf_counter(), units[0]
    entries = [_Entries(unit, number) for number, unit in enumerate(units)]
    texts = [unit.text + _from_plan(each.text) for unit, each in zip(units, entries, strict=True)]
    if len(units) > 1:
        texts = [sharing.with_macros_undone(first.opening), *map(sharing.in_namespace, texts, range(len(texts)))]
    includes = dict.fromkeys(call.includes for unit in units for call in unit.calls)
    with tempfile.TemporaryDirectory(prefix="explorer-") as folder:
        source, built, library = (Path(folder, f"unit.{suffix}") for suffix in ("cu", "o", "so"))
        source.write_text("".join([_probes(first), host_calls.support(), *includes, *texts]), encoding="utf-8")
        _nvcc(first, line_info, folder, "-c", _HOST_OPTIONS, "--keep", "--keep-dir", folder, source, "-o", built)
        _run(folder, "g++", *_LINK_OPTIONS, built, *_libraries(first), "-o", library)
        image, ptx = library.read_bytes(), next(Path(folder).glob("*.ptx")).read_text(errors="replace")
    elapsed_ms = (time.perf_counter() - started) * 1e3 / len(units)
    return [each.binary(image, ptx, elapsed_ms) for each in entries]


class _Entries:
    """The C functions through which a library gives one unit's kernels, variables and calls."""

    def __init__(self, unit: Unit, number: int) -> None:
        self.unit, self.number = unit, number
        subjects = [*unit.kernels, *unit.variables, *unit.calls]
        self.symbols = {each: f"explorer_entry_{number}_{index}" for index, each in enumerate(subjects)}
        self.probes = {name: probe for names in unit.name_expressions() for name, (_, probe) in names.items()} | {
            call: probe_expression(host_calls.parameters(self.symbols[call]), "of_list") for call in unit.calls
        }

    @property
    def text(self) -> str:
        kernels = [_KERNEL_ENTRY.format(symbol=self.symbols[name], name=name) for name in self.unit.kernels]
        variables = [_VARIABLE_ENTRY.format(symbol=self.symbols[name], name=name) for name in self.unit.variables]
        calls = [call.entry(self.symbols[call]) for call in self.unit.calls]
        return "".join([*kernels, *variables, *calls, _names(list(self.probes.values()), self.number)])

    def binary(self, image: bytes, ptx: str, compile_ms: float) -> Binary:
        """What a host function launches is not known. So no registers are, and an unfilled variable is only a hint."""
        mangled, unit = _mangled(ptx, list(self.probes.values()), self.number), self.unit

        def described(subjects: Sequence[Any]) -> dict[Any, CompiledKernel]:
            return {each: _described(self.symbols[each], mangled[self.probes[each]]) for each in subjects}

        return Binary(
            image,
            described(unit.kernels),
            compile_ms,
            variables=described(unit.variables),
            calls=described(unit.calls),
            has_host_code=True,
            hint=unfilled(unit, lambda: ptx),
        )


def _probes(unit: Unit) -> str:
    return probe_templates(unit.struct_members) + more_probe_templates()


def _from_plan(text: str) -> str:
    return f'\n#line 1 "{PLANS_NAME}"\n{text}'


def _names(expressions: Sequence[str], number: int) -> str:
    labels = (f"explorer_name_{number}_{index}" for index in range(len(expressions)))
    return "".join(_NAME.format(label=label, expression=each) for label, each in zip(labels, expressions, strict=True))


def _mangled(ptx: str, expressions: Sequence[str], number: int) -> dict[str, str]:
    found = dict(_NAME_IN_PTX.findall(ptx))
    return {each: found[f"explorer_name_{number}_{index}"] for index, each in enumerate(expressions)}


def _described(symbol: str, probe: str) -> CompiledKernel:
    return CompiledKernel(symbol, read_parameters(probe.encode()))


def _libraries(unit: Unit) -> list[str]:
    """Wheels have the runtime only under its full name. torch's copy is used in its place if that is loaded."""
    runtimes = [each for folder in ("lib", "lib64") for each in (_home() / folder).glob("libcudart.so.[0-9][0-9]")]
    runtime = [str(runtimes[0]), f"-Wl,-rpath,{runtimes[0].parent}"] if runtimes else ["-lcudart"]
    own = [flag for flag in unit.flags if re.match("-[lL].", flag) and flag != "-lineinfo"]
    return [*runtime, *(flag for flag in own if flag[2:] not in ("cudart", *LOADED_ON_DEMAND))]


def _nvcc(unit: Unit, line_info: bool, folder: str, *arguments: str | Path) -> str:
    # A makefile's flags name architectures. All that counts of them is a suffix for this one, as in sm_90a.
    given = "\n".join(unit.flags)
    suffixed = re.search(rf"{unit.arch}[af]\b", " ".join(_ARCH_FLAG.findall(given)))
    arch, flags = suffixed[0] if suffixed else unit.arch, filter(None, _ARCH_FLAG.sub("", given).split("\n"))
    options = [f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}", f"-std={unit.default_standard}", *_OPTIONS]
    options += [f"-I{_linked(each, folder)}" for each in unit.include_dirs]
    # If nvcc's own headers were named here too, g++ would move them behind those of another version.
    others = (each for each in library_include_dirs() if each.resolve() != (_home() / "include").resolve())
    options += [f"-Xcompiler=-idirafter{_linked(each, folder)}" for each in others]
    return _run(folder, _program(), *options, *["-lineinfo"] * line_info, *flags, *arguments)


def _linked(target: Path, folder: str) -> Path:
    """nvcc splits a path at commas and hands it to a shell, so it gets a link with a plain name."""
    link = Path(folder, f"headers_{hashlib.sha256(bytes(target)).hexdigest()[:8]}")
    if not link.is_symlink():
        link.symlink_to(target.absolute())
    return link


def _program() -> str:
    if (program := find()) is None:
        advice = remedy() if wanted_version()[0] > 12 else "install the CUDA toolkit, since CUDA 12's wheels lack it"
        raise Unavailable(f"a source with host code needs nvcc: {advice}")
    return program


def _home() -> Path:
    """The program on the PATH may be a script that runs nvcc, so nvcc itself is asked."""
    return Path(_about("--dryrun -E -x cu /dev/null", r"#\$ _HERE_=(.*)")).resolve().parent


@cache
def _about(options: str, pattern: str) -> str:
    said = subprocess.run([_program(), *options.split()], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    found = re.search(pattern, said.stdout)
    return found[1] if found else ""


def _run(folder: str, *command: str | Path) -> str:
    if not find_tool("g++"):
        raise Unavailable("a source with host code needs g++, which is not on the PATH")
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "LC_ALL": "C", "LD_PRELOAD": "", "TMPDIR": folder},
    )
    if done.returncode:
        log = done.stdout.replace(f"{folder}/unit.cu", "explorer_unit.cu")
        for link in Path(folder).glob("headers_*"):
            log = log.replace(str(link), str(link.readlink()))
        raise _Refused(log + "\nerror: it was killed by SIGKILL" * (done.returncode == -signal.SIGKILL))
    return done.stdout
