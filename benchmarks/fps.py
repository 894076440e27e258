"""Times `ops.fps` against the best public kernels' recorded times and, if its file is given, the KernelBench original.
Then it times tiny and huge inputs, other dtypes and dimensions, and each way of calling.

    python -m benchmarks.fps [--original fps_kernelbench.py]

The original defines `Model`, whose indices ours must equal, and `ModelNew`, its CUDA kernel.
Exits 1 on a missed target.
"""

import argparse
import runpy
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.timing import gpu, race
from benchmarks.ways import print_first_calls, print_ways, warm_up
from explorer import kernel, ops
from explorer.catalog import find_problem
from explorer.measure.worker.makers import InputRecipe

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
# (shape, distribution, dtype, dims)
EXTREMES: list[tuple[Shape, str, str, int]] = [
    *((shape, "normal", "float32", 3) for shape in [(1, 8, 2), (200_000, 8, 4), (50_000, 40, 10), (20_000, 200, 50)]),
    *((shape, "normal", "float32", 3) for shape in [(600, 20_000, 200), (1, 700_000, 50_000), (6, 1_500_000, 500)]),
    *(((1, 3_000_000, 10_000), name, "float32", 3) for name in ("normal", "surface", "lidar", "grid", "padded")),
    ((1, 20_000_000, 2000), "surface", "float32", 3),
    *(((12, 9000, 700), "normal", dtype, 3) for dtype in ("float16", "bfloat16", "float64")),
    *(((12, 9000, 700), "normal", "float32", dims) for dims in (2, 6, 32, 256)),
    ((1, 50_000, 500), "normal", "float16", 1024),
]
ORIGINAL_MOST_PAIRS = 2e8  # in a cloud; it measures about 700 million a second
LANES_PER_SM = 128
TARGET_OVER_PEERS = 8
TARGET_UNTUNED = 2.5


def cloud(shape: Shape, distribution: str = "normal", dtype: str = "float32", dims: int = 3) -> torch.Tensor:
    problem = find_problem("fps")
    case = problem.case(shape, dtype, {"distribution": distribution, "dims": dims})
    return InputRecipe(problem.inputs).make(problem, case, "cuda", seed=0)["clouds"]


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
            times = race(calls, rounds=4 if shape[1] < 10_000 else 1)
            speedups.append(times["theirs"] / times["ours"])
            row += f"{times['ours']:10.1f} ({speedups[-1]:5.1f})"
        print(row)
    print(f"least: {min(speedups):.1f} times the original (target {TARGET_UNTUNED})")
    return min(speedups) >= TARGET_UNTUNED


def extremes(original: dict[str, Any] | None) -> None:
    """The column "all pairs" is the time to issue 3 float32 operations for each axis, point and sample."""
    properties = torch.cuda.get_device_properties(0)
    operations_per_us = properties.multi_processor_count * LANES_PER_SM * properties.clock_rate / 1e3
    print(f"\n{'µs':48}{'ours':>10}{'original':>11}{'all pairs':>11}  config")
    for shape, distribution, dtype, dims in EXTREMES:
        points, samples = cloud(shape, distribution, dtype, dims), shape[2]
        ours = race({"ours": partial(ops.fps, points, samples)}, rounds=4)["ours"]
        theirs = ""
        if original and (dtype, dims) == ("float32", 3) and shape[1] * samples <= ORIGINAL_MOST_PAIRS:
            theirs = f"{time_once(partial(original['ModelNew'](samples), points)):.0f}"
        all_pairs = 3 * points.numel() * samples / operations_per_us
        config = kernel("fps").explain(points, None, None, samples=samples).config
        print(f"{f'{shape} {distribution} {dtype} {dims}-D':48}{ours:10.1f}{theirs:>11}{all_pairs:11.1f}  {config}")


def ways() -> None:
    small, large = cloud((3, 300, 1)), cloud((12, 9000, 1))
    lengths = torch.tensor([300, 7, 150], device="cuda")
    print_ways(
        {
            "(3, 300, 30)": partial(ops.fps, small, 30),
            "(3, 300, 30), a start index": partial(ops.fps, small, 30, None, 5),
            "(3, 300, 30), lengths on the GPU": partial(ops.fps, small, 30, lengths),
            "(3, 300, 30), channels first": partial(ops.fps, small.mT.contiguous().mT, 30),
            "(12, 9000, 700)": partial(ops.fps, large, 700),
        }
    )


def compile_kernels() -> None:
    cases = [(shape, "float32", 3) for shape in [*RECORDED_US, *UNTUNED]]
    cases += dict.fromkeys((shape, dtype, dims) for shape, _, dtype, dims in EXTREMES)
    empty = {case: torch.empty(*case[0][:2], case[2], dtype=getattr(torch, case[1]), device="cuda") for case in cases}
    warm_up(partial(kernel("fps").explain, points, None, None, samples=case[0][2]) for case, points in empty.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", type=Path, help="the KernelBench file")
    path = parser.parse_args().original
    original = runpy.run_path(str(path)) if path else None
    print(torch.cuda.get_device_name())
    points = torch.randn(1, 5040, 3, device="cuda")
    print_first_calls(lambda size: ops.fps(points[:, :size], 500), range(5000, 5040))
    with ThreadPoolExecutor() as pool:  # NVRTC builds the kernels while torch.compile starts
        pool.submit(compile_kernels)
        torch.compile(ops.fps, fullgraph=True)(points, 500)
    if original:
        original["ModelNew"](1)(cloud((1, 1, 1)))  # loads its kernel
    passed = tuned_shapes(original)
    if original:
        passed &= untuned_shapes(original)
    extremes(original)
    ways()
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
