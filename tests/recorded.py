"""Made-up trials and recordings, for tests of storing and distributing them."""

import json
import random
import time
import uuid

from explorer.catalog import find_problem
from explorer.results.recording import write_recording
from explorer.results.schema import Row


def trial(number=0, length=64, time_us=10.0, **columns):
    case = find_problem("min_all").case([length])
    defaults = {
        "trial_id": uuid.uuid4().hex,
        "run_id": "run",
        "timestamp": time.time(),
        "phase": "search",
        "problem": case.problem,
        "shape": str(length),
        "axes": json.dumps(dict(case.axes)),
        "dtype": case.dtype,
        "options": json.dumps(dict(case.options)),
        "device": "Made-up GPU",
        "variant": "only",
        "params": json.dumps({"number": number}),
        "status": "ok",
        "time_us": time_us,
        "samples_us": [time_us] * 7,
    }
    return Row(**defaults | columns)


def record(folder, length, configs, trial_ms, device="Made-up GPU"):
    """A case of `min_all` whose trials take about that long when they are paced. Config 0 is the fastest."""
    rng = random.Random(length)
    times = [trial_ms * 1e3 / 7 * (rng.uniform(1, 1.2) if number else 0.9) for number in range(configs)]
    rows = [trial(number, length, time_us, device=device) for number, time_us in enumerate(times)]
    write_recording(folder / f"{length}.parquet", rows, {})


def repeats(trials):
    searched = trials[trials.phase == "search"]
    return searched[searched.duplicated(["shape", "device", "params"])]
