"""CUDA 12 and CUDA 13 side by side, drivers that are too old, and GPUs that only the driver knows of."""

import json
import re
from pathlib import Path

import pytest
from user_files import ROOT

from explorer.backends.cuda import nvrtc
from explorer.backends.cuda.toolkit import cuda_include_dirs, nvrtc_version, torch_cuda
from explorer.backends.cuda.unit import Unit
from explorer.measure.gpu.timing_kernels import timing_build
from explorer.model.hardware import T4
from explorer.model.trial import TrialFailure

DOCTOR = ["-m", "explorer", "doctor", "--json"]
SWEEP = ["-m", "explorer", "sweep", "min_dim1", "--shape", "128,4096,4095"]
HEADERS_IN_USE = """
__global__ void k(const __half* a, float* c) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> tile;
  load_matrix_sync(tile, a, 16);
  cooperative_groups::this_thread_block().sync();
  *c = cub::BlockReduce<float, 128>().Sum(std::clamp(float(tile.x[0]), 0.f, std::numeric_limits<float>::max()));
}
"""
RANDOM = """#include <curand_kernel.h>
__global__ void k(float* x) { curandState state; curand_init(1, 0, 0, &state); *x = curand_uniform(&state); }
"""


def torch_for(cuda):
    """A folder with as much of a CUDA build of torch as a sweep's own process and `doctor` look at."""
    Path("site/torch").mkdir(parents=True)
    Path("site/torch/version.py").write_text(f"debug = False\ncuda: str | None = {cuda!r}\n")
    Path("site/torch/__init__.py").write_text("__version__ = '2.11.0'\nclass cuda:\n    is_available = lambda: True")
    return Path("site").resolve()


def findings(done):
    return {each["name"]: (each["state"], each["detail"]) for each in json.loads(done.stdout)}


def compiles(source):
    return nvrtc.compile_unit(Unit("", source, ("k",), (), (), "sm_75")).image.startswith(b"\x7fELF")


@pytest.mark.compiles
def test_the_documented_headers_compile():
    section = (ROOT / "docs/kernels.md").read_text().partition("### The source")[2].partition("###")[0]
    names = [name for name in re.findall(r"`<([\w./]+)>`", section) if name != "curand_kernel.h"]
    assert {"mma.h", "cub/cub.cuh", "cstdint"} <= set(names)
    assert compiles("".join(f"#include <{name}>\n" for name in names) + HEADERS_IN_USE)


@pytest.mark.compiles
def test_curand_compiles_or_its_package_is_named():
    if any((folder / "curand_kernel.h").exists() for folder in cuda_include_dirs()):
        assert compiles(RANDOM)
    else:
        with pytest.raises(TrialFailure, match=r"pip install .*cuda-toolkit\[.*curand"):
            compiles(RANDOM)


@pytest.mark.compiles
def test_the_timers_kernels_compile_with_the_cuda_of_the_bindings():
    from cuda import bindings

    assert timing_build(T4).compile().image.startswith(b"\x7fELF")
    assert nvrtc_version()[0] == (torch_cuda() or [int(bindings.__version__.split(".")[0])])[0]


def test_nvrtc_and_its_headers_follow_torch(python, cuda_12):
    script = "from explorer.backends.cuda.toolkit import *; print(nvrtc_version()[0], *cuda_include_dirs())"
    major, *folders = python(script, [torch_for("12.6"), cuda_12]).stdout.split()
    assert major == "12" and folders and all(Path(each).is_relative_to(cuda_12) for each in folders)
    Path("site/torch/version.py").write_text("cuda = '13.0'")
    major, *folders = python(script, [Path("site").resolve(), cuda_12], PYTHONDONTWRITEBYTECODE="1").stdout.split()
    assert major == "13" and folders and not any(Path(each).is_relative_to(cuda_12) for each in folders)


def test_doctor_compiles_for_the_gpu_and_loads_the_result(on_stand_in):
    site = [torch_for("13.0")]
    done = on_stand_in(DOCTOR, site, arch=100)
    assert done.returncode == 0 and "loads its code for sm_100" in findings(done)["NVRTC"][1]
    done = on_stand_in(DOCTOR, site, load_error=200)
    state, detail = findings(done)["NVRTC"]
    assert (done.returncode, state) == (1, "broken") and re.search(r"INVALID_IMAGE.*pip install .*==13\.0\.\*", detail)


def test_cuda_12_works_on_its_own_driver_with_13_installed_too(on_stand_in, cuda_12):
    site = [torch_for("12.6"), cuda_12]
    done = on_stand_in(DOCTOR, site, version=12020)
    assert done.returncode == 0 and findings(done)["NVRTC"][1].startswith("nvrtc 12.")
    assert "--torch-backend=auto" in findings(on_stand_in(DOCTOR, site, version=12090, arch=110))["NVRTC"][1]


@pytest.mark.parametrize(
    ("built_for", "message"),
    [("13.0", "torch was built for CUDA 13.*--torch-backend=auto"), ("12.8", r"==12\.8\.\*' 'cuda-bindings==12\.\*'")],
)
def test_a_package_that_is_newer_than_the_driver_is_named_with_its_remedy(on_stand_in, built_for, message):
    site = [torch_for(built_for)]
    done = on_stand_in(SWEEP, site, version=12080)
    assert (done.returncode, done.stdout) == (2, "") and re.search(message, done.stderr)
    assert re.search(message, findings(on_stand_in(DOCTOR, site, version=12080))["NVRTC"][1])


@pytest.mark.parametrize(("init_error", "kind"), [(0, "cuda"), (100, "replay"), (34, "replay")])
def test_the_driver_is_asked_where_no_file_shows_a_gpu(on_stand_in, init_error, kind):
    script = "from explorer.measure.device import *; print(DeviceSpec.parse(None, DeviceKind.REPLAY).kind)"
    assert on_stand_in(script, init_error=init_error).stdout.strip() == kind


def test_the_worker_starts_before_the_driver_does(on_stand_in):
    script = "from explorer.backends.cuda.driver import *; print(gpu_is_present(at_a_glance=True), gpu_is_present())"
    assert on_stand_in(script, init_error=100).stdout.split() == ["True", "False"]
