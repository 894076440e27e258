"""Times the tuned matrix products against torch in the same run, and then `ops.linear` on shapes that were never tuned.

    python -m benchmarks.matmul [--seed 0] [--only tuned|untuned]

Exits 1 on a missed target, or on an error against float64 of over 1.5 times cuBLAS's.
"""

import argparse
import random
from collections import defaultdict
from functools import partial
from statistics import geometric_mean

import torch

from benchmarks.timing import host_times, race
from benchmarks.ways import print_ways, warm_up
from explorer import kernel, ops
from explorer.ops.products.routes import by_torch

Shape = tuple[int, int, int]
LAYERS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]  # These are Llama 3 8B's.
GROUPS: dict[str, list[Shape]] = {
    "decode": [(m, *layer) for m in (1, 16, 64) for layer in LAYERS],
    "middle and small": [
        *((m, *layer) for m in (256, 1024) for layer in LAYERS),
        *[
            (512, 512, 512),
            (1024, 1024, 1024),
            (197, 768, 768),
            (1576, 3072, 768),
            (128, 128, 131072),
            (262144, 64, 64),
        ],
    ],
    "large": [*((4096, *layer) for layer in LAYERS), (2048, 2048, 2048), (8192, 8192, 8192)],
    "odd": [
        (8192, 50257, 768),
        (16, 50257, 768),
        (4096, 4095, 4096),
        (4096, 4096, 4095),
        (1000, 1001, 1002),
        (4096, 30522, 1024),
    ],
    "swiglu": [(16, 28672, 4096), (256, 28672, 4096), (4096, 28672, 4096), (16384, 4096, 768)],
}
OVER_EAGER = {"all": 1.33, "decode": 1.10, "middle and small": 1.05, "large": 0.97, "odd": 4.0, "swiglu": 1.45}
OVER_COMPILED = {"odd": 1.35, "swiglu": 1.10}
MOST_ERROR, UNTUNED_SHAPES, SLOWEST_UNTUNED, UNTUNED_ODD = 1.5, 40, 1.05, 3.0


def operands(m: int, n: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    x, weight = (torch.randn(rows, k, dtype=torch.bfloat16, device="cuda") for rows in (m, n))
    return x, weight.mul_(k**-0.5)


def error_ratio(result: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, activation: str | None) -> float:
    """Our distance from the float64 result over cuBLAS's."""
    exact = by_torch(x.double(), weight.double(), None, activation)
    return ((result - exact).norm() / (by_torch(x, weight, None, activation) - exact).norm()).item()


def verdict(name: str, measured: float, target: float, is_met: bool) -> bool:
    print(f"{name:44}{measured:8.3f}  target {target}{'' if is_met else '  MISSED'}")
    return is_met


def tuned_call(group: str, shape: Shape) -> partial[torch.Tensor]:
    sizes = dict(zip("mnk", shape, strict=True))
    return partial(kernel("matmul"), *operands(*shape), **sizes, activation="swiglu" if group == "swiglu" else "none")


def tuned() -> bool:
    cases = [(group, shape) for group, shapes in GROUPS.items() for shape in shapes]
    warm_up(tuned_call(*case) for case in cases)
    over_eager, over_compiled, errors = defaultdict(list), defaultdict(list), []
    print(f"{'µs':40}{'explorer':>10}{'eager':>10}{'compiled':>10}")
    for group, shape in cases:
        ours, activation = tuned_call(group, shape), "swiglu" if group == "swiglu" else None
        calls = {"ours": ours, "eager": partial(by_torch, *ours.args, None, activation)}
        if group in OVER_COMPILED:
            torch.compiler.reset()
            calls["compiled"] = partial(torch.compile(by_torch, dynamic=False), *ours.args, None, activation)
        times = race(calls)
        errors.append(error_ratio(ours(), *ours.args, activation))
        print(f"{group:18}{shape!s:22}" + "".join(f"{each:10.1f}" for each in times.values()), flush=True)
        for name in (group, "all"):
            over_eager[name].append(times["eager"] / times["ours"])
        over_compiled[group].append(times.get("compiled", 0) / times["ours"])
    met = [verdict("largest error over cuBLAS's", max(errors), MOST_ERROR, all(e <= MOST_ERROR for e in errors))]
    for rival, speeds, targets in ("eager", over_eager, OVER_EAGER), ("compiled", over_compiled, OVER_COMPILED):
        for group, target in targets.items():
            mean = geometric_mean(speeds[group])
            met.append(verdict(f"{group}, over {rival}", mean, target, mean >= target))
    return all(met)


def drawn_shape(rng: random.Random) -> Shape:
    """Sizes are spread evenly over their logarithms, and each is as likely to be round as not."""
    while True:
        sizes = (int(2 ** rng.uniform(least, most)) for least, most in [(0, 14), (7, 15.5), (7, 14)])
        m, n, k = (size if rng.random() < 0.5 or size < 64 else size // 64 * 64 for size in sizes)
        if m * n * k < 1 << 39:
            return m, n, k


def untuned(seed: int) -> bool:
    rng = random.Random(seed)
    shapes = [drawn_shape(rng) for _ in range(UNTUNED_SHAPES)]
    warm_up(partial(ops.linear, *operands(*shape)) for shape in shapes)
    slowdowns, odd, errors = [], [], []
    print(f"\n{'µs':22}{'ops':>10}{'torch':>10}")
    for m, n, k in shapes:
        x, weight = operands(m, n, k)
        times = race({"ours": partial(ops.linear, x, weight), "torch": partial(by_torch, x, weight, None, None)}, 32)
        print(f"{(m, n, k)!s:22}{times['ours']:10.1f}{times['torch']:10.1f}  {ops.linear.explain(x, weight)[:110]}")
        slowdowns.append(times["ours"] / times["torch"])
        errors.append(error_ratio(ops.linear(x, weight), x, weight, None))
        if (n % 2 or k % 2) and 2 * m * n * k >= 1e9:
            odd.append(times["torch"] / times["ours"])
    mean = geometric_mean(odd)
    return all(
        [
            verdict("largest error over cuBLAS's", max(errors), MOST_ERROR, all(e <= MOST_ERROR for e in errors)),
            verdict("worst time over torch's", max(slowdowns), SLOWEST_UNTUNED, max(slowdowns) <= SLOWEST_UNTUNED),
            verdict(f"speed on {len(odd)} odd shapes of a gigaflop", mean, UNTUNED_ODD, mean >= UNTUNED_ODD),
        ]
    )


def ways() -> None:
    calls = {str(shape): partial(ops.linear, *operands(*shape)) for shape in [(16, 4096, 4096), (1000, 1001, 1002)]}
    print_ways(calls)
    small = operands(64, 64, 64)
    host = host_times({"ops": partial(ops.linear, *small), "torch": partial(torch.nn.functional.linear, *small)})
    print(f"a call that goes to torch takes {host['ops']:.1f} µs of host time, and torch's own {host['torch']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["tuned", "untuned"])
    given = parser.parse_args()
    print(torch.cuda.get_device_name())
    passed = given.only == "untuned" or tuned()
    if given.only != "tuned":
        passed &= untuned(given.seed)
        ways()
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
