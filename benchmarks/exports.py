"""Exports min_dim1, fps and histogram in each form that runs, checks every file in a process that cannot import
explorer, and times it against the sweep's figure for its config.

Target: right on tuned and nearby shapes, and within 5% (or 0.5 µs) of that figure.

    python benchmarks/exports.py
"""

import importlib.util
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "export"))

from loading import load_header, load_python  # noqa: E402

SHAPES = {
    "min_dim1": [(128, 4096, 4095)],
    "fps": [(4, 1024, 128), (4, 16384, 1024)],
    "histogram": [(2_621_440,), (1 << 26,)],
}
FORMATS = {"header": "cuh", "kernelbench": "py", "gpumode": "py"}
TRIALS = 48
NEARBY_SHAPES = 8


def tensors(problem: str, shape: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """The input, and room for the output."""
    with torch.device("cuda"):
        if problem == "min_dim1":
            return torch.randn(shape), torch.empty(shape[0], shape[2])
        if problem == "fps":
            return torch.randn(*shape[:2], 3), torch.empty(shape[0], shape[2], dtype=torch.int64)
        return torch.randint(256, shape, dtype=torch.uint8), torch.empty(256, dtype=torch.int64)


def reference(problem: str, x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    if problem != "fps":
        return x.amin(1) if problem == "min_dim1" else x.bincount(minlength=256)
    nearest, picks = torch.full_like(x[..., 0], torch.inf), [torch.zeros_like(out[:, :1])]
    while len(picks) < out.shape[1]:
        distances = (x - x.take_along_dim(picks[-1][..., None], 1)).square().sum(-1)
        nearest = nearest.minimum(distances).scatter_(1, picks[-1], -1)
        picks.append(nearest.argmax(1, keepdim=True))
    return torch.cat(picks, 1)


def load(problem: str, format_name: str, path: Path):
    """A function of a shape and its tensors, which gives a call that returns the result."""
    if format_name == "gpumode":
        kernel = load_python(path)["custom_kernel"]
        return lambda shape, x, out: partial(kernel, (x, out))
    if format_name == "kernelbench":
        model = load_python(path)["ModelNew"]
        return lambda shape, x, out: partial(model(*shape[2:]) if problem == "fps" else model(), x)
    run = load_header(path, "-arch=native")

    def call(shape, x, out):
        status = run(x, None, None, out, *shape, 3) if problem == "fps" else run(x, out, *shape)
        assert status == 0, f"{path.name} returns {status} for {shape}"
        return out

    return lambda *arguments: partial(call, *arguments)


def check_alone(problem: str, format_name: str, path: str) -> None:
    assert importlib.util.find_spec("explorer") is None, "explorer is installed here"
    began, rng = time.perf_counter(), random.Random(format_name)
    prepare = load(problem, format_name, Path(path))
    built_s = time.perf_counter() - began
    around = SHAPES[problem] * (NEARBY_SHAPES // len(SHAPES[problem]))
    shapes = SHAPES[problem] + [tuple(round(size * rng.uniform(0.8, 1.2)) for size in shape) for shape in around]
    for shape in shapes:
        x, out = tensors(problem, shape)
        assert torch.equal(prepare(shape, x, out)(), reference(problem, x, out)), f"{path} is wrong at {shape}"
        del x
        torch.cuda.empty_cache()
    print(f"{problem} {format_name}: built in {built_s:.1f} s, right on {len(shapes)} shapes", flush=True)


def export_and_check(problem: str, format_name: str, path: Path) -> None:
    export = [sys.executable, "-m", "explorer", "export", problem, "--format", format_name, "-o", path]
    subprocess.run(export, check=True, cwd=ROOT)
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    without = os.pathsep.join(each for each in folders if each and not Path(each, "explorer").exists())
    command = [sys.executable, __file__, problem, format_name, path]
    subprocess.run(command, check=True, cwd=path.parent, env=os.environ | {"PYTHONPATH": without})


def compare_times(name: str, files: dict[str, Path], results: Path) -> None:
    """On the sweep's inputs. Explorer's own launch of each config is in the race too, and shows the timer's spread."""
    from timing import race

    import explorer
    from explorer.catalog import find_problem
    from explorer.devices.worker.makers import TIMED, recipes
    from explorer.results.store import read_rows

    problem, configs = find_problem(name), {str(row.config): row.config for row in read_rows(results)}
    loaded = {format_name: load(name, format_name, path) for format_name, path in files.items()}
    figures = {key: re.findall(r": ([\d.]+) us with (.*)", path.read_text()) for key, path in files.items()}
    for index, shape in enumerate(SHAPES[name]):
        case, out = problem.case(shape), tensors(name, shape)[1]
        x = next(iter(recipes(problem, case)[TIMED].make(problem, case, "cuda", 0).values()))
        calls = {format_name: prepare(shape, x, out) for format_name, prepare in loaded.items()}
        for config in {each[index][1] for each in figures.values()}:
            calls[config] = partial(explorer.kernel(name).using(configs[config]), x, **{problem.results[0]: out})
        expected = reference(name, x, out)
        for key, call in calls.items():
            out.zero_()
            assert torch.equal(call(), expected), f"{key} is wrong at {shape}"
        times = race(calls, rounds=31)
        for format_name in files:
            swept, config = float(figures[format_name][index][0]), figures[format_name][index][1]
            verdict = "ok" if abs(times[format_name] - swept) <= max(0.05 * swept, 0.5) else "OFF"
            others = f"swept {swept:.2f} ({verdict}), explorer now {times[config]:.2f}"
            print(f"{name} {shape} {format_name}: {times[format_name]:.2f} µs, {others}, {config}", flush=True)


def main(folder: Path) -> None:
    sys.path.insert(0, str(ROOT))
    import explorer

    os.environ.update(EXPLORER_RESULTS=str(folder / "results"), EXPLORER_DATA=str(folder / "data"))
    os.environ.update(TORCH_EXTENSIONS_DIR=str(folder / "builds"))
    for problem, shapes in SHAPES.items():
        explorer.sweep(problem, shapes, trials=TRIALS, report=False, quiet=True)
    files = {(p, name): folder / f"{p}_{name}.{suffix}" for p in SHAPES for name, suffix in FORMATS.items()}
    with ThreadPoolExecutor(len(files)) as threads:
        list(threads.map(export_and_check, *zip(*files, strict=True), files.values()))
    for problem in SHAPES:
        compare_times(problem, {name: files[problem, name] for name in FORMATS}, folder / "results")


if __name__ == "__main__":
    if sys.argv[1:]:
        check_alone(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(temporary))
