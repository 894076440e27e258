"""Whole models through `explorer trace`, `sweep` and `run`, beside eager torch. It needs a GPU and transformers.

    python -m benchmarks.models [gpt2 gpt2-training bert resnet]

Each model has transformers' default config and random bfloat16 weights, and starts from empty caches.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

LEAST_SPEEDUPS = {"gpt2": 1.45, "gpt2-training": 1.3, "bert": 1.2, "resnet": 0.99}
MOST_SECONDS_TO_TUNE, MOST_ERROR_RATIO, STEPS = 90, 1.25, 20


def step_of(name: str) -> tuple[object, Callable[[], list]]:
    """The model, and one step that returns its outputs or gradients."""
    import torch
    import transformers

    torch.manual_seed(0)
    if name == "resnet":
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig())
        given = torch.randn(64, 3, 224, 224, device="cuda").bfloat16()
    elif name == "bert":
        model = transformers.BertForMaskedLM(transformers.BertConfig())
        given = torch.randint(30_000, (32, 512), device="cuda")
    else:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        given = torch.randint(50_000, (8, 1024), device="cuda")
    model.to("cuda", torch.bfloat16).eval()  # Dropout would hide the difference between the kernels.

    def forward() -> list:
        with torch.no_grad():
            return [model(given.to(model.dtype) if given.is_floating_point() else given).logits]

    def training() -> list:
        return list(torch.autograd.grad(model(given, labels=given).loss, list(model.parameters())))

    return model, training if name.endswith("training") else forward


def measure(name: str) -> None:
    """Prints the time of a step, and how far its results are from float32's."""
    import torch

    model, step = step_of(name)
    for _ in range(3):
        found = step()
    if "--once" in sys.argv:
        return
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(STEPS):
        step()
    torch.cuda.synchronize()
    time_ms = (time.perf_counter() - began) * 1e3 / STEPS
    model.float()
    error = sum((ours - exact).square().sum().item() for ours, exact in zip(found, step(), strict=True)) ** 0.5
    print(json.dumps({"time_ms": time_ms, "error": error}))


def compare(name: str) -> bool:
    script, explorer = [__file__, "--measure", name], [sys.executable, "-m", "explorer"]
    with tempfile.TemporaryDirectory() as folder:
        paths = os.pathsep.join([str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"EXPLORER_DATA": folder, "EXPLORER_CACHE": f"{folder}/cache", "PYTHONPATH": paths}

        def run(*words: str) -> str:
            return subprocess.run(
                words, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True
            ).stdout

        began = time.perf_counter()
        run(*explorer, "trace", *script, "--once")
        print(run(*explorer, "sweep", "plan.toml").splitlines()[-1])
        seconds = time.perf_counter() - began
        eager, ours = json.loads(run(sys.executable, *script)), json.loads(run(*explorer, "run", *script))
    speedup, error = eager["time_ms"] / ours["time_ms"], ours["error"] / eager["error"]
    print(
        f"{name}: {eager['time_ms']:.2f} ms to {ours['time_ms']:.2f} ms, {speedup:.2f}x (target {LEAST_SPEEDUPS[name]})"
    )
    print(f"{name}: {error:.2f}x eager's error, tuned in {seconds:.0f} s (target {MOST_SECONDS_TO_TUNE})", flush=True)
    return speedup >= LEAST_SPEEDUPS[name] and error <= MOST_ERROR_RATIO and seconds <= MOST_SECONDS_TO_TUNE


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    else:
        sys.exit(False in [compare(name) for name in sys.argv[1:] or LEAST_SPEEDUPS])
