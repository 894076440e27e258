"""`explorer.kernel` under autograd, torch.compile and opcheck."""

from contextlib import chdir
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from user_files import ROOT, run, write_problem

import explorer
from explorer.runtime.kernel import emulate

LAYER_NORM = str(ROOT / "examples/layer_norm")

SCALE_PYTHON = """
from explorer import InPlace, Input, Launch, Output, Problem, Scalar, ceil_div
problem = Problem("scale", axes=["n"], options={{"mode": ["plain", "negated"], "copies": [1, 2]}},
                  arguments={{"x": {x}("n"), "by": Scalar(2.0), "y": Output("copies", "n")}}, backward={backward})

@problem.variant("scale.cu")
def one_block(case, params):
    return Launch("scale", grid=case.copies, block=case.n, args=[case.x, case.by, case.y, case.mode == "negated"])
"""
SCALE_CUDA = """
__global__ void scale(float* x, float by, float* y, bool negated) {
  y[blockIdx.x * blockDim.x + threadIdx.x] = x[threadIdx.x] * (negated ? -by : by);
  CHANGE;
}
"""
BY_FUNCTION = "lambda grad_y, by, mode: grad_y.sum(0) * by * (-1 if mode == 'negated' else 1)"


def scale(backward=None, x="Input"):
    cuda = SCALE_CUDA.replace("CHANGE", "x[threadIdx.x] += 1" * (x == "InPlace"))
    return explorer.kernel(write_problem("scale", SCALE_PYTHON.format(x=x, backward=backward), cuda))


def compiled(function, device, **keywords):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager", **keywords)


def test_a_layer_norm_on_a_slice_has_torchs_gradients_in_eager_and_in_one_dynamic_graph(call_device):
    def ours(qkv, weight, bias):
        return explorer.kernel(LAYER_NORM)(qkv.chunk(3, -1)[1], weight, bias, 0.1)[0].square().sum()

    def theirs(qkv, weight, bias):
        return functional.layer_norm(qkv.chunk(3, -1)[1], weight.shape, weight, bias, 0.1).square().sum()

    dynamic = compiled(ours, call_device, dynamic=True)
    for turn, (rows, columns) in enumerate([(5, 40), (9, 33)]):
        shapes = (rows, 3 * columns), columns, columns
        inputs = [torch.randn(shape, device=call_device, requires_grad=True) for shape in shapes]
        expected = torch.autograd.grad(theirs(*inputs), inputs)
        with torch.compiler.set_stance("fail_on_recompile" if turn and call_device == "cpu" else "default"):
            for function in (ours, dynamic):
                torch.testing.assert_close(
                    torch.autograd.grad(function(*inputs), inputs), expected, atol=1e-4, rtol=1e-4
                )
    y, mean, _ = explorer.kernel(LAYER_NORM)(inputs[0][:, :columns], *inputs[1:])
    assert y.requires_grad and not mean.requires_grad


def test_opcheck(call_device):
    x = torch.randn(8, device=call_device)
    torch.library.opcheck(scale(BY_FUNCTION).op, (x.clone().requires_grad_(), 3.0, None, "negated", 2))
    Path("in_place").mkdir()
    with chdir("in_place"):
        torch.library.opcheck(scale(x="InPlace").op, (x,))


def test_a_function_as_backward_gets_scalars_and_options_by_name(call_device):
    kernel, x = scale(BY_FUNCTION), torch.randn(8, device=call_device)
    assert torch.func.grad(lambda x: kernel(x).sum())(x).tolist() == [2] * 8
    assert torch.func.grad(lambda x: kernel(x, 3, mode="negated", copies=2).sum())(x).tolist() == [-6] * 8


def test_compiled_calls_change_tensors_in_place_and_fill_given_outputs(call_device):
    kernel = scale(x="InPlace")
    x, y = torch.ones(8, device=call_device), torch.zeros(1, 8, device=call_device)
    total = compiled(lambda x, y: sum(each.sum() for each in kernel(x, by=5, mode="negated", y=y)), call_device)(x, y)
    assert (x.tolist(), y.tolist(), total.item()) == ([2] * 8, [[-5] * 8], -24)


def test_a_size_that_only_a_given_output_shows_reaches_the_op():
    kernel, y = scale(BY_FUNCTION), torch.zeros(2, 8)
    with emulate():
        compiled(lambda x, y: kernel(x, y=y), "cpu")(torch.ones(8), y)
    assert y.tolist() == [[2] * 8] * 2


def test_an_edited_backward_gives_the_op_another_name_so_no_cached_graph_is_stale(call_device):
    names = set()
    for number, backward in enumerate([BY_FUNCTION, "lambda grad_y: grad_y[0]", BY_FUNCTION]):
        Path(str(number)).mkdir()
        with chdir(str(number)):
            names.add(scale(backward).op.name().rstrip("_"))
    assert len(names) == 2


def test_a_graph_whose_backward_calls_another_kernel_is_never_taken_from_a_cache():
    names = set()
    for folder in "ab":
        Path(folder).mkdir()
        with chdir(folder):
            names.add(scale("lambda grad_y: __import__('explorer').kernel('other')(grad_y)").op.name().rstrip("_"))
    assert len(names) == 2


@pytest.mark.parametrize(
    ("backward", "x", "message"),
    [
        (None, "Input", "x requires a gradient, and scale has no `backward`"),
        ("lambda grad_z: 0", "Input", "takes grad_z, which is none of x, by, y, grad_y"),
        ("lambda grad_y: {}", "Input", "gives no grad_x"),
        ("lambda grad_y: (grad_y, grad_y)", "Input", r"returns 2 result\(s\), not 1: x"),
        ("'absent'", "Input", "unknown problem 'absent'"),
        ("3", "Input", "must be a problem, its name or a function"),
        (BY_FUNCTION, "InPlace", "in place, so it can have no `backward`"),
    ],
)
def test_a_gradient_is_never_dropped_quietly(backward, x, message):
    with emulate(), pytest.raises(explorer.InputError, match=message):
        scale(backward, x)(torch.randn(8, requires_grad=True)).sum().backward()


def test_forward_mode_is_refused():
    with emulate(), pytest.raises(explorer.InputError, match="forward mode"):
        torch.func.jvp(scale(BY_FUNCTION), (torch.ones(8),), (torch.ones(8),))


def test_the_example_is_right_in_every_layout(device):
    for name in ("layer_norm", "layer_norm_backward"):
        code, out, err = run(
            "check", f"{LAYER_NORM}/layer_norm.py:{name}", "--device", device, "--shape", "7,45", "--configs", 1
        )
        assert code == 0, out + err
