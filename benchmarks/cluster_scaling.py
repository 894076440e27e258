"""How much sooner four Dask workers finish a plan than one. The cases are replayed at their recorded pace."""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import explorer
from explorer import paths
from explorer.catalog import find_problem
from explorer.results.recording import write_recording
from explorer.results.store import read_rows
from explorer.sweeps.cluster.local import local_cluster

TARGET = 3.5


def copies(recording: Path, count: int, trials: int, folder: Path) -> Path:
    """A plan of that many cases, each of which has the recording's first trials under a shape of its own."""
    rows = read_rows(recording)
    kept = {row.config for row in rows[:trials]} | {row.config for row in rows if row.phase != "search"}
    rows = [row for row in rows if row.config in kept]
    case, shapes = rows[0].case, []
    for number in range(count):
        shapes.append([case.shape[0] + number, *case.shape[1:]])
        other = find_problem(case.problem).case(shapes[-1], case.dtype, case.options)
        own = {"shape": ",".join(map(str, other.shape)), "axes": json.dumps(dict(other.axes))}
        write_recording(folder / f"{number}.parquet", [replace(row, **own) for row in rows], {})
    plan = folder / "plan.toml"
    plan.write_text(f'[[sweep]]\nproblems = "{case.problem}"\ndtypes = "{case.dtype}"\nshapes = {shapes}\n')
    return plan


def seconds_on(workers: int, plan: Path, trials: int, sampler: str) -> tuple[float, float]:
    """For the sweep, and for starting the cluster before it."""
    started = time.perf_counter()
    with local_cluster([{"EXPLORER_RECORDINGS": str(plan.parent)}] * workers) as address:
        began = time.perf_counter()
        quietly = {"report": False, "quiet": True, "results": plan.parent / f"results-{workers}"}
        explorer.sweep(plan, device="replay:paced", scheduler=address, trials=trials, sampler=sampler, **quietly)
        return time.perf_counter() - began, began - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "recording", type=Path, nargs="?", default=min(paths.RECORDINGS.glob("min_dim1*"), default=None)
    )
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--trials", type=int, default=120)
    parser.add_argument("--sampler", default="random", help="it costs least, so four workers need no four cores")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        plan = copies(given.recording, given.cases, given.trials, Path(folder))
        times = {workers: seconds_on(workers, plan, given.trials, given.sampler) for workers in (4, 1)}
    for workers, (sweep_s, start_s) in times.items():
        print(f"{workers} worker(s): {sweep_s:.1f} s, after {start_s:.1f} s to start the cluster")
    speedup = times[1][0] / times[4][0]
    print(f"{speedup:.2f}x, on {len(os.sched_getaffinity(0))} cores")
    return int(speedup < TARGET)


if __name__ == "__main__":
    sys.exit(main())
