import os
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))
# A shell's background job ignores Ctrl-C, and so would the commands that these tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def pytest_collection_modifyitems(items):
    import torch

    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """One cache for the whole run, shared by pytest-xdist's workers, unless the caller names one."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    os.environ.setdefault("EXPLORER_CACHE", str(shared / "cache"))
    os.environ["EXPLORER_DATA"] = str(base / "data")


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """Each test works in an empty folder, and never sees the user's results or tuned configs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EXPLORER_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("EXPLORER_RESULTS", raising=False)
    monkeypatch.delenv("EXPLORER_CONFIGS", raising=False)


@pytest.fixture(params=DEVICES)
def device(request):
    """Runs a test on the emulator, and again on a GPU where there is one."""
    return request.param


@pytest.fixture(params=DEVICES)
def call_device(request):
    """As `device`, for tests that call kernels on tensors: those on the CPU go to the emulator."""
    from explorer.runtime.kernel import emulate

    with emulate() if request.param == "cpu" else nullcontext():
        yield request.param


@pytest.fixture
def slow_configs_too():
    """A config that is ruled out only for its speed must be right as well: exports fall back on such ones."""
    from explorer.model.plan import ignoring_preferences

    with ignoring_preferences():
        yield
