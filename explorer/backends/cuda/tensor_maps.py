"""TMA descriptors, which follow the addresses of each call."""

import ctypes
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from explorer.model.plan import SWIZZLES, TensorMap
from explorer.model.trial import Status, TrialFailure

# These are values of CUtensorMapDataType. It has no signed narrow integers and no float8, which move as plain bits.
_DATA_TYPES = {"int16": 1, "int32": 3, "int64": 5, "float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_L2_PROMOTION_256_BYTES = 3


def data_type(tensor_map: TensorMap) -> int:
    return _DATA_TYPES.get(tensor_map.dtype, 0)


class Encoder:
    """Holds one descriptor at `address`. A launch copies it, so queued launches and graphs keep theirs."""

    def __init__(self, tensor_map: TensorMap) -> None:
        self.tensor_map = tensor_map
        self._memory = ctypes.create_string_buffer(2 * TensorMap.NBYTES)
        self.address = ctypes.addressof(self._memory) + -ctypes.addressof(self._memory) % TensorMap.NBYTES
        self._tensor_address: int | None = None
        self._is_encoded = False

    def point_at(self, buffer: object, offset: int, tensor_address: int) -> None:
        """It takes what a `pack_into` takes, to serve as a slot of PackedArguments."""
        if tensor_address != self._tensor_address:
            self._tensor_address = None  # An interrupt must not leave a descriptor under another's address.
            self.encode(tensor_address + self.tensor_map.byte_offset)
            self._tensor_address = tensor_address

    def encode(self, start: int) -> None:
        if self._is_encoded:
            result = _driver().cuTensorMapReplaceAddress(self.address, start)
        else:
            given, rank = self.tensor_map, len(self.tensor_map.box)
            result = _driver().cuTensorMapEncodeTiled(
                *(c_void_p(self.address), data_type(given), rank, c_void_p(start)),
                *(_innermost_first(c_uint64, given.sizes), _innermost_first(c_uint64, given.byte_strides)),
                *(_innermost_first(c_uint32, given.box), _innermost_first(c_uint32, [1] * rank)),
                *(0, SWIZZLES.index(given.swizzle), _L2_PROMOTION_256_BYTES, 0),  # No interleave, and zeros past edges.
            )
        if result:
            cause = f"the driver refuses the TensorMap of {self.tensor_map.tensor.name} with CUDA error {result}"
            raise TrialFailure(Status.LAUNCH_ERROR, cause)
        self._is_encoded = True


def _innermost_first(element: Any, values: Sequence[int]) -> Any:
    return (element * 5)(*reversed(values))


@cache
def _driver() -> ctypes.PyDLL:
    """ctypes writes a descriptor in place, where the bindings would make an object for each."""
    library = ctypes.PyDLL("libcuda.so.1")
    library.cuTensorMapReplaceAddress.argtypes = c_void_p, c_void_p
    return library
