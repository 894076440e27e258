import random
from functools import partial

import pytest
import torch
from torch.nn import functional

import explorer
from explorer import InputError, ops
from explorer.ops.products import routes
from explorer.results.index import read_user_index
from explorer.runtime.choice import forget_choices


@pytest.fixture
def always_ours(monkeypatch):
    """Small calls would go to torch."""
    monkeypatch.setattr(routes, "is_expected_to_win", lambda *call: True)
    forget_choices()
    yield
    forget_choices()


def whole(*shape, device, dtype=torch.bfloat16, gradient=False):
    """Sums of these are exact, so results must equal torch's."""
    return torch.randint(-1, 2, shape, device=device).to(dtype).requires_grad_(gradient)


VIEWS = [
    lambda make, rows, k: make(rows, k),
    lambda make, rows, k: make(k, rows).T,
    lambda make, rows, k: make(rows, k + 3)[:, 1:-2],
    lambda make, rows, k: make(rows * k + 1)[1:].view(rows, k),
    lambda make, rows, k: make(1, k).expand(rows, k),
]


def test_any_strides_and_batch_dimensions_give_torchs_result(call_device, always_ours):
    rng, make = random.Random(0), partial(whole, device=call_device)
    for weight_view in VIEWS:
        k = rng.choice([9, 27])
        weight, bias = weight_view(make, 10, k), make(20)[::2]
        for x in [*(view(make, 6, k) for view in VIEWS), make(2, 3, k), make(3, 2, k).transpose(0, 1), make(k)]:
            assert not ops.linear.explain(x, weight, bias).startswith("torch")
            result = ops.linear(x, weight, bias)
            assert torch.equal(result, functional.linear(x, weight, bias)) and result.is_contiguous()


@pytest.mark.parametrize("activation", ["relu", "gelu", "swiglu"])
def test_an_activation_is_right_over_its_whole_range(call_device, always_ours, activation):
    sums = torch.cat([torch.linspace(-9, 9, 123), torch.tensor([-6e4, 200, -torch.inf, torch.inf, torch.nan])]).half()
    weight = torch.cat([sums, torch.ones_like(sums)] if activation == "swiglu" else [sums])[:, None].to(call_device)
    expected = routes.activate(weight.double().T, activation).half()
    result = ops.linear(weight.new_ones(1, 1), weight, activation=activation)
    finite_or_defined = expected.isfinite() | (weight[: len(sums), 0] != -torch.inf)
    torch.testing.assert_close(
        result[finite_or_defined], expected[finite_or_defined], rtol=1e-3, atol=1e-7, equal_nan=True
    )


@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 9), (9, 5)],
        [(2, 4, 9), (9, 5)],
        [(9,), (9, 5)],
        [(4, 9), (9,)],
        [(2, 4, 9), (2, 9, 5)],
        [(0, 9), (9, 5)],
        [(4, 0), (0, 5)],
    ],
    ids=str,
)
def test_matmul_takes_what_torch_takes(call_device, always_ours, shapes):
    a, b = (whole(*shape, device=call_device) for shape in shapes)
    assert torch.equal(ops.matmul(a, b), torch.matmul(a, b))


def test_bad_calls_raise_torchs_errors_or_name_the_cause(call_device, always_ours):
    x = whole(4, 9, device=call_device)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        ops.matmul(x, x)
    with pytest.raises(RuntimeError, match="dtype"):
        ops.linear(x, x.half())
    with pytest.raises(InputError, match="not 'silu'"):
        ops.linear(x, x, activation="silu")
    with pytest.raises(InputError, match=r"as many up rows as gate rows.*\[3, 9\]"):
        ops.linear(x, x[:3], activation="swiglu")


def test_explain_says_why_a_call_goes_to_torch(call_device):
    x = whole(8, 8, device=call_device)
    assert ops.linear.explain(x, x) == "torch: cuBLAS is expected to be as fast"
    assert "float16 or bfloat16" in ops.linear.explain(x.float(), x.float())
    assert "2-D b" in ops.matmul.explain(x, x[None])
    odd = x.new_empty(4099, 1024)
    assert ops.matmul.explain(x.new_empty(2048, 1024), odd.T).startswith("persistent")


def test_gradients_are_torchs_in_both_modes(call_device, always_ours):
    operands = [whole(*shape, device=call_device, gradient=True) for shape in [(2, 3, 9), (10, 9), (10,)]]
    change = whole(2, 3, 10, device=call_device)
    ours, torchs = partial(ops.linear, activation="relu"), lambda *each: functional.linear(*each).relu()
    assert "Linear" in ops.linear(*operands).grad_fn.name()
    for got, wanted in zip(*(torch.autograd.grad(f(*operands), operands, change) for f in (ours, torchs)), strict=True):
        assert torch.equal(got, wanted)
    plain = tuple(each.detach() for each in operands)
    assert torch.equal(torch.func.jvp(ours, plain, plain)[1], torch.func.jvp(torchs, plain, plain)[1])
    each_sample = [
        torch.vmap(torch.func.grad(lambda *each, f=f: f(*each).sum(), 1), (0, None, None)) for f in (ours, torchs)
    ]
    assert torch.equal(*(each(*plain) for each in each_sample))


def test_the_registered_op_passes_opcheck_and_compiles_for_any_size(call_device, always_ours):
    x, weight, bias = (whole(*shape, device=call_device, gradient=True) for shape in [(6, 9), (10, 9), (10,)])
    torch.library.opcheck(torch.ops.explorer.linear.default, (x, weight, bias, None))
    compiled = torch.compile(ops.linear, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (6, 3):
        assert torch.equal(compiled(x[:rows].detach(), weight, bias), functional.linear(x[:rows], weight, bias))


@pytest.mark.gpu
def test_autocast_graphs_and_repeats_give_the_same_bits():
    x, weight = torch.randn(300, 4099, device="cuda"), torch.randn(1001, 4099, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert not ops.linear.explain(x, weight).startswith("torch")
        first = ops.linear(x, weight)
    x, weight, graph = x.bfloat16(), weight.bfloat16(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = ops.linear(x, weight)
    other = ops.linear(-x, weight)  # This call encodes other addresses, and the graph must keep its own.
    graph.replay()
    assert torch.equal(first, captured) and torch.equal(first, -other)
    exact = x.double() @ weight.double().T
    assert (first - exact).norm() <= 1.5 * (functional.linear(x, weight) - exact).norm()


@pytest.mark.gpu
def test_a_swept_case_goes_to_whichever_was_faster():
    explorer.sweep("matmul", [(64, 1001, 256)], trials=3, report=False)
    (best,) = read_user_index().configs
    reason = ops.linear.explain(*(torch.empty(rows, 256, device="cuda", dtype=torch.bfloat16) for rows in (64, 1001)))
    assert (
        "your best for this case" if best.time_us <= best.rivals_us["torch"] else "torch: it was measured"
    ) in reason
