import pytest


@pytest.fixture
def device(call_device):
    return call_device
