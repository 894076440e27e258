"""How long `explorer best` takes on a large results folder, as a whole process."""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

from explorer.results.compaction import compact
from explorer.results.parts import write_part
from explorer.results.schema import Row, to_table

TARGET_S = 3.0
FINALISTS, RIVALS, ROUNDS = 5, 2, 101


def case_rows(number: int, trials: int, rng: random.Random) -> list[Row]:
    """Made up, with as many samples and finalists as a real sweep of a small case keeps."""
    case = {"problem": "made_up", "shape": str(number), "axes": json.dumps({"length": number}), "dtype": "float32"}
    first = Row(**case, trial_id="", run_id="run", timestamp=0, phase="search", device="GPU", variant="v", status="ok")

    def row(index: int, samples: int, **own: str) -> Row:
        times = sorted(rng.randrange(300, 900) * 0.032 for _ in range(samples))
        params = json.dumps({"block_size": 32 * (index % 32), "unroll": index // 32, "vector_bytes": 16})
        own |= {"trial_id": uuid.uuid4().hex, "params": params}
        return replace(first, timestamp=time.time(), samples_us=times, time_us=times[samples // 2], **own)

    return [
        *(row(index, rng.choice([1, 3, 15])) for index in range(trials)),
        *(row(rank, ROUNDS, phase="runoff", extra=json.dumps({"rank": rank})) for rank in range(FINALISTS)),
        *(row(index, ROUNDS, phase="rival", variant=f"rival{index}") for index in range(RIVALS)),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--trials", type=int, default=200, help="for each case")
    parser.add_argument("--results", type=Path, help="keep the folder here, and use it again if it is there")
    given = parser.parse_args()
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.results or Path(scratch, "results")
        for number in range(0 if folder.exists() else given.cases):
            write_part(folder, to_table(case_rows(number, given.trials, rng)))
            if number % 64 == 63 or number == given.cases - 1:
                compact(folder)
        seconds = []
        for _ in range(3):
            began = time.perf_counter()
            command = [sys.executable, "-m", "explorer", "best", "--results", folder]
            printed = subprocess.run(command, capture_output=True, check=True).stdout
            seconds.append(time.perf_counter() - began)
        sizes = [part.stat().st_size for part in folder.glob("*.parquet")]
    print(f"{len(printed.splitlines()) - 1} winners from {len(sizes)} parts of {sum(sizes) >> 20} MiB in all")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"seconds: {', '.join(f'{each:.2f}' for each in seconds)}; CPU {(usage.ru_utime + usage.ru_stime) / 3:.2f}")
    return int(sorted(seconds)[1] > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
