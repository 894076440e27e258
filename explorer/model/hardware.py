"""The properties of a GPU that launch plans may depend on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    name: str
    arch: int  # 90 for sm_90
    sm_count: int
    threads_per_sm: int
    shared_per_block: int  # bytes, the opt-in limit
    shared_per_sm: int
    l2_bytes: int
    memory_bytes: int


# What `list` and the compile tests assume where there is no GPU to ask.
H100 = Hardware("NVIDIA H100 80GB HBM3", 90, 132, 2048, 232_448, 233_472, 50 << 20, 85_017_493_504)
T4 = Hardware("Tesla T4", 75, 40, 1024, 65_536, 65_536, 4 << 20, 15 << 30)
