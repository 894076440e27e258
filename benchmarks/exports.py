"""Exports min_dim1, fps and histogram in each form that runs, and checks every file in a process that cannot import
explorer. Then times it on the tuned shapes, and on shapes far from them beside `ops`.

Every file must be right on every shape, and on a tuned one within 5% (or 0.5 µs) of the sweep's figure. The header and
the KernelBench file of the README's case must also have at most 3,000 lines, be written in 10 s on two cores, and take
at most 1.3 times as long as `ops` on the far shapes, in geometric mean. Exits 1 on a miss.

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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import cycle, islice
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
# (problem, dtype) -> the shapes that are swept, and the formats.
# The README's case comes last, so that no sweep takes the cores on which its files are written.
TUNED = {
    ("min_dim1", "bfloat16"): ([(16, 256, 256)], ["kernelbench"]),
    ("fps", "float32"): ([(4, 1024, 128), (4, 16384, 1024)], [*FORMATS]),
    ("histogram", "uint8"): ([(2_621_440,), (1 << 26,)], [*FORMATS]),
    ("min_dim1", "float32"): ([(128, 4096, 4095)], [*FORMATS]),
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
NEARBY_SHAPES, RANDOM_SHAPES = 4, 200
# These are empty, or too long for 32-bit indices.
EDGE_SHAPES = [(0, 5, 5), (3, 5, 0), (1, 1, 1), (1, (1 << 30) + 7, 1), (1, (1 << 30) + 1, 2)]
MOST_LINES, MOST_WRITING_S, MOST_FAR_RATIO = 3000, 10, 1.3


class Export(NamedTuple):
    problem: str
    dtype: str
    format_name: str
    folder: str

    @property
    def path(self) -> Path:
        return Path(self.folder, f"{self.problem}_{self.dtype}_{self.format_name}.{FORMATS[self.format_name]}")

    @property
    def is_readmes(self) -> bool:
        return self[:2] == ("min_dim1", "float32") and self.format_name != "gpumode"

    def __str__(self) -> str:
        return " ".join(self[:3])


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
    shapes = tuned + [tuple(round(size * rng.uniform(0.8, 1.2)) for size in shape) for shape in around]
    if export.problem == "min_dim1":
        most_bits = (rng.sample(rng.choice([(4, 9, 13), (0, 8, 18), (2, 3, 21)]), 3) for _ in range(RANDOM_SHAPES))
        shapes += EDGE_SHAPES + [tuple(round(2 ** rng.uniform(0, bits)) for bits in each) for each in most_bits]
    for shape in shapes:
        x, out = tensors(*export[:2], shape)
        assert is_right(prepare(shape, x, out), out, reference(export.problem, x, out)), f"{export} fails at {shape}"
        if export.problem == "min_dim1":
            if x.numel() < 1 << 27:
                x = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(shape)  # It starts between two vectors.
            x[:, -1] = -9  # Random values would hide a dropped tail.
            assert is_right(prepare(shape, x, out), out, torch.full_like(out, -9)), f"{export} drops a tail at {shape}"
        is_large = x.numel() > 1 << 27
        del x
        if is_large:
            torch.cuda.empty_cache()  # The other checks share the GPU's memory.
    print(f", right on {len(shapes)} shapes", end="")


def write(export: Export, cores: list[int]) -> float:
    """The command's seconds on these cores."""
    allowed, began = os.sched_getaffinity(0), time.perf_counter()
    words = [export.problem, "--dtype", export.dtype, "--format", export.format_name, "-o", str(export.path)]
    os.sched_setaffinity(0, cores)  # This binds only the calling thread, and the processes that it starts.
    subprocess.run([sys.executable, "-m", "explorer", "export", *words], check=True, cwd=ROOT)
    os.sched_setaffinity(0, allowed)
    return time.perf_counter() - began


def export_and_check(export: Export, cores: list[int], swept: Event, gpu_is_free: Event) -> Iterator[str]:
    """This and the other steps yield the targets that are missed."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    without = os.pathsep.join(each for each in folders if each and not Path(each, "explorer").exists())
    command, alone = ["nice", sys.executable, __file__, *export], os.environ | {"PYTHONPATH": without}
    with subprocess.Popen(command, cwd=export.folder, env=alone, stdin=PIPE, stdout=PIPE, text=True) as checker:
        swept.wait()
        seconds, lines = write(export, cores), len(export.path.read_text().splitlines())
        print(file=checker.stdin, flush=True)
        gpu_is_free.wait()
        checked = checker.communicate("\n")[0]
    print(f"{export}: {lines} lines, written in {seconds:.1f} s, {checked}", flush=True)
    if checker.returncode:
        yield f"{export} fails its check"
    if export.is_readmes and (lines > MOST_LINES or seconds > MOST_WRITING_S):
        yield f"{export} has {lines} lines, and took {seconds:.1f} s to write"


def through_ops(problem: str, shape: Shape, x: torch.Tensor) -> Call:
    from explorer import ops

    if problem == "min_dim1":
        return partial(ops.amin, x, 1)
    return partial(ops.fps, x, shape[2]) if problem == "fps" else partial(ops.histogram, x)


def time_tuned(name: str, dtype: str, folder: str) -> Iterator[str]:
    """On the sweep's inputs. Explorer's own launch of each config is in the race too, and shows the timer's spread."""
    import explorer
    from benchmarks.timing import race
    from explorer.catalog import find_problem
    from explorer.measure.worker.makers import TIMED, recipes
    from explorer.results.store import read_rows

    problem, configs = find_problem(name), {str(row.config): row.config for row in read_rows(Path(folder, "results"))}
    exports = {each: Export(name, dtype, each, folder) for each in TUNED[name, dtype][1]}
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
            others = f"swept {swept:.2f}, explorer now {times[config]:.2f}"
            print(f"{name} {dtype} {shape} {key}: {times[key]:.2f} µs, {others}, {config}", flush=True)
            if abs(times[key] - swept) > max(0.05 * swept, 0.5):
                yield f"{exports[key]} takes {times[key]:.2f} µs at {shape}: {others}"


def time_far(name: str, dtype: str, folder: str) -> Iterator[str]:
    from benchmarks.timing import host_times, race

    def listed(times: dict[str, float]) -> str:
        return ", ".join(f"{key} {value:.1f}" for key, value in times.items())

    ratios: dict[str, list[float]] = {key: [] for key in TUNED[name, dtype][1]}
    for shape in FAR[name]:
        x, out = tensors(name, dtype, shape)
        calls = {"ops": through_ops(name, shape, x)}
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
        export = Export(name, dtype, key, folder)
        if len(each) < len(FAR[name]):
            yield f"{export} fails on a far shape"
        if export.is_readmes and mean > MOST_FAR_RATIO:
            yield f"{export} takes {mean:.2f}x the time of ops on the far shapes"


def compile_far_calls() -> None:
    for problem, dtype in TUNED:
        for shape in FAR[problem]:
            through_ops(problem, shape, tensors(problem, dtype, shape)[0])()
            torch.cuda.empty_cache()


def main(folder: str) -> list[str]:
    """Files are written and built while the sweeps go on, and nothing else uses the GPU until those end."""
    import explorer

    os.environ.update(EXPLORER_RESULTS=f"{folder}/results", EXPLORER_DATA=f"{folder}/data")
    os.environ.update(TORCH_EXTENSIONS_DIR=f"{folder}/builds")
    exports = [Export(*key, format_name, folder) for key, (_, formats) in TUNED.items() for format_name in formats]
    swept, gpu_is_free = {key: Event() for key in TUNED}, Event()
    cores = cycle(sorted(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(len(exports)) as threads:
        steps = (export_and_check(each, [*islice(cores, 2)], swept[each[:2]], gpu_is_free) for each in exports)
        checks = [threads.submit(list, step) for step in steps]
        try:
            for (problem, dtype), (shapes, _) in TUNED.items():
                explorer.sweep(problem, shapes, dtypes=dtype, trials=TRIALS, report=False, quiet=True)
                swept[problem, dtype].set()
        finally:
            for event in (*swept.values(), gpu_is_free):
                event.set()
        compile_far_calls()
        misses = [miss for check in checks for miss in check.result()]
    return misses + [miss for key in TUNED for step in (time_tuned, time_far) for miss in step(*key, folder)]


if __name__ == "__main__":
    if sys.argv[1:]:
        check_alone(Export(*sys.argv[1:]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            missed = main(temporary)
        print("\n".join(f"MISSED: {each}" for each in missed) or "Every target is met.")
        sys.exit(bool(missed))
