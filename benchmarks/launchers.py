"""Tunes files through their own launchers, each from an empty cache. It needs an H100 and 16 cores.

Targets: a plain file tunes at 8 configs a second or more. The 48 configs of the CUTLASS example take at most 150 s,
and the winner is within 5% of cuBLAS at 4096³. Exits 1 on a miss.

    python -m benchmarks.launchers [plain] [cutlass]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import explorer
from explorer.results.standing import Standing, read_standings

ROOT = Path(__file__).resolve().parents[1]


def swept(problem: str) -> tuple[Standing, int, float]:
    """The standing, the number of configs that were right, and the whole command's seconds."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        empty = {"EXPLORER_CACHE": f"{folder}/cache", "EXPLORER_DATA": f"{folder}/data"}
        command = [sys.executable, "-m", "explorer", "sweep", problem, "--exhaustive", "--no-report"]
        began = time.perf_counter()
        subprocess.run([*command, "--results", results], cwd=ROOT, env=os.environ | empty, check=True)
        seconds = time.perf_counter() - began
        trials = explorer.load(results)
        (standing,) = read_standings(results)
    return standing, int(((trials.phase == "search") & trials.status.isin(["ok", "stopped"])).sum()), seconds


def plain() -> bool:
    _, configs, seconds = swept("benchmarks/row_sums")
    print(f"plain file: {configs} configs in {seconds:.1f} s, {configs / seconds:.1f} a second (target 8)", flush=True)
    return configs / seconds >= 8


def cutlass() -> bool:
    standing, configs, seconds = swept("examples/cutlass_gemm")
    share = standing.speedup_over(standing.rivals[0]) or 0.0
    print(f"CUTLASS: {configs} configs in {seconds:.0f} s (target 150), {share:.1%} of cuBLAS (target 95%)", flush=True)
    return configs >= 48 and seconds <= 150 and share >= 0.95


if __name__ == "__main__":
    met = [{"plain": plain, "cutlass": cutlass}[name]() for name in sys.argv[1:] or ["plain", "cutlass"]]
    sys.exit(not all(met))
