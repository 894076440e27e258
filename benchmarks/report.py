"""Times `explorer report`, from start to exit, on made-up sweeps of 10 cases.

Targets: 5,000 trials in at most 3 s of CPU time and 3 MB, and ten times as many in no more than ten times as long.

    python -m benchmarks.report
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests" / "report")]

from synthetic import store, sweep  # noqa: E402

REPEATS = 3


def measure(cases: int, trials: int) -> tuple[float, float]:
    """Gives the median CPU seconds, which a busy machine changes little, and the megabytes."""
    rows = [row for case in range(cases) for row in sweep(trials // cases, seed=case, columns=64 << case)]
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        command = [sys.executable, "-m", "explorer", "report", "--results", store(Path(folder), rows), "-o", page]
        walls, cpus = [], []
        for _ in range(REPEATS):
            wall, cpu = time.perf_counter(), children_cpu_seconds()
            subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
            walls.append(time.perf_counter() - wall)
            cpus.append(children_cpu_seconds() - cpu)
        seconds, megabytes = statistics.median(cpus), page.stat().st_size / 1e6
    print(f"{cases:5} {trials:7,} {statistics.median(walls):7.2f} {seconds:7.2f} {megabytes:6.2f}", flush=True)
    return seconds, megabytes


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    print("cases  trials  wall s   CPU s     MB")
    seconds, megabytes = measure(10, 5_000)
    tenfold_seconds, _ = measure(10, 50_000)
    is_met = seconds <= 3 and megabytes <= 3 and tenfold_seconds <= 10 * seconds
    print("targets met" if is_met else "targets missed")
    sys.exit(not is_met)
