"""Sweeps in processes of their own that start in milliseconds, because they are forked with everything imported."""

import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas  # noqa: F401 (pyarrow would import it in each child)

import explorer.api
import explorer.runtime.choice
import explorer.sweeps.progress
import explorer.sweeps.session
from explorer import paths
from explorer.catalog import find_problem
from explorer.processes import fork_server
from explorer.results import compaction, store

find_problem("min_all")


class Sweeper:
    def __init__(self):
        paths.RECORDINGS = Path("recordings")
        store.FLUSH_SECONDS, store.PARTS_PER_COMPACTION, compaction.SMALL_BYTES = 0.005, 2, 30_000

    def sweep(self, shapes, largest_file=None):
        if largest_file:
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
        found = explorer.sweep("min_all", shapes, device="replay:paced", exhaustive=True, report=False, quiet=True)
        return [standing.winner.shape for standing in found]


def start_sweep(*arguments):
    child = fork_server(__name__).spawn()
    child.create(f"{__name__}:Sweeper")
    return child, ThreadPoolExecutor(1).submit(child.call, "sweep", *arguments)
