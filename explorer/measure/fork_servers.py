"""Where workers come from. This module imports little, since a sweep's longest wait starts here."""

from explorer.processes import ForkServer, fork_server

BENCH = "explorer.measure.worker.bench"
# The worker's tensors live on the GPU or are tiny, and idle threads would take cores from the compilers.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def for_gpu() -> ForkServer:
    return fork_server(BENCH, "explorer.measure.gpu.timer", **ONE_THREAD)


def for_emulator(sanitize: bool) -> ForkServer:
    from explorer.backends.cuda.emulator.gxx import worker_environment

    return fork_server(BENCH, "explorer.backends.cuda.emulator.program", **ONE_THREAD, **worker_environment(sanitize))
