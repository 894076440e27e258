"""What a compiler gives back, and the interface that NVRTC and the emulator's g++ share."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

from explorer.backends.cuda.unit import Unit


class Kind(IntEnum):
    POINTER = 0
    SIGNED = 1
    UNSIGNED = 2
    FLOAT = 3
    BOOL = 4
    STRUCT = 5


class Parameter(NamedTuple):
    """One parameter of a kernel, as the compiler saw it."""

    kind: Kind
    size: int
    alignment: int

    @classmethod
    def decode(cls, code: int) -> "Parameter":
        return cls(Kind(code % 8), code // 2048, code // 8 % 256)


# `decltype(explorer_signature::of(kernel))` is `codes<...>`, with one number per parameter for Parameter.decode.
SIGNATURE_TEMPLATES = """
namespace explorer_signature {
template <int... Codes> struct codes {};
template <class P> constexpr int kind = __is_class(P) || __is_union(P) ? 5 : 1;
template <class P> constexpr int kind<P*> = 0;
template <> constexpr int kind<unsigned char> = 2;
template <> constexpr int kind<unsigned short> = 2;
template <> constexpr int kind<unsigned> = 2;
template <> constexpr int kind<unsigned long> = 2;
template <> constexpr int kind<unsigned long long> = 2;
template <> constexpr int kind<float> = 3;
template <> constexpr int kind<double> = 3;
template <> constexpr int kind<bool> = 4;
template <class... Ps> __device__ codes<int(kind<Ps> + 8 * alignof(Ps) + 2048 * sizeof(Ps))...> of(void (*)(Ps...));
}
"""


@dataclass(frozen=True)
class Kernel:
    symbol: str
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Binary:
    image: bytes
    kernels: dict[str, Kernel]  # by the name that the plan uses
    compile_ms: float
    registers: int | None = None  # the most that any of the kernels uses, as are the next two
    spill_bytes: int | None = None
    static_shared_bytes: int = 0


class Toolchain(Protocol):
    """Instances are pickled to the compile processes."""

    def identity(self) -> str:
        """The compiler, its version, and whatever else changes its output. It is part of every cache key."""

    def build(self, unit: Unit) -> Binary:
        """Raises TrialFailure with the compiler's message."""
