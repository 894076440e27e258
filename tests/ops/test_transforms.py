"""Gradients, vmap, opcheck and torch.compile. On the CPU, torch computes the values behind the same registered ops."""

from math import nan

import pytest
import torch
from ops.calls import NAMES
from torch.fx.experimental.proxy_tensor import make_fx

from explorer import ops

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DIFFERENTIABLE = {
    "sum": lambda m, x: m.sum(x, (0, -1)),
    "sum as float32": lambda m, x: m.sum(x, 1, True, dtype=torch.float32),
    "mean": lambda m, x: m.mean(x, 1),
    "mean of all": lambda m, x: m.mean(x),
    "prod": lambda m, x: m.prod(x, 0, True),
    "prod of all": lambda m, x: m.prod(x),
    "amin": lambda m, x: m.amin(x, (0, 2)),
    "amax": lambda m, x: m.amax(x, 1, True),
    "min": lambda m, x: m.min(x, -2).values,
    "max": lambda m, x: m.max(x, 2, True).values,
    "max of all": lambda m, x: m.max(x),
    "0-d": lambda m, x: m.min(x[0, 0, 1], 0).values + m.prod(x[0, 1, 0]) + m.amax(x[1, 0, 0]) + m.mean(x[1, 1, 1]),
}
EVERY_KIND = DIFFERENTIABLE | {
    "argmax": lambda m, x: m.argmax(x, 1),
    "argmin of all": lambda m, x: m.argmin(x, keepdim=True),
    "indices": lambda m, x: m.min(x, 0).indices,
    "any": lambda m, x: m.any(x, (0, 2)),
    "all of none": lambda m, x: m.all(x, ()),
}


def with_ties_and_zeros(device, shape=(2, 3, 4), dtype=torch.float64):
    return torch.randint(-1, 4, shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)


def gradient(function, module, x):
    x = x.clone().requires_grad_()
    result = function(module, x)
    weights = torch.arange(1, result.numel() + 1).to(result).view_as(result)
    return torch.autograd.grad(result, x, weights)[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", DIFFERENTIABLE)
def test_gradients_are_torchs(device, kind):
    function, x = DIFFERENTIABLE[kind], with_ties_and_zeros(device)
    with_nan = x.clone()
    with_nan[1, 2, 3] = nan
    for each in [x, x.permute(2, 0, 1), (x / 4 + 0.6).half()] + [with_nan] * ("prod" not in kind):
        loose = {"rtol": 0.01, "atol": 1e-3} if each.dtype == torch.float16 else {}
        found, expected = gradient(function, ops, each), gradient(function, torch, each)
        torch.testing.assert_close(found, expected, equal_nan=True, **loose)


@pytest.mark.parametrize("kind", DIFFERENTIABLE)
def test_forward_mode_and_second_derivatives_are_torchs(kind):
    x = with_ties_and_zeros("cpu", (2, 2, 2)) + 2

    def derivatives(module):
        def function(x):
            return DIFFERENTIABLE[kind](module, x).double() ** 2

        with torch.autograd.forward_ad.dual_level():
            dual = function(torch.autograd.forward_ad.make_dual(x, x.flip(0)))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        return tangent, torch.func.hessian(function)(x), torch.func.jacrev(torch.func.jacrev(function))(x)

    torch.testing.assert_close(derivatives(ops), derivatives(torch))


def test_gradients_of_empty_float8_and_several_dim_products():
    for name in ("sum", "mean", "prod"):
        assert gradient(lambda m, x, name=name: getattr(m, name)(x, 1), ops, torch.ones(2, 0)).shape == (2, 0)
    x = with_ties_and_zeros("cpu")
    assert torch.autograd.gradgradcheck(lambda x: ops.prod(x, (2, 0)), x.clone().requires_grad_())
    for kind in ("mean", "amax", "min", "prod"):
        found = gradient(DIFFERENTIABLE[kind], ops, x.to(torch.float8_e4m3fn))
        assert torch.equal(found.float(), gradient(DIFFERENTIABLE[kind], torch, x.float()).to(found.dtype).float())


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_vmap(kind):
    batch = with_ties_and_zeros("cpu", (2, 5, 3, 4))
    expected = torch.stack([EVERY_KIND[kind](torch, x) for x in batch.unbind(1)])
    torch.testing.assert_close(torch.vmap(lambda x: EVERY_KIND[kind](ops, x), 1)(batch), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*NAMES, "min.dim", "max.dim"])
def test_opcheck(as_if_large, device, name):
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.explorer, packet), overload or "default")
    arguments = () if name in ("min", "max") else (1, True) if overload or "arg" in name else ([0, 2],)
    x = with_ties_and_zeros(device, dtype=torch.float32).transpose(0, 1).requires_grad_()
    assert set(torch.library.opcheck(op, (x, *arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("device", "backend"), [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=pytest.mark.gpu)]
)
def test_one_compiled_graph_serves_every_size(device, backend):
    def function(m, x):
        values, indices = m.max(x, 1)
        smooth = m.mean(m.sum(values, (0, -1))), m.amin(x, 0)
        return smooth, indices, m.prod(x.detach(), 2, dtype=torch.float64), m.argmin(x, axis=1), m.all(x, [0])

    compiled = torch.compile(lambda x: function(ops, x), fullgraph=True, dynamic=True, backend=backend)
    for stance, shape in [("default", (2, 3, 4)), ("fail_on_recompile", (5, 7, 6))]:
        x = with_ties_and_zeros(device, shape, torch.float32).requires_grad_()
        with torch.compiler.set_stance(stance):
            found, expected = compiled(x), function(torch, x)
        torch.testing.assert_close(found, expected)
        weights = [torch.rand_like(each) for each in expected[0]]
        torch.testing.assert_close(*(torch.autograd.grad(each[0], x, weights) for each in (found, expected)))


def test_each_function_compiles_by_itself():
    x = with_ties_and_zeros("cpu")
    for name in NAMES:
        compiled = torch.compile(getattr(ops, name), fullgraph=True, backend="eager")
        for dim in (0, 1, -1):
            found, expected = compiled(x, dim), getattr(torch, name)(x, dim)
            assert type(found) is type(expected)
            torch.testing.assert_close(found, expected)


def test_tracers_and_subclasses_see_the_registered_op():
    class Tagged(torch.Tensor):
        pass

    x = with_ties_and_zeros("cpu")
    assert "explorer.amin" in make_fx(lambda x: ops.amin(x, 1))(x).code
    assert torch.equal(torch.fx.symbolic_trace(lambda x: ops.min(x, 1).indices)(x), x.argmin(1))
    assert type(ops.amin(x.as_subclass(Tagged), 1)) is Tagged


@pytest.mark.gpu
def test_autocast_widens_as_it_does_for_torch():
    x = torch.ones(4, 8, dtype=torch.float16, device="cuda")
    with torch.autocast("cuda"):
        for name in ("sum", "prod", "mean", "amax"):
            torch.testing.assert_close(getattr(ops, name)(x, 1), getattr(torch, name)(x, 1))
