"""`explorer.autotune` beside `triton.autotune` on Triton's own tutorials, each in a new process with empty caches.
Run: python -m benchmarks.triton_tutorials TRITON/python/tutorials [TRIAL...]

Triton would take minutes over the large space, so it gets four disjoint random samples of 56 configs. Their time is a
lower bound, and gives an estimate. The best of the space comes from an exhaustive sweep."""

import ast
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import triton
import triton.testing
from filelock import FileLock

import explorer

SPACE = {
    "BLOCK_SIZE_M": [128, 32, 64],
    "BLOCK_SIZE_N": [128, 64, 256],
    "BLOCK_SIZE_K": [64, 32, 128],
    "GROUP_SIZE_M": [8, 1, 4],
    "num_stages": [3, 2, 4, 5],
    "num_warps": [4, 8],
}
SAMPLE = 56
SAMPLES = ["matmul-56", "sample-2", "sample-3", "sample-4"]
MOST_OVER_BEST = 1.01


class Trial(NamedTuple):
    file: str
    kernel: str
    least_speedup: float = 0


TRIALS = {
    "matmul-56": Trial("03-matrix-multiplication.py", "matmul_kernel", 4),
    "matmul-large": Trial("03-matrix-multiplication.py", "matmul_kernel", 10),
    "matmul": Trial("03-matrix-multiplication.py", "matmul_kernel"),
    "attention": Trial("06-fused-attention.py", "_attn_fwd"),
    "softmax": Trial("02-fused-softmax.py", "softmax_kernel"),
}


def trial(name: str) -> Trial:
    return TRIALS["matmul-56" if name in SAMPLES else name]


def whole_space() -> list[triton.Config]:
    from explorer.autotuning.settings import triton_configs

    return [triton.Config(each.kwargs, each.num_warps, each.num_stages) for each in triton_configs(SPACE)]


def tutorial(path: Path, autotune: Callable[..., Any]) -> ModuleType:
    """The file up to its first test, with this in the place of `triton.autotune`."""
    tree, module = ast.parse(path.read_text()), ModuleType(path.stem)
    starts = [ast.unparse(each).startswith(("torch.manual_seed", "@pytest")) for each in tree.body]
    tree.body = tree.body[: starts.index(True)]
    with patch.object(triton, "autotune", autotune):
        exec(compile(tree, path, "exec"), vars(module))
    return module


def workload(name: str, module: ModuleType, size: int = 4096) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """A call of the tutorial's function, and torch's way to the same result."""
    torch.manual_seed(0)
    if name == "softmax":
        x = torch.randn(size, size, device="cuda")
        return lambda: module.softmax(x), lambda: x.softmax(1)
    if name == "attention":
        qkv = [torch.randn(4, 32, size, 64, device="cuda", dtype=torch.float16) / 2 for _ in range(3)]
        attend = torch.nn.functional.scaled_dot_product_attention
        return lambda: module.attention(*qkv, True, 0.5, False), lambda: attend(*qkv, is_causal=True, scale=0.5)
    a, b = (torch.randn(size, size, device="cuda", dtype=torch.float16) / 8 for _ in range(2))
    return lambda: module.matmul(a, b), lambda: a @ b


def loaded(path: Path, name: str, autotune: Any, only: Any = None, **more: Any) -> ModuleType:
    """`only` has the places of the configs to keep."""

    def with_configs(configs: Any, **keywords: Any) -> Any:
        if name == "matmul-large":
            configs = whole_space()
        elif name in SAMPLES:
            configs = random.Random(0).sample(whole_space(), SAMPLE * len(SAMPLES))[SAMPLES.index(name) * SAMPLE :][
                :SAMPLE
            ]
        return autotune(configs if only is None else [configs[each] for each in only], **keywords, **more)

    module = tutorial(path, with_configs)
    if (
        name == "softmax" and autotune is explorer.autotune
    ):  # Triton's cannot be added, so the file is the rival as it is.
        space = {"num_warps": [8, 2, 4, 16], "num_stages": [4, 1, 2, 3]}
        module.softmax_kernel = autotune(space, key=["n_cols"])(module.softmax_kernel)
    return module


class Turns:
    """Triton's tuners run side by side, on a core each. They take turns to time, and the waits do not count."""

    def __init__(self, lock: Path) -> None:
        self.lock, self.waited_s, self.ends = FileLock(lock), 0.0, list[float]()

    def now(self) -> float:
        return time.perf_counter() - self.waited_s

    def do_bench(self, call: Callable[[], None], **keywords: Any) -> Any:
        try:
            call()  # This compiles, as the first call in Triton's timer otherwise would.
            torch.cuda.synchronize()
            began = time.perf_counter()
            with self.lock.acquire(poll_interval=0.005):
                self.waited_s += time.perf_counter() - began
                return triton.testing.do_bench(call, **keywords)
        finally:
            self.ends.append(self.now())


def first_call(path: Path, name: str, tuner: str, lock: Path) -> None:
    """This is the child. It starts early, and measures when a line on its input gives it Triton's result."""
    torch.zeros(1, device="cuda")
    print(flush=True)
    theirs, turns = json.loads(input()), Turns(lock)
    autotune = explorer.autotune if tuner == "explorer" else partial(triton.autotune, do_bench=turns.do_bench)
    module = loaded(path, name, autotune)
    call, expected = workload(name, module)
    kernel = getattr(module, trial(name).kernel)
    torch.cuda.synchronize()
    began = turns.now()
    result = call()
    torch.cuda.synchronize()
    found: dict[str, Any] = {"seconds": turns.now() - began}
    print(f"{name}: {tuner}'s first call took {found['seconds']:.1f} s", file=sys.stderr, flush=True)
    with turns.lock:
        torch.testing.assert_close(result, expected(), rtol=1e-2, atol=1e-7 if name == "softmax" else 1e-2)
    if hasattr(kernel, "best_config"):
        found |= {"winner": kernel.configs.index(kernel.best_config), "config": str(kernel.best_config)}
    if ends := turns.ends:  # The first config also pays for Triton's start.
        found |= {"later_seconds": ends[-1] - ends[0], "later_configs": len(ends) - 1}
    if tuner == "explorer":
        found |= compared(path, name, call, found["winner"], theirs.get("winner"))
    print(json.dumps(found), flush=True)


def compared(path: Path, name: str, ours: Callable[[], Any], winner: int, rival: int | None) -> dict[str, Any]:
    from benchmarks.timing import host_times, race

    if name == "matmul-large":
        module = loaded(path, name, explorer.autotune, exhaustive=True)
        workload(name, module)[0]()
        rival = module.matmul_kernel.configs.index(module.matmul_kernel.best_config)
    if name != "softmax":  # Both run the same way, so only their configs differ.
        ours = workload(name, loaded(path, name, triton.autotune, [winner]))[0]
    theirs = workload(name, loaded(path, name, triton.autotune, [rival]))[0]
    found: dict[str, Any] = {"us": race({"ours": ours, "rival": theirs}, rounds=96), "same": winner == rival}
    if name == "matmul":  # At this size the GPU keeps up with the host.
        tuners = {"explorer": explorer.autotune, "triton": triton.autotune}
        calls = {each: workload(name, loaded(path, name, tuners[each], [0, 1]), 128)[0] for each in tuners}
        found["host_us"] = host_times(calls)
    return found


def start(path: Path, name: str, tuner: str, folder: Path) -> subprocess.Popen[str]:
    variables = "TRITON_CACHE_DIR", "EXPLORER_CACHE", "EXPLORER_DATA", "EXPLORER_RESULTS"
    environment = os.environ | {each: str(folder / name / tuner / each) for each in variables}
    command = [sys.executable, "-m", __spec__.name, "--child", str(path), name, tuner, str(folder / "gpu.lock")]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def release(child: subprocess.Popen[str], given: dict[str, Any]) -> None:
    print(json.dumps(given), file=child.stdin, flush=True)


def result_of(child: subprocess.Popen[str]) -> dict[str, Any]:
    return json.loads(child.stdout.readline() or sys.exit("a measurement failed"))


def report(name: str, ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """It is True if a target was missed."""
    speedup, ratio = theirs["seconds"] / ours["seconds"], ours["us"]["ours"] / ours["us"]["rival"]
    print(name)
    print(f"  first call  {ours['seconds']:.1f} s, Triton's {theirs['seconds']:.1f} s: {speedup:.1f}x sooner")
    print(f"  winner      {ours['us']['ours']:.1f} µs, {ratio:.3f} of the rival's{', the same' * ours['same']}")
    print(f"    ours      {ours['config']}\n    Triton's  {theirs.get('config', 'none')}")
    if name == "matmul-large":
        whole_s = theirs["seconds"] / theirs["configs"] * len(whole_space())
        print(
            f"    Triton ran {theirs['configs']} of {len(whole_space())} configs. All would take about {whole_s:.0f} s."
        )
    if host := ours.get("host_us", {}):
        print(f"  host time   {host['explorer']:.1f} µs, Triton's {host['triton']:.1f} µs")
    sys.stdout.flush()
    is_slower = ratio > MOST_OVER_BEST and not ours["same"]
    return speedup < TRIALS[name].least_speedup or is_slower or host.get("explorer", 0) > host.get("triton", 0)


def main(tutorials: Path, names: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:

        def started(tuner: str, some: list[str]) -> dict[str, subprocess.Popen[str]]:
            return {name: start(tutorials.resolve() / trial(name).file, name, tuner, Path(folder)) for name in some}

        own = [each for each in names if each != "matmul-large"] + SAMPLES * ("matmul-large" in names)
        tritons, ours = started("triton", list(dict.fromkeys(own))), started("explorer", names)
        for child in (*tritons.values(), *ours.values()):
            child.stdout.readline()
        for child in tritons.values():
            release(child, {})
        theirs = {name: result_of(child) for name, child in tritons.items()}
        samples, missed = [theirs[each] for each in SAMPLES if each in theirs], False
        theirs["matmul-large"] = {
            what: sum(each[f"later_{what}"] for each in samples) for what in ("seconds", "configs")
        }
        for name, child in ours.items():
            release(child, theirs[name])
            missed |= report(name, result_of(child), theirs[name])
            child.wait()
    return missed


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        first_call(Path(sys.argv[2]), sys.argv[3], sys.argv[4], Path(sys.argv[5]))
    else:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or list(TRIALS)))
