"""How near the optimum each sampler gets on exhaustively measured spaces, and what a proposal costs.

python -m benchmarks.search_replay SPACE... [--samplers default random] [--pending 1 16]
"""

import argparse
import statistics
import sys
import time
from itertools import product
from pathlib import Path

from explorer.cli.tables import print_table
from explorer.search.recorded_times import read_times
from explorer.search.replay import fractions_of_optimum, replay

TARGETS = {50: 0.89, 100: 0.94, 200: 0.975}  # for the default sampler, one config at a time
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
        rows = {}
        for name, times in spaces.items():
            began = time.process_time()
            runs = replay(times, max(TARGETS), seeds, sampler, pending)
            cost_ms = 1e3 * (time.process_time() - began) / sum(map(len, runs))
            rows[name] = [*(statistics.fmean(fractions_of_optimum(times, runs, n)) for n in TARGETS), cost_ms]
        *means, mean_ms = rows["mean"] = [statistics.fmean(column) for column in zip(*rows.values(), strict=True)]
        header = [f"{sampler}, {pending} pending", *map(str, TARGETS), "CPU ms a proposal"]
        print_table(header, ([name, *(f"{cell:.3f}" for cell in row)] for name, row in rows.items()))
        print(flush=True)
        if (sampler, pending) == ("default", 1):
            missed = mean_ms > TARGET_MS or any(m < t for m, t in zip(means, TARGETS.values(), strict=True))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
