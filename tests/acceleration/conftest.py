import pytest
import torch
from torch.autograd import DeviceType

from explorer.acceleration import gpu_times
from explorer.runtime.choice import forget_choices


@pytest.fixture
def device(call_device, monkeypatch):
    """The emulator has no kernels to profile, so each labelled call and each softmax stands for one of 1 ms."""

    def pretended(events):
        ops = (each for each in events if each.device_type() == DeviceType.CPU)
        heavy = (each for each in ops if each.name().startswith((gpu_times.LABEL, "aten::_softmax")))
        return [(each.correlation_id(), "kernel", 1000.0) for each in heavy]

    if call_device == "cpu":
        monkeypatch.setattr(gpu_times, "gpu_work", pretended)
    forget_choices()
    torch.manual_seed(0)
    return call_device
