"""How long a sweep takes to recover from a crashing config, and whether a long one grows. Needs a GPU."""

import argparse
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pynvml

from explorer import Input, Launch, Output, Problem, ceil_div
from explorer.backends.cuda import driver
from explorer.measure.device import Device, DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.hardware import DeviceKind
from explorer.results.schema import Row
from explorer.sweeps.case_sweep import Run
from explorer.sweeps.progress import ProgressDisplay
from explorer.sweeps.request import Budget, Job
from explorer.sweeps.session import sweep_jobs

RECOVERY_TARGET_S = 1.5
GROWTH_TARGET_MB = 16
BINARIES = 20
CUDA = """
__global__ void twice(const float* x, float* y, int length, int crash) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (crash) y[1ll << 44] = build;
  if (i < length) y[i] = 2 * x[i];
}
"""


class MemoryWatch(ProgressDisplay):
    """Reads the megabytes of this process, of its children and of the GPU, every so many trials."""

    def __init__(self, every: int, device: str) -> None:
        super().__init__(quiet=True)
        self.every, self.readings = every, dict[int, tuple[float, ...]]()
        self.gpu = None
        if device != "cpu":
            pynvml.nvmlInit()
            self.gpu = pynvml.nvmlDeviceGetHandleByPciBusId(driver.bus_id(int(device.removeprefix("cuda:"))))

    def searching(self, job: Job, done: int, total: int | None, best_us: float | None) -> None:
        if (mark := done // self.every * self.every) and mark not in self.readings:
            own = psutil.Process()
            children = sum(child.memory_info().rss for child in own.children(recursive=True))
            on_gpu = pynvml.nvmlDeviceGetMemoryInfo(self.gpu).used if self.gpu else 0
            self.readings[mark] = tuple(nbytes / 1e6 for nbytes in (own.memory_info().rss, children, on_gpu))


def run(device: Device, binaries: int, numbers: int, crashing: bool, observer: ProgressDisplay) -> list[Row]:
    arguments = {"x": Input("length"), "y": Output("length")}
    problem = Problem("twice", axes=["length"], arguments=arguments, reference=lambda x: 2 * x)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "twice.cu").write_text(CUDA)

        @problem.variant(Path(folder, "twice.cu"), {"number": range(numbers), "build": range(binaries)})
        def simple(case, params):
            crash = int(crashing and params.number % 10 == 5)
            return Launch(
                "twice", grid=ceil_div(case.length, 256), block=256, args=[case.x, case.y, case.length, crash]
            )

        job = Job(problem, problem.case([65536]), Budget(exhaustive=True))
        (result,) = sweep_jobs([job], device, Run("run"), Path(folder, "results"), observer, fresh=True)
    return sorted(result.trials, key=lambda row: row.timestamp)


def recovery(device: Device, crashes: int) -> bool:
    """From the end of the trial before a crash to the end of the trial after it."""
    rows = run(device, 1, 10 * crashes, True, ProgressDisplay(quiet=True))
    gaps = [rows[i + 1].timestamp - rows[i - 1].timestamp for i, row in enumerate(rows) if row.status == "crashed"]
    print(f"{len(rows)} configs, {len(gaps)} crashes: median {statistics.median(gaps):.2f} s, worst {max(gaps):.2f} s")
    return len(gaps) == crashes and max(gaps) <= RECOVERY_TARGET_S


def growth(device: Device, name: str, trials: int) -> bool:
    watch = MemoryWatch(trials // 10, name)
    rows = run(device, BINARIES, trials // BINARIES, False, watch)
    print(
        f"{len(rows)} trials in {rows[-1].timestamp - rows[0].timestamp:.1f} s\ntrials  sweep MB  children MB  GPU MB"
    )
    for mark, reading in watch.readings.items():
        print("{:6}  {:8.1f}  {:11.1f}  {:6.1f}".format(mark, *reading))
    first, *_, last = watch.readings.values()
    return all(after - before <= GROWTH_TARGET_MB for before, after in zip(first, last, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--crashes", type=int, default=5)
    parser.add_argument("--trials", type=int, default=5000)
    given = parser.parse_args()
    with closing(open_device(DeviceSpec.parse(given.device, DeviceKind.GPU))) as device:
        met = [recovery(device, given.crashes)] if given.crashes else []
        met += [growth(device, given.device, given.trials)] if given.trials else []
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
