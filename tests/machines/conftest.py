import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from user_files import ROOT, environment

from explorer.backends.cuda.driver import gpu_is_present
from explorer.backends.cuda.toolkit import cuda_include_dirs


@pytest.fixture(scope="session")
def stand_in_folder(tmp_path_factory):
    if gpu_is_present():
        pytest.skip("a stand-in driver needs a machine with no GPU")
    folder = tmp_path_factory.mktemp("driver")
    includes = [f"-isystem{each}" for each in cuda_include_dirs()]
    source = Path(__file__).with_name("driver.cpp")
    options = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["g++", *options, *includes, source, "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def cuda_12():
    """The folder of CUDA 12's wheels, for the front of PYTHONPATH. The environment's own CUDA 13 stays visible."""
    if not (folder := os.environ.get("EXPLORER_TEST_CUDA_12")):
        pytest.skip("EXPLORER_TEST_CUDA_12 names no folder of CUDA 12 wheels, as it does in .ci/run")
    return ROOT / folder


@pytest.fixture
def python():
    """Runs a script, or Python with a list of arguments, in a process of its own. No run may end in a traceback."""

    def run(script, first_on_path=(), **variables):
        arguments = ["-c", textwrap.dedent(script)] if isinstance(script, str) else script
        path = [*map(str, first_on_path), str(ROOT / "tests"), environment()["PYTHONPATH"]]
        given = os.environ | {"PYTHONPATH": os.pathsep.join(path), **variables}
        done = subprocess.run([sys.executable, *arguments], env=given, capture_output=True, text=True, timeout=300)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def on_stand_in(python, stand_in_folder):
    """As `python`, on the driver of driver.cpp, whose settings are the keywords."""

    def run(script, first_on_path=(), **settings):
        settings.setdefault("card", os.getpid())  # Tests that run side by side must not share a GPU's lock.
        variables = {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        return python(script, first_on_path, LD_LIBRARY_PATH=str(stand_in_folder), **variables)

    yield run
    for lock in Path("/tmp").glob(f"explorer-{os.getpid().to_bytes(4, 'little').hex()}abababab*"):
        lock.unlink()
