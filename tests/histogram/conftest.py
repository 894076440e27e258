import pytest

from explorer.runtime.kernel import emulate


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Where the kernels run: the emulator or the GPU."""
    if request.param == "cuda":
        yield "cuda"
    else:
        with emulate():
            yield "cpu"
