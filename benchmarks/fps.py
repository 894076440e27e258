"""Times `ops.fps` against the best public kernels' recorded times and, if its file is given, the KernelBench original.

    python benchmarks/fps.py [--original fps_kernelbench.py]

The original defines `Model`, whose indices ours must equal, and `ModelNew`, its CUDA kernel.
Exits 1 on a missed target.
"""

import argparse
import runpy
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import gpu, race

from explorer import kernel, ops
from explorer.catalog import find_problem
from explorer.devices.worker.makers import Recipe

Shape = tuple[int, int, int]

# µs on an H100 80GB HBM3: the fastest of PyTorch3D, QuickFPS and OpenPCDet, and a kernel with one barrier per pick.
RECORDED_US = {
    (4, 1024, 128): (107, 33.9),
    (32, 1024, 512): (408, 122),
    (16, 4096, 1024): (1111, 388),
    (4, 16384, 4096): (14147, 1862),
    (8, 40000, 2048): (14240, 1272),
    (1, 100000, 10000): (49968, 9470),
}
UNTUNED = [
    (1, 500, 64),
    (8, 700, 300),
    (48, 2000, 256),
    (3, 3000, 3000),
    (300, 1500, 200),
    (12, 9000, 700),
    (20, 30000, 500),
    (2, 55000, 600),
    (1, 250000, 300),
]
TARGET_OVER_PEERS = 8
TARGET_UNTUNED = 2.5


def cloud(shape: Shape, distribution: str = "normal") -> torch.Tensor:
    problem = find_problem("fps")
    case = problem.case(shape, options={"distribution": distribution})
    return Recipe(problem.inputs).make(problem, case, "cuda", seed=0)["clouds"]


def time_once(call: Callable[[], object]) -> float:
    """For the original, which takes up to 1.4 s a call."""
    return gpu().time([(lambda: None, call)])[0]


def tuned_shapes(original: dict[str, Any] | None) -> bool:
    print(f"{'shape':20}{'ours µs':>10}{'best peer':>11}{'per pick':>10}{'original':>11}{'x peer':>8}  indices, config")
    speedups, passed = [], True
    for shape, (peer, per_pick) in RECORDED_US.items():
        points, samples = cloud(shape), shape[2]
        ours = race({"ours": partial(ops.fps, points, samples)})["ours"]
        theirs, verdict = "", "not compared"
        if original:
            theirs = f"{time_once(partial(original['ModelNew'](samples), points)):.0f}"
            verdict = "equal" if torch.equal(ops.fps(points, samples), original["Model"](samples)(points)) else "DIFFER"
        config = kernel("fps").explain(points, None, None, samples=samples).config
        print(f"{shape!s:20}{ours:10.1f}{peer:11}{per_pick:10}{theirs:>11}{peer / ours:8.1f}  {verdict}, {config}")
        speedups.append(peer / ours)
        passed &= ours <= per_pick and verdict != "DIFFER"
    mean = statistics.geometric_mean(speedups)
    print(f"geometric mean: {mean:.1f} times the best peer (target {TARGET_OVER_PEERS})")
    return passed and mean >= TARGET_OVER_PEERS


def untuned_shapes(original: dict[str, Any]) -> bool:
    distributions = [str(name) for name in find_problem("fps").options["distribution"].allowed]
    print(f"\n{'untuned: µs (x original)':26}" + "".join(f"{name:>18}" for name in distributions))
    speedups = []
    for shape in UNTUNED:
        row = f"{shape!s:26}"
        for distribution in distributions:
            points, samples = cloud(shape, distribution), shape[2]
            calls = {
                "ours": partial(ops.fps, points, samples),
                "theirs": partial(original["ModelNew"](samples), points),
            }
            times = race(calls, rounds=3 if shape[1] < 10_000 else 1)
            speedups.append(times["theirs"] / times["ours"])
            row += f"{times['ours']:10.1f} ({speedups[-1]:5.1f})"
        print(row)
    print(f"least: {min(speedups):.1f} times the original (target {TARGET_UNTUNED})")
    return min(speedups) >= TARGET_UNTUNED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", type=Path, help="the KernelBench file")
    path = parser.parse_args().original
    original = runpy.run_path(str(path)) if path else None
    print(torch.cuda.get_device_name())
    if original:
        original["ModelNew"](1)(cloud((1, 1, 1)))  # loads its kernel
    passed = tuned_shapes(original)
    if original:
        passed &= untuned_shapes(original)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
