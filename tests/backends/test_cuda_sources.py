"""Parameters, headers, scalars and structs must reach a kernel as its source means them."""

from pathlib import Path

import numpy
import pytest
import torch

import explorer
from explorer import Config, ExplorerError, Input, InputError, Launch, Output, Problem, Scalar, Struct
from explorer.backends.cuda.source import Source

KERNEL = "__global__ void k(const scalar_t* x, scalar_t* y) {{ {} }}"


def define(cuda, params=None, more_args=lambda case: [], kernel="k", dtype="float32", **keywords):
    Path("k.cu").write_text(cuda)
    arguments = {"x": Input("n"), "by": Scalar(1.5), "y": Output("n")}
    problem = Problem("k", axes=["n"], dtypes=[dtype], arguments=arguments, reference=lambda x: 2 * x)

    @problem.variant(Path("k.cu").resolve(), params, **keywords)
    def only(case, params):
        return Launch(kernel, grid=1, block=1, args=[case.x, case.y, *more_args(case)])

    return problem


def call(problem, device, by=1.5, **params):
    x = torch.ones(1, device=device, dtype=getattr(torch, problem.dtypes[0]))
    return explorer.kernel(problem).using(Config("only", params))(x, by).item()


@pytest.mark.parametrize(
    ("cuda", "expected"),
    [
        (KERNEL.format("\n#ifdef P\n*y = 1;\n#else\n*y = 2;\n#endif\n"), {True: 1, False: 2}),
        (KERNEL.format("\n#if defined(P)\n*y = 1;\n#else\n*y = 2;\n#endif\n"), {True: 1, False: 2}),
        ("#ifndef P\n#define P true\n#endif\n" + KERNEL.format("*y = P;"), {True: 1, False: 0}),
        (
            "template <int P> __device__ int f() { return P; }\n"
            + KERNEL.format("\n#if P > 4\n*y = f<P + 1>();\n#else\n*y = f<0>();\n#endif\n"),
            {8: 9, 2: 0},
        ),
        ("#ifndef kernel_tuner\n#define P 16\n#endif\n" + KERNEL.format("*y = P;"), {3: 3, 4: 4}),
        ("__device__ int f() { const int P = 7; return P; }\n" + KERNEL.format("*y = f() * P;"), {1: 7, 2: 14}),
        ("namespace other { constexpr int P = 7; }\n" + KERNEL.format("*y = P;"), {2: 2}),
        ("#if 0\n#define P 1\n#endif\n" + KERNEL.format("*y = P;"), {5: 5}),
        ("#include <gain.h>\n" + KERNEL.format("*y = gain();"), {2: 2, 3: 3}),
    ],
)
def test_a_parameter_reaches_the_code_that_names_it(cuda, expected, call_device):
    Path("library").mkdir()
    Path("library/gain.h").write_text("#ifndef P\n#define P 2\n#endif\n__device__ int gain() { return P; }")
    problem = define(cuda, {"P": list(expected)}, include_dirs=[Path("library").resolve()])
    assert {value: call(problem, call_device, P=value) for value in expected} == expected


@pytest.mark.parametrize(
    "cuda",
    [
        "#define P 4\n" + KERNEL.format("*y = P;"),
        *(
            KERNEL.format(f"{each} *y = P;")
            for each in ["const int P = 4;", "enum { P = 4 };", "constexpr int Q = 1, P{4};"]
        ),
    ],
)
def test_a_parameter_that_is_really_hidden_is_refused(cuda, call_device):
    with pytest.raises(InputError, match="hides the parameter P"):
        call(define(cuda, {"P": [1, 2]}), call_device, P=1)


def test_numpy_values_and_short_macros_are_taken(call_device):
    flags = " ".join(f"-D{name}=1" for name in ("A", "N", "P", "Ps"))
    params = {"tile": 2 ** numpy.arange(3), "on": numpy.array([True]), "by_half": numpy.float32(0.5)}
    problem = define(KERNEL.format("*y = tile * on * by_half + N;"), params, flags=flags)
    assert problem.variants["only"].params == {"tile": (1, 2, 4), "on": (True,), "by_half": (0.5,)}
    assert call(problem, call_device, tile=4, on=True, by_half=0.5) == 3


@pytest.mark.parametrize(
    ("include", "flags"),
    [
        ("#include <gain.cuh>", "-Ilibrary"),
        ("#include <outer.cuh>", "--include-path=library"),
        ('#define HEADER "library/gain.cuh"\n#include HEADER', ""),
        ("#include HEADER", "-Ilibrary '-DHEADER=<gain.cuh>'"),
        ("#define QUOTED(x) #x\n#include QUOTED(gain.cuh)", "-Ilibrary"),
    ],
)
def test_an_edit_to_a_header_counts_however_it_was_found(include, flags):
    Path("library").mkdir()
    Path("library/outer.cuh").write_text('#include "gain.cuh"')
    problem = define(f"{include}\n" + KERNEL.format("*y = gain * *x;"), flags=flags)
    Path("library/gain.cuh").write_text("constexpr float gain = 2;")
    explorer.sweep(problem, [1], device="cpu", report=False)
    Path("library/gain.cuh").write_text("constexpr float gain = 3;")
    with pytest.raises(ExplorerError, match="no config was right"):
        explorer.sweep(problem, [1], device="cpu", report=False)


def test_a_header_that_nothing_includes_does_not_count():
    Path("library").mkdir()
    Path("library/other.h").write_text("")
    Path("k.cu").write_text("#include <cstdint>")
    assert Source.read(Path("k.cu"), [Path("library")]).headers == ()


@pytest.mark.parametrize(("dtype", "rounded"), [("float16", 0.1), ("bfloat16", 0.1), ("bfloat16", 1 + 2**-8)])
def test_a_scalar_converts_to_a_16_bit_float_as_torch_rounds_it(dtype, rounded, call_device):
    cuda = "__global__ void k(const scalar_t* x, scalar_t* y, scalar_t by) { *y = by; }"
    problem = define(cuda, more_args=lambda case: [case.by], dtype=dtype)
    assert call(problem, call_device, rounded) == torch.tensor(rounded).to(getattr(torch, dtype)).item()


STRUCT = """struct Inner {{ {} }}; struct S {{ Inner inner; }};
__global__ void k(float* x, float* y, S s) {{ *y = s.inner.b; }}"""


@pytest.mark.parametrize(
    ("members", "layout", "values", "is_right"),
    [
        ("int a; float b;", "if", (1, 2.0), True),
        ("int a; float b;", "fi", (1.0, 2), False),
        ("float a[2]; int b;", "ffi", (0.0, 0.0, 2), True),
        ("long long a; int b;", "iii", (1, 0, 2), False),
        ("short a; short c; unsigned b;", "hhi", (1, 1, 2), True),
        ("long long a; float* c; int b;", "Pqi", (None, 5, 2), False),
        ("double a; float b;", "qf", (1, 2.0), False),
        ("int a; int b; float* c;", "iP", (1, None), False),
        ("int a; bool b; int c;", "ii", (1, 2), False),
    ],
)
def test_a_structs_fields_are_checked_against_the_kernels(members, layout, values, is_right, call_device):
    problem = define(STRUCT.format(members), more_args=lambda case: [Struct(layout, *values)])
    if is_right:
        assert call(problem, call_device) == 2
    else:
        with pytest.raises(ExplorerError, match="as argument 3"):
            call(problem, call_device)


def test_a_field_of_one_byte_must_be_given(call_device):
    problem = define(STRUCT.format("int a; bool b;"), more_args=lambda case: [Struct("i?", 0, True)])
    assert call(problem, call_device) == 1
    problem = define(STRUCT.format("char a; bool b; int c;"), more_args=lambda case: [Struct("bi", 0, 1)])
    with pytest.raises(ExplorerError, match="its field at byte 1"):
        call(problem, call_device)
