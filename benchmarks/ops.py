"""Times `explorer.ops` against eager torch on random calls that were never tuned, and the host time of a call.

Targets: 1.3 times torch's speed in geometric mean, no call more than 10% slower, and 1.5 times its host time at most.

    python -m benchmarks.ops --seed 1 [--count 40] [--strided]
"""

import argparse
import math
import operator
import random
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from benchmarks.timing import gpu, host_times, race
from explorer import ops

SMALLEST, LARGEST = 1 << 10, 1 << 30  # bytes
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]  # torch cannot reduce float8
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
SEVERAL_DIMS = ["sum", "mean", "amin", "amax", "any", "all"]
NAMES = [*SEVERAL_DIMS, "prod", "min", "max", "argmin", "argmax"]


@dataclass(frozen=True)
class Call:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    dim: int | tuple[int, ...] | None
    order: tuple[int, ...] | None = None  # the dims are permuted like this before the call

    def __str__(self) -> str:
        permuted = f" permuted {self.order}" if self.order else ""
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.name} {dtype} {'x'.join(map(str, self.shape))}{permuted} dim={self.dim}"

    def input(self) -> torch.Tensor:
        x = elements(self.dtype)[: math.prod(self.shape)].view(self.shape)
        return x.permute(self.order) if self.order else x

    def rivals(self) -> dict[str, Any]:
        arguments = (self.input(),) if self.dim is None else (self.input(), self.dim)
        modules = {"torch": torch, "ops": ops}
        return {label: partial(getattr(module, self.name), *arguments) for label, module in modules.items()}


REPEATED_CALLS = [
    Call("amin", torch.float32, (64, 128), 1),
    Call("sum", torch.float16, (8, 64, 128), 1),
    Call("mean", torch.float32, (4096,), None),
    Call("argmax", torch.bfloat16, (64, 128), -1),
    Call("max", torch.float32, (64, 128), 0),
    Call("any", torch.bool, (8, 64, 128), (1, 2)),
    Call("sum", torch.float32, (1 << 20,), None),  # split among blocks, so it needs a workspace
    Call("max", torch.float32, (4, 1 << 16), 1),
    Call("sum", torch.float32, (8, 64, 128), (0, 2)),  # handed to torch
]


@cache
def elements(dtype: torch.dtype) -> torch.Tensor:
    x = torch.empty(2 * LARGEST // dtype.itemsize, dtype=dtype, device="cuda")
    return x.normal_() if dtype in FLOATS else x.random_(0, 2 if dtype == torch.bool else 100)


def draw(rng: random.Random, strided: bool) -> Call:
    """The bytes are log-uniform, and so is their split among one to four dims. A third of the sizes are round."""
    name = rng.choice(NAMES)
    dtype = rng.choice(FLOATS + INTEGERS * (name != "mean"))
    dtype = torch.uint8 if dtype == torch.bool and name.startswith("arg") else dtype
    count = math.exp(rng.uniform(math.log(SMALLEST), math.log(LARGEST))) / dtype.itemsize
    weights = [rng.random() for _ in range(rng.choice([3, 4] if strided else [1, 2, 2, 2, 3, 3, 3, 4]))]
    sizes = [count ** (weight / sum(weights)) for weight in weights]
    shape = tuple(2 ** int(math.log2(size)) if rng.random() < 1 / 3 else round(size) for size in sizes)
    dims = range(len(shape))
    dim: Any = None if rng.random() < 0.1 else rng.choice(dims)
    if not strided:
        return Call(name, dtype, shape, dim)
    if name in SEVERAL_DIMS and dim is not None:
        dim = tuple(sorted(rng.sample(dims, rng.randint(1, len(shape) - 1))))
    return Call(name, dtype, shape, dim, tuple(rng.sample(dims, len(shape))))


def check(call: Call) -> None:
    """A wrong result must not count as a fast one."""
    rivals = call.rivals()
    found, expected = rivals["ops"](), rivals["torch"]()
    tolerance = {}
    if call.dtype in FLOATS and call.name in ("sum", "mean", "prod"):
        precision = max(torch.finfo(call.dtype).eps * 2, 1e-4)
        spread = math.sqrt(math.prod(call.shape) / found.numel()) if call.name == "sum" else 1
        tolerance = {"rtol": precision, "atol": 1e-4 * spread}
    torch.testing.assert_close(found, expected, msg=lambda text: f"{call}: {text}", **tolerance)


def warm_up(calls: list[Call]) -> None:
    """Compiles every kernel, many at once."""
    with ThreadPoolExecutor() as pool:
        for _ in pool.map(operator.call, [call.rivals()["ops"] for call in calls]):
            pass


def device_times(calls: list[Call]) -> bool:
    speedups = []
    print(f"{'call':<72}{'torch µs':>10}{'ops µs':>10}{'speed-up':>10}")
    for call in calls:
        check(call)
        times = race(call.rivals())
        speedups.append(times["torch"] / times["ops"])
        print(f"{call!s:<72}{times['torch']:>10.1f}{times['ops']:>10.1f}{speedups[-1]:>10.2f}")
    mean, worst = statistics.geometric_mean(speedups), 1 / min(speedups)
    print(f"geometric mean {mean:.2f}x torch's speed; the worst call takes {worst:.2f}x its time\n")
    return mean >= 1.3 and worst <= 1.1


def repeated_calls() -> bool:
    ratios = []
    print(f"{'host time of a repeated call':<72}{'torch µs':>10}{'ops µs':>10}{'ratio':>10}")
    for call in REPEATED_CALLS:
        times = host_times(call.rivals())
        ratios.append(times["ops"] / times["torch"])
        print(f"{call!s:<72}{times['torch']:>10.1f}{times['ops']:>10.1f}{ratios[-1]:>10.2f}")
    return max(ratios) <= 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--strided", action="store_true", help="permute the inputs, and reduce several dims at once")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    torch.manual_seed(options.seed)
    calls = [draw(rng, options.strided) for _ in range(options.count)]
    print(f"{gpu().hardware.name}, torch {torch.__version__}, seed {options.seed}\n")
    warm_up(calls + REPEATED_CALLS)
    met = [device_times(calls), repeated_calls()]
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
