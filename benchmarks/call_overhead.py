"""Host time of a repeated `explorer.kernel` call, against simple torch ops. Run: python -m benchmarks.call_overhead"""

import sys
from pathlib import Path

import torch

import explorer
from benchmarks.timing import host_times

TARGET = 1.5


def main() -> int:
    softmax = explorer.kernel(Path(__file__).parent.parent / "examples/my_softmax")
    x = torch.randn(8, 256, device="cuda")
    torch.testing.assert_close(softmax(x), x.softmax(-1))
    times = host_times(
        {
            "explorer.kernel": lambda: softmax(x),
            "torch.softmax": lambda: torch.softmax(x, dim=-1),
            "torch.amin": lambda: torch.amin(x, dim=1),
            "torch.relu": lambda: torch.relu(x),
        }
    )
    for name, time_us in times.items():
        print(f"{name:16} {time_us:5.2f} µs   ours is {times['explorer.kernel'] / time_us:.2f} x")
    return times["explorer.kernel"] > TARGET * times["torch.softmax"]


if __name__ == "__main__":
    sys.exit(main())
