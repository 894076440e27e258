"""Lays a launch's arguments out as the kernel declares them."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from typing import Any

from explorer.backends.cuda.signatures import Kind, Parameter
from explorer.backends.cuda.tensor_maps import Encoder
from explorer.backends.cuda.unit import CompiledKernel
from explorer.build.interface import Arguments
from explorer.model.plan import Call, Launch, Number, Pointer, StreamHandle, Struct, Symbol, TensorMap, Workspace
from explorer.model.trial import Status, TrialFailure

BFLOAT16 = "E"  # Python's `struct` has no code for it.
_CODES = {
    Kind.POINTER: {8: "P"},
    Kind.SIGNED: {1: "b", 2: "h", 4: "i", 8: "q"},
    Kind.UNSIGNED: {1: "B", 2: "H", 4: "I", 8: "Q"},
    Kind.FLOAT: {2: "e", 4: "f", 8: "d"},
    Kind.BFLOAT: {2: BFLOAT16},
    Kind.BOOL: {1: "?"},
}


class PackedArguments:
    """The argument buffer of one launch, and `pointers`, the `void**` into it that cuLaunchKernel takes.
    Constants are written once. Pointers and scalars are slots, filled by name before each launch."""

    def __init__(self, step: Launch | Call | Symbol, kernel: CompiledKernel, encoder: type[Encoder] = Encoder) -> None:
        self.kernel_name = step.kernel if isinstance(step, Launch) else step.name
        if len(step.args) != len(kernel.parameters):
            raise self._error(f"takes {len(kernel.parameters)} arguments, and the plan passes {len(step.args)}")
        offsets, end = [], 0
        for parameter in kernel.parameters:
            offsets.append(end + -end % parameter.alignment)
            end = offsets[-1] + parameter.size
        self.buffer = ctypes.create_string_buffer(end or 1)
        self._pointer_array = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(self.buffer) + at for at in offsets))
        self.pointers = ctypes.addressof(self._pointer_array)
        # A slot is a name, its pack_into, its offset, and whether it is a tensor.
        self.slots: list[tuple[str, Callable[..., None], int, bool]] = []
        for position, (arg, parameter, offset) in enumerate(zip(step.args, kernel.parameters, offsets, strict=True)):
            if isinstance(arg, TensorMap):
                if parameter.size != TensorMap.NBYTES:
                    raise self._error(f"takes no CUtensorMap by value as argument {position + 1}")
                descriptor = encoder(arg)
                self._pointer_array[position] = descriptor.address
                self.slots.append((arg.tensor.name, descriptor.point_at, offset, isinstance(arg.tensor, Pointer)))
                continue
            for value, code, at in self._fields(position + 1, arg, parameter):
                self._place(position + 1, value, code, offset + at)

    def fill(self, arguments: Arguments) -> None:
        for name, pack_into, offset, is_tensor in self.slots:
            value = arguments[name]
            if is_tensor:
                value = 0 if value is None else value.data_ptr()
            try:
                pack_into(self.buffer, offset, value)
            except (struct.error, OverflowError) as error:
                raise self._error(f"cannot take {name}={value!r}: {error}") from None

    def _fields(self, position: int, arg: Any, parameter: Parameter) -> list[tuple[Any, str, int]]:
        """Each value with its code and its offset."""
        if not isinstance(arg, Struct):
            if (code := code_of(parameter)) is None:
                wanted = "a TensorMap or a Struct" if parameter.size == TensorMap.NBYTES else "a Struct"
                raise self._error(f"takes a struct of {parameter.size} bytes as argument {position}: pass {wanted}")
            if _is_pointer(arg) != (code == "P"):
                wanted = "a pointer" if code == "P" else "a number"
                raise self._error(f"takes {wanted} as argument {position}, and the plan passes {arg}")
            return [(arg, code, 0)]
        try:
            ends = [struct.calcsize(arg.layout[: index + 1]) for index in range(len(arg.layout))]
        except struct.error:
            ends = []
        if not (arg.layout.replace("?", "b").isalpha() and len(ends) == len(arg.fields) > 0):
            raise self._error(f"needs one `struct` code for each field of argument {position}, not {arg.layout!r}")
        if ends[-1] + -ends[-1] % parameter.alignment != parameter.size:
            raise self._error(f"takes {parameter.size} bytes as argument {position}, and {arg.layout!r} has {ends[-1]}")
        placed = zip(arg.fields, arg.layout, ends, strict=True)
        given = {end - struct.calcsize(code): (value, code) for value, code, end in placed}
        for offset, declared in _declared_codes(parameter):
            value, code = given.get(offset, (None, "x"))
            if declared in "bB?" and any(
                at <= offset < at + struct.calcsize(each) for at, (_, each) in given.items() if each not in "efdPE"
            ):
                continue  # A plan may fill several bytes with one whole number.
            if not _stands_for(code, value, declared):
                layout = "".join(code for _, code in _declared_codes(parameter)).replace(BFLOAT16, "e")
                cause = f"its field at byte {offset} is not what the plan passes in {arg.layout!r}"
                raise self._error(f"takes a struct like {layout!r} as argument {position}, and {cause}")
            given[offset] = value, declared if code == "e" else code
        return [(value, code, offset) for offset, (value, code) in given.items()]

    def _place(self, position: int, value: Any, code: str, offset: int) -> None:
        native = "=Q" if code == "P" else code if code in "lLnN" else f"={code}"
        pack_into: Callable[..., None] = _pack_bfloat16 if code == BFLOAT16 else struct.Struct(native).pack_into
        if isinstance(value, Pointer | Workspace | Number | StreamHandle):
            self.slots.append((value.name, pack_into, offset, isinstance(value, Pointer)))
            return
        try:
            pack_into(self.buffer, offset, 0 if value is None else value)
        except (struct.error, OverflowError) as error:
            raise self._error(f"cannot take {value!r} as argument {position}: {error}") from None

    def _error(self, reason: str) -> TrialFailure:
        return TrialFailure(Status.LAUNCH_ERROR, f"{self.kernel_name} {reason}")


def address_of(memory: Pointer | Workspace, arguments: Arguments) -> int:
    given = arguments[memory.name]
    return given if isinstance(memory, Workspace) else 0 if given is None else given.data_ptr()


def code_of(parameter: Parameter) -> str | None:
    """The `struct` code of a pointer or a number."""
    return _CODES.get(parameter.kind, {}).get(parameter.size)


def _declared_codes(parameter: Parameter) -> Iterator[tuple[int, str]]:
    for offset, field in parameter.fields or [(0, parameter)]:
        if code := code_of(field):
            yield offset, code


def _stands_for(code: str, value: Any, declared: str) -> bool:
    """Signs may differ, an address may be an unsigned 64-bit integer, and a 16-bit float may come as its bits."""
    if code == "x" or struct.calcsize(code) != struct.calcsize(declared.replace(BFLOAT16, "e")):
        return False
    if declared == "P":
        return code != "d" and (_is_pointer(value) or (isinstance(value, int) and (code in "PQ" or value == 0)))
    if declared in ("e", BFLOAT16):
        return code in "eH"
    return (code in "efd") == (declared in "fd") and (declared == "Q" or not _is_pointer(value))


def _is_pointer(arg: Any) -> bool:
    return arg is None or isinstance(arg, Pointer | Workspace | StreamHandle)


def _pack_bfloat16(buffer: Any, offset: int, value: float) -> None:
    """It rounds a float32 to the nearest even, as torch does."""
    (bits,) = struct.unpack("=I", struct.pack("=f", value))
    struct.pack_into("=H", buffer, offset, 0x7FC0 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
