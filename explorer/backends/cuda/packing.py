"""Lays a launch's arguments out as the kernel declares them."""

import ctypes
import struct
from collections.abc import Mapping
from typing import Any

from explorer.backends.cuda.binary import Kernel, Kind, Parameter
from explorer.model.plan import Launch, Number, Pointer, Struct, Workspace
from explorer.model.trial import Status, TrialFailure

_CODES = {
    Kind.POINTER: {8: "Q"},
    Kind.SIGNED: {1: "b", 2: "h", 4: "i", 8: "q"},
    Kind.UNSIGNED: {1: "B", 2: "H", 4: "I", 8: "Q"},
    Kind.FLOAT: {4: "f", 8: "d"},
    Kind.BOOL: {1: "?"},
    Kind.STRUCT: {},
}


class PackedArguments:
    """The argument buffer of one launch, and `pointers`, the `void**` into it that cuLaunchKernel takes.
    Constants are written once. Pointers and scalars are slots, filled by name before each launch."""

    def __init__(self, launch: Launch, kernel: Kernel) -> None:
        self.kernel_name = launch.kernel
        if len(launch.args) != len(kernel.parameters):
            raise self._error(f"takes {len(kernel.parameters)} arguments, and the plan passes {len(launch.args)}")
        offsets, end = [], 0
        for parameter in kernel.parameters:
            offsets.append(end + -end % parameter.alignment)
            end = offsets[-1] + parameter.size
        self.buffer = ctypes.create_string_buffer(end or 1)
        self._pointer_array = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(self.buffer) + at for at in offsets))
        self.pointers = ctypes.addressof(self._pointer_array)
        self.slots: list[tuple[str, Any, int]] = []  # name, pack_into, offset
        for position, (arg, parameter, offset) in enumerate(zip(launch.args, kernel.parameters, offsets, strict=True)):
            for value, code, at in self._fields(position + 1, arg, parameter):
                self._place(position + 1, value, code, offset + at)

    def fill(self, values: Mapping[str, int | float]) -> None:
        for name, pack_into, offset in self.slots:
            try:
                pack_into(self.buffer, offset, values[name])
            except (struct.error, OverflowError) as error:
                raise self._error(f"cannot take {name}={values[name]!r}: {error}") from None

    def _fields(self, position: int, arg: Any, parameter: Parameter) -> list[tuple[Any, str, int]]:
        if not isinstance(arg, Struct):
            if parameter.size not in _CODES[parameter.kind]:
                raise self._error(f"takes a struct of {parameter.size} bytes as argument {position}: pass a Struct")
            is_pointer = arg is None or isinstance(arg, Pointer | Workspace)
            if is_pointer != (parameter.kind == Kind.POINTER):
                wanted = "a number" if is_pointer else "a pointer"
                raise self._error(f"takes {wanted} as argument {position}, and the plan passes {arg}")
            return [(arg, _CODES[parameter.kind][parameter.size], 0)]
        try:
            ends = [struct.calcsize(arg.layout[: index + 1]) for index in range(len(arg.layout))]
        except struct.error:
            ends = []
        if not (arg.layout.replace("?", "b").isalpha() and len(ends) == len(arg.fields) > 0):
            raise self._error(f"needs one `struct` code for each field of argument {position}, not {arg.layout!r}")
        if ends[-1] + -ends[-1] % parameter.alignment != parameter.size:
            raise self._error(f"takes {parameter.size} bytes as argument {position}, and {arg.layout!r} has {ends[-1]}")
        placed = zip(arg.fields, arg.layout, ends, strict=True)
        return [(field, code, end - struct.calcsize(code)) for field, code, end in placed]

    def _place(self, position: int, value: Any, code: str, offset: int) -> None:
        packer = struct.Struct("=Q" if code == "P" else f"={code}" if code not in "lLnN" else code)
        if isinstance(value, Pointer | Workspace | Number):
            self.slots.append((value.name, packer.pack_into, offset))
            return
        try:
            packer.pack_into(self.buffer, offset, 0 if value is None else value)
        except (struct.error, OverflowError) as error:
            raise self._error(f"cannot take {value!r} as argument {position}: {error}") from None

    def _error(self, reason: str) -> TrialFailure:
        return TrialFailure(Status.LAUNCH_ERROR, f"{self.kernel_name} {reason}")
