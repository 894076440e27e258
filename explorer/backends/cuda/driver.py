"""The CUDA driver: whether there is a GPU, what it is, and errors by name."""

import ctypes
import math
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

from explorer.backends.cuda import toolkit
from explorer.errors import ExplorerError, Unavailable
from explorer.model.hardware import Hardware
from explorer.model.trial import Status, TrialFailure

_NVIDIA_PCI_VENDOR = "0x10de"
_DISPLAY_PCI_CLASS = "0x03"
_COMPUTE_MODES = {
    2: ". Its compute mode is Prohibited",
    3: ". It is in exclusive-process mode, so no other process may have it, not even the one that calls explorer.sweep",
}


def gpu_is_present(at_a_glance: bool = False) -> bool:
    """Whether this machine has an NVIDIA GPU, usable or not. Starting the driver takes 0.2 s, so `at_a_glance`
    takes an installed driver for a GPU."""
    for vendor in Path("/sys/bus/pci/devices").glob("*/vendor"):
        kind = vendor.with_name("class").read_text()
        if vendor.read_text().strip() == _NVIDIA_PCI_VENDOR and kind.startswith(_DISPLAY_PCI_CLASS):
            return True
    # Sandboxes and WSL show no PCI bus.
    if any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists():
        return True
    # A container on WSL has only /dev/dxg, which a GPU of any make gives.
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return at_a_glance or not library.cuInit(0)


@cache
def api() -> Any:
    """The driver's functions, initialised."""
    try:
        from cuda.bindings import driver

        (result,) = driver.cuInit(0)
    except (ImportError, RuntimeError, OSError) as error:
        cause = f"the NVIDIA driver cannot be loaded ({str(error).splitlines()[0]})"
    else:
        if not result:
            return driver
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        cause = f"the NVIDIA driver says {result.name}"
        cause += "" if hidden is None else f", and CUDA_VISIBLE_DEVICES is {hidden!r}"
    state = "this machine's NVIDIA GPU cannot be used" if gpu_is_present() else "this machine has no NVIDIA GPU"
    raise Unavailable(f"{state}: {cause}")


def checked(returned: tuple[Any, ...], status: Status = Status.LAUNCH_ERROR) -> Any:
    """The value of a driver call that succeeded."""
    if result := returned[0]:
        raise TrialFailure(status, f"{result.name}: {api().cuGetErrorString(result)[1].decode()}")
    return returned[1] if len(returned) > 1 else None


def synchronize() -> None:
    """Waits for the current context. It fails for good once any error, of whatever code, has corrupted that."""
    checked(api().cuCtxSynchronize(), Status.CRASHED)


def gpu_count() -> int:
    return checked(api().cuDeviceGetCount())


def _handle(index: int) -> Any:
    if index >= gpu_count():
        raise Unavailable(f"there is no cuda:{index}; this machine has {gpu_count()} GPU(s)")
    return checked(api().cuDeviceGet(index))


def _attribute(index: int, name: str) -> int:
    return checked(
        api().cuDeviceGetAttribute(getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), _handle(index))
    )


def peak_bytes_per_us(index: int) -> float:
    """The memory moves a bus width on each edge of its clock. A GPU that does not report these gets no limit."""
    return (
        2 * _attribute(index, "MEMORY_CLOCK_RATE") / 1e3 * _attribute(index, "GLOBAL_MEMORY_BUS_WIDTH") / 8 or math.inf
    )


@cache
def describe(index: int) -> Hardware:
    """Reads the GPU's properties. That needs no context, so the sweep's own process can ask."""
    cu, device, attribute = api(), _handle(index), partial(_attribute, index)
    toolkit.require_runnable(checked(cu.cuDriverGetVersion()) // 1000)  # Every use of a GPU begins here.
    return Hardware(
        name=checked(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode(),
        arch=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        threads_per_sm=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        shared_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        shared_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        memory_bytes=checked(cu.cuDeviceTotalMem(device)),
    )


def is_shareable(index: int) -> bool:
    """Whether several processes may use the GPU at once."""
    return _attribute(index, "COMPUTE_MODE") not in _COMPUTE_MODES


def bus_id(index: int) -> str:
    """Names one physical GPU, however CUDA_VISIBLE_DEVICES has numbered them."""
    return checked(api().cuDeviceGetPCIBusId(32, _handle(index))).split(b"\0")[0].decode()


def uuid(index: int) -> str:
    """Returns an id that is the same in every process and container, and differs between MIG instances."""
    cu = api()
    get_uuid = getattr(cu, "cuDeviceGetUuid_v2", cu.cuDeviceGetUuid)  # In CUDA 12 the plain one names the whole card.
    return bytes(checked(get_uuid(_handle(index))).bytes).hex()


@cache
def primary_context(index: int) -> Any:
    """The context that torch uses too."""
    try:
        return checked(api().cuDevicePrimaryCtxRetain(_handle(index)))
    except TrialFailure as failure:
        cause = _COMPUTE_MODES.get(_attribute(index, "COMPUTE_MODE"), "")
        raise ExplorerError(f"cannot use cuda:{index}: {failure.message}{cause}") from None


def has_context(index: int) -> bool:
    """Whether this process has used that GPU, through torch for instance."""
    result, _, is_active = api().cuDevicePrimaryCtxGetState(_handle(index))
    return not result and bool(is_active)
