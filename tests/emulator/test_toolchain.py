"""What g++ builds, what it leaves to a GPU, and whose errors the user sees."""

import subprocess
import sys

import pytest
from emulator.harness import build, ints, result, unit

from explorer.backends.cuda.builds import EmulatedBuild
from explorer.errors import Unavailable
from explorer.model.trial import Status, TrialFailure


def failure_of(source):
    with pytest.raises(TrialFailure) as failure:
        build(source, "k")
    return failure.value


@pytest.mark.parametrize(
    ("header", "body", "reason"),
    [
        ("", 'asm("mov.u32 %0, %%laneid;" : "=r"(*out));', "inline PTX"),
        ("", 'float x = *out; asm("ex2.approx.f32 %0, %0;" : "+f"(x)); *out = x;', "inline PTX"),
        ("", "*out = erfinvf(*out);", "erfinvf"),
        ("", "int huge[20000]; for (int& each : huge) each = *out++; *out = huge[*out];", "frame size"),
        ("#include <mma.h>", "nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> c;", "nvcuda"),
        ("#include <cub/warp/warp_reduce.cuh>", "", "<cub/warp/warp_reduce.cuh>"),
    ],
)
def test_valid_cuda_that_it_cannot_run_is_not_emulated(header, body, reason):
    failure = failure_of(f"{header}\n__global__ void k(int* out) {{ {body} }}")
    assert failure.status == Status.NOT_EMULATED and reason in failure.message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("\n*out = missing;", "mine.cu(2)"),
        ("atomicAdd((long long*)out, 1ll);", "atomicAdd"),
        ("__shared__ int s[20000]; s[*out] = 1; __syncthreads(); *out = s[5];", "too much shared"),
    ],
)
def test_invalid_cuda_is_a_compile_error_in_nvrtcs_words(body, message):
    failure = failure_of(f"__global__ void k(int* out) {{ {body} }}")
    assert failure.status == Status.COMPILE_ERROR and message in failure.message


def test_kernels_of_any_linkage_are_found_with_their_parameters():
    source = """#include <stdint.h>
    struct alignas(16) Wide { char c; };
    extern "C" __global__ void k(const float*, bool, uint8_t, int64_t, size_t, double, Wide, float2) {}
    namespace space { template <int N> __global__ void none() {} }"""
    kernels = build(source, "k", "space::none<3>").kernels
    assert [[each.size for each in kernel.parameters] for kernel in kernels.values()] == [[8, 1, 1, 8, 8, 8, 16, 8], []]


def test_headers_flags_and_spellings_that_kernels_use():
    headers = "algorithm cassert cfloat climits cmath cstdint cstdio cstdlib cstring limits math.h type_traits cuda.h"
    source = "".join(f"#include <{name}>\n" for name in [*headers.split(), "cuda_runtime.h", "cuda/std/limits"])
    source += """
    __device__ int unused() { int x; asm("mov.u32 %0, %%smid;" : "=r"(x)); return x; }
    __constant__ int table[] = {5, 6};
    __shared__ int outside;
    #define SHARED(name) __shared__ alignas(16) int name[4]
    __launch_bounds__((16 + 16)) __global__ void k(int* __restrict__ out);
    __global__ void k(int* __restrict__ out) {
      SHARED(a);
      alignas(8) __shared__ volatile int b, c[2];
      __shared__ union { int i; float f; } d;
      extern __shared__ __align__(16) int rows[][2];
      extern volatile __shared__ int same[];
      if (threadIdx.x == 0) outside = a[0] = b = c[1] = d.i = rows[1][1] = 1;
      __syncthreads();
      static_assert(std::is_same_v<int64_t, long long> && sizeof("__shared__") == 11);
      out[0] = outside + a[0] + b + c[1] + d.i + same[3];
      out[1] = BIG + ON + __CUDA_ARCH__ + std::max(table[1], 0) + std::isnan(std::sqrt(-1.f)) + abs(-2ll) + sqrt(4.f);
    }"""
    binary = build(source, "k", flags=("-DBIG=1000", "--define-macro=ON", "--use_fast_math"), arch="sm_75")
    assert result(binary, "k", ints(2), shared=16).tolist() == [6, 1000 + 1 + 750 + 6 + 1 + 2 + 2]
    assert binary.static_shared_bytes == 4 + 16 + 4 + 8 + 4


def test_a_machine_without_gxx_is_told_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match=r"needs g\+\+"):
        EmulatedBuild(unit("__global__ void k() {}", "k")).compile()


def test_the_sanitizer_is_part_of_the_cache_key():
    assert EmulatedBuild(unit("", "k")).key != EmulatedBuild(unit("", "k"), sanitized=True).key


def test_the_emulator_imports_without_torch(pytestconfig):
    code = "import sys, explorer.backends.cuda.emulator.program; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath).returncode == 0
