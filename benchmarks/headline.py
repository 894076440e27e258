"""The README's command as a whole process, with nothing cached or stored. Run: python -m benchmarks.headline"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from explorer.results.standing import read_standings

MOST_SECONDS = 12
MOST_OVER_READ = 1.03


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        import_path = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
        empty = {"EXPLORER_CACHE": f"{folder}/cache", "EXPLORER_DATA": f"{folder}/data", "PYTHONPATH": import_path}
        command = [sys.executable, "-m", "explorer", "sweep", "min_dim1", "--shape", "128,4096,4095"]
        began = time.perf_counter()
        subprocess.run([*command, "--results", "results"], cwd=folder, env=os.environ | empty, check=True)
        seconds = time.perf_counter() - began
        (standing,) = read_standings(Path(folder, "results"))
    if not standing.winner.is_measured:
        sys.exit("this benchmark needs a GPU")
    over_read = standing.time_us / standing.read.time_us
    print(f"whole process: {seconds:.1f} s (target {MOST_SECONDS})")
    print(f"winner over the plain read: {over_read:.3f} (target {MOST_OVER_READ})")
    return seconds > MOST_SECONDS or over_read > MOST_OVER_READ


if __name__ == "__main__":
    sys.exit(main())
