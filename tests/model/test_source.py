from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer import InputError
from explorer.backends.cuda.builds import CudaBuild, EmulatedBuild
from explorer.backends.cuda.constants import with_constants
from explorer.backends.cuda.header_costs import slow_includes
from explorer.backends.cuda.nvrtc import compile_unit
from explorer.backends.cuda.source import Source
from explorer.backends.cuda.std_headers import STD_HEADERS
from explorer.backends.cuda.unit import Unit
from explorer.model.case import parse_shape
from explorer.model.plan import alignment_of
from explorer.model.trial import TrialFailure
from explorer.paths import MAX_SOURCE_BYTES


def read(**files):
    for name, text in files.items():
        Path(name.replace("_", ".")).write_text(text)
    return Source.read(Path("main.cu"))


def unit(source, constants=None, flags=(), arch="sm_75"):
    return Unit(*with_constants(source, constants or {}, ("k",), frozenset()), ("k",), flags, (), arch)


def test_errors_keep_their_lines_around_includes_skipped_branches_and_comments():
    source = read(
        main_cu='#if 0\n#include "a.h"\n#endif\n'
        '#include "a.h" /* one\ntwo */\n/*\n#include "b.h"\n*/\nint x = first;\n',
        a_h='#pragma once\n#include "a.h"\nint y = second;\n',
        b_h="#error not included",
    )
    with pytest.raises(TrialFailure) as failure:
        compile_unit(unit(source))
    errors = [line.partition(":")[0] for line in failure.value.message.splitlines() if ": error" in line]
    assert errors[:2] == ["a.h(3)", "main.cu(9)"]


def test_the_cache_key_covers_headers_constants_flags_architecture_and_compiler():
    first = read(main_cu='#include "a.h"\n', a_h="int a = n;")
    edited = read(a_h="int a = n + 1;")
    units = [unit(first), unit(edited), unit(first, {"n": 1}), unit(first, flags=("-G",)), unit(first, arch="sm_90")]
    assert len({CudaBuild(each).key for each in units} | {EmulatedBuild(units[0]).key}) == 6


def test_a_name_in_a_comment_or_a_string_costs_no_compile():
    assert read(main_cu='// split\n/* tile */ auto s = "unroll"; int width;').names == {
        "line",
        "auto",
        "s",
        "int",
        "width",
    }


def test_a_huge_source_is_refused():
    with pytest.raises(InputError, match="limit of 16 MiB"):
        read(main_cu=" " * (MAX_SOURCE_BYTES + 1))


def test_the_usual_headers_compile_together_under_short_parameter_names():
    includes = "".join(f"#include <{name}>\n" for name in [*STD_HEADERS, "cooperative_groups.h", "cuda_bf16.h"])
    body = """
    #if T > 1
    __global__ void k(float* y, std::int64_t n, uint8_t u) {
      __shared__ float s[T];
      s[u] = std::max(std::exp(*y), FLT_MAX) + std::numeric_limits<float>::min() + INT_MAX + INT64_MAX + M_PI + N;
      *y = std::is_same_v<size_t, std::size_t> ? s[n] : -INFINITY;
    }
    #endif
    """
    binary = compile_unit(unit(read(main_cu=includes + body), {"T": 128, "N": 4}))
    assert binary.static_shared_bytes == 512 and binary.registers > 0
    described = [(each.kind.name, each.size) for each in binary.kernels["k"].parameters]
    assert described == [("POINTER", 8), ("SIGNED", 8), ("UNSIGNED", 1)]


def test_precompiled_headers_change_no_cubin():
    source = read(main_cu="#include <type_traits>\n__global__ void k(int* y) { *y = n * std::is_signed_v<int>; }")
    compile_unit(unit(source, {"n": 1}), precompiles=True)
    quick = compile_unit(unit(source, {"n": 2}), precompiles=True)
    assert quick.image == compile_unit(unit(source, {"n": 2})).image
    assert slow_includes(unit(source).text) == "#include <type_traits>\n"


@pytest.mark.parametrize("before", ["#include <mine.h>", "#define CUB_DEBUG_LOG", "#if n > 1"])
def test_no_header_is_read_ahead_of_what_could_change_it(before):
    assert slow_includes(f"{before}\n#include <cub/cub.cuh>\n") == ""


@pytest.mark.parametrize(
    "kernel",
    [
        "k(cudaTextureObject_t t, float* y) { *y = tex2D<float>(t, 1, 2); }",
        "k(unsigned long long s) { surf1Dwrite(1, s, 0); }",
        "k(float4* y, dim3 d, clock_t* c) { *y = make_float4(d.x, 0, 0, 0); *c = clock(); assert(malloc(1)); }",
    ],
)
def test_leaving_out_the_runtime_api_breaks_no_kernel(kernel):
    assert compile_unit(unit(read(main_cu=f"__global__ void {kernel}"))).kernels["k"].parameters


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 2**40), min_size=1, max_size=6),
    st.sampled_from([",", ", ", "x", " x ", "X", " "]),
    st.sampled_from(["{}", "({})", "[ {} ]", "({},)"]),
)
def test_a_shape_reads_back_however_it_is_written(sizes, separator, frame):
    assert parse_shape(frame.format(separator.join(map(str, sizes)))) == tuple(sizes)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 2**48))
def test_alignment_is_the_largest_power_of_two_that_divides(address):
    assert alignment_of(address) == max(size for size in (1, 2, 4, 8, 16) if address % size == 0)
