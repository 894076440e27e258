import random

import pytest
import torch

from explorer import InputError, ops


def random_bytes(*shape, device):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).to(device)


def counted(x):
    return torch.bincount(x.cpu().reshape(-1), minlength=256).to(x.device)


@pytest.mark.parametrize("values", [[*range(240, 256), 7], [], [255]], ids=["17 bytes", "0 bytes", "255"])
def test_tiny_inputs_are_exact(device, values):
    counts = ops.histogram(torch.tensor(values, dtype=torch.uint8, device=device))
    assert counts.dtype == torch.int64
    assert counts.tolist() == [values.count(value) for value in range(256)]


@pytest.mark.gpu
def test_more_than_2_to_the_32_equal_bytes():
    if torch.cuda.mem_get_info()[0] < 5 << 30:
        pytest.skip("needs 5 GiB of GPU memory")
    x = torch.full([2**32 + 1001], 200, dtype=torch.uint8, device="cuda")
    x[-1] = 3
    expected = [{200: 2**32 + 999, 3: 1}.get(value, 0) for value in range(256)]
    assert ops.histogram(x[1:]).tolist() == expected


def test_an_expanded_tensor_is_counted_without_a_copy(device):
    x = torch.tensor([[9], [9], [4]], dtype=torch.uint8, device=device).expand(3, 2**40)
    assert ops.histogram(x).tolist() == [{9: 2**41, 4: 2**40}.get(value, 0) for value in range(256)]


VIEWS = {
    "x[1:]": lambda x: x.view(-1)[1:],
    "one element": lambda x: x[1, 2, 3],
    "transposed": lambda x: x.permute(2, 0, 1),
    "every other": lambda x: x[:, ::2],
    "cropped": lambda x: x[1:, 2:-1, 3:].mT,
    "expanded": lambda x: x[:, :1].expand(2, 7, 5, 61),
    "one element, expanded": lambda x: x[1, 2, 3].expand(4, 5),
    "expanded to nothing": lambda x: x[:, :1].expand(7, 0, 61),
    "overlapping windows": lambda x: x.unfold(2, 8, 3),
    "empty": lambda x: x[:, :0].mT,
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_counts_as_its_copy_does(device, view):
    x = VIEWS[view](random_bytes(7, 33, 61, device=device))
    assert torch.equal(ops.histogram(x), counted(x))


def test_random_strides(device):
    rng, storage = random.Random(0), random_bytes(20_000, device=device)
    for _ in range(40):
        shape = [rng.randrange(1, 9) for _ in range(rng.randrange(1, 5))]
        x = storage.as_strided(shape, [rng.choice([0, 1, *shape, 64, 500]) for _ in shape], rng.randrange(200))
        assert torch.equal(ops.histogram(x), counted(x)), (x.shape, x.stride())


def test_regular_gaps_are_skipped_without_a_copy(device, monkeypatch):
    rng, storage = random.Random(0), random_bytes(300_000, device=device)
    for _ in range(40):
        period = int(2 ** rng.uniform(1, 12))
        run = rng.randrange(period // 16 + 1, period)
        x = storage.as_strided([int(2 ** rng.uniform(12, 18)) // period + 1, run], [period, 1], rng.randrange(200))
        expected = counted(x)
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "contiguous", None)
            assert torch.equal(ops.histogram(x), expected), (x.shape, x.stride())


@pytest.mark.parametrize("bins", [slice(0, 256), slice(1, 257), slice(0, 512, 2)], ids=["aligned", "offset", "strided"])
@pytest.mark.parametrize("shape", [(1, 999), (3, 999), (0, 999)], ids=["dense", "expanded", "empty"])
def test_out_is_overwritten_and_nothing_around_it(device, bins, shape):
    x = random_bytes(999, device=device).expand(shape)
    memory = torch.full([512], -7, device=device)
    out, expected = memory[bins], memory.clone()
    expected[bins] = counted(x)
    assert ops.histogram(x, out=out) is out
    assert torch.equal(memory, expected)


def test_out_may_lie_inside_the_input(device):
    x = random_bytes(200_000, device=device)
    expected = counted(x)
    assert torch.equal(ops.histogram(x, out=x[-2048:].view(torch.int64)), expected)
    expected = counted(x[::3])
    assert torch.equal(ops.histogram(x[::3], out=x[-2048:].view(torch.int64)), expected)


def test_autograd_notices_that_out_changed(device):
    out = torch.zeros(256, dtype=torch.int64, device=device)
    loss = (torch.ones(256, device=device, requires_grad=True) * out).sum()
    ops.histogram(random_bytes(5, device=device), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


BYTES = torch.zeros(4, dtype=torch.uint8)
COUNTS = torch.zeros(256, dtype=torch.int64)


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (b"abc", None, "uint8 tensor, not bytes"),
        (BYTES.char(), None, r"not torch.int8 .*x.view\(torch.uint8\)"),
        (BYTES.long(), None, "not torch.int64 .*torch.bincount"),
        (BYTES.to_sparse(), None, "sparse"),
        (BYTES, None, "takes CUDA tensors"),
        (BYTES, COUNTS.int(), "not torch.int32"),
        (BYTES, COUNTS[1:], r"of shape \[255\]"),
        (BYTES, COUNTS.to("meta"), "out is on meta"),
        (BYTES, COUNTS[:1].expand(256), "out is expanded"),
    ],
)
def test_bad_arguments_are_named(x, out, message):
    with pytest.raises(InputError, match=message):
        ops.histogram(x, out)


def test_torch_compile_traces_it_whole(device):
    def both(x, out):
        return ops.histogram(x.T) + ops.histogram(x[1:], out=out)

    compiled = torch.compile(both, fullgraph=True, backend="aot_eager", dynamic=True)
    for rows in (5, 9):
        x, out = random_bytes(rows, 77, device=device), torch.empty(256, dtype=torch.int64, device=device)
        assert torch.equal(compiled(x, out), counted(x) + counted(x[1:]))
        assert torch.equal(out, counted(x[1:]))


@pytest.mark.parametrize("shape", [(50, 3), (70_001, 2), (0, 2)], ids=["short", "several blocks each", "empty"])
def test_vmap_gives_a_histogram_for_each_sample(device, shape):
    x = random_bytes(*shape, device=device)
    assert torch.equal(torch.vmap(ops.histogram, in_dims=1)(x), torch.stack([counted(column) for column in x.T]))


def test_vmap_nests_and_takes_an_empty_batch(device):
    x, twice = random_bytes(2, 9, 3, device=device), torch.vmap(torch.vmap(ops.histogram, in_dims=1))
    assert torch.equal(twice(x), torch.stack([counted(row) for row in x.mT.flatten(0, 1)]).view(2, 3, 256))
    assert twice(x[:0]).shape == (0, 3, 256)


@pytest.mark.gpu
def test_vmap_over_more_samples_than_a_grid_has_rows():
    x = random_bytes(70_000, 9, device="cuda")
    assert torch.equal(torch.vmap(ops.histogram)(x), torch.nn.functional.one_hot(x.long(), 256).sum(1))


@pytest.mark.gpu
def test_a_call_is_ordered_on_the_current_stream():
    x, stream = torch.zeros(1 << 22, dtype=torch.uint8, device="cuda"), torch.cuda.Stream()
    ops.histogram(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        assert ops.histogram(x.fill_(1))[1].item() == len(x)


@pytest.mark.gpu
def test_two_graphs_replayed_at_once_three_times():
    inputs = [random_bytes(300_007, device="cuda") for _ in range(2)]
    graphs, results = [torch.cuda.CUDAGraph() for _ in inputs], []
    for graph, x in zip(graphs, inputs, strict=True):
        with torch.cuda.graph(graph):
            results.append(torch.stack([ops.histogram(x) for _ in range(20)]))
    for _ in range(3):
        for x in inputs:
            x.random_(256)
        torch.cuda.synchronize()
        for graph in graphs:
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(1_000_000)
                graph.replay()
        torch.cuda.synchronize()
        for x, counts in zip(inputs, results, strict=True):
            assert torch.equal(counts, counted(x).expand(20, 256))
