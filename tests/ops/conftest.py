import pytest

from explorer.ops.reduce import recipes
from explorer.runtime.choice import forget_choices
from explorer.runtime.kernel import emulate


@pytest.fixture
def as_if_large(monkeypatch):
    """Small tensors take the routes of large ones, and not torch's single launch."""
    monkeypatch.setattr(recipes, "BYTES_PER_EXTRA_STEP", 1)
    forget_choices()
    yield
    forget_choices()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, as_if_large):
    """Where the kernels run: the emulator or the GPU."""
    if request.param == "cuda":
        yield "cuda"
    else:
        with emulate():
            yield "cpu"
