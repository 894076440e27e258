"""How long `tune-file` and `watch` take, from an empty cache.

Targets: a load_inline file with 64 versions of its kernel is tuned in 60 s, and the next such file in 25 s. After an
edit, `watch` gives its verdict in 6 s for such a file, and in 2 s for the tutorial's kernel. Exits 1 on a miss.

    python -m benchmarks.contest_speed
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXPLORER = [sys.executable, "-m", "explorer"]
FILE = '''
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <torch/extension.h>
#define BLOCK 256  // tune: 128, 256, 512, 1024
#define ITEMS 1    // tune: 1, 2, 4, 8

__global__ void __launch_bounds__(BLOCK) NAME_kernel(const float* __restrict__ x, float* __restrict__ y, long n) {
  const long first = (long)blockIdx.x * BLOCK * ITEMS + threadIdx.x;
#pragma unroll 1  // tune: 1, 2, 4, 8
  for (int item = 0; item < ITEMS; ++item)
    if (const long i = first + item * BLOCK; i < n) y[i] = NAMEf(x[i]);
}

torch::Tensor NAME_of(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous());
  auto y = torch::empty_like(x);
  const long n = x.numel(), blocks = (n + BLOCK * ITEMS - 1) / (BLOCK * ITEMS);
  NAME_kernel<<<blocks, BLOCK>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
  return y;
}
"""
extension = load_inline("NAME", "torch::Tensor NAME_of(torch::Tensor);", SOURCE, functions=["NAME_of"])

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.NAME(x)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.NAME_of(x)

length = 1 << 24
def get_inputs():
    return [torch.rand(length)]
'''


def tune(function: str) -> float:
    Path(f"{function}.py").write_text(FILE.replace("NAME", function))
    began = time.perf_counter()
    subprocess.run([*EXPLORER, "tune-file", f"{function}.py", "--exhaustive"], check=True)
    return time.perf_counter() - began


def watch(words: list[str], source: Path, expression: str) -> float:
    """The median time from a save to its verdict. Each edit adds a zero to an expression in the kernel."""
    seconds = []
    with subprocess.Popen([*EXPLORER, "watch", *words, "--json"], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            process.stdout.readline()
            for _ in range(3):
                source.write_text(source.read_text().replace(expression, f"{expression} + 0"))
                began = time.perf_counter()
                update = json.loads(process.stdout.readline())
                seconds.append(time.perf_counter() - began)
                print(f"{seconds[-1]:.2f} s: {update}", flush=True)
                assert update["time_us"], update["cause"]
        finally:
            process.terminate()
    return statistics.median(seconds)


def met(what: str, seconds: float, target: float) -> bool:
    print(f"{what}: {seconds:.1f} s (target {target} s)", flush=True)
    return seconds <= target


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(EXPLORER_CACHE=f"{folder}/cache", EXPLORER_DATA=f"{folder}/data")
        os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        shutil.copytree(ROOT / "examples" / "my_softmax", ".", dirs_exist_ok=True)
        tutorial = ["my_softmax", "--shape", "4096,4096"], Path("my_softmax.cu"), "(long long)blockIdx.x * packs"
        results = [
            met("64 versions on a fresh machine", tune("tanh"), 60),
            met("64 versions of the next file", tune("exp"), 25),
            met("watch, for that file", watch(["exp.py"], Path("exp.py"), "item * BLOCK"), 6),
            met("watch, for the tutorial's kernel", watch(*tutorial), 2),
        ]
    sys.exit(not all(results))
