"""`load_inline`, with builds that are cached by their content, run in parallel and share the objects they have in
common. torch writes each build's ninja file, and the commands in it are run here."""

import hashlib
import importlib.util
import inspect
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from explorer.build.cache_limit import note_growth
from explorer.errors import InputError, Unavailable
from explorer.model.fingerprint import folder_stamp
from explorer.model.trial import Status, TrialFailure
from explorer.paths import cache_folder

_BYTES_PER_COMPILER = 3 << 30
_MESSAGE_LINES = 12
_SETTINGS = ("CC", "CXX", "PYTORCH_NVCC", "TORCH_CUDA_ARCH_LIST", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_NO_EFFECT_ON_A_BUILD = ("build_directory", "verbose", "keep_intermediates", "use_pch")
_WHOLE_API = re.compile(rb'#include [<"]torch/(?:extension|torch|all)\.h[>"]')
_NEEDS_WHOLE_API = re.compile(rb"PYBIND11|pybind11|py::|TORCH_LIBRARY|torch::(?:nn|autograd|cuda|NoGradGuard)")
_stamp_once = cache(folder_stamp)


class Builder:
    """Any number of threads may call `build`."""

    def __init__(self) -> None:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.size = max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_COMPILER))
        if os.environ.get("MAX_JOBS", "").isdigit():  # torch's own setting
            self.size = max(1, int(os.environ["MAX_JOBS"]))
        self._cores = threading.Semaphore(self.size)
        self._failures: dict[Path, TrialFailure] = {}
        self._running: set[subprocess.Popen[str]] = set()
        self._closed = False

    def build(self, folder: Path) -> None:
        """Raises TrialFailure with the compiler's message."""
        with FileLock(folder / "building"):
            if (folder / "built").exists():
                return
            steps = [step for step in json.loads(self._run("ninja -t compdb", folder)) if step["command"]]
            compiles = [step for step in steps if step["output"].endswith(".o")]
            with ThreadPoolExecutor(len(compiles)) as threads:
                list(threads.map(partial(self._compile, folder), compiles))
            for step in steps:
                if step not in compiles:
                    self._run(step["command"], folder)
            (folder / "built").touch()
        note_growth(sum(path.stat().st_size for path in folder.glob("*") if path.suffix in (".o", ".so")))

    def close(self) -> None:
        self._closed = True
        for process in list(self._running):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _compile(self, folder: Path, step: dict[str, str]) -> None:
        parts = [(folder / "setting").read_bytes(), step["command"].replace(str(folder), "").encode()]
        key = hashlib.sha256(b"\0".join([*parts, (folder / step["file"]).read_bytes()])).hexdigest()[:24]
        shared = folder.parent / f"{key}.o"
        with FileLock(shared.with_suffix(".lock")):
            if shared in self._failures:
                raise self._failures[shared]
            if not shared.exists():
                try:
                    with self._cores:
                        if not self._compile_lightly(folder, step):
                            self._run(step["command"], folder)
                except TrialFailure as failure:
                    self._failures[shared] = failure
                    raise
                (folder / step["output"]).replace(shared)
            shared.touch()
        shutil.copyfile(shared, folder / step["output"])

    def _compile_lightly(self, folder: Path, step: dict[str, str]) -> bool:
        """nvcc spends half its time on torch/extension.h, and most CUDA sources use only the tensors from it."""
        source = folder / step["file"]
        text = source.read_bytes()
        if source.suffix != ".cu" or not _WHOLE_API.search(text) or _NEEDS_WHOLE_API.search(text):
            return False
        light = source.with_stem("light")
        light.write_bytes(_WHOLE_API.sub(b"#include <torch/types.h>", text))
        try:
            self._run(re.sub(rf"{re.escape(source.name)}\b", light.name, step["command"]), folder)
        except TrialFailure:
            return False
        return True

    def _run(self, command: str, folder: Path) -> str:
        if self._closed:
            raise CancelledError
        with subprocess.Popen(
            command,  # as ninja would run it
            shell=True,
            cwd=folder,
            env={**os.environ, "PATH": _path_with_ninja()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,  # so that the compiler's own children can be stopped with it
        ) as process:
            self._running.add(process)
            if self._closed:
                self.close()
            output = process.communicate()[0]
            self._running.discard(process)
        if self._closed:
            raise CancelledError
        if process.returncode:
            lines = output.replace(f"{folder}/", "").splitlines() or [f"the compiler ended with {process.returncode}"]
            first = next((index for index, line in enumerate(lines) if "error" in line), 0)
            raise TrialFailure(Status.COMPILE_ERROR, "\n".join(lines[first : first + _MESSAGE_LINES]))
        return output


def build_here(folder: Path) -> None:
    try:
        Builder().build(folder)
    except TrialFailure as failure:
        raise InputError(f"it does not compile: {failure.message}") from None


@contextmanager
def cached_load_inline(build: Callable[[Path], None]) -> Iterator[None]:
    """In this block, `load_inline` calls `build` with the folder of each extension that is not built yet."""
    from torch.utils import cpp_extension

    original = cpp_extension.load_inline

    def load_inline(*args: Any, **keywords: Any) -> Any:
        arguments = inspect.signature(original).bind(*args, **keywords).arguments
        arguments = {name: value for name, value in arguments.items() if name not in _NO_EFFECT_ON_A_BUILD}
        setting = _setting(arguments)
        folder = (
            cache_folder().resolve() / "extensions" / hashlib.sha256(f"{arguments}{setting}".encode()).hexdigest()[:24]
        )
        if not (folder / "built").exists():
            _write_build(original, arguments, folder, setting)
            build(folder)
        (folder / "built").touch()  # the cache is trimmed of what was used longest ago
        return _load(folder, arguments["name"], arguments.get("is_python_module", True))

    cpp_extension.load_inline = load_inline
    try:
        yield
    finally:
        cpp_extension.load_inline = original


class _Written(Exception):
    pass


def _setting(arguments: dict[str, Any]) -> str:
    """All else that a build depends on."""
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    gpus = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    if arguments.get("cuda_sources") and not (gpus and CUDA_HOME):
        raise Unavailable("building its CUDA source needs nvcc, an NVIDIA GPU and a CUDA build of torch")
    flags = [*(arguments.get("extra_cflags") or []), *(arguments.get("extra_cuda_cflags") or [])]
    folders = [*(arguments.get("extra_include_paths") or []), *(flag[2:] for flag in flags if flag.startswith("-I"))]
    stamps = [_stamp_once(Path(folder.strip()).resolve()) for folder in folders if folder.strip()]
    toolkit = CUDA_HOME and Path(CUDA_HOME).resolve()
    return repr([torch.__version__, sys.version, toolkit, gpus, stamps, [os.environ.get(name) for name in _SETTINGS]])


def _write_build(original: Callable[..., Any], arguments: dict[str, Any], folder: Path, setting: str) -> None:
    from torch.utils import cpp_extension

    def stop(*_: object, **__: object) -> None:
        raise _Written

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "writing"):
        if (folder / "setting").exists():
            return
        (folder / "lock").unlink(missing_ok=True)  # torch would wait for ever on one that a killed process left
        cpp_extension.JIT_EXTENSION_VERSIONER.entries.pop(arguments["name"], None)  # or it would rename the module
        os.environ["PATH"] = _path_with_ninja()
        run_ninja, cpp_extension._run_ninja_build = cpp_extension._run_ninja_build, stop
        try:
            with suppress(_Written):
                copies = {name: list(each) if isinstance(each, list) else each for name, each in arguments.items()}
                original(**copies, build_directory=str(folder))  # it adds to the lists that it is given
        finally:
            cpp_extension._run_ninja_build = run_ninja
        (folder / "setting").write_text(setting)


@cache
def _load(folder: Path, name: str, is_python_module: bool) -> Any:
    import torch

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


def _path_with_ninja() -> str:
    """pip puts ninja beside Python, which is on the path only in an activated environment."""
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), sysconfig.get_path("scripts")]))
