"""Times the reductions of `explorer.ops` on random calls that were never tuned, and ranks the gaps, worst first.

    python -m benchmarks.ops --seed 1 [--parts targets survey graph first compiled] [--csv FILE]

targets   40 calls of 1 KiB to 1 GiB: 1.3 times eager torch's speed in geometric mean, and none more than 10% slower;
          a repeated call takes at most 1.5 times torch's host time. Exits 1 on a miss
survey    every op and dtype on a tiny and on a middle-sized input, every dtype on 2 to 5 GiB, and permuted inputs
graph     some of those replayed from a CUDA graph, as is torch's
first     the time to the result of a first call, with and without a kernel to compile
compiled  a few under torch.compile(fullgraph=True), against torch's own under it

A call's floor is a plain read of as many bytes as it reads and writes. Its gap is its time over the floor's or the
peer's, whichever is less.
"""

import argparse
import csv
import multiprocessing
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.reduction_calls import (
    DTYPES,
    HUGE,
    MIDDLE,
    NAMES,
    TINY,
    Call,
    any_that_torch_has,
    draw,
    each_op_and_dtype,
    pool,
)
from benchmarks.timing import gpu, host_times, plain_read, race
from benchmarks.ways import warm_up
from explorer import ops

PARTS = ["targets", "survey", "graph", "first", "compiled"]
REPEATED = [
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
RARELY_DRAWN = [
    Call("argmin", torch.uint8, (64, 53, 1), 2),
    Call("argmax", torch.float32, (1 << 22, 1), 1),
    Call("max", torch.float32, (1 << 22, 1), 1),
    Call("argmax", torch.bfloat16, (1 << 24, 3), 1),
    Call("amax", torch.uint8, (64, 3, 299, 299), 1),
    Call("any", torch.bool, (4, 700, 5871), 1),
]
COMPILED = [
    Call("sum", torch.float32, (5, 7), 1),
    Call("argmax", torch.bfloat16, (1 << 24, 3), 1),
    Call("amax", torch.float16, (96, 4001, 3001), 1),
]


class Timed(NamedTuple):
    way: str
    call: Call
    ours: float
    peer: float
    floor: float | None = None

    @property
    def gap(self) -> float:
        return self.ours / min(self.peer, self.floor or self.peer)


def on_device(way: str, calls: list[Call], wrap: Callable[[Any], Any] = lambda call: call) -> Iterator[Timed]:
    for call in sorted(calls, key=lambda call: DTYPES.index(call.dtype)):
        yield raced(way, call, wrap(call.ours()), wrap(call.torchs()))


def raced(way: str, call: Call, ours: Callable[[], Any], peer: Callable[[], Any]) -> Timed:
    moved = call.nbytes + call.check()
    times = race({"ours": ours, "peer": peer}, rounds=4 if moved > 1 << 28 else 16)
    return Timed(way, call, times["ours"], times["peer"], floor(moved))


def floor(nbytes: int) -> float:
    """Between the plain reads of two powers of two, since finding the fastest read of a size takes a while."""
    below = 1 << max(nbytes - 1, 16).bit_length() - 1
    return _read(below) + (_read(2 * below) - _read(below)) * max(nbytes / below - 1, 0)


@cache
def _read(nbytes: int) -> float:
    return race({"read": _plain_read(nbytes)})["read"]


@cache
def _plain_read(nbytes: int) -> Callable[[], None]:
    return plain_read(pool()[:nbytes])


def on_host(way: str, call: Call, ours: Callable[[], Any], peer: Callable[[], Any]) -> Timed:
    ours(), peer()
    return Timed(way, call, *host_times({"ours": ours, "peer": peer}, rounds=11).values())


def in_graph(call: Callable[[], Any]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    call()
    with torch.cuda.stream(torch.cuda.Stream()):  # torch.cuda.graph would collect garbage, which takes far longer
        graph.capture_begin()
        call()
        graph.capture_end()
    return graph.replay


def first_calls(rng: random.Random) -> Iterator[Timed]:
    """Before anything else, while no kernel is loaded."""
    pool()
    for name in ("sum", "argmax", "amin", "prod"):
        call = Call(name, torch.float32, (rng.randrange(100, 200), 256), 1)
        yield Timed("first call of an op", call, _latency(call.ours()), _latency(call.torchs()))
        later = [Call(name, torch.float32, (call.shape[0] + more, 256), 1) for more in range(1, 10)]
        times = [(_latency(each.ours()), _latency(each.torchs())) for each in later]
        yield Timed("first call of a shape", later[0], *map(statistics.median, zip(*times, strict=True)))


def _latency(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e6


def compiled_calls() -> list[Timed]:
    tiny = on_host("compiled, host", COMPILED[0], *_compiled(COMPILED[0]))
    return [*(raced("compiled", call, *_compiled(call)) for call in COMPILED), tiny]


def load_compiler() -> None:
    for call in _compiled(COMPILED[0]):
        call()


@cache
def _compiled(call: Call) -> list[Callable[[], Any]]:
    def through(module: Any) -> Callable[..., Any]:
        return torch.compile(lambda x, dim: getattr(module, call.name)(x, dim), fullgraph=True, dynamic=False)

    return [partial(through(module), *call.arguments()) for module in (ops, torch)]


def measure(parts: list[str], rng: random.Random) -> Iterator[Timed]:
    usual, permuted = ([any_that_torch_has(rng, each) for _ in range(40)] for each in (False, True))
    tiny, middle = each_op_and_dtype(rng, TINY), each_op_and_dtype(rng, MIDDLE) + RARELY_DRAWN
    huge = [draw(rng, rng.choice([name for name in NAMES if name != "mean"]), dtype, HUGE) for dtype in DTYPES]
    graphed = rng.sample(tiny, 8) + rng.sample(middle, 16) + REPEATED[-3:]
    ways = {"eager": usual} if "targets" in parts else {}
    if "survey" in parts:
        ways |= {"eager, tiny": tiny, "eager, middle": middle, "eager, huge": huge, "eager, permuted": permuted}

    # torch.compile takes a quarter of a minute to load, so another process does that meanwhile.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        if "compiled" in parts:
            other.submit(load_compiler)
        if "first" in parts:
            yield from first_calls(rng)
        calls = [call for each in ways.values() for call in each]
        products = [call.torchs() for call in calls if call.name == "prod" and call.nbytes < HUGE[0]]  # compile too
        warm_up(partial(_discard, each) for each in [*products, *(call.ours() for call in calls)])
        for way, each in ways.items():
            yield from on_device(way, each)
        if "targets" in parts:
            yield from (on_host("eager, host", call, call.ours(), call.torchs()) for call in REPEATED)
        if "graph" in parts:
            yield from on_device("graph", graphed, in_graph)
            yield on_host("graph, host", REPEATED[0], in_graph(REPEATED[0].ours()), in_graph(REPEATED[0].torchs()))
        if "compiled" in parts:
            torch.cuda.empty_cache()
            yield from other.submit(compiled_calls).result()


def _discard(call: Callable[[], Any]) -> None:
    call()


def speedup(rows: Iterable[Timed]) -> float:
    return statistics.geometric_mean(row.peer / row.ours for row in rows)


def slowest(rows: Iterable[Timed]) -> float:
    return max(row.ours / row.peer for row in rows)


def show(way: str, rows: list[Timed], worst: int) -> None:
    print(f"\n{way}: {len(rows)} calls, {speedup(rows):.2f}x the peer's speed, at worst {slowest(rows):.2f}x its time")
    print(f"{f'geometric mean gap {statistics.geometric_mean(row.gap for row in rows):.2f}':<72}", end="")
    print(f"{'ours µs':>11}{'peer µs':>11}{'floor µs':>11}{'gap':>8}")
    for row in sorted(rows, key=lambda row: -row.gap)[:worst]:
        floor = f"{row.floor:.1f}" if row.floor else ""
        print(f"{row.call!s:<72}{row.ours:>11.1f}{row.peer:>11.1f}{floor:>11}{row.gap:>8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--worst", type=int, default=10, help="how many calls of each way to list")
    parser.add_argument("--csv", type=Path, help="write every call's times here")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    print(f"{gpu().hardware.name}, torch {torch.__version__}, seed {options.seed}")
    ways: dict[str, list[Timed]] = {}
    try:
        for row in measure(options.parts, random.Random(options.seed)):
            ways.setdefault(row.way, []).append(row)
    finally:  # an interrupted run still shows what it has
        for way, rows in ways.items():
            show(way, rows, options.worst)
        if options.csv:
            with options.csv.open("w", newline="") as file:
                csv.writer(file).writerows([Timed._fields, *(row for rows in ways.values() for row in rows)])
    if "targets" in options.parts:
        met = speedup(ways["eager"]) >= 1.3 and slowest(ways["eager"]) <= 1.1 and slowest(ways["eager, host"]) <= 1.5
        sys.exit(0 if met else "a target was missed")


if __name__ == "__main__":
    main()
