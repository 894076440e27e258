import pytest
from recorded import record

from explorer.sweeps.cluster.local import local_cluster


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for length in (1, 2):
        record(folder, length, configs=40, trial_ms=25)
    for length in (11, 12, 13):
        record(folder, length, configs=240, trial_ms=25)
    record(folder, 100, configs=2000, trial_ms=25)
    return folder


@pytest.fixture(scope="session")
def scheduler(recordings, compile_cache):
    """The address of a cluster of three worker processes on 127.0.0.1."""
    with local_cluster([{"EXPLORER_RECORDINGS": str(recordings), "EXPLORER_COMPILERS": "1"}] * 3) as address:
        yield address
