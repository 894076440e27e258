"""Times an op through each way that users reach it: eagerly, under torch.compile and in a CUDA graph."""

import operator
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from benchmarks.timing import host_times, race

Call = Callable[[], torch.Tensor]


def warm_up(calls: Iterable[Callable[[], object]]) -> None:
    """Compiles every kernel, many at once."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(operator.call, calls))


def print_first_calls(call_at_size: Callable[[int], object], sizes: range) -> None:
    """Must come before any other call. An empty EXPLORER_CACHE makes the first one compile."""
    times = []
    for size in sizes:
        began = time.perf_counter()
        call_at_size(size)
        times.append((time.perf_counter() - began) * 1e3)
    later = sorted(times[1:])
    print(f"first call {times[0]:.0f} ms; at each new size {later[len(later) // 2]:.2f} ms, {later[-1]:.2f} at most")


def print_ways(calls: Mapping[str, partial[torch.Tensor]]) -> None:
    print(f"\n{'µs: device (host)':44}{'eager':>18}{'compiled':>18}{'graph':>18}")
    for name, call in calls.items():
        torch.compiler.reset()
        compiled = torch.compile(call.func, fullgraph=True, dynamic=False)
        ways = {"eager": call, "compiled": partial(compiled, *call.args), "graph": _captured(call)}
        if not all(torch.equal(way(), call()) for way in ways.values()):
            raise SystemExit(f"{name}: the ways disagree")
        device, host = race(ways), host_times(ways, rounds=5, batch=50)
        print(f"{name:44}" + "".join(f"{device[way]:10.1f} ({host[way]:5.1f})" for way in ways))


def _captured(call: Call) -> Call:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay
