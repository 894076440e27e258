"""Inputs that declare `strided=True`."""

import random
import shutil
from pathlib import Path

import pytest
import torch
from export.fakes import export, swept
from user_files import sweep, write_problem

import explorer
from explorer.model.layouts import LAYOUTS, nearest_layout, span

PYTHON = """
from explorer import Input, Launch, Output, Problem, require
cube = ["a", "b", "c"]
problem = Problem("add", axes=cube, shapes=[(3, 4, 8)], reference={reference},
                  arguments={{"x": Input(cube, strided=True), "y": Input(cube, strided=True), "z": Output(cube)}})

@problem.variant("add.cu", alignment=1)
def simple(case, params):
    x, y = case.x.strides, case.y.strides
    {change}
    return Launch("add", grid=(case.a, case.b), block=case.c, args=[case.x, *x, case.y, *y, case.z])
"""
CUDA = """
__global__ void add(const float* x, int xa, int xb, int xc, const float* y, int ya, int yb, int yc, float* z) {
  const int a = blockIdx.x, b = blockIdx.y, c = threadIdx.x;
  z[(a * gridDim.y + b) * blockDim.x + c] = x[a * xa + b * xb + c * xc] + 2 * y[a * ya + b * yb + c * yc];
}
"""


def add(change="pass", reference="lambda x, y: x + 2 * y"):
    return write_problem("add", PYTHON.format(change=change, reference=reference), CUDA)


@pytest.mark.parametrize(
    ("change", "layout"),
    [
        ("y = x", "x_layout=sliced"),
        ("x = case.b * x[1], *x[1:]", "x_layout=padded"),
        ("y = *y[:2], 1", "y_layout=transposed"),
    ],
)
def test_a_kernel_that_misreads_some_layout_is_wrong_whichever_was_asked_for(device, change, layout):
    (result,) = explorer.check(add(change), [(3, 4, 8)], device=device)
    assert result.outcome.status == "wrong" and layout in result.outcome.message


@pytest.mark.parametrize("reference", ["lambda x, y: x + 2 * y", None])
def test_a_sound_kernel_is_tuned_on_a_slice(device, reference):
    (standing,) = sweep(add("require(x[2] == 1, 'rows')", reference), device, options={"x_layout": "sliced"})
    assert standing.winner.case.options == {"x_layout": "sliced", "y_layout": "contiguous"}


def test_a_call_reads_in_place_what_its_plan_takes_and_copies_the_rest(call_device):
    kernel, qkv = explorer.kernel(add("require(x[2] == 1, 'rows')")), torch.randn(4, 4, 12, device=call_device)
    q, k, _ = qkv.chunk(3, -1)
    assert kernel.specialise(k, q.mT).case.options == {"x_layout": "sliced", "y_layout": "transposed"}
    with pytest.raises(explorer.InputError, match="rows"):
        kernel.specialise(k.mT, q)
    views = [k, k.mT, k.transpose(0, 1), qkv[..., 1::3], k.contiguous(), k[:1].expand(4, 4, 4)]
    for x in views:
        for y in views:
            torch.testing.assert_close(kernel(x, y), x + 2 * y)
    with pytest.raises(explorer.InputError, match="z is written, and shares memory with x"):
        kernel(k, k.clone(), z=qkv.view(-1)[128:].view(4, 4, 4))


def test_an_export_of_a_config_that_was_tuned_on_a_slice_takes_contiguous_tensors():
    name, code = add(), {}
    for layout in ("sliced", "contiguous"):
        shutil.rmtree("sweeps", ignore_errors=True)
        swept(name, (3, 4, 8), options={"x_layout": layout})
        export("--format", "header", "-o", "add.cuh")
        code[layout] = [line for line in Path("add.cuh").read_text().splitlines() if "layout" not in line]
    assert code["sliced"] == code["contiguous"] != []


def test_no_layout_overlaps_itself_and_each_is_recognised():
    rng = random.Random(0)
    for _ in range(200):
        shape = tuple(rng.randint(2, 6) for _ in range(rng.randint(0, 4)))
        for name, strides_of in LAYOUTS.items():
            strides = strides_of(shape)
            offsets = torch.arange(span(shape, strides)).as_strided(shape, strides)
            assert len(offsets.unique()) == offsets.numel()
            assert LAYOUTS[nearest_layout(shape, strides)](shape) == strides, (name, shape)


def test_only_an_input_can_be_strided():
    with pytest.raises(explorer.InputError, match="only an Input can be strided"):
        explorer.Problem("p", axes=["n"], arguments={"y": explorer.Output("n", strided=True)})
