"""Builds exported files and calls them on tensors, for the tests and the benchmark. It does not import explorer."""

import ctypes
import re
import runpy
import shutil
import subprocess
import sysconfig
from functools import partial
from pathlib import Path


def find_nvcc():
    """On the path, or where the nvidia-cuda-nvcc wheel puts it."""
    in_wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvcc")
    return shutil.which("nvcc") or next(map(str, in_wheels), None)


def nvcc(*words):
    built = subprocess.run([find_nvcc(), *map(str, words)], capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    return built.stdout + built.stderr


def caller_source(header):
    """A C function, `call`, that hands its pointers and sizes to the header's `run`."""
    text = Path(header).read_text()
    namespace = re.search(r"^namespace (\w+_tuned) \{", text, re.MULTILINE)[1]
    parameters = re.search(r"^static inline cudaError_t run\((.*),$", text, re.MULTILINE)[1]
    names = ", ".join(each.split()[-1] for each in parameters.split(","))
    return f"""#include "{Path(header).resolve()}"
    extern "C" int call({parameters}, cudaStream_t stream) {{
      static auto& workspace = *new {namespace}::Workspace;
      return {namespace}::run({names}, workspace, stream);
    }}"""


def load_header(header, *flags):
    """A function of the arguments and the sizes. It gives a call on the current stream, which returns a status."""
    import torch

    library = Path(header).resolve().with_suffix(f".{len(flags)}.so")
    if not library.exists():
        library.with_suffix(".cu").write_text(caller_source(header))
        nvcc(*flags, "-shared", "-Xcompiler", "-fPIC", library.with_suffix(".cu"), "-o", library)
    function = ctypes.CDLL(str(library)).call

    def bind(*arguments):
        words = [each.data_ptr() if isinstance(each, torch.Tensor) else each or 0 for each in arguments]
        words.append(torch.cuda.current_stream().cuda_stream)
        return partial(
            function, *((ctypes.c_double if type(each) is float else ctypes.c_int64)(each) for each in words)
        )

    return bind


def load_python(path):
    return runpy.run_path(str(path))
