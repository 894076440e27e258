"""Streams, CUDA graphs and threads. A long axis is split among blocks, so these calls use both kinds of workspace."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from explorer import ops

pytestmark = pytest.mark.gpu


def long_rows(value=0, length=1 << 21):
    return torch.full([2, length], float(value), device="cuda")


def test_a_call_is_ordered_on_the_current_stream():
    x, stream = long_rows(), torch.cuda.Stream()
    ops.sum(x, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        x.fill_(1)
        assert ops.sum(x, 1).tolist() == [x.shape[1]] * 2


def test_two_graphs_replayed_at_once_three_times():
    inputs = [long_rows(length=(1 << 21) + 8) for _ in range(2)]  # never reduced before the capture
    graphs, results = [torch.cuda.CUDAGraph() for _ in inputs], []
    for graph, x in zip(graphs, inputs, strict=True):
        with torch.cuda.graph(graph):
            results.append([(ops.sum(x, 1), ops.argmax(x)) for _ in range(10)])
    streams = [torch.cuda.Stream() for _ in inputs]
    for replay in range(1, 4):
        for turn, x in enumerate(inputs):
            x.fill_(turn)[1, replay] += replay
        torch.cuda.synchronize()
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(1_000_000)
                graph.replay()
        torch.cuda.synchronize()
        for x, pairs in zip(inputs, results, strict=True):
            for total, index in pairs:
                assert torch.equal(total, x.sum(1))
                assert index.item() == x.shape[1] + replay


@pytest.mark.parametrize("own_stream", [False, True])
def test_threads(own_stream):
    def work(value):
        with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
            x = long_rows(value)
            return torch.stack([ops.mean(x, 1) for _ in range(200)]).unique().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[0], [1], [2], [3]]


def test_torch_compile_with_cuda_graphs():
    compiled = torch.compile(lambda x: ops.sum(x, 1), fullgraph=True, mode="reduce-overhead")
    for value in range(4):
        assert compiled(long_rows(value)).tolist() == [value << 21] * 2


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_another_current_device():
    x = long_rows(1).to("cuda:1")
    found = ops.mean(x, 1)
    assert (found.device, found.tolist(), torch.cuda.current_device()) == (x.device, [1, 1], 0)
