"""Times each reduction of a CSV with its best known config, against eager torch and a plain read in the same run.

    python -m benchmarks.reductions CASES.csv

The columns are shape (as 64x1024x1024), dim, dtype, op, and torch_compile_us, which may be empty.
A case's floor is the plain read of its input, scaled up for the bytes of its output. Exits 1 on a missed target.
"""

import argparse
import csv
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch

from benchmarks.timing import plain_read, race
from benchmarks.ways import warm_up
from explorer import kernel
from explorer.model.case import parse_shape

EAGER = {"min": torch.amin, "max": torch.amax}
HEADLINE = ("128x4096x4095", "1", "float32", "min")
HEADLINE_OVER_READ = 1.03
TARGET_OVER_EAGER = 1.65


@dataclass(frozen=True)
class Timed:
    key: tuple[str, ...]
    ours: float
    read: float
    floor: float
    eager: float
    compiled: float | None

    def misses(self) -> list[str]:
        limits = {
            "floor": 1.10 * self.floor + 2,
            "eager": no_slower_than(self.eager),
            "torch.compile": self.compiled and no_slower_than(self.compiled),
            "headline": self.key == HEADLINE and HEADLINE_OVER_READ * self.read,
        }
        return [name for name, limit in limits.items() if limit and self.ours > limit]


def no_slower_than(time_us: float) -> float:
    """The limit within which two runs of the same kernel fall."""
    return max(1.03 * time_us, time_us + 0.5)


def compile_all(rows: list[dict[str, str]]) -> None:
    """A config is chosen and compiled without reading its input, so one buffer stands in for all."""
    shapes = [parse_shape(row["shape"]) for row in rows]
    dtypes = [getattr(torch, row["dtype"]) for row in rows]
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, dtypes, strict=True)]
    memory = torch.empty(max(sizes), dtype=torch.uint8, device="cuda")
    warm_up(
        partial(kernel(f"{row['op']}_dim{row['dim']}").specialise, memory[:size].view(dtype).view(shape))
        for row, shape, dtype, size in zip(rows, shapes, dtypes, sizes, strict=True)
    )


@lru_cache(maxsize=1)
def input_and_read(shape: str, dtype: str) -> tuple[torch.Tensor, Callable[[], None]]:
    x = torch.randn(parse_shape(shape), dtype=getattr(torch, dtype), device="cuda")
    return x, plain_read(x)


def measure(row: dict[str, str]) -> Timed:
    op, dim = row["op"], int(row["dim"])
    x, read = input_and_read(row["shape"], row["dtype"])
    ours, eager = partial(kernel(f"{op}_dim{dim}"), x), partial(EAGER.get(op) or getattr(torch, op), x, dim)
    result, expected = ours(), eager()
    rounding = 2 * torch.finfo(x.dtype).eps + 1e-5 if op in ("sum", "mean") else 0
    torch.testing.assert_close(result, expected, rtol=rounding, atol=rounding * x.size(dim) ** 0.5)
    times = race({"ours": ours, "eager": eager, "read": read})
    floor = times["read"] * (1 + result.nbytes / x.nbytes)
    key = tuple(row[column] for column in ("shape", "dim", "dtype", "op"))
    return Timed(key, times["ours"], times["read"], floor, times["eager"], float(row["torch_compile_us"] or 0) or None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    with parser.parse_args().cases.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, µs")
    print(f"{'shape, dim, dtype, op':36}{'ours':>9}{'floor':>9}{'eager':>9}{'compile':>9}{'/ floor':>9}  missed")
    compile_all(rows)
    cases = []
    for case in map(measure, rows):
        figures = f"{case.ours:9.1f}{case.floor:9.1f}{case.eager:9.1f}{case.compiled or '':>9}"
        print(f"{' '.join(case.key):36}{figures}{case.ours / case.floor:9.3f}  {', '.join(case.misses())}")
        cases.append(case)

    met = sum(not case.misses() for case in cases)
    over_eager = statistics.geometric_mean(case.eager / case.ours for case in cases)
    over_floor = statistics.geometric_mean(case.ours / case.floor for case in cases)
    print(f"{met} of {len(cases)} cases meet their targets")
    print(f"geometric mean: {over_eager:.3f} x eager torch (target {TARGET_OVER_EAGER}), {over_floor:.3f} x the floor")
    for case in cases:
        if case.key == HEADLINE:
            print(f"headline: {case.ours / case.read:.3f} x the plain read (target {HEADLINE_OVER_READ})")
    return int(met < len(cases) or over_eager < TARGET_OVER_EAGER)


if __name__ == "__main__":
    raise SystemExit(main())
