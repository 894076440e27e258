"""A plan's launches on a GPU, with all that can be prepared ahead of the call prepared."""

from typing import Any

from explorer.backends.cuda.driver import api, checked
from explorer.backends.cuda.packing import PackedArguments
from explorer.backends.cuda.unit import Binary
from explorer.build.interface import Arguments, Program
from explorer.model.hardware import Hardware
from explorer.model.plan import Launch, Plan, Pointer, Zero
from explorer.model.trial import Status, TrialFailure

_PORTABLE_CLUSTER = 8
_modules: dict[tuple[int, bytes], "_Module"] = {}


class _Module:
    """A cubin in one context. Programs share it, and the last one that closes unloads it."""

    def __init__(self, binary: Binary) -> None:
        self.users = 0
        self.handle = checked(api().cuModuleLoadData(binary.image))
        self._shared_allowed: dict[str, int] = {}

    def function(self, launch: Launch, binary: Binary) -> Any:
        cu = api()
        function = checked(cu.cuModuleGetFunction(self.handle, binary.kernels[launch.kernel].symbol.encode()))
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


class CudaProgram(Program):
    def __init__(self, binary: Binary, plan: Plan, hardware: Hardware) -> None:
        self.workspaces, self._hardware = plan.workspaces, hardware
        self._key = int(checked(api().cuCtxGetCurrent())), binary.image
        module = self._module = _modules[self._key] = _modules.get(self._key) or _Module(binary)
        module.users += 1
        try:
            self._launches = [_KernelLaunch(module, each, binary) for each in plan.launches if all(each.grid)]
        except TrialFailure:
            self.close()
            raise
        prepared = {id(each.launch): each for each in self._launches}
        steps = (Memset(step) if isinstance(step, Zero) else prepared.get(id(step)) for step in plan.steps)
        self._steps = [step.enqueue for step in steps if step]
        if len(self._steps) == 1:  # Most plans are one launch, and skipping the loop saves host time on each call.
            vars(self)["run"] = self._steps[0]

    def run(self, arguments: Arguments, stream: int = 0) -> None:
        for enqueue in self._steps:
            enqueue(arguments, stream)

    def occupancy(self) -> float | None:
        """The launch with the most threads stands for the plan."""
        if not self._launches:
            return None
        main = max(self._launches, key=lambda each: each.launch.blocks * each.launch.threads)
        threads, shared = main.launch.threads, main.launch.shared
        blocks = checked(api().cuOccupancyMaxActiveBlocksPerMultiprocessor(main.function, threads, shared))
        return blocks * threads / self._hardware.threads_per_sm

    def close(self) -> None:
        self._module.users -= 1
        if not self._module.users:
            api().cuModuleUnload(_modules.pop(self._key).handle)


class _KernelLaunch:
    def __init__(self, module: _Module, launch: Launch, binary: Binary) -> None:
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
            given = arguments[self.target.name]
            address = given.data_ptr() if isinstance(self.target, Pointer) else given
            checked(api().cuMemsetD8Async(address, 0, self.target.nbytes, stream))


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
