import random
import re
import subprocess
from pathlib import Path

import pytest
from export.loading import find_nvcc

import explorer
from explorer.backends.cuda.toolkit import cuda_include_dirs
from explorer.backends.pyfile.splitting import CannotSplit, split

SOURCE = r"""
#include <cuda_runtime.h>
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
#define BLOCK 128
#define UNROLL 2
constexpr int kBlocks = 64;
#define LAUNCH(T, ...) \
  tiles::scaled<T, BLOCK / 2> <<<min(kBlocks, 1'000), BLOCK>>>(__VA_ARGS__)
struct Gain { float value; };
__host__ __device__ int twice(int x) { return 2 * x; }
namespace tiles {
static __device__ __forceinline__ int lane(cg::thread_block block) { return block.thread_rank() % 32; }
template <class T, int N>
__global__ void __launch_bounds__(BLOCK) scaled(T* __restrict__ x, Gain gain) {  // Not a } nor a <<<.
#pragma unroll
  for (int i = 0; i < UNROLL; ++i) x[twice(lane(cg::this_thread_block())) + i] *= gain.value * N;
}
}
namespace { static __global__ void clear(float* x) { *x = '}'; } }
extern "C" __global__ void plain(float* x) { *x = 1; }
const char* run(float* x, int kind) {
  switch (kind) {
    case 0:clear<<<1, 1, 0, cudaStream_t(0)>>>(x); break;
    case 1: LAUNCH(float, x, Gain{2}); break;
    default: if (x) plain<<<dim3(1, 1), twice(16)>>>(x); else LAUNCH(double, nullptr, Gain{});
  }
  cudaFuncSetAttribute(tiles::scaled<float, 64>, cudaFuncAttributeMaxDynamicSharedMemorySize, 0);
  return "k<<<1, 1>>>() // {";
}
"""


def output_of(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")
def test_the_device_half_has_every_kernel_that_the_host_half_launches():
    halves = split(SOURCE)
    Path("host.cpp").write_text(halves.host)
    output_of("g++", "-std=c++17", "-c", "host.cpp", *(f"-I{each}" for each in cuda_include_dirs()))
    launched = [each for each in output_of("nm", "-uCj", "host.o").splitlines() if not each.startswith(("_", "cuda"))]
    assert len(launched) == 4 and '"k<<<1, 1>>>() // {"' in halves.host
    Path("kernels.cu").write_text(halves.device(launched))
    output_of(find_nvcc(), "-std=c++17", "-ptx", "kernels.cu")
    entries = re.findall(r"\.entry (\w+)", Path("kernels.ptx").read_text())
    assert sorted(output_of("c++filt", *entries).splitlines()) == sorted(launched)


@pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")
@pytest.mark.parametrize("call", ["min(1, 2u)", "max(1L, 2)"])
def test_the_host_half_takes_the_calls_that_nvcc_takes(call):
    source = f"auto f() {{ return {call}; }}\n"
    Path("whole.cu").write_text(source)
    Path("host.cpp").write_text(split(source).host)
    includes = [f"-I{each}" for each in cuda_include_dirs()]
    commands = [find_nvcc(), "-ptx", "whole.cu"], ["g++", "-fsyntax-only", "host.cpp", *includes]
    assert {subprocess.run(each, capture_output=True).returncode == 0 for each in commands} == {"L" not in call}


def test_an_edit_changes_only_the_halves_that_it_concerns():
    rng, before = random.Random(0), split(SOURCE)
    edits = {
        "UNROLL 2": (False, True),
        "kBlocks = 64": (True, False),
        "BLOCK 128": (True, True),
        "*x = 1": (False, True),
    }
    for old, changes in edits.items():
        after = split(SOURCE.replace(old, f"{old}{rng.randrange(10)}"))
        assert (after.host != before.host, after.kernels != before.kernels) == changes, old
    lines = SOURCE.splitlines()
    noted = (line if "\\" in line or rng.random() < 0.5 else f'{line} /* {{ " */' for line in lines)
    assert split("\r\n".join(noted)).names == before.names == {"scaled", "clear", "plain"}


@pytest.mark.parametrize(
    "text",
    [
        "__constant__ float table[4];",
        "__device__ int counter = 0;",
        "#define INLINE __device__ inline",
        "void f() { each([] __device__ (int) {}); }",
        "#ifdef __CUDACC__\n#endif",
        "void f() {",
    ],
)
def test_what_the_halves_could_not_share_is_refused(text):
    with pytest.raises(CannotSplit):
        split(f"{SOURCE}\n{text}\n")


FILE = '''
import torch
from torch.utils.cpp_extension import load_inline
SOURCE = """
template <class T> __global__ void twice(const T* x, T* y, int n) {
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) y[i] = x[i] + x[i];
}
torch::Tensor run(torch::Tensor x) {
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "twice", [&] {
    twice<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.numel());
  });
  return y;
}
"""
extension = load_inline("twice", "torch::Tensor run(torch::Tensor);", SOURCE, functions=["run"])
class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x
class ModelNew(Model):
    def forward(self, x):
        return extension.run(x)
def get_inputs():
    return [torch.randn(100_000)]
'''


@pytest.mark.gpu
def test_a_file_that_was_built_in_halves_runs():
    Path("file.py").write_text(FILE)
    judgement = explorer.judge("file.py")
    assert judgement and judgement.timings[0].registers > 0
    (folder,) = {each.parent for each in explorer.cache_folder().glob("extensions/*/twice.so")}
    assert (folder / "kernels.o").exists() and not (folder / "light.cu").exists()
