"""`explorer.autotune` beside `triton.autotune` on Triton's own tutorials, each in a new process with empty caches.
Run: python -m benchmarks.triton_tutorials TRITON/python/tutorials [TRIAL...]

Triton would take minutes over the large space. Its time there is estimated from its time for the 56 configs, which are
a random sample of that space. The best of the space comes from an exhaustive sweep."""

import ast
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import triton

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
        if name in ("matmul-56", "matmul-large"):
            configs = whole_space() if name == "matmul-large" else random.Random(0).sample(whole_space(), SAMPLE)
        return autotune(configs if only is None else [configs[each] for each in only], **keywords, **more)

    module = tutorial(path, with_configs)
    if (
        name == "softmax" and autotune is explorer.autotune
    ):  # Triton's cannot be added, so the file is the rival as it is.
        space = {"num_warps": [8, 2, 4, 16], "num_stages": [4, 1, 2, 3]}
        module.softmax_kernel = autotune(space, key=["n_cols"])(module.softmax_kernel)
    return module


def first_call(path: Path, name: str, tuner: str) -> None:
    """This is the child. It starts early, and measures when a line on its input gives it Triton's result."""
    kernel_name = TRIALS[name].kernel
    torch.zeros(1, device="cuda")
    print(flush=True)
    theirs = json.loads(input())
    module = loaded(path, name, explorer.autotune if tuner == "explorer" else triton.autotune)
    call, expected = workload(name, module)
    kernel, ends = getattr(module, kernel_name), []
    if tuner == "triton" and name != "softmax":
        timer = kernel.do_bench
        kernel.do_bench = lambda *args, **keywords: _noting(ends, timer, *args, **keywords)
    torch.cuda.synchronize()
    began = time.perf_counter()
    result = call()
    torch.cuda.synchronize()
    found: dict[str, Any] = {"seconds": time.perf_counter() - began, "configs": len(getattr(kernel, "configs", [0]))}
    torch.testing.assert_close(result, expected(), rtol=1e-2, atol=1e-7 if name == "softmax" else 1e-2)
    if hasattr(kernel, "best_config"):
        found |= {"winner": kernel.configs.index(kernel.best_config), "config": str(kernel.best_config)}
    if tuner == "triton" and ends:  # The first config also pays for Triton's start.
        found["seconds_per_config"] = (ends[-1] - ends[0]) / (len(ends) - 1)
    if tuner == "explorer":
        found |= compared(path, name, call, found["winner"], theirs.get("winner"))
    print(json.dumps(found), flush=True)


def _noting(ends: list[float], timer: Any, *args: Any, **keywords: Any) -> Any:
    try:
        return timer(*args, **keywords)
    finally:
        ends.append(time.perf_counter())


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
    if name == "matmul":
        tuners = {"explorer": explorer.autotune, "triton": triton.autotune}
        calls = {each: workload(name, loaded(path, name, tuners[each], [0, 1]), 128)[0] for each in tuners}
        found["host_us"] = host_times(calls)
    return found


def start(path: Path, name: str, tuner: str, folder: Path) -> subprocess.Popen[str]:
    folder.mkdir()
    empty = {each: str(folder / each) for each in ("TRITON_CACHE_DIR", "EXPLORER_CACHE", "EXPLORER_DATA")}
    environment = os.environ | empty | {"EXPLORER_RESULTS": str(folder / "results")}
    command = [sys.executable, "-m", __spec__.name, "--child", str(path), name, tuner]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def finish(child: subprocess.Popen[str], given: dict[str, Any]) -> dict[str, Any]:
    output = child.communicate(json.dumps(given) + "\n")[0]
    if child.returncode:
        sys.exit("a measurement failed")
    return json.loads(output.splitlines()[-1])


def main(tutorials: Path, names: list[str]) -> int:
    missed, triton_56 = False, dict[str, Any]()
    names = [each for each in TRIALS if each in names or (each == "matmul-56" and "matmul-large" in names)]
    with tempfile.TemporaryDirectory() as folder:
        runs = [(name, tuner) for name in names for tuner in ("triton", "explorer")]
        children = {
            run: start(tutorials.resolve() / TRIALS[run[0]].file, *run, Path(folder, "-".join(run)))
            for run in runs
            if run != ("matmul-large", "triton")
        }
        for child in children.values():
            child.stdout.readline()
        for name in names:
            if name == "matmul-large":
                theirs = {"seconds": triton_56["seconds_per_config"] * len(whole_space()), "config": "not run"}
            else:
                theirs = finish(children[name, "triton"], {})
                triton_56 = triton_56 or theirs
            ours = finish(children[name, "explorer"], theirs)
            speedup, ratio = theirs["seconds"] / ours["seconds"], ours["us"]["ours"] / ours["us"]["rival"]
            print(f"{name}, {ours['configs']} configs")
            print(f"  first call  {ours['seconds']:.1f} s, Triton's {theirs['seconds']:.1f} s: {speedup:.1f}x sooner")
            print(f"  winner      {ours['us']['ours']:.1f} µs, {ratio:.3f} of the rival's{', the same' * ours['same']}")
            print(f"    ours      {ours['config']}\n    Triton's  {theirs.get('config', 'as written')}", flush=True)
            missed |= speedup < TRIALS[name].least_speedup or (ratio > MOST_OVER_BEST and not ours["same"])
            if host := ours.get("host_us"):
                print(f"  host time   {host['explorer']:.1f} µs, Triton's {host['triton']:.1f} µs", flush=True)
                missed |= host["explorer"] > host["triton"]
    return missed


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        first_call(Path(sys.argv[2]), *sys.argv[3:])
    else:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or list(TRIALS)))
