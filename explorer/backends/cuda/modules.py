"""A binary that is loaded into a GPU's context."""

import ctypes
from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from explorer.backends.cuda.driver import api, checked
from explorer.backends.cuda.host_calls import run_entry
from explorer.backends.cuda.libraries import open_with_cuda_libraries
from explorer.backends.cuda.streams import StreamTurns
from explorer.backends.cuda.unit import Binary
from explorer.model.plan import Launch
from explorer.model.trial import Status, TrialFailure

_PORTABLE_CLUSTER = 8
_cubins: dict[tuple[int, bytes], "Cubin"] = {}


class Module(ABC):
    def __init__(self) -> None:
        self._shared_allowed: dict[str, int] = {}
        self._resources = ExitStack()

    @abstractmethod
    def kernel(self, symbol: str) -> Any: ...

    @abstractmethod
    def variable(self, symbol: str) -> tuple[int, int]:
        """Its address and its size."""

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def turns(self) -> StreamTurns:
        """A module has one copy of each variable, so the calls that fill any take turns."""
        return StreamTurns(self._resources)

    def function(self, launch: Launch, binary: Binary) -> Any:
        cu = api()
        function = self.kernel(binary.kernels[launch.kernel].symbol)
        names = cu.CUfunction_attribute
        if launch.shared > self._shared_allowed.get(launch.kernel, 0):  # It is never lowered: plans share the function.
            limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if cu.cuFuncSetAttribute(function, limit, launch.shared)[0]:
                wanted = f"{launch.shared} bytes of dynamic and {binary.static_shared_bytes} of static shared memory"
                raise TrialFailure(Status.LAUNCH_ERROR, f"{launch.kernel} cannot have {wanted}")
            self._shared_allowed[launch.kernel] = launch.shared
        if launch.cluster_size > _PORTABLE_CLUSTER:
            checked(cu.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
        return function


class Cubin(Module):
    """Programs share it, and the last one that closes unloads it."""

    def __init__(self, key: tuple[int, bytes]) -> None:
        super().__init__()
        self._key, self._users = key, 0
        self._handle = checked(api().cuModuleLoadData(key[1]))
        self._resources.callback(api().cuModuleUnload, self._handle)

    @classmethod
    def shared(cls, image: bytes) -> "Cubin":
        key = int(checked(api().cuCtxGetCurrent())), image
        cubin = _cubins[key] = _cubins.get(key) or cls(key)
        cubin._users += 1
        return cubin

    def kernel(self, symbol: str) -> Any:
        return checked(api().cuModuleGetFunction(self._handle, symbol.encode()))

    def variable(self, symbol: str) -> tuple[int, int]:
        returned = api().cuModuleGetGlobal(self._handle, symbol.encode())
        return int(checked(returned)), returned[2]

    def close(self) -> None:
        self._users -= 1
        if not self._users:
            del _cubins[self._key]
            super().close()


class Library(Module):
    """Each program has its own copy, since a launcher's static variables may hold on to one case's sizes."""

    def __init__(self, image: bytes) -> None:
        super().__init__()
        try:
            self.entries = open_with_cuda_libraries(image, self._resources)
        except OSError as error:
            cause = str(error).rpartition(".so: ")[2]
            raise TrialFailure(Status.LAUNCH_ERROR, f"its host code cannot be loaded: {cause}") from None

    def kernel(self, symbol: str) -> Any:
        found = ctypes.c_void_p()
        run_entry(self.entries[symbol], "loading a kernel", ctypes.byref(found))
        return api().CUfunction(found.value)

    def variable(self, symbol: str) -> tuple[int, int]:
        found, size = ctypes.c_uint64(), ctypes.c_size_t()
        run_entry(self.entries[symbol], "loading a variable", ctypes.byref(found), ctypes.byref(size))
        return found.value, size.value
