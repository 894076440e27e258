"""Times `ops.histogram`, zeroing included, against a plain read, CUB and, if its file is given, a GPU MODE submission.
Then it times tiny and huge inputs, views, batches, and each way of calling.

    python -m benchmarks.histogram [--original histogram_gpumode.py]

Exits 1 on a missed target or a wrong count.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks.timing import host_times, plain_read, race
from benchmarks.ways import print_first_calls, print_ways
from explorer import ExplorerError, ops
from explorer.backends.pyfile.submission import Submission
from explorer.catalog import find_problem
from explorer.measure.worker.makers import InputRecipe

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
# Each makes a view from `make(*shape)`, which gives random bytes.
VIEWS: dict[str, Callable[..., torch.Tensor]] = {
    "1 byte": lambda make: make(1),
    "1,000 bytes": lambda make: make(1000),
    "30,000 bytes, misaligned": lambda make: make(30_003)[3:],
    "300,000 bytes": lambda make: make(300_000),
    "200 million bytes": lambda make: make(200_000_000),
    "5 billion bytes, misaligned": lambda make: make(5_000_000_001)[1:],
    "2160 x 3840 x 3, permuted": lambda make: make(2160, 3840, 3).permute(2, 0, 1),
    "2160 x 3840 x 3, one channel": lambda make: make(2160, 3840, 3)[..., 1],
    "2160 x 3840 x 3, cropped": lambda make: make(2160, 3840, 3)[100:2000, 500:3000],
    "2160 x 3840, every other row and column": lambda make: make(2160, 3840)[::2, ::2],
    "2^28 bytes, every other": lambda make: make(1 << 28)[::2],
    "2^28 bytes, every 16th": lambda make: make(1 << 28)[::16],
    "2^14 x 2^14, 1,100 columns": lambda make: make(1 << 14, 1 << 14)[:, :1100],
}
BATCHES = [(3, 1080 * 1920), (256, 224 * 224), (10_000, 28 * 28)]


def random_bytes(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.uint8, device="cuda").random_()


def measure(length: int, distribution: str, contention: int, original: Submission | None) -> dict[str, float]:
    problem = find_problem("histogram")
    case = problem.case(length, options={"distribution": distribution, "contention": contention})
    x = InputRecipe(problem.inputs).make(problem, case, "cuda", seed=0)["x"]
    expected = problem.reference(x)
    out = torch.empty_like(expected)
    calls = {"ours": partial(ops.histogram, x, out), "CUB": partial(problem.rivals["CUB"], x)}
    if original:
        calls["original"] = partial(original.load(None, problem, case).run, {"x": x, "counts": out})
    for name, call in calls.items():
        out.fill_(-1)
        if not torch.equal(call().long(), expected):
            raise SystemExit(f"{name} miscounts {case}")
    calls |= {"ours x[1:]": partial(ops.histogram, x[1:], out), "read": plain_read(x)}
    return race(calls, rounds=100 if length < 1 << 30 else 12)


def tuned_lengths(original: Submission | None) -> bool:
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
    return passed


def views() -> None:
    """The rivals need a view flattened, which copies one with gaps. "Read" is of as many bytes, side by side."""
    problem = find_problem("histogram")
    print(f"\n{'µs: device (host)':44}{'ours':>18}{'bincount':>11}{'CUB':>11}{'read':>11}")
    for name, view in VIEWS.items():
        x = view(random_bytes)
        if not torch.equal(ops.histogram(x), problem.reference(x.flatten())):
            raise SystemExit(f"ours miscounts {name}")
        calls = {"ours": partial(ops.histogram, x)}
        host = host_times(calls, rounds=3, batch=20)["ours"]
        if x.numel() < 1 << 31:
            calls |= {rival: partial(flattened, count, x) for rival, count in problem.rivals.items()}
        times = race(calls | {"read": plain_read(x)})
        cells = (f"{times[each]:11.1f}" if each in times else f"{'':11}" for each in (*problem.rivals, "read"))
        print(f"{name:44}{times['ours']:10.1f} ({host:5.1f}){''.join(cells)}")


def flattened(count: Callable[[torch.Tensor], object], x: torch.Tensor) -> object:
    return count(x.flatten().contiguous())


def batches() -> None:
    print(f"\n{'torch.vmap, µs: device (host)':44}{'ours':>18}{'scatter_add':>14}{'read':>11}")
    for shape in BATCHES:
        x = random_bytes(*shape)
        calls = {"ours": partial(torch.vmap(ops.histogram), x), "torch": partial(scattered, x)}
        if not torch.equal(calls["ours"](), calls["torch"]()):
            raise SystemExit(f"ours miscounts {shape}")
        times, host = race(calls | {"read": plain_read(x)}), host_times(calls, rounds=3, batch=20)["ours"]
        print(f"{shape!s:44}{times['ours']:10.1f} ({host:5.1f}){times['torch']:14.1f}{times['read']:11.1f}")


def scattered(x: torch.Tensor) -> torch.Tensor:
    values = x.long()
    return values.new_zeros(len(x), 256).scatter_add_(1, values, values.new_ones(()).expand_as(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--original", type=Path, help="a GPU MODE submission")
    path = parser.parse_args().original
    original = Submission.read(path) if path else None
    print(f"{torch.cuda.get_device_name()}, µs")
    x = random_bytes(3_000_040)
    print_first_calls(lambda length: ops.histogram(x[:length]), range(3_000_000, 3_000_040))
    with ThreadPoolExecutor() as pool:  # nvcc builds CUB while torch.compile starts
        pool.submit(find_problem("histogram").rivals["CUB"], x)
        torch.compile(ops.histogram, fullgraph=True)(x)
    passed = tuned_lengths(original)
    views()
    batches()
    names = ["1,000 bytes", "300,000 bytes", "2160 x 3840 x 3, one channel", "200 million bytes"]
    print_ways({name: partial(ops.histogram, VIEWS[name](random_bytes)) for name in names})
    raise SystemExit(not passed)


if __name__ == "__main__":
    try:
        main()
    except ExplorerError as error:
        raise SystemExit(f"error: {error}") from None
