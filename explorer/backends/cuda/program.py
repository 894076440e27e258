"""A plan's launches on a GPU, with all that can be prepared ahead of the call prepared."""

from typing import Any

from explorer.backends.cuda.binary import Binary
from explorer.backends.cuda.driver import api, checked
from explorer.backends.cuda.packing import PackedArguments
from explorer.measure.executor import Values
from explorer.model.hardware import Hardware
from explorer.model.plan import Launch, Plan, Zero
from explorer.model.trial import Status, TrialFailure

_PORTABLE_CLUSTER = 8


class Module:
    """A cubin, loaded in the current context."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.handle = checked(api().cuModuleLoadData(binary.image))
        self._shared_allowed: dict[str, int] = {}

    def function(self, launch: Launch) -> Any:
        cu = api()
        function = checked(cu.cuModuleGetFunction(self.handle, self.binary.kernels[launch.kernel].symbol.encode()))
        names = cu.CUfunction_attribute
        if launch.shared > self._shared_allowed.get(launch.kernel, 0):  # never lowered: other plans share the function
            limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if cu.cuFuncSetAttribute(function, limit, launch.shared)[0]:
                wanted = (
                    f"{launch.shared} bytes of dynamic and {self.binary.static_shared_bytes} of static shared memory"
                )
                raise TrialFailure(Status.LAUNCH_ERROR, f"{launch.kernel} cannot have {wanted}")
            self._shared_allowed[launch.kernel] = launch.shared
        if launch.cluster_size > _PORTABLE_CLUSTER:
            checked(cu.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
        return function

    def unload(self) -> None:
        api().cuModuleUnload(self.handle)


class CudaProgram:
    def __init__(self, module: Module, plan: Plan, hardware: Hardware) -> None:
        self._module = module
        self._hardware = hardware
        self._launches = [_KernelLaunch(module, launch) for launch in plan.launches if all(launch.grid)]
        prepared = {id(each.launch): each for each in self._launches}
        steps = (_Memset(step) if isinstance(step, Zero) else prepared.get(id(step)) for step in plan.steps)
        self._steps = [step.enqueue for step in steps if step]

    def run(self, values: Values, stream: int = 0) -> None:
        for enqueue in self._steps:
            enqueue(values, stream)

    def occupancy(self) -> float | None:
        """Of the launch with the most threads."""
        if not self._launches:
            return None
        main = max(self._launches, key=lambda each: each.launch.blocks * each.launch.threads)
        threads, shared = main.launch.threads, main.launch.shared
        blocks = checked(api().cuOccupancyMaxActiveBlocksPerMultiprocessor(main.function, threads, shared))
        return blocks * threads / self._hardware.threads_per_sm

    def close(self) -> None:
        self._module.unload()


class _KernelLaunch:
    def __init__(self, module: Module, launch: Launch) -> None:
        self.launch = launch
        self.arguments = PackedArguments(launch, module.binary.kernels[launch.kernel])
        self.function = module.function(launch)
        self.config = _launch_config(launch)
        self.stream = 0
        self.launch_kernel = api().cuLaunchKernelEx

    def enqueue(self, values: Values, stream: int) -> None:
        self.arguments.fill(values)
        if stream != self.stream:
            self.config.hStream = self.stream = stream
        returned = self.launch_kernel(self.config, self.function, self.arguments.pointers, 0)
        if returned[0]:
            checked(returned)


class _Memset:
    def __init__(self, step: Zero) -> None:
        self.target = step.target

    def enqueue(self, values: Values, stream: int) -> None:
        if self.target.nbytes:
            checked(api().cuMemsetD8Async(values[self.target.name], 0, self.target.nbytes, stream))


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
