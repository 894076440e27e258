import json
import platform
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from typer import Exit

from explorer import __version__, paths
from explorer.cli import options as shared
from explorer.cli.tables import print_table
from explorer.errors import ExplorerError, Unavailable
from explorer.model.trial import TrialFailure


def doctor(results: shared.Results = None, as_json: shared.Json = False) -> None:
    """Say what works on this machine. Exit 1 if something that a sweep here needs does not."""
    from explorer.backends.cuda.driver import gpu_is_present
    from explorer.backends.cuda.tools import find_tool

    has_gpu = gpu_is_present()
    probes: list[tuple[str, bool, Callable[[], str]]] = [
        ("explorer", True, lambda: f"{__version__} on Python {platform.python_version()}"),
        ("GPU", has_gpu, _gpus),
        ("torch", True, partial(_torch, has_gpu)),
        ("NVRTC", has_gpu, partial(_nvrtc, has_gpu)),
        ("nvcc", False, _nvcc),
        ("g++", False, partial(_tool, shutil.which("g++"), "--device cpu or a source with host code")),
        ("compute-sanitizer", False, partial(_tool, find_tool("compute-sanitizer"), "check --sanitize on a GPU")),
        ("ncu", False, partial(_tool, find_tool("ncu"), "profile")),
        ("results", True, partial(_writable, paths.results_folder(results))),
        ("compile cache", False, partial(_writable, paths.cache_folder())),
        ("tuned configs", True, _index),
    ]
    findings = []
    for name, is_needed, probe in probes:
        try:
            findings.append({"name": name, "state": "ok", "detail": probe()})
        except (ExplorerError, OSError) as error:
            findings.append({"name": name, "state": "broken" if is_needed else "missing", "detail": str(error)})
    if as_json:
        print(json.dumps(findings, indent=2))
    else:
        print_table([], [list(finding.values()) for finding in findings])
    if any(finding["state"] == "broken" for finding in findings):
        raise Exit(1)


def _gpus() -> str:
    from explorer.backends.cuda import driver
    from explorer.measure.gpu.monitor import driver_version

    if not driver.gpu_is_present():
        raise Unavailable("no NVIDIA GPU: sweeps replay recordings, and checks run on the emulator")
    gpus = [driver.describe(index) for index in range(driver.gpu_count())]
    listed = (
        f"cuda:{index} {gpu.name} (sm_{gpu.arch}, {gpu.memory_bytes / 1e9:.0f} GB)" for index, gpu in enumerate(gpus)
    )
    return f"{', '.join(listed)}; driver {driver_version()}"


def _torch(has_gpu: bool) -> str:
    from explorer.backends.cuda.toolkit import torch_remedy

    try:
        import torch
    except (ImportError, OSError, ValueError) as error:  # Each is raised for some missing CUDA library.
        raise Unavailable(f"it cannot be imported ({error}): {torch_remedy()}") from None

    if has_gpu and not torch.cuda.is_available():
        raise Unavailable(f"{torch.__version__} cannot use the GPU: {torch_remedy()}")
    return torch.__version__


def _nvrtc(has_gpu: bool) -> str:
    """Compiles for the first GPU and loads the result there, since only that shows that the versions fit."""
    from explorer.backends.cuda import driver, nvrtc, toolkit
    from explorer.backends.cuda.unit import Unit

    arch = driver.describe(0).arch if has_gpu else 75
    source = "#include <cstdint>\n#include <mma.h>\n__global__ void probe(__half* x) { *x = 1.f; }"
    try:
        binary = nvrtc.compile_unit(Unit("", source, ("probe",), (), (), f"sm_{arch}"))
        if has_gpu:
            driver.checked(driver.api().cuCtxSetCurrent(driver.primary_context(0)))
            driver.checked(driver.api().cuModuleLoadData(binary.image))
    except TrialFailure as failure:
        is_too_old = "gpu-architecture" in failure.message  # Then torch's CUDA predates the GPU too.
        remedy = toolkit.torch_remedy() if is_too_old else toolkit.remedy()
        raise Unavailable(f"{failure.message.splitlines()[0]}: {remedy}") from None
    return nvrtc.identity() + f"; the driver loads its code for sm_{arch}" * has_gpu


def _nvcc() -> str:
    from explorer.backends.cuda import nvcc

    return f"{nvcc.identity()} in {nvcc.find()}"


def _tool(path: str | None, purpose: str) -> str:
    if path is None:
        raise Unavailable(f"not found; only {purpose} needs it")
    return path


def _writable(folder: Path) -> str:
    folder = folder.resolve()
    try:
        tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())).close()
    except OSError as error:
        raise Unavailable(f"cannot write to {folder}: {error.strerror}") from None
    return str(folder)


def _index() -> str:
    from explorer.results.index import read_user_index, user_index_path

    return f"{len(read_user_index().configs)} in {user_index_path()}"
