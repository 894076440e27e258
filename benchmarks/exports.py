"""Exports min_dim1, fps and histogram in each form that runs, and checks every file in a process that cannot import
explorer. Then times it on the tuned shapes, and on shapes far from them beside `ops` and the fastest peer.

Target: right on every shape, and on a tuned one within 5% (or 0.5 µs) of the sweep's figure. Exits 1 on a miss.

    python -m benchmarks.exports
"""

import importlib.util
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from subprocess import PIPE
from threading import Event
from typing import Any, NamedTuple

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "export"))

from loading import load_header, load_python  # noqa: E402

Shape = tuple[int, ...]
Call = Callable[[], Any]

FORMATS = {"header": "cuh", "kernelbench": "py", "gpumode": "py"}
# (problem, dtype) -> the shapes that are swept, and the formats. Those that take longest to build come first.
TUNED = {
    ("fps", "float32"): ([(4, 1024, 128), (4, 16384, 1024)], [*FORMATS]),
    ("fps", "float16"): ([(4, 4096, 1024)], ["header"]),
    ("min_dim1", "bfloat16"): ([(16, 256, 256)], ["kernelbench"]),
    ("min_dim1", "float32"): ([(128, 4096, 4095)], [*FORMATS]),
    ("histogram", "uint8"): ([(2_621_440,), (1 << 26,)], [*FORMATS]),
}
TRIALS = 8  # any config shows whether an export keeps its speed
# The first of each is tiny, and shows the host's time.
FAR = {
    "min_dim1": [
        *[(2, 5, 7), (7, 300, 500), (9, 150_001, 1), (5000, 30_000, 1), (3_000_000, 24, 1), (9_000_001, 3, 1)],
        *[(1, 200_000_003, 1), (50, 500_000, 6), (200_000, 40, 11), (3, 5, 9_000_000), (1, 90_000, 1000)],
        *[(700, 600, 96), (40, 7000, 8200)],
    ],
    "fps": [(1, 37, 8), (2, 500, 64), (3000, 200, 32), (300, 1500, 200), (20, 30_000, 300), (1, 400_000, 100)],
    "histogram": [(17,), (100_003,), (20_000_000,), (3_000_000_001,)],
}
NEARBY_SHAPES = 8


class Export(NamedTuple):
    problem: str
    dtype: str
    format_name: str
    folder: str

    @property
    def path(self) -> Path:
        return Path(self.folder, f"{self.problem}_{self.dtype}_{self.format_name}.{FORMATS[self.format_name]}")


def tensors(problem: str, dtype: str, shape: Shape) -> tuple[torch.Tensor, torch.Tensor]:
    """The input, and room for the output."""
    torch.manual_seed(0)
    kind = getattr(torch, dtype)
    with torch.device("cuda"):
        if problem == "min_dim1":
            return torch.randn(shape, dtype=kind), torch.empty(shape[0], shape[2], dtype=kind)
        if problem == "fps":
            return torch.randn(*shape[:2], 3, dtype=kind), torch.empty(shape[0], shape[2], dtype=torch.int64)
        return torch.randint(256, shape, dtype=kind), torch.empty(256, dtype=torch.int64)


def reference(problem: str, x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    if problem != "fps":
        return x.amin(1) if problem == "min_dim1" else x.bincount(minlength=256)
    x = x.float()
    nearest, picks = torch.full_like(x[..., 0], torch.inf), [torch.zeros_like(out[:, :1])]
    while len(picks) < out.shape[1]:
        distances = (x - x.take_along_dim(picks[-1][..., None], 1)).square().sum(-1)
        nearest = nearest.minimum(distances).scatter_(1, picks[-1], -1)
        picks.append(nearest.argmax(1, keepdim=True))
    return torch.cat(picks, 1)


@cache
def load(export: Export) -> Callable[[Shape, torch.Tensor, torch.Tensor], Call]:
    """A function of a shape and its tensors, which gives a call."""
    is_fps = export.problem == "fps"
    if export.format_name == "gpumode":
        kernel = load_python(export.path)["custom_kernel"]
        return lambda shape, x, out: partial(kernel, (x, out))
    if export.format_name == "kernelbench":
        model = load_python(export.path)["ModelNew"]
        return lambda shape, x, out: partial(model(*shape[2:]) if is_fps else model(), x)
    bind = load_header(export.path, "-O2", "-arch=native")
    return lambda shape, x, out: bind(x, None, None, out, *shape, 3) if is_fps else bind(x, out, *shape)


def is_right(call: Call, out: torch.Tensor, expected: torch.Tensor) -> bool:
    out.fill_(-1)
    returned = call()  # a header's status, or the result
    return torch.equal(returned, expected) if torch.is_tensor(returned) else not returned and torch.equal(out, expected)


def check_alone(export: Export) -> None:
    """It waits for a line before it builds, and for another before it uses the GPU."""
    assert importlib.util.find_spec("explorer") is None, "explorer is installed here"
    input()
    began, rng, tuned = time.perf_counter(), random.Random(export.format_name), TUNED[export[:2]][0]
    prepare = load(export)
    print(f"built in {time.perf_counter() - began:.1f} s", end="")
    input()
    around = tuned * (NEARBY_SHAPES // len(tuned))
    for shape in tuned + [tuple(round(size * rng.uniform(0.8, 1.2)) for size in shape) for shape in around]:
        x, out = tensors(*export[:2], shape)
        assert is_right(prepare(shape, x, out), out, reference(export.problem, x, out)), f"{export} fails at {shape}"
        del x
        torch.cuda.empty_cache()


def export_and_check(export: Export, swept: Event, gpu_is_free: Event) -> None:
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    without = os.pathsep.join(each for each in folders if each and not Path(each, "explorer").exists())
    command, alone = ["nice", sys.executable, __file__, *export], os.environ | {"PYTHONPATH": without}
    with subprocess.Popen(command, cwd=export.folder, env=alone, stdin=PIPE, stdout=PIPE, text=True) as checker:
        swept.wait()
        began = time.perf_counter()
        words = [export.problem, "--dtype", export.dtype, "--format", export.format_name, "-o", str(export.path)]
        sharing_cores = os.environ | {"EXPLORER_COMPILERS": "4"}
        subprocess.run([sys.executable, "-m", "explorer", "export", *words], check=True, cwd=ROOT, env=sharing_cores)
        written = f"written in {time.perf_counter() - began:.1f} s, {export.path.stat().st_size // 1000} kB"
        print(file=checker.stdin, flush=True)
        gpu_is_free.wait()
        built = checker.communicate("\n")[0]
    assert checker.returncode == 0, f"{export} fails its check"
    print(f"{' '.join(export[:3])}: {written}, {built}, right on tuned and nearby shapes", flush=True)


def through_ops(problem: str, shape: Shape, x: torch.Tensor) -> Call:
    from explorer import ops

    if problem == "min_dim1":
        return partial(ops.amin, x, 1)
    return partial(ops.fps, x, shape[2]) if problem == "fps" else partial(ops.histogram, x)


def time_tuned(name: str, dtype: str, folder: str) -> bool:
    """On the sweep's inputs. Explorer's own launch of each config is in the race too, and shows the timer's spread."""
    import explorer
    from benchmarks.timing import race
    from explorer.catalog import find_problem
    from explorer.measure.worker.makers import TIMED, recipes
    from explorer.results.store import read_rows

    problem, configs = find_problem(name), {str(row.config): row.config for row in read_rows(Path(folder, "results"))}
    exports = {each: Export(name, dtype, each, folder) for each in TUNED[name, dtype][1]}
    on_target = True
    for shape in TUNED[name, dtype][0]:
        out = tensors(name, dtype, shape)[1]
        case = problem.case(shape, dtype)
        line = re.compile(rf"{case}: ([\d.]+) us with (.*)")
        figures = {key: line.findall(each.path.read_text())[0] for key, each in exports.items()}
        x = next(iter(recipes(problem, case)[TIMED].make(problem, case, "cuda", 0).values()))
        calls = {key: load(each)(shape, x, out) for key, each in exports.items()}
        for config in {each[1] for each in figures.values()}:
            calls[config] = partial(explorer.kernel(name).using(configs[config]), x, **{problem.results[0]: out})
        expected = reference(name, x, out)
        assert all(is_right(call, out, expected) for call in calls.values()), f"{name} is wrong at {shape}"
        times = race(calls, rounds=32)
        for key in exports:
            swept, config = float(figures[key][0]), figures[key][1]
            is_near = abs(times[key] - swept) <= max(0.05 * swept, 0.5)
            on_target &= is_near
            others = f"swept {swept:.2f} ({'ok' if is_near else 'OFF'}), explorer now {times[config]:.2f}"
            print(f"{name} {dtype} {shape} {key}: {times[key]:.2f} µs, {others}, {config}", flush=True)
    return on_target


def time_far(name: str, dtype: str, folder: str) -> bool:
    from benchmarks.timing import host_times, race
    from explorer.catalog import find_problem

    def listed(times: dict[str, float]) -> str:
        return ", ".join(f"{key} {value:.1f}" for key, value in times.items())

    ratios: dict[str, list[float]] = {key: [] for key in TUNED[name, dtype][1]}
    for shape in FAR[name]:
        x, out = tensors(name, dtype, shape)
        calls = {"ops": through_ops(name, shape, x)}
        if name == "min_dim1":  # the peers of FPS are not installed: see benchmarks/fps.py
            calls["torch"] = partial(torch.amin, x, 1)
        elif name == "histogram" and len(x) < 1 << 31:  # CUB counts in 32 bits
            calls["CUB"] = partial(find_problem(name).rivals["CUB"], x)
        expected = calls["ops"]()
        exported = {key: load(Export(name, dtype, key, folder))(shape, x, out) for key in ratios}
        calls |= {key: call for key, call in exported.items() if is_right(call, out, expected)}
        times = race(calls, rounds=8)
        for key in ratios.keys() & calls:
            ratios[key].append(times[key] / times["ops"])
        failed = "".join(f", {key} FAILS" for key in ratios if key not in calls)
        print(f"{name} {dtype} {shape} µs: {listed(times)}{failed}", flush=True)
        if shape == FAR[name][0]:
            print(f"{name} {dtype} {shape} host µs: {listed(host_times(calls, rounds=5))}")
    for key, each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"{name} {dtype} {key}: {mean:.2f}x the time of ops in geometric mean, {max(each):.2f}x at worst")
    return all(len(each) == len(FAR[name]) for each in ratios.values())


def compile_far_calls() -> None:
    for problem, dtype in TUNED:
        for shape in FAR[problem]:
            through_ops(problem, shape, tensors(problem, dtype, shape)[0])()
            torch.cuda.empty_cache()


def main(folder: str) -> bool:
    """Files are written and built while the sweeps go on, and nothing else uses the GPU until those end."""
    import explorer
    from explorer.catalog import find_problem

    os.environ.update(EXPLORER_RESULTS=f"{folder}/results", EXPLORER_DATA=f"{folder}/data")
    os.environ.update(TORCH_EXTENSIONS_DIR=f"{folder}/builds")
    exports = [Export(*key, format_name, folder) for key, (_, formats) in TUNED.items() for format_name in formats]
    swept, gpu_is_free = {key: Event() for key in TUNED}, Event()
    with ThreadPoolExecutor(len(exports) + 1) as threads:
        checks = [threads.submit(export_and_check, each, swept[each[:2]], gpu_is_free) for each in exports]
        cub = find_problem("histogram").rivals["CUB"]  # its first call builds it
        checks.append(threads.submit(cub, tensors("histogram", "uint8", (1,))[0]))
        try:
            for (problem, dtype), (shapes, _) in TUNED.items():
                explorer.sweep(problem, shapes, dtypes=dtype, trials=TRIALS, report=False, quiet=True)
                swept[problem, dtype].set()
        finally:
            for event in (*swept.values(), gpu_is_free):
                event.set()
        compile_far_calls()
        for check in checks:
            check.result()
    verdicts = [step(*key, folder) for step in (time_tuned, time_far) for key in TUNED]
    return all(verdicts)


if __name__ == "__main__":
    if sys.argv[1:]:
        check_alone(Export(*sys.argv[1:]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            sys.exit(not main(temporary))
