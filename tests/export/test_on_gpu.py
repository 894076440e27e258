import random

import pytest
import torch
from export.fakes import export, swept, write_halves
from export.loading import load_header, load_python
from export.test_files import CLUSTER, REGISTERS, swept_awkward_problem

from explorer import ops

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def private_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))


def exported(name, format_name):
    export(name, "--format", format_name, "-o", "exported.py")
    return load_python("exported.py")


def test_a_reduction_is_right_on_any_shape_stream_and_graph():
    swept("argmax_dim1", (64, 1024, 1023))
    model_class = exported("argmax_dim1", "kernelbench")["ModelNew"]
    model, rng = model_class(1), random.Random(0)
    shapes = [(64, 1024, 1023), (0, 5, 5), (1, 1, 1), (2, 300_000, 1), (80, 2, 1), (1, 3, 70_000)]
    for shape in shapes + [[int(2 ** rng.uniform(0, bits)) for bits in rng.sample([4, 9, 13], 3)] for _ in range(300)]:
        x = torch.randn(*shape, device="cuda")
        assert torch.equal(model(x), x.argmax(1)), shape
    x = torch.randn(3, 50_000, 9, device="cuda")
    for view in (x.transpose(0, 2), x.view(-1)[1:901].view(3, 100, 3)):
        assert torch.equal(model(view), view.argmax(1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = model(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(result, x.argmax(1))
    for refused in (x.half(), x[0], x[:, :0], x.cpu()):
        with pytest.raises(ValueError):
            model(refused)
    with pytest.raises(ValueError, match="dim=1"):
        model_class(2)


def test_a_users_problem_with_awkward_names_and_two_dtypes():
    swept_awkward_problem()
    kernel = exported("my-add", "gpumode")["custom_kernel"]
    for dtype in (torch.float16, torch.float32):
        for length in (0, 1000, 1_000_003):
            x, y, out = torch.randint(9, (3, length), device="cuda").to(dtype).unbind()
            assert kernel((x, y, 3.0, out)) is out
            assert torch.equal(out, 3 * x + y)
            assert torch.equal(kernel((x, y, 2.0)), 2 * x + y)


def test_two_exports_of_a_problem_in_one_process():
    swept("histogram", 1 << 20)
    model, kernel = (
        exported("histogram", "kernelbench")["ModelNew"](),
        exported("histogram", "gpumode")["custom_kernel"],
    )
    for length in (1 << 20, 17, 0):
        x = torch.randint(256, (length,), dtype=torch.uint8, device="cuda")
        assert torch.equal(model(x), x.bincount(minlength=256))
        assert torch.equal(kernel((x, torch.full((256,), -1, device="cuda"))), x.bincount(minlength=256))


def test_gpumode_launches_clusters():
    swept("fps", (4, 4096, 128), CLUSTER)
    kernel = exported("fps", "gpumode")["custom_kernel"]
    for size in (4096, 500, 4096, 20_000):
        points, indices = torch.randn(4, size, 3, device="cuda"), torch.empty(4, 128, dtype=torch.int64, device="cuda")
        assert torch.equal(kernel((points, indices)), ops.fps(points, 128))


def test_a_header_built_for_the_default_architecture_runs_and_refuses():
    swept("fps", (4, 4096, 128), CLUSTER, REGISTERS)
    export("--format", "header", "-o", "fps.cuh")
    bind = load_header("fps.cuh")
    points, indices = torch.randn(4, 4096, 3, device="cuda"), torch.empty(4, 128, dtype=torch.int64, device="cuda")
    assert bind(points, None, None, indices, 4, 4096, 128, 3)() == 0
    assert torch.equal(indices, ops.fps(points, 128))
    assert bind(points, None, None, indices, 4, 100, 128, 3)() == 1  # cudaErrorInvalidValue
    assert bind(points, None, None, indices, 4, 4096, 128, 2)() == 801  # cudaErrorNotSupported


def test_a_header_with_a_zeroed_workspace_in_a_graph():
    swept("sum_all", 1 << 22)
    export("--format", "header", "-o", "sum.cuh")
    bind = load_header("sum.cuh", "-arch=native")
    x, total = torch.ones(1 << 22, device="cuda"), torch.empty((), device="cuda")
    assert bind(x, total, len(x))() == 0 and total == len(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert bind(x, total, len(x))() == 0
    for value in (2, 3, 4):
        x.fill_(value)
        graph.replay()
        assert total == value * len(x)


def test_a_header_converts_numbers_to_16_bit_floats():
    swept(write_halves(), 8)
    export("--format", "header", "-o", "halves.cuh")
    y = torch.zeros(5, device="cuda")
    assert load_header("halves.cuh", "-arch=native")(0.25, y, len(y))() == 0
    assert y.tolist() == [8.25] * 5
