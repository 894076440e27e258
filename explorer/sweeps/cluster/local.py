"""A cluster on this machine, with a worker for each GPU. It listens on loopback only, and since whoever reaches
it can run code in it, it asks for a key that is made for this one sweep.

It lives in a child process: Dask starts its workers through multiprocessing, which would run the caller's script again,
and they then die with that child, which dies with its parent."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from explorer.build.pool import compiler_count
from explorer.errors import ExplorerError
from explorer.processes import ChildDied, spawn_under
from explorer.sweeps.cluster import tls

LOOPBACK = "127.0.0.1"
START_SECONDS = 120


def gpu_environments(count: int) -> list[dict[str, str]]:
    """Each worker sees one GPU, as its cuda:0, and gets its share of the cores."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    compilers = os.environ.get("EXPLORER_COMPILERS") or str(max(compiler_count() // count, 2))
    return [{"CUDA_VISIBLE_DEVICES": name.strip(), "EXPLORER_COMPILERS": compilers} for name in names]


@contextmanager
def local_cluster(environments: Sequence[Mapping[str, str]]) -> Iterator[str]:
    """Starts a worker with each environment, and gives the scheduler's address."""
    import dask

    keys = _one_time_tls()
    tls.dask_setup()
    with (
        tempfile.TemporaryDirectory(prefix="explorer-dask-", ignore_cleanup_errors=True) as scratch,
        dask.config.set(keys),
    ):
        host = spawn_under([], {"DASK_TEMPORARY_DIRECTORY": scratch})
        try:
            try:
                host.create(f"{__name__}:ClusterProcess", environments, keys)
                address = host.call("address")
            except (ChildDied, RuntimeError) as error:
                raise ExplorerError(f"the local Dask cluster could not start: {error}") from None
            yield address
        finally:
            host.kill()


def _one_time_tls() -> dict[str, str]:
    from distributed import Security

    made = Security.temporary()
    parts = ((role, part) for role in ("client", "scheduler", "worker") for part in ("key", "cert"))
    keys = {f"distributed.comm.tls.{role}.{part}": getattr(made, f"tls_{role}_{part}") for role, part in parts}
    return keys | {"distributed.comm.tls.ca-file": made.tls_ca_file}


class ClusterProcess:
    def __init__(self, environments: Sequence[Mapping[str, str]], keys: Mapping[str, str]) -> None:
        import dask
        from distributed import Nanny, Scheduler, SpecCluster

        # Without routes, the HTTP server that every Dask node starts serves nothing.
        dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": [], **keys})
        tls.dask_setup()
        listening = {"host": LOOPBACK, "protocol": "tls", "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
        worker = listening | {
            "nthreads": 1,
            "memory_limit": 0,
            "silence_logs": logging.ERROR,
            "preload": [tls.__name__],
        }
        self._count = len(environments)
        self._cluster = SpecCluster(
            workers={f"gpu{n}": {"cls": Nanny, "options": worker | {"env": env}} for n, env in enumerate(environments)},
            scheduler={"cls": Scheduler, "options": listening | {"port": 0}},
            silence_logs=logging.ERROR,
        )

    def address(self) -> str:
        self._cluster.wait_for_workers(self._count, timeout=START_SECONDS)
        return self._cluster.scheduler_address
