"""Shares out the GPU's time in a profile: to the labelled calls, and the rest to torch's ops or to kernels."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from torch.autograd import DeviceType

LABEL = "explorer::case "


def gpu_times_us(events: list[Any]) -> Counter[str]:
    """The keys are labels and the names of ops. A kernel that no op launched, as in a CUDA graph, has its own name."""
    # The driver's calls have ids of another series, and no `::` in their names.
    ops = {
        each.correlation_id(): each for each in events if each.device_type() == DeviceType.CPU and "::" in each.name()
    }
    labelled = defaultdict(list)
    for op in ops.values():
        if op.name().startswith(LABEL):
            labelled[op.start_thread_id()].append((op.start_ns(), op.end_ns(), op.name()))
    for ranges in labelled.values():
        ranges.sort()
    times_us: Any = Counter()
    for op_id, kernel_name, time_us in gpu_work(events):
        name = kernel_name
        if op := ops.get(op_id):
            ranges, start = labelled[op.start_thread_id()], op.start_ns()
            before = bisect_right(ranges, start, key=lambda each: each[0])
            is_inside = before and start <= ranges[before - 1][1]
            name = ranges[before - 1][2] if is_inside else op.name()
        times_us[name] += time_us
    return times_us


def gpu_work(events: Iterable[Any]) -> Iterator[tuple[int, str, float]]:
    """Each kernel or copy, with the id of the innermost op around its launch."""
    for each in events:
        if each.device_type() == DeviceType.CUDA and not each.is_user_annotation():
            name = re.split(r"[<(]", each.name().removeprefix("void ").replace("(anonymous namespace)::", ""))[0]
            yield each.linked_correlation_id(), name.strip(), each.duration_ns() / 1e3
