"""`load_inline`, with builds that are cached by their content, run in parallel and share the objects they have in
common. torch writes each build's ninja file, and the commands in it are run here."""

import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from explorer.backends.cuda.source import INCLUDE_FLAG, digest_of, reachable_headers
from explorer.build.cache_limit import note_growth
from explorer.errors import Unavailable
from explorer.model.case import as_list
from explorer.model.hardware import host_memory_bytes
from explorer.model.trial import Status, TrialFailure
from explorer.paths import cache_folder, write_atomically
from explorer.processes import deadline

BUILD_SECONDS = 900
_BYTES_PER_COMPILER = 3 << 30
_MESSAGE_LINES = 12
_SETTINGS = ("CC", "CXX", "PYTORCH_NVCC", "TORCH_CUDA_ARCH_LIST", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH")
_NO_EFFECT_ON_A_BUILD = ("build_directory", "verbose", "keep_intermediates", "use_pch")
_WHOLE_API = re.compile(rb'#include [<"]torch/(?:extension|torch|all)\.h[>"]')
_NEEDS_WHOLE_API = re.compile(rb"PYBIND11|pybind11|py::|TORCH_LIBRARY|torch::(?:nn|autograd|cuda|NoGradGuard)")


def most_builds() -> int:
    """How many builds this machine can run at once. MAX_JOBS is torch's own setting for that."""
    given = os.environ.get("MAX_JOBS", "")
    return max(1, int(given) if given.isdigit() else host_memory_bytes() // _BYTES_PER_COMPILER)


def build_extension(folder: Path, failures: Path | None = None) -> None:
    """Raises TrialFailure with the compiler's message. Builds that share a `failures` folder meet each error once."""
    with deadline(BUILD_SECONDS), FileLock(folder / "building"):
        if _is_built(folder):
            return
        steps = [step for step in json.loads(_run("ninja -t compdb", folder)) if step["command"]]
        compiles = [step for step in steps if step["output"].endswith(".o")]
        with ThreadPoolExecutor(len(compiles)) as threads:
            list(threads.map(partial(_compile, folder, failures), compiles))
        for step in steps:
            if step not in compiles:
                _run(step["command"], folder)
        _write_checksum(next(folder.glob("*.so")), folder / "built")
    note_growth(sum(path.stat().st_size for path in folder.glob("*") if path.suffix in (".o", ".so")))


@contextmanager
def cached_load_inline(get: Callable[[Path, str, bool], Any]) -> Iterator[None]:
    """In this block, `load_inline` only writes its build's folder. It returns what `get` makes of that folder,
    the extension's name and `is_python_module`."""
    from torch.utils import cpp_extension

    original = cpp_extension.load_inline

    def load_inline(*args: Any, **keywords: Any) -> Any:
        arguments = inspect.signature(original).bind(*args, **keywords).arguments
        arguments = {name: value for name, value in arguments.items() if name not in _NO_EFFECT_ON_A_BUILD}
        setting = _setting(arguments)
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
    (folder / "built").touch()  # The cache is trimmed of what was used longest ago.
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


def _write_checksum(product: Path, checksum: Path) -> None:
    write_atomically(checksum, digest_of(product.read_bytes()).encode())


def _has_checksum(product: Path, checksum: Path) -> bool:
    """A damaged file is built again, and does not fail the config."""
    return product.exists() and checksum.exists() and checksum.read_bytes() == digest_of(product.read_bytes()).encode()


def _is_built(folder: Path) -> bool:
    return any(_has_checksum(library, folder / "built") for library in folder.glob("*.so"))


def _compile(folder: Path, failures: Path | None, step: dict[str, str]) -> None:
    parts = [(folder / "setting").read_bytes(), step["command"].replace(str(folder), "").encode()]
    key = digest_of(b"\0".join([*parts, (folder / step["file"]).read_bytes()]))[:24]
    shared, failure_note = folder.parent / f"{key}.o", failures and failures / key
    with FileLock(shared.with_suffix(".lock")):
        if failure_note and failure_note.exists():
            raise TrialFailure(Status.COMPILE_ERROR, failure_note.read_text())
        if not _has_checksum(shared, shared.with_suffix(".built")):
            try:
                if not _compile_lightly(folder, step):
                    _run(step["command"], folder)
            except TrialFailure as failure:
                if failure_note:
                    failure_note.write_text(failure.message)
                raise
            (folder / step["output"]).replace(shared)
            _write_checksum(shared, shared.with_suffix(".built"))
        shared.touch()
    shutil.copyfile(shared, folder / step["output"])


def _compile_lightly(folder: Path, step: dict[str, str]) -> bool:
    """nvcc spends half its time on torch/extension.h, and most CUDA sources use only the tensors from it."""
    source = folder / step["file"]
    text = source.read_bytes()
    if source.suffix != ".cu" or not _WHOLE_API.search(text) or _NEEDS_WHOLE_API.search(text):
        return False
    light = source.with_stem("light")
    light.write_bytes(_WHOLE_API.sub(b"#include <torch/types.h>", text))
    with suppress(TrialFailure):
        _run(re.sub(rf"{re.escape(source.name)}\b", light.name, step["command"]), folder)
        return True
    return False


def _run(command: str, folder: Path) -> str:
    """The command goes through a shell, as ninja would run it."""
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={**os.environ, "PATH": _path_with_ninja()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        lines = done.stdout.replace(f"{folder}/", "").splitlines() or [f"the compiler ended with {done.returncode}"]
        if done.returncode in (-9, 128 + 9):
            lines = ["the compiler was killed by SIGKILL"]
        first = next((index for index, line in enumerate(lines) if "error" in line), 0)
        raise TrialFailure(Status.COMPILE_ERROR, "\n".join(lines[first : first + _MESSAGE_LINES]))
    return done.stdout


def _setting(arguments: dict[str, Any]) -> str:
    """This text stands for all that a build depends on, apart from its arguments."""
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    gpus = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    if arguments.get("cuda_sources") and not (gpus and CUDA_HOME):
        raise Unavailable("building its CUDA source needs nvcc, an NVIDIA GPU and a CUDA build of torch")
    flags = "\n".join([*(arguments.get("extra_cflags") or []), *(arguments.get("extra_cuda_cflags") or [])])
    folders = [*(arguments.get("extra_include_paths") or []), *INCLUDE_FLAG.findall(flags)]
    folders += [folder for name in _SEARCH_PATHS for folder in os.environ.get(name, "").split(os.pathsep)]
    texts = [text for kind in ("cpp_sources", "cuda_sources", "extra_cflags") for text in as_list(arguments.get(kind))]
    headers = reachable_headers("\n".join(texts), [Path(each.strip()).resolve() for each in folders if each.strip()])
    toolkit = CUDA_HOME and Path(CUDA_HOME).resolve()
    return repr([torch.__version__, sys.version, toolkit, gpus, headers, [os.environ.get(name) for name in _SETTINGS]])


def _write_build(original: Callable[..., Any], arguments: dict[str, Any], folder: Path, setting: str) -> None:
    from explorer.torch_internals import stopping_before_ninja

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "writing"):
        if (folder / "setting").exists():
            return
        (folder / "lock").unlink(missing_ok=True)  # torch would wait for ever on one that a killed process left.
        os.environ["PATH"] = _path_with_ninja()
        copies = {name: list(each) if isinstance(each, list) else each for name, each in arguments.items()}
        with stopping_before_ninja(arguments["name"]):
            original(**copies, build_directory=str(folder))  # It adds to the lists that it is given.
        (folder / "setting").write_text(setting)


def _path_with_ninja() -> str:
    """pip puts ninja beside Python, which is on the path only in an activated environment."""
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), sysconfig.get_path("scripts")]))
