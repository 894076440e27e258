"""Opens a cluster: the user's own, or one that is started here."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from explorer.backends.pyfile.submission import Submission
from explorer.errors import InputError, Unavailable
from explorer.measure.device import DeviceSpec

if TYPE_CHECKING:
    from explorer.sweeps.cluster.session import Cluster

CONNECT_SECONDS = 10


@contextmanager
def open_cluster(
    scheduler: str | None, gpus: int, spec: DeviceSpec, against: Mapping[str, Submission]
) -> Iterator["Cluster"]:
    """With no scheduler, one is started for that many GPUs. Each worker opens the device of `spec`."""
    if not (find_spec("distributed") and find_spec("cryptography")):
        raise Unavailable("a sweep on several GPUs needs Dask: install explorer's `cluster` extra")
    from distributed import Client

    from explorer.sweeps.cluster import tls
    from explorer.sweeps.cluster.local import gpu_environments, local_cluster
    from explorer.sweeps.cluster.session import Cluster

    tls.dask_setup()
    with ExitStack() as stack:
        address = stack.enter_context(local_cluster(gpu_environments(gpus))) if scheduler is None else scheduler.strip()
        if not address.rpartition("://")[2].rpartition(":")[0]:  # Dask would start a cluster, or pick a host.
            raise InputError(f"the scheduler's address must look like tcp://HOST:8786, not {address!r}")
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

        def is_connected(record: logging.LogRecord) -> bool:
            """Dask logs tracebacks as it tries to reconnect, and the sweep has a message of its own for that."""
            return client.status == "running"

        log = logging.getLogger("distributed.client")
        log.addFilter(is_connected)
        stack.callback(log.removeFilter, is_connected)
        stack.callback(client.close)
        yield Cluster(client, spec, against)
