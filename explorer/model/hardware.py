"""The kinds of device, and the properties of a GPU that launch plans may depend on."""

import os
from dataclasses import dataclass, replace
from enum import StrEnum


class DeviceKind(StrEnum):
    """Each value is what `--device` calls that kind."""

    GPU = "cuda"
    EMULATOR = "cpu"
    REPLAY = "replay"

    @classmethod
    def of(cls, device: str) -> "DeviceKind":
        """The kind of a device as results name it: `cpu`, `replay:<GPU>` or a GPU's own name."""
        return cls.EMULATOR if device == cls.EMULATOR else cls.GPU if device == gpu_name(device) else cls.REPLAY


def gpu_name(device: str) -> str:
    """For a replay, this is the GPU that was recorded."""
    return device.removeprefix(f"{DeviceKind.REPLAY}:")


@dataclass(frozen=True)
class Hardware:
    name: str
    arch: int  # It is 90 for sm_90.
    sm_count: int
    threads_per_sm: int
    shared_per_block: int  # This is the opt-in limit, in bytes.
    shared_per_sm: int
    l2_bytes: int
    memory_bytes: int

    @property
    def kind(self) -> DeviceKind:
        return DeviceKind.of(self.name)


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


# `list` and the compile tests assume this GPU where there is none to ask.
H100 = Hardware("NVIDIA H100 80GB HBM3", 90, 132, 2048, 232_448, 233_472, 50 << 20, 85_017_493_504)
T4 = Hardware("Tesla T4", 75, 40, 1024, 65_536, 65_536, 4 << 20, 15 << 30)
# Few SMs keep grids that are sized by the device small, and make their grid-stride loops go round.
EMULATED = replace(H100, name=DeviceKind.EMULATOR.value, sm_count=4)
