"""How near the optimum each sampler gets on exhaustively measured spaces, and what a proposal costs.

python -m benchmarks.search_replay SPACE... [--samplers default random] [--pending 1 20]
"""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

from explorer.cli.tables import print_table
from explorer.search.recorded_times import read_times
from explorer.search.replay import fractions_of_optimum, replay

TRIALS = (25, 50, 100, 200)
# The default sampler should find these fractions of the optimum, by configs pending and then by configs tried.
TARGETS = {1: {50: 0.89, 100: 0.94, 200: 0.975}, 20: {25: 0.82, 50: 0.92, 100: 0.975}}
TARGET_MS = 3.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--samplers", nargs="+", default=["default"])
    parser.add_argument("--pending", nargs="+", type=int, default=[1])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    spaces = {path.name.split(".")[0]: read_times(path) for path in given.spaces}
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    missed = False
    for sampler, pending in product(given.samplers, given.pending):
        fractions, costs_ms = [], []
        for times in spaces.values():
            began = time.process_time()
            runs = replay(times, max(TRIALS), seeds, sampler, pending)
            costs_ms.append(1e3 * (time.process_time() - began) / sum(map(len, runs)))
            fractions.append([fractions_of_optimum(times, runs, n) for n in TRIALS])
        by_space = np.column_stack([np.mean(fractions, axis=2), costs_ms])
        *means, mean_ms = by_space.mean(axis=0)
        rows = [*zip(spaces, by_space, strict=True), ("mean", [*means, mean_ms])]
        header = [f"{sampler}, {pending} pending", *map(str, TRIALS), "CPU ms a proposal"]
        table = [[name, *(f"{cell:.3f}" for cell in row)] for name, row in rows]
        if len(seeds) > 1:
            errors = np.mean(fractions, axis=0).std(axis=1, ddof=1) / len(seeds) ** 0.5
            table.append(["its standard error", *(f"{error:.3f}" for error in errors), ""])
        print_table(header, table)
        print(flush=True)
        if sampler == "default" and pending in TARGETS:
            missed |= mean_ms > TARGET_MS or any(means[TRIALS.index(n)] < t for n, t in TARGETS[pending].items())
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
