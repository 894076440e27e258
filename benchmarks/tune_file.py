"""Runs `explorer tune-file` on the original FPS and histogram files, with only tune comments added.

Targets: neither copy is slower than its original, and FPS at (4, 16384, 1024) is at least 1.5 times as fast.
Exits 1 on a miss.

    python -m benchmarks.tune_file fps_kernelbench.py histogram_gpumode.py
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from explorer.results.standing import read_standings

ROOT = Path(__file__).resolve().parents[1]

# The lines to mark, the command's options, and the least speed-up.
FPS = {"int threads = 256;": "128, 512, 1024"}, ["--shape", "4,16384,1024"], 1.5
HISTOGRAM = (
    {"int block_size = 512;": "256, 1024", "int num_blocks = num_sms * 2;": "1"},
    ["--problem", "histogram", "--shape", "10485760", "--option", "contention=10"],
    1.0,
)


def tune(original: Path, marks: dict[str, str], words: list[str], target: float) -> bool:
    text = original.read_text()
    for line, values in marks.items():
        assert text.count(line) == 1, f"{original} does not have the line {line}"
        text = text.replace(line, f"{line}  // tune: {values}")
    with tempfile.TemporaryDirectory() as folder:
        marked, results = Path(folder, original.name), Path(folder, "results")
        marked.write_text(text)
        began = time.perf_counter()
        command = [sys.executable, "-m", "explorer", "tune-file", str(marked), "--results", str(results), *words]
        printed = subprocess.check_output(command, cwd=ROOT, text=True)
        seconds = time.perf_counter() - began
        (standing,) = read_standings(results)
    speedup = (standing.default and standing.speedup_over(standing.default)) or 0.0
    print(f"{printed}{original.name}: {speedup:.2f}x (target {target}x), in {seconds:.0f} s", flush=True)
    return speedup >= target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fps", type=Path)
    parser.add_argument("histogram", type=Path)
    given = parser.parse_args()
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(tune, given.histogram, *HISTOGRAM), threads.submit(tune, given.fps, *FPS)]
    sys.exit(not all(run.result() for run in runs))
