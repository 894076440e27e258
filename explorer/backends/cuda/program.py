"""A plan's steps on a GPU, with all that can be prepared ahead of the call prepared."""

import ctypes
from contextlib import ExitStack
from functools import partial
from typing import Any

from explorer.backends.cuda.driver import api, checked
from explorer.backends.cuda.host_calls import HostCall, run_entry
from explorer.backends.cuda.modules import Cubin, Library, Module
from explorer.backends.cuda.packing import PackedArguments, address_of
from explorer.backends.cuda.streams import DefaultStreamBridge, capture_of, last_captured
from explorer.backends.cuda.symbols import SymbolSource
from explorer.backends.cuda.unit import Binary
from explorer.build.interface import Arguments, Program
from explorer.model.hardware import Hardware
from explorer.model.plan import Call, Launch, Plan, Step, Stream, Symbol, Zero
from explorer.model.trial import Status, TrialFailure


class CudaProgram(Program):
    def __init__(self, binary: Binary, plan: Plan, hardware: Hardware) -> None:
        self.workspaces, self._hardware = plan.workspaces, hardware
        with ExitStack() as self._resources:
            self._module = Library(binary.image) if binary.calls else Cubin.shared(binary.image)
            self._resources.callback(self._module.close)
            steps = [
                self._prepared(each, binary) for each in plan.steps if not isinstance(each, Launch) or all(each.grid)
            ]
            self._resources = self._resources.pop_all()
        self._launches = [step for step in steps if isinstance(step, _KernelLaunch)]
        self._steps = [step.enqueue for step in steps]
        if not plan.symbols:  # Most plans are one launch, and skipping the loop saves host time on each call.
            vars(self)["run"] = self._steps[0] if len(steps) == 1 else self._enqueue

    def run(self, arguments: Arguments, stream: int = 0) -> None:
        self._module.turns.take(stream, partial(self._enqueue, arguments, stream))

    def occupancy(self) -> float | None:
        """The launch with the most threads stands for the plan."""
        if not self._launches:
            return None
        main = max(self._launches, key=lambda each: each.launch.blocks * each.launch.threads)
        threads, shared = main.launch.threads, main.launch.shared
        blocks = checked(api().cuOccupancyMaxActiveBlocksPerMultiprocessor(main.function, threads, shared))
        return blocks * threads / self._hardware.threads_per_sm

    def close(self) -> None:
        self._resources.close()

    def _enqueue(self, arguments: Arguments, stream: int = 0) -> None:
        for enqueue in self._steps:
            enqueue(arguments, stream)

    def _prepared(self, step: Step, binary: Binary) -> Any:
        if isinstance(step, Launch):
            return _KernelLaunch(self._module, step, binary)
        if isinstance(step, Symbol):
            return _SymbolCopy(self._module, step, binary)
        if isinstance(step, Call):
            assert isinstance(self._module, Library)
            return _HostFunction(self._module, step, binary, DefaultStreamBridge(self._resources))
        return Memset(step)


class _KernelLaunch:
    def __init__(self, module: Module, launch: Launch, binary: Binary) -> None:
        self.launch = launch
        self.arguments = PackedArguments(launch, binary.kernels[launch.kernel])
        self.function = module.function(launch, binary)
        self.config = _launch_config(launch)
        self.stream = 0
        self.launch_kernel = api().cuLaunchKernelEx

    def enqueue(self, arguments: Arguments, stream: int = 0) -> None:
        self.arguments.fill(arguments)
        if stream != self.stream:
            self.stream = -1  # An interrupt must not leave the launch's stream and the remembered one different.
            self.config.hStream = stream
            self.stream = stream
        returned = self.launch_kernel(self.config, self.function, self.arguments.pointers, 0)
        if returned[0]:
            checked(returned)


class Memset:
    def __init__(self, step: Zero) -> None:
        self.target = step.target

    def enqueue(self, arguments: Arguments, stream: int = 0) -> None:
        if self.target.nbytes:
            checked(api().cuMemsetD8Async(address_of(self.target, arguments), 0, self.target.nbytes, stream))


class _SymbolCopy:
    def __init__(self, module: Module, step: Symbol, binary: Binary) -> None:
        self.target, capacity = module.variable(binary.variables[step.name].symbol)
        self.source = SymbolSource(step, binary.variables[step.name], capacity)
        self.captured: list[Any] = []

    def enqueue(self, arguments: Arguments, stream: int = 0) -> None:
        address, nbytes = self.source.address(arguments), self.source.nbytes
        if self.source.packed:
            if capture_of(stream):  # A graph reads the host's memory at each replay, so it gets a copy that stays.
                self.captured.append(ctypes.create_string_buffer(self.source.packed.buffer.raw))
                address = ctypes.addressof(self.captured[-1])
            checked(api().cuMemcpyHtoDAsync(self.target, address, nbytes, stream))
        elif address:
            checked(api().cuMemcpyDtoDAsync(self.target, address, nbytes, stream))
        else:
            checked(api().cuMemsetD8Async(self.target, 0, nbytes, stream))


class _HostFunction:
    def __init__(self, library: Library, call: Call, binary: Binary, bridge: DefaultStreamBridge) -> None:
        function = binary.calls[HostCall.of(call)]
        self.call, self.bridge, self.arguments = call, bridge, PackedArguments(call, function)
        entry = library.entries[function.symbol]
        self.run = partial(run_entry, entry, call.name, ctypes.c_void_p(self.arguments.pointers))

    def enqueue(self, arguments: Arguments, stream: int = 0) -> None:
        self.arguments.fill({**arguments, Stream.name: stream})
        if not stream:
            self.run()
        elif capture_of(stream):
            self._capture(stream)
        else:
            self.bridge.join(stream, 0)
            self.run()
            self.bridge.join(0, stream)

    def _capture(self, stream: int) -> None:
        """Work on the default stream would run now, once, and be missing from the graph."""
        before = last_captured(stream)
        if Stream in self.call.args:
            self.run()
        if last_captured(stream) == before:
            reason = f"{self.call.name} cannot be captured in a CUDA graph: it must take `Stream`, and launch on it"
            raise TrialFailure(Status.LAUNCH_ERROR, reason)


def _launch_config(launch: Launch) -> Any:
    cu = api()
    attributes = []

    def attribute(name: str) -> Any:
        attributes.append(cu.CUlaunchAttribute())
        attributes[-1].id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        return attributes[-1].value

    if launch.cluster_size > 1:
        cluster = attribute("CLUSTER_DIMENSION").clusterDim
        cluster.x, cluster.y, cluster.z = launch.cluster
    if launch.cooperative:
        attribute("COOPERATIVE").cooperative = 1
    if launch.overlap:
        attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config
