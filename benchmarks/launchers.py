"""Tunes files through their own launchers, each from an empty cache. It needs an H100 and 16 cores.

Targets: a plain file tunes at 8 configs a second or more. The 48 configs of the CUTLASS example take at most 150 s,
and the winner is within 5% of cuBLAS at 4096³. Exits 1 on a miss.

    python -m benchmarks.launchers [exhaustive] [search] [cutlass]
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import explorer
from explorer.results.standing import Standing, read_standings

ROOT = Path(__file__).resolve().parents[1]


def swept(problem: str, *budget: str) -> tuple[Standing, int, float]:
    """The standing, the number of configs that were right, and the whole command's seconds."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        empty = {"EXPLORER_CACHE": f"{folder}/cache", "EXPLORER_DATA": f"{folder}/data"}
        command = [sys.executable, "-m", "explorer", "sweep", problem, *budget, "--no-report"]
        began = time.perf_counter()
        subprocess.run([*command, "--results", results], cwd=ROOT, env=os.environ | empty, check=True)
        seconds = time.perf_counter() - began
        trials = explorer.load(results)
        (standing,) = read_standings(results)
    return standing, int(((trials.phase == "search") & trials.status.isin(["ok", "stopped"])).sum()), seconds


def plain(*budget: str) -> bool:
    _, configs, seconds = swept("benchmarks/row_sums", *budget)
    rate = configs / seconds
    print(f"plain file, {' '.join(budget)}: {configs} configs in {seconds:.1f} s, {rate:.1f} a second", flush=True)
    return rate >= 8


def cutlass() -> bool:
    standing, configs, seconds = swept("examples/cutlass_gemm", "--exhaustive")
    share = standing.speedup_over(standing.rivals[0]) or 0.0
    print(f"CUTLASS: {configs} configs in {seconds:.0f} s (target 150), {share:.1%} of cuBLAS (target 95%)", flush=True)
    return configs >= 48 and seconds <= 150 and share >= 0.95


if __name__ == "__main__":
    parts = {
        "exhaustive": partial(plain, "--exhaustive"),
        "search": partial(plain, "--trials", "200"),
        "cutlass": cutlass,
    }
    met = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(met))
