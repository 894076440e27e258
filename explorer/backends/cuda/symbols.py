"""The bytes that a plan's `Symbol` puts in its variable, on a GPU or in the emulator."""

import ctypes
import struct
from contextlib import suppress

from explorer.backends.cuda.packing import PackedArguments, address_of
from explorer.backends.cuda.signatures import Kind, Parameter
from explorer.backends.cuda.unit import CompiledKernel
from explorer.build.interface import Arguments
from explorer.model.plan import Pointer, Struct, Symbol, Workspace
from explorer.model.trial import Status, TrialFailure


class SymbolSource:
    """A tensor's or a workspace's own memory, or else a value that is packed on the host like an argument."""

    def __init__(self, step: Symbol, variable: CompiledKernel, capacity: int) -> None:
        self._value, declared = step.value, variable.parameters
        is_memory = isinstance(step.value, Pointer | Workspace)
        self.packed = None
        if is_memory and not (declared and declared[0].kind is Kind.POINTER):
            self.nbytes = step.value.nbytes
        else:
            self.packed = PackedArguments(step, variable._replace(parameters=declared or (_as_array(step),)))
            self.nbytes = len(self.packed.buffer)
        if self.nbytes > capacity:
            reason = f"{step.name} holds {capacity} bytes, and the plan fills it with {self.nbytes}"
            raise TrialFailure(Status.LAUNCH_ERROR, reason)

    def address(self, arguments: Arguments) -> int:
        """It is on the host if the value is packed, and 0 for an optional tensor that is left out."""
        if self.packed is None:
            return address_of(self._value, arguments)
        self.packed.fill(arguments)
        return ctypes.addressof(self.packed.buffer)


def _as_array(step: Symbol) -> Parameter:
    """A Struct may fill the start of an array."""
    if isinstance(step.value, Struct):
        with suppress(struct.error):
            return Parameter(Kind.STRUCT, struct.calcsize(step.value.layout), 1)
    raise TrialFailure(Status.LAUNCH_ERROR, f"{step.name} is an array: fill it from a tensor or a Struct of its values")
