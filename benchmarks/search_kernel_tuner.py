"""An exhaustive sweep of one kernel on a 256 MiB input, in explorer and in Kernel Tuner: whole process against whole
process, with empty caches and checking on. Kernel Tuner takes minutes; `--param` makes the space smaller for both.

python -m benchmarks.search_kernel_tuner [--param unroll_rows=4,8]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from explorer.catalog import find_problem
from explorer.cli.options import assignments
from explorer.model.config import Config
from explorer.model.trial import Phase
from explorer.results.standing import standings
from explorer.results.store import read_rows

FOLDER = Path(__file__).resolve().parent / "column_min"
TARGET = 10


def timed(scratch: Path, *words: object) -> tuple[float, str]:
    """The wall time and output of a Python process that finds every cache empty."""
    names = ("EXPLORER_CACHE", "EXPLORER_DATA", "CUDA_CACHE_PATH")
    caches = {name: tempfile.mkdtemp(dir=scratch) for name in names}
    began = time.perf_counter()
    command = [sys.executable, *map(str, words)]
    printed = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, text=True, check=True).stdout
    return time.perf_counter() - began, printed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--param", action="append", default=[], metavar="NAME=VALUES")
    parser.add_argument("--ours-only", action="store_true")
    given = parser.parse_args()
    problem = find_problem(str(FOLDER / "column_min.py"))
    parameters = dict(problem.variants["tiles"].params)
    parameters |= {name: list(map(int, values)) for name, values in assignments("--param", given.param).items()}

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        flags = ["--exhaustive", "--no-report", "--device", "cuda", "--results", scratch / "results"]
        flags += [f"--param={each}" for each in given.param]
        ours_s, _ = timed(scratch, "-m", "explorer", "sweep", FOLDER / "column_min.py", *flags)
        rows = read_rows(scratch / "results")
        right = {row.config: row for row in rows if row.phase == Phase.SEARCH and row.is_right}
        (standing,) = standings(rows)
        print(f"explorer: {len(right)} configs in {ours_s:.1f} s; {standing.winner.config}", flush=True)
        if given.ours_only:
            return 0
        arguments = map(json.dumps, [problem.shapes[0], parameters])
        theirs_s, printed = timed(scratch, FOLDER / "with_kernel_tuner.py", *arguments)

    theirs = json.loads(printed.splitlines()[-1])
    winner = Config("tiles", theirs["winner"])
    print(f"Kernel Tuner: {theirs['timed']} configs in {theirs_s:.1f} s; {winner}")
    ours_us, theirs_us = right[standing.winner.config].time_us, right[winner].time_us
    print(f"{theirs_s / ours_s:.1f}x sooner; in our search the winners took {ours_us:.1f} and {theirs_us:.1f} µs")
    return int(len(right) != theirs["timed"] or theirs_s < TARGET * ours_s)


if __name__ == "__main__":
    sys.exit(main())
