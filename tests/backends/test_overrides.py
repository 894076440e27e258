"""`override=True` tunes the values that a source has written out."""

from pathlib import Path

import pytest
import torch

import explorer
from explorer import Call, Config, InputError, Launch, Output, Plan, Problem
from explorer.backends.cuda.overrides import overridden
from explorer.backends.cuda.source import Source
from explorer.model.hardware import H100


@pytest.mark.parametrize(
    "marked",
    [
        "#define P @(4 * 4)@  // a comment",
        "static constexpr unsigned P = @16u@;",
        "void f() { const int Q = 1, P{@4@}; int PP = 2, aP = 3; }",
        "void f() { int P = @256@; P = 7; if (P == 3) return; else P = 1; }",
        "enum { Q = 1, P = @2@ };",
        "template <int P = @8@> struct S;",
        "const float P = @1e-5f@;",
        "using P = @Shape<1, 2>@;",
        "typedef @unsigned char@ P;",
        "void f() { for (int P = 0; P < 4; ++P) {} }",
        "#define P(x) x\nconst int P = Q * 2; // const int P = 4;",
    ],
)
def test_only_the_values_of_definitions_are_replaced(marked):
    parts = marked.split("@")
    assert overridden(Source("".join(parts)), ("P",)).text == "EXPLORER_TEXT_P".join(parts[::2])


def test_a_macro_a_constant_and_a_type_are_tuned(call_device):
    Path("k.cu").write_text("""
    #define TILE 16
    const unsigned char steps = 2;
    typedef float real;
    template <int tile> __global__ void k(float* y) {
    #if TILE > 16
      *y = tile * steps + sizeof steps + sizeof(real);
    #endif
    }""")
    problem = Problem("k", axes=["n"], arguments={"y": Output("n")}, reference=None)

    @problem.variant(Path("k.cu").resolve(), {"TILE": 32, "real": "double"}, override=True)
    def only(case, params):
        return Plan([Launch("k<TILE>", grid=1, block=1, args=[case.y])], {"steps": 3})

    y = torch.zeros(1, device=call_device)
    explorer.kernel(problem).using(Config("only", {"TILE": 32, "real": "double"}))(y=y)
    assert y.item() == 32 * 3 + 1 + 8


def test_a_launchers_own_constant_is_refused_without_it():
    Path("k.cu").write_text("""
    template <const int tile> __global__ void k(float* y) { *y = tile; }
    void launch(float* y) {
      constexpr int tile = 8;
      k<tile><<<1, 1>>>(y);
    }""")
    problem = Problem("k", axes=["n"], arguments={"y": Output("n")}, reference=None)

    @problem.variant(Path("k.cu").resolve(), {"tile": [4, 8]})
    def only(case, params):
        return Call("launch", args=[case.y])

    with pytest.raises(InputError, match=r"k.cu.4.*hides the parameter tile.*override=True"):
        problem.lower(problem.bind(problem.case(1), H100), Config("only", {"tile": 4})).compile()
