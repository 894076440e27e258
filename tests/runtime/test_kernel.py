import json
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from user_files import ROOT, doubling, run, sweep, write_problem

import explorer
from explorer import paths
from explorer.results.index import user_index_path
from explorer.runtime.choice import forget_choices

SOFTMAX = str(ROOT / "examples/my_softmax")


@pytest.fixture
def device(call_device):
    forget_choices()
    yield call_device
    explorer.use(None)


@pytest.fixture
def axpy(device):
    run("new", "axpy")
    return explorer.kernel("axpy")


def write_configs(path, device, *tuned, problem="my_softmax", variant="row_in_registers"):
    name = torch.cuda.get_device_name() if device == "cuda" else "some GPU"
    common = {"problem": problem, "dtype": "float32", "options": {}, "device": name, "variant": variant, "time_us": 1}
    Path(path).parent.mkdir(exist_ok=True)
    configs = [common | {"shape": shape, "params": params} for shape, params in tuned]
    Path(path).write_text(json.dumps({"format": 1, "configs": configs}))
    forget_choices()


def softmax_params(block_size, items_per_thread, vector_width=4):
    return {"block_size": block_size, "items_per_thread": items_per_thread, "vector_width": vector_width}


@pytest.mark.parametrize("shape", [(3, 1), (5, 1000), (2, 4096), (4, 33), (0, 64)])
def test_an_untuned_call_takes_a_legal_default_and_starts_no_sweep(device, shape):
    x = torch.randn(shape, device=device)
    softmax = explorer.kernel(SOFTMAX)
    torch.testing.assert_close(softmax(x), x.softmax(-1))
    assert "default" in softmax.explain(x).reason
    assert not Path("sweeps").exists()


def test_the_nearest_shape_is_found_axis_by_axis(device):
    wide, square = softmax_params(128, 16), softmax_params(64, 16)
    write_configs(user_index_path(), device, ([64, 16384], wide), ([1024, 1024], square))
    choice = explorer.kernel(SOFTMAX).explain(torch.empty(1000, 1000, device=device))
    assert choice.config.params == square and "nearest case, my_softmax 1024,1024" in choice.reason


def test_a_tuned_config_that_is_illegal_here_or_no_longer_offered_is_passed_over(device):
    legal = softmax_params(64, 16, vector_width=1)
    tuned = [([8, 1000], softmax_params(64, 16)), ([8, 1001], softmax_params(96, 16, 1)), ([99, 512], legal)]
    write_configs(user_index_path(), device, *tuned)
    assert explorer.kernel(SOFTMAX).explain(torch.empty(8, 1001, device=device)).config.params == legal


def test_a_named_file_comes_before_the_index_and_that_before_the_shipped(device, monkeypatch, tmp_path):
    def chosen():
        return explorer.kernel(SOFTMAX).explain(torch.empty(8, 512, device=device)).config.params["block_size"]

    monkeypatch.setattr(paths, "SHIPPED_CONFIGS", tmp_path / "shipped")
    write_configs("shipped/softmax.json", device, ([8, 512], softmax_params(32, 16)))
    write_configs(user_index_path(), device, ([8, 1024], softmax_params(64, 16)))
    assert chosen() == 32
    write_configs(user_index_path(), device, ([8, 512], softmax_params(64, 16)))
    assert chosen() == 64
    write_configs("team.json", device, ([8, 512], softmax_params(128, 4)))
    write_configs("other.json", device, ([8, 512], softmax_params(256, 4)))
    monkeypatch.setenv("EXPLORER_CONFIGS", "team.json")
    assert chosen() == 128
    explorer.use("other.json")
    assert chosen() == 256
    Path("bad.json").write_text('{"format": 1, "configs": [{"problem": 1}]}')
    with pytest.raises(explorer.InputError, match=r"bad.json is not a file of configs: configs.0.problem"):
        explorer.use("bad.json")
    assert chosen() == 256


def test_scalars_keywords_and_outputs(axpy, device):
    x, y, out = torch.randn(3, 3000, device=device).unbind()
    torch.testing.assert_close(axpy(x, y), 2 * x + y)
    for alpha in (3.0, -1.5, 4):
        torch.testing.assert_close(axpy(x, y, alpha), alpha * x + y)
        assert axpy(y=y, x=x, alpha=-alpha, out=out) is out
        torch.testing.assert_close(out, y - alpha * x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, x: k(x, x[:4]), r"y has the shape \(4,\), and axpy length=8 float32 takes \(8,\)"),
        (lambda k, x: k(x.double(), x.double()), "axpy takes float32, not float64"),
        (lambda k, x: k(x, x.half()), "y is torch.float16"),
        (lambda k, x: k(x.to_sparse(), x), "x is sparse or nested"),
        (lambda k, x: k.specialise(x[::2], x[:4]), "x is not contiguous"),
        (lambda k, x: k.specialise(x[1:5], x[:4]), "x must start at a multiple of 16 bytes"),
        (lambda k, x: k(x.view(2, 4), x), r"x has the shape \(2, 4\)"),
        (lambda k, x: k(x, x.to("meta")), "y is on meta"),
        (lambda k, x: k(x), "needs a tensor as y"),
        (lambda k, x: k(x, x, "2"), "needs a number as alpha"),
        (lambda k, x: k(x, x, 1, 2), "takes x, y, alpha, not 4 arguments"),
        (lambda k, x: k(x, x, alfa=1), "did you mean 'alpha'"),
        (lambda k, x: k(x, x.clone(), out=x), "out is written, and shares memory with x"),
        (lambda k, x: k(x.clone().requires_grad_(), x), "x requires a gradient"),
    ],
)
def test_tensors_that_the_kernel_cannot_take_are_refused_even_after_a_good_call(axpy, device, call, message):
    x = torch.randn(8, device=device)
    axpy(x, x), axpy(x[:4], x[:4]), axpy(x, x, out=torch.empty_like(x))
    with pytest.raises(explorer.InputError, match=message):
        call(axpy, x)


def test_tensors_with_other_strides_or_addresses_are_copied_in_and_out(axpy, device):
    memory = torch.randn(64, device=device)
    for x in (memory[:16:2], memory[1:9], memory[:1].expand(8), torch.complex(memory, memory)[:8].conj().imag):
        out = torch.zeros(17, device=device)
        torch.testing.assert_close(axpy(x, memory[:8]), 2 * x + memory[:8])
        assert axpy(x, x, out=out[1::2]).data_ptr() == out[1:].data_ptr()
        torch.testing.assert_close(out[1::2], 3 * x)
        assert not out[::2].any()


def test_a_call_tunes_once_in_each_range_of_sizes_and_the_next_process_never(device, capsys):
    twice = explorer.kernel(doubling("zeros", "none", block_sizes=[64]), tune=True)
    for length in (100, 128, 65, 129):
        x = torch.randn(length, device=device)
        result = twice(x)
        assert device == "cpu" or torch.equal(result, 2 * x)  # The emulator's winners serve no call.
    trials = explorer.load()
    assert set(trials["shape"]) == {"100", "129"}
    forget_choices()
    explorer.kernel("twice", tune=True)(torch.randn(90, device=device))
    assert len(explorer.load()) == len(trials) and capsys.readouterr() == ("", "")


def test_cpu_tensors_are_refused():
    with pytest.raises(explorer.InputError, match="takes CUDA tensors"):
        explorer.kernel(SOFTMAX)(torch.randn(2, 4))


# Two launches with both kinds of workspace: a call goes wrong if any of its state is shared with another.
TOTAL_PYTHON = """
from explorer import Input, Launch, Output, Problem, Workspace
problem = Problem("total", axes=["n"], dtypes=["int32"], arguments={"x": Input("n"), "y": Output()},
                  reference=lambda x: x.sum())

@problem.variant("total.cu")
def two_passes(case, params):
    running, copy = Workspace("running", 4, zeroed=True), Workspace("copy", 4 * case.n)
    return [Launch("add", grid=case.n // 32, block=32, args=[case.x, running, copy]),
            Launch("finish", grid=1, block=1, args=[case.x, running, copy, case.y])]
"""
TOTAL_CUDA = """
__global__ void add(const int* x, int* running, int* copy) {
  const int i = blockIdx.x * 32 + threadIdx.x;
  atomicAdd(running, copy[i] = x[i]);
}
__global__ void finish(const int* x, int* running, int* copy, int* y) { *y = atomicExch(running, 0) + *copy - *x; }
"""


@pytest.fixture
def total():
    return explorer.kernel(write_problem("total", TOTAL_PYTHON, TOTAL_CUDA))


def test_several_threads(device, total):
    found = {}

    def work(value):
        stream = torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" and value % 2 else nullcontext()
        with stream:
            x = torch.full([256], value, dtype=torch.int32, device=device)
            found[value] = set(torch.stack([total(x) for _ in range(200)]).tolist())

    threads = [threading.Thread(target=work, args=[value]) for value in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {value: {256 * value} for value in range(6)}


@pytest.mark.gpu
def test_a_thread_that_has_not_used_cuda_yet(total):
    x, found = torch.ones(64, dtype=torch.int32, device="cuda"), []
    total(x)
    thread = threading.Thread(target=lambda: found.append(total(x)))
    thread.start()
    thread.join()
    assert found[0].item() == 64


@pytest.mark.gpu
def test_a_call_is_ordered_on_the_current_stream(total):
    x = torch.zeros(4096, dtype=torch.int32, device="cuda")
    total(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert total(x.add_(1)).item() == 4096


@pytest.mark.gpu
def test_two_graphs_replayed_at_once_even_if_the_first_call_was_captured(total):
    inputs = [torch.zeros(1 << 20, dtype=torch.int32, device="cuda") for _ in range(2)]
    graphs, outputs = [torch.cuda.CUDAGraph() for _ in inputs], []
    for graph, x in zip(graphs, inputs, strict=True):
        with torch.cuda.graph(graph):
            outputs.append(total(x))
    streams = [torch.cuda.Stream() for _ in inputs]
    for turn in range(1, 4):
        for sign, graph, x, stream in zip((1, -1), graphs, inputs, streams, strict=True):
            with torch.cuda.stream(stream):
                x.fill_(sign * turn)
                graph.replay()
        torch.cuda.synchronize()
        assert [each.item() for each in outputs] == [turn << 20, -turn << 20]


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_tensors_device_is_used_whichever_is_current(total):
    result = total(torch.ones(64, dtype=torch.int32, device="cuda:1"))
    assert (result.item(), result.device.index, torch.cuda.current_device()) == (64, 1, 0)


@pytest.mark.gpu
def test_a_sweep_updates_what_is_called_from_any_folder(monkeypatch, tmp_path):
    x = torch.randn(1000, device="cuda")
    assert "default" in explorer.kernel(doubling(block_sizes=[64, 128])).explain(x).reason
    (standing,) = sweep("twice", "cuda")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    choice = explorer.kernel("twice").explain(x)
    assert (choice.config, choice.reason) == (standing.winner.config, "your best for this case")
    assert torch.equal(explorer.kernel("twice")(x), 2 * x)


def test_the_emulators_times_never_reach_the_index_or_an_export():
    sweep(doubling())
    assert not user_index_path().exists()
    assert run("export")[0] == 1


def test_an_in_place_call_returns_its_tensor_and_autograd_notices(device):
    python = """
    from explorer import InPlace, Launch, Problem
    problem = Problem("negate", axes=["n"], arguments={"x": InPlace("n")}, reference=lambda x: -x)

    @problem.variant("negate.cu")
    def one_block(case, params):
        return Launch("negate", grid=1, block=case.n, args=[case.x])
    """
    negate = explorer.kernel(
        write_problem("negate", python, "__global__ void negate(float* x) { x[threadIdx.x] *= -1; }")
    )
    x = torch.ones(8, device=device)
    loss = (torch.ones(8, device=device, requires_grad=True) * x).sum()
    assert negate(x) is x and x.tolist() == [-1] * 8
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
