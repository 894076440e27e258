"""column_min.py's sweep in Kernel Tuner, checking on. Takes the shape and the parameters as JSON, and prints JSON."""

import json
import sys
from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel

(outer, length, inner), parameters = map(json.loads, sys.argv[1:])
x = np.random.default_rng(0).random((outer, length, inner), np.float32)
results, _ = tune_kernel(
    "column_min",
    Path(__file__).with_name("column_min.cu").read_text(),
    (inner, outer),
    [x, np.zeros((outer, inner), np.float32), np.int32(length), np.int32(inner)],
    parameters,
    grid_div_x=["block_size_x", "columns_per_thread"],
    grid_div_y=[],
    restrictions=["block_size_x * block_size_y <= 1024"],
    answer=[None, x.min(axis=1), None, None],
    lang="NVCUDA",
    quiet=True,
)
timed = [result for result in results if isinstance(result.get("time"), float | np.floating)]
winner = min(timed, key=lambda result: result["time"])
print(json.dumps({"timed": len(timed), "winner": {name: int(winner[name]) for name in parameters}}))
