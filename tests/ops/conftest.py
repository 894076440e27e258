import pytest

from explorer.ops.reduce import recipes
from explorer.runtime.choice import forget_choices


@pytest.fixture
def as_if_large(monkeypatch):
    """Small tensors take the routes of large ones, and not torch's single launch."""
    monkeypatch.setattr(recipes, "BYTES_PER_EXTRA_STEP", 1)
    forget_choices()
    yield
    forget_choices()


@pytest.fixture
def device(as_if_large, call_device):
    return call_device
