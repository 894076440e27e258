"""Sustained and energy sweeps, against a separate five-second graph loop of each winner.

Targets: the time within 3% of the loop's and the energy within 5%. An energy sweep of a built-in case takes at most
45 s, and three of them agree on the winner's energy within 3%. Exits 1 on a miss.

    python -m benchmarks.sustained [loops] [repeats] [families]
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from explorer.results.standing import Standing, read_standings

ROOT = Path(__file__).resolve().parents[1]
SMALL, LARGE = ("histogram", "10485760"), ("min_dim1", "128,4096,4095")
MATMUL, FPS = (str(ROOT / "examples/matmul"), "4096,4096,4096"), ("fps", "32,1024,512")
LOOP_SECONDS = 5


def sweep(problem: str, shape: str, *flags: str) -> tuple[Standing, float]:
    """The sweep is a process of its own, with nothing stored."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "explorer", "sweep", problem, "--shape", shape, "--results", folder, *flags]
        began = time.perf_counter()
        subprocess.run([*command, "--no-report"], cwd=ROOT, env=os.environ | {"EXPLORER_DATA": folder}, check=True)
        return read_standings(Path(folder))[0], time.perf_counter() - began


def graph_loop(problem: str, shape: str, variant: str, params: str) -> None:
    """Prints the µs and mJ of a call. It shares no code with a sweep's timing."""
    import json

    import pynvml
    import torch

    import explorer
    from explorer.measure.worker.makers import InputRecipe

    kernel = explorer.kernel(problem).using(explorer.Config(variant, json.loads(params)))
    case = kernel.problem.case(shape)
    first = InputRecipe(kernel.problem.inputs).make(kernel.problem, case, "cuda", 0)
    copies = math.ceil(4 * torch.cuda.get_device_properties(0).L2_cache_size / kernel.problem.traffic(case))
    inputs = [first, *({name: each.clone() for name, each in first.items()} for _ in range(copies - 1))]
    kernel(*first.values())
    calls, graph = copies * (50 if copies > 4 else 4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [kernel(*inputs[number % copies].values()) for number in range(calls)]
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")

    def replay(count: int) -> tuple[float, int]:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        before_mj = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)
        for _ in range(count):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end), pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) - before_mj

    count = math.ceil(1e3 * 20 / replay(20)[0])
    replay(count)
    time_ms, energy_mj = replay(LOOP_SECONDS * count)
    total = LOOP_SECONDS * count * len(results)
    print(1e3 * time_ms / total, energy_mj / total)


def agrees_with_a_loop(problem: str, shape: str, standing: Standing) -> bool:
    winner = standing.winner
    command = [sys.executable, "-m", "benchmarks.sustained", "--loop", problem, shape, winner.variant, winner.params]
    time_us, energy_mj = map(float, subprocess.check_output(command, cwd=ROOT).split())
    time_gap, energy_gap = standing.time_us / time_us - 1, (winner.energy_mj or 0) / energy_mj - 1
    print(f"LOOP {winner.case}: {time_us:.2f} µs ({time_gap:+.1%} swept), {energy_mj:.4g} mJ ({energy_gap:+.1%} swept)")
    return abs(time_gap) <= 0.03 and abs(energy_gap) <= 0.05


def loops() -> bool:
    cases = [(SMALL, []), (LARGE, []), (MATMUL, ["--trials", "8"])]
    return all([agrees_with_a_loop(*case, sweep(*case, "--load", "sustained", *flags)[0]) for case, flags in cases])  # noqa: C419


def repeats() -> bool:
    runs = [sweep(*LARGE, "--objective", "energy", "--seed", str(seed)) for seed in range(3)]
    energies, seconds = [standing.cost for standing, _ in runs], [each for _, each in runs]
    print(f"REPEATS {energies} mJ, {max(energies) / min(energies) - 1:.1%} apart, in {max(seconds):.1f} s at most")
    return max(energies) <= 1.03 * min(energies) and max(seconds) <= 45


def families() -> bool:
    """The other two parts have the reduction's sweeps under load, and the histogram's for time."""
    energy = ["--objective", "energy"]
    for case, flags in [
        (LARGE, []),
        (SMALL, []),
        (SMALL, energy),
        (FPS, []),
        (FPS, ["--load", "sustained"]),
        (FPS, energy),
    ]:
        print(f"in {sweep(*case, *flags)[1]:.1f} s")
    return True


if __name__ == "__main__":
    if sys.argv[1:2] == ["--loop"]:
        graph_loop(*sys.argv[2:])
    else:
        parts = [part for part in (loops, repeats, families) if part.__name__ in (sys.argv[1:] or [part.__name__])]
        sys.exit(not all([part() for part in parts]))  # noqa: C419
