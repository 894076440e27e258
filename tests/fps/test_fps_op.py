import random

import pytest
import torch

from explorer import InputError, ops
from explorer.catalog import find_problem

FPS = find_problem("fps")
NAN, INF = float("nan"), float("inf")


@pytest.fixture
def device(call_device):
    torch.manual_seed(0)
    return call_device


def reference(points, samples, lengths=None, starts=None):
    return FPS.reference(points, lengths, starts, FPS.case((*points.shape[:2], samples)))


@pytest.mark.parametrize(
    ("cloud", "expected"),
    [
        ([[1, 2, 3], [1, 2, 3], [4, 5, 6]], [0, 2, 1]),
        ([[0, 0, 0], [1, 0, 0], [-1, 0, 0]], [0, 1]),
        ([[0, 0, 0], [NAN, 0, 0], [0, 0, 0], [0, -INF, 0], [1, 0, 0]], [0, 4, 2, 1, 3]),
        ([[INF, 0, 0], [1, 0, 0], [2, 0, 0], [9, 0, 0]], [0, 1, 3, 2]),
        ([[0, 0, 0], [1, 0, 0], [3e38, 0, 0], [-3e38, 0, 0]], [0, 2, 3, 1]),
        ([[0, 0, 0], [1e-22, 0, 0], [3e-22, 0, 0]], [0, 2, 1]),
    ],
    ids=["no index twice", "tie", "non-finite last", "non-finite start", "overflow", "denormal distances"],
)
def test_small_clouds(device, cloud, expected):
    points = torch.tensor([cloud], dtype=torch.float32, device=device)
    assert ops.fps(points, len(expected)).tolist() == [expected]


def test_a_zero_padded_cloud(device):
    points = torch.randn(2, 200, 3, device=device)
    points[:, 30:] = 0
    got = ops.fps(points, 100)
    assert torch.equal(got, reference(points, 100))
    assert got[0, 31:].tolist() == list(range(31, 100))


def test_random_ragged_batches(device):
    rng = random.Random(0)
    for _ in range(12):
        size = rng.randint(1, 120)
        samples, lengths = rng.randint(1, size), [rng.randint(0, size) for _ in range(3)]
        starts = [rng.randrange(max(length, 1)) for length in lengths]
        points = torch.randint(-3, 4, (3, size, 3), device=device) / 10
        expected = reference(points, samples, torch.tensor(lengths, device=device), torch.tensor(starts, device=device))
        assert torch.equal(ops.fps(points, samples, lengths, starts), expected)


def test_lengths_and_starts_in_any_form(device):
    points = torch.randn(2, 9, 3, device=device)
    expected = ops.fps(points, 5, [9, 3], [2, 2])
    assert expected[:, 0].tolist() == [2, 2]
    assert expected[1, 3:].tolist() == [-1, -1]
    strided = torch.tensor([9, 0, 3], dtype=torch.int32, device=device)[::2]
    for lengths, start in [(strided, 2), (torch.tensor([9, 3]), torch.tensor(2, device=device))]:
        assert torch.equal(ops.fps(points, 5, lengths, start), expected)


def test_a_tensor_of_samples_is_read_at_each_call(device):
    points, samples = torch.randn(1, 9, 3, device=device), torch.tensor(5)
    assert torch.equal(ops.fps(points, samples)[:, :2], ops.fps(points, samples.fill_(2)))


def test_any_strides(device):
    wide = torch.randn(2, 7, 100, device=device, requires_grad=True)
    for points in (wide.mT[..., 1:4], wide.flatten()[1:301].view(1, 100, 3), wide[:1, :3].mT.expand(2, -1, -1)):
        assert torch.equal(ops.fps(points, 20), reference(points.detach(), 20))


def test_half_gives_the_indices_of_its_upcast(device):
    points = (torch.randn(2, 100, 3, device=device) * 300).half()  # its squares overflow a half
    assert torch.equal(ops.fps(points, 50), ops.fps(points.float(), 50))


def test_nothing_to_sample(device):
    assert ops.fps(torch.empty(0, 5, 3, device=device), 2).shape == (0, 2)
    assert ops.fps(torch.empty(2, 0, 3, device=device), 0).shape == (2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5,), "5 samples from 4 points"),
        ((-1,), "-1 samples"),
        ((2.0,), "whole number"),
        ((2, [4]), r"shape \[1\], and there are 2 clouds"),
        ((2, [4, 5]), r"lengths\[1\] is 5"),
        ((2, [-1, 4]), r"lengths\[0\] is -1"),
        ((2, [1.5, 2]), "whole numbers"),
        ((2, "all"), "whole numbers"),
        ((2, None, 4), "start_index is 4, and cloud 0 has 4 points"),
        ((2, None, [0, -1]), "start_index is -1"),
        ((2, [4, 2], 2), "cloud 1 has 2 points"),
    ],
)
def test_bad_arguments(device, arguments, message):
    with pytest.raises(InputError, match=message):
        ops.fps(torch.zeros(2, 4, 3, device=device), *arguments)


def test_bad_points(device):
    with pytest.raises(InputError, match=r"\[batch, points, dims\], not \[4, 3\]"):
        ops.fps(torch.zeros(4, 3, device=device), 2)
    zeros = torch.zeros(1, 4, 3, device=device)
    for points, kind in [(zeros.int(), "int32"), (zeros.cfloat(), "complex64"), (zeros.to_sparse(), "sparse_coo")]:
        with pytest.raises(InputError, match=f"float64 points, not torch.{kind}"):
            ops.fps(points, 2)


def test_points_on_the_cpu_are_refused():
    with pytest.raises(InputError, match="CUDA"):
        ops.fps(torch.zeros(1, 4, 3), 2)


def test_a_sweep_refuses_more_samples_than_points():
    with pytest.raises(InputError, match="5 samples from 4 points"):
        FPS.case("1,4,5")


@pytest.mark.parametrize("in_dims", [(1, 0, 0), (1, None, None), (None, 0, None), (1, None, 0)], ids=str)
def test_vmap_equals_a_loop(device, in_dims):
    lengths, starts = torch.tensor([[9, 4], [5, 9], [3, 3]], device=device), torch.tensor([2, 0, 1], device=device)
    stacked = torch.randn(2, 3, 9, 3, device=device), lengths, starts
    fixed = stacked[0][:, 0], lengths[0], starts[0]
    operands = [one if dim is None else many for one, many, dim in zip(fixed, stacked, in_dims, strict=True)]

    def sample(points, lengths, start):
        return ops.fps(points, 5, lengths, start)

    def member(index):
        return [each if dim is None else each.select(dim, index) for each, dim in zip(operands, in_dims, strict=True)]

    assert torch.equal(torch.vmap(sample, in_dims)(*operands), torch.stack([sample(*member(i)) for i in range(3)]))


def test_it_compiles_into_one_graph(device):
    def quarter(points, lengths):
        return ops.fps(points, points.shape[1] // 4, lengths, 1)

    compiled = torch.compile(quarter, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (40, 60):
        points, lengths = torch.randn(2, size, 3, device=device), torch.tensor([size, 5], device=device)
        assert torch.equal(compiled(points, lengths), quarter(points, lengths))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "samples"), [((1, 3_000_000, 3), 300), ((5000, 100, 3), 30), ((70, 50_000, 3), 40), ((2, 3000, 256), 40)]
)
def test_large_inputs(shape, samples):
    points = torch.randn(shape, device="cuda")
    assert torch.equal(ops.fps(points, samples), reference(points, samples))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(4, 4096, 3), (1, 200_000, 3)])
def test_two_graphs_replayed_at_once_on_their_own_streams(shape):
    runs = []
    for _ in range(2):
        points, lengths = torch.randn(shape, device="cuda"), torch.full(shape[:1], 3000, device="cuda")
        ops.fps(points, 100, lengths)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            indices = ops.fps(points, 100, lengths)
        runs.append((torch.cuda.Stream(), graph, points, lengths, indices))
    for _ in range(3):
        for stream, graph, points, *_ in runs:
            with torch.cuda.stream(stream):
                points.normal_()
                graph.replay()
        torch.cuda.synchronize()
        for *_, points, lengths, indices in runs:
            assert torch.equal(indices, reference(points, 100, lengths))


@pytest.mark.gpu
def test_lengths_on_the_host_are_read_before_the_call_returns():
    points = torch.randn(2, 50, 3, device="cuda")
    expected = ops.fps(points, 9, [50, 4])
    for lengths in (torch.tensor([50, 4]), torch.tensor([50, 4]).pin_memory()):
        torch.cuda._sleep(10_000_000)
        got = ops.fps(points, 9, lengths)
        lengths.fill_(1)
        assert torch.equal(got, expected)
    with pytest.raises(InputError, match="in a CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        ops.fps(points, 9, [50, 4])


@pytest.mark.gpu
def test_it_is_ordered_on_the_current_stream():
    source = torch.randn(2, 5000, 3, device="cuda")
    points, expected = torch.zeros_like(source), ops.fps(source, 50)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        assert torch.equal(ops.fps(points.copy_(source), 50), expected)
