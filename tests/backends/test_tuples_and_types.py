"""Parameters that are tuples, or types that only the source declares."""

from pathlib import Path

import pytest
import torch
from export.fakes import export, swept
from export.loading import nvcc
from hypothesis import given, settings
from hypothesis import strategies as st
from user_files import ROOT, run, searched, write_problem

import explorer
from explorer import Config
from explorer.cli.options import assignments
from explorer.model.config import as_declared, as_value

CUDA = """
#include <cstdint>
#define AREA (Tile::rows * Tile::columns)
template <class Tile> __device__ int rows_of() { return Tile::rows; }
template <int Rows, int Columns> struct Shape { static constexpr int rows = Rows, columns = Columns; };
enum class Sign { plus, minus };
namespace inner {
constexpr auto twice = [](auto, auto) { return 2; };
constexpr int factor = twice(Tile{}, Tile{});
__device__ int area() { return '}' > 0 ? AREA : 0; }
}
template <class Other, Sign sign, int first, int second> __global__ void k(float* y) {
  const Count from_tuple = steps[0] * steps[threadIdx.x + 1];
  *y = (sign == Sign::plus ? 1 : -1) * (inner::factor * inner::area() + rows_of<Other>() + from_tuple + first - second);
}
"""
PYTHON = """
import torch
from explorer import Launch, Output, Problem
def reference():
    return torch.tensor([-1019.0])

problem = Problem("shapes", axes=["n"], shapes=[1], arguments={"y": Output("n")}, reference=reference)
PARAMETERS = {
    "Tile": ["Shape<16, side>", "Shape<1, 1>"], "side": 31, "Count": "uint16_t", "Mode": "Sign::minus",
    "steps": [(3, 4), (2, 5)], "pair": [(9, 8)],
}

@problem.variant("shapes.cu", PARAMETERS, default={"steps": (2, 5)})
def only(case, params):
    return Launch("k<Tile, Mode, pair>", grid=params.pair[0] - params.pair[1], block=1, args=[case.y])
"""


def test_tuples_and_declared_types_reach_the_source_the_kernels_name_and_the_plan(device):
    write_problem("shapes", PYTHON, CUDA)
    narrowing = ["--param", "Tile=Shape<16, side>", "--param", "steps=(2,5),(3, 4)"]
    code, _, err = run("sweep", "shapes", *narrowing, "--exhaustive", "--device", device, "--no-report")
    assert code == 0, err
    assert dict(zip(searched().steps, searched().status, strict=True)) == {"(2, 5)": "ok", "(3, 4)": "wrong"}


def test_they_are_exported():
    swept(write_problem("shapes", PYTHON, CUDA), (1,))
    export("shapes", "--format", "header", "-o", "shapes.cuh")
    Path("main.cu").write_text('#include "shapes.cuh"\nint Tile, pair;')
    assert "error" not in nvcc("-arch=sm_90", "--expt-relaxed-constexpr", "-ptx", "main.cu")


def test_the_stencil_example_takes_a_tuple_from_a_caller(call_device):
    image, weights = torch.randn(21, 45, device=call_device), torch.randn(7, 7, device=call_device)
    config = Config("tiled", {"block": (64, 2), "rows_per_thread": 2})
    result = explorer.kernel(ROOT / "examples/stencil").using(config)(image, weights)
    expected = torch.nn.functional.conv2d(image[None, None].double(), weights[None, None].double(), padding=3)
    torch.testing.assert_close(result, expected[0, 0].float(), atol=1e-4, rtol=1e-4)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.integers() | st.booleans() | st.just("A<B<1, 2>, 3>"), min_size=1).map(tuple), min_size=1))
def test_a_tuple_survives_the_command_line(tuples):
    (texts,) = assignments("--param", ["p=" + ",".join(map(as_value, tuples))]).values()
    assert list(map(as_declared, texts)) == tuples


def test_a_tuples_text_is_never_code():
    write_problem("shapes", PYTHON.replace("(9, 8)", "(9, 8, '1>(); int x; //')"), CUDA)
    with pytest.raises(explorer.InputError, match="is not a finite number"):
        explorer.sweep("shapes", device="cpu", report=False)
