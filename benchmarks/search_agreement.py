"""Do sweeps with different seeds agree? Each starts cold, with no budget. Their winners are then timed afresh, in turn.

python -m benchmarks.search_agreement [--problem min_dim1 --shape 16,256,512]
"""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from explorer.catalog import find_problem
from explorer.measure.device import DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.hardware import DeviceKind
from explorer.sweeps.case_sweep import Run
from explorer.sweeps.progress import ProgressDisplay
from explorer.sweeps.request import Job
from explorer.sweeps.session import sweep_jobs

TARGET = 0.02
ROUNDS = 301


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problem", default="min_dim1")
    parser.add_argument("--shape", default="16,256,512")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", default="cuda:0")
    given = parser.parse_args()
    problem = find_problem(given.problem)
    job = Job(problem, problem.case(given.shape))
    winners = []
    with closing(open_device(DeviceSpec.parse(given.device, DeviceKind.GPU))) as device:
        for seed in range(given.seeds):
            with tempfile.TemporaryDirectory() as folder:
                (result,) = sweep_jobs([job], device, Run("run", seed), Path(folder), ProgressDisplay(True), True)
            winners.append((result.standing.winner.config, len(result.trials)))
        times_us = [each.time_us for each in device.race([config for config, _ in winners], 0, ROUNDS, ROUNDS)]
    for seed, ((config, trials), time_us) in enumerate(zip(winners, times_us, strict=True)):
        print(f"seed {seed}: {time_us:.2f} µs after {trials} trials, {config}")
    spread = max(times_us) / min(times_us) - 1
    print(f"{job.case}: the winners are within {spread:.1%} of one another")
    return int(spread > TARGET)


if __name__ == "__main__":
    sys.exit(main())
