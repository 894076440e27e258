"""Times `ops.histogram`, zeroing included, against a plain read, CUB and, if its file is given, a GPU MODE submission.

    python benchmarks/histogram.py [--original histogram_gpumode.py]

Exits 1 on a missed target or a wrong count.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from timing import plain_read, race

from explorer import ExplorerError, kernel, ops
from explorer.catalog import find_problem
from explorer.devices.worker.makers import Recipe
from explorer.intake.submission import Submission

# (length, distribution, contention, the most times a plain read, the least times as fast as the faster rival)
CASES: list[tuple[int, str, int, float | None, float | None]] = [
    (1_310_720, "uniform", 10, None, 1.25),
    (2_621_440, "uniform", 10, None, 1.25),
    (2_621_440, "uniform", 40, None, 1.25),
    (2_621_440, "uniform", 90, None, 1.25),
    (5_242_880, "uniform", 10, None, 1.25),
    (10_485_760, "uniform", 10, 1.2, None),
    (10_485_760, "one_bank", 0, 1.2, None),
    (1 << 26, "uniform", 0, None, None),
    *((1 << 30, "uniform", contention, 1.04, None) for contention in (0, 10, 90, 100)),
    *((1 << 30, distribution, 0, 1.04, None) for distribution in ("sorted", "image", "one_bank")),
]
COLUMNS = ["ours", "ours x[1:]", "read", "CUB", "original"]


def measure(length: int, distribution: str, contention: int, original: Submission | None) -> dict[str, float]:
    problem = find_problem("histogram")
    case = problem.case(length, options={"distribution": distribution, "contention": contention})
    x = Recipe(problem.inputs).make(problem, case, "cuda", seed=0)["x"]
    expected = problem.reference(x)
    out = torch.empty_like(expected)
    calls = {"ours": partial(ops.histogram, x, out), "CUB": partial(problem.rivals["CUB"], x)}
    if original:
        calls["original"] = original.bind(problem, case, {"x": x, "counts": out})
    for name, call in calls.items():
        out.fill_(-1)
        if not torch.equal(call().long(), expected):
            raise SystemExit(f"{name} miscounts {case}")
    calls |= {"ours x[1:]": partial(ops.histogram, x[1:], out), "read": plain_read(x)}
    return race(calls, rounds=201 if length < 1 << 30 else 21)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", type=Path, help="a GPU MODE submission")
    path = parser.parse_args().original
    original = Submission.read(path) if path else None
    print(f"{torch.cuda.get_device_name()}, µs")
    print(f"{'length':>14} {'data':13}" + "".join(f"{name:>11}" for name in [*COLUMNS, "x read", "speedup"]))
    passed = True
    for length, distribution, contention, most_over_read, least_speedup in CASES:
        times = measure(length, distribution, contention, original)
        over_read = times["ours"] / times["read"]
        speedup = min(times[name] for name in ("CUB", "original") if name in times) / times["ours"]
        met = over_read <= (most_over_read or over_read) and speedup >= (least_speedup or speedup)
        cells = "".join(f"{times[name]:11.2f}" if name in times else f"{'':11}" for name in COLUMNS)
        data = f"{distribution} {contention}%"
        print(f"{length:14,} {data:13}{cells}{over_read:11.3f}{speedup:11.2f}{'' if met else '  MISSED'}")
        passed &= met
    for length in dict.fromkeys(length for length, *_ in CASES):
        print(f"{length:14,} {kernel('histogram').explain(torch.empty(length, dtype=torch.uint8, device='cuda'))}")
    raise SystemExit(not passed)


if __name__ == "__main__":
    try:
        main()
    except ExplorerError as error:
        raise SystemExit(f"error: {error}") from None
