"""Runs `explorer tune-file` on the original FPS and histogram files, with only tune comments added.

Targets: neither copy is slower than its original, and FPS at (4, 16384, 1024) is at least 1.5 times as fast.

    python benchmarks/tune_file.py fps_kernelbench.py histogram_gpumode.py
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

FPS = {"int threads = 256;": "128, 512, 1024"}, ["--shape", "4,16384,1024"]
HISTOGRAM = (
    {"int block_size = 512;": "256, 1024", "int num_blocks = num_sms * 2;": "1"},
    ["--problem", "histogram", "--shape", "10485760", "--option", "contention=10"],
)


def tune(original: Path, marks: dict[str, str], words: list[str], folder: Path) -> str:
    text = original.read_text()
    for line, values in marks.items():
        assert text.count(line) == 1, f"{original} does not have the line {line}"
        text = text.replace(line, f"{line}  // tune: {values}")
    (folder / original.name).write_text(text)
    command = [sys.executable, "-m", "explorer", "tune-file", folder / original.name, "--results", folder / "results"]
    began = time.perf_counter()
    printed = subprocess.run([*command, *words], cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout
    return f"{printed}{original.name} took {time.perf_counter() - began:.0f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fps", type=Path)
    parser.add_argument("histogram", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor() as threads:
        for each in ((given.histogram, *HISTOGRAM), (given.fps, *FPS)):
            threads.submit(tune, *each, Path(temporary)).add_done_callback(lambda run: print(run.result(), flush=True))
