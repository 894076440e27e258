"""Each expression's value is worked out from CUDA's documentation. With a GPU, the same table runs there too."""

from contextlib import closing

import numpy as np
import pytest
from emulator.harness import build, ints, result, unit

from explorer.backends.cuda.nvrtc import compile_unit
from explorer.backends.cuda.program import CudaProgram
from explorer.model.plan import Launch, Plan, Pointer

HEAD = r"""
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
template <class T> __device__ long long bits(T value) { long long b = 0; memcpy(&b, &value, sizeof value); return b; }
template <class T, class F> __device__ T after(T* at, T start, F change) { *at = start; change(at); return *at; }
// Between two constant zeros the compiler picks the first, and only the hardware looks at their signs.
__device__ float opaque(float value) { volatile float kept = value; return kept; }
#define AFTER(T, start, call) after<T>((T*)(out + i), start, [](T* p) { call; })
#define H2 __floats2half2_rn
#define B2 __floats2bfloat162_rn
"""
VALUES = {
    "__popc(0xf0f0) + __popcll(~0ull)": 72,
    "__clz(0) * 100 + __clzll(1)": 3263,
    "__ffs(0) * 100 + __ffs(8)": 4,
    "__brev(6)": 0x60000000,
    "__fns(0b101100, 0, 2) * 10 + __fns(0b101100, 31, -1)": 35,
    "__byte_perm(0x33221100, 0x77665544, 0x0725)": 0x00772255,
    "__funnelshift_l(0x80000000, 1, 33)": 3,
    "__funnelshift_r(0x10, 1, 4)": 0x10000001,
    "__funnelshift_rc(5, 7, 40)": 7,
    "__mulhi(-2, 3) + __umulhi(~0u, 16) + __umul64hi(1ull << 63, 8)": 18,
    "__mul24(0x1ffffff, 5)": -5,
    "__sad(-3, 4, 1)": 8,
    "__vmaxs4(0x80017f00, 0x7fff8000)": 0x7F017F00,
    "__vminu2(0x80000001, 0x7fffffff)": 0x7FFF0001,
    "__vadd4(0xff010203, 0x01010101)": 0x00020304,
    "__vaddss4(0x7f80, 0x01ff)": 0x7F80,
    "__vsubus2(0x00010005, 0x00020001)": 4,
    "__vabsss4(0x80ff)": 0x7F01,
    "__vcmpeq4(0x01020304, 0x01000300)": 0xFF00FF00,
    "__vsetgts2(0x0001ffff, 0)": 0x00010000,
    "__vavgu4(0x0102, 0x0202)": 0x0202,
    "__vsadu4(0xff000102, 0x00ff0201)": 512,
    "__vimax3_s32(-1, 5, 2) + __vimin3_u16x2(0x00030009, 0x00040002, 0x00010007)": 0x00010007,
    "__dp4a(int(0xff020304), 0x01010102, 10)": 22,
    "__dp4a(0xff020304u, 0x01010102u, 10u)": 278,
    "__dp2a_hi(0x00020003, 0x04050607, 0)": 23,
    "min(-1, 1u) + max(2ll, 3ll) + min(short(4), short(5))": 8,
    "bits(fminf(0.f, opaque(-0.f)))": 0x80000000,
    "bits(max(opaque(-0.f), 0.f))": 0,
    "fmaxf(NAN, 2.f) + min(3.f, NAN)": 5,
    "sizeof(sqrt(1.f)) + sizeof(exp(1.0)) + sizeof(abs(1.f)) + sizeof(pow(1.f, 2.f))": 20,
    "isnan(NAN) + isinf(-INFINITY) + isfinite(1.f) + signbit(-0.f)": 4,
    "__float2int_rn(2.5f) * 100 + __float2int_ru(2.1f) * 10 + __float2int_rd(1.9f)": 231,
    "__float2int_rz(1e20f)": 2**31 - 1,
    "__float2uint_rn(-4.f) + __float2int_rn(NAN)": 0,
    "__int2float_ru(16777217) - __int2float_rz(16777217)": 2,
    "bits(__fadd_ru(1.f, 1e-20f)) - bits(__fadd_rn(1.f, 1e-20f))": 1,
    "bits(__fdiv_ru(1.f, 3.f)) - bits(__fdiv_rd(1.f, 3.f))": 1,
    "__fmaf_rn(4097.f, 4097.f, -16785408.f)": 1,
    "__fmul_rn(4097.f, 4097.f) - 16785408.f": 0,
    "__saturatef(7.f) + __saturatef(NAN) + rintf(__expf(2.f) + __log2f(8.f) + rsqrtf(0.25f))": 13,
    "__double2hiint(1.0) + __float_as_uint(__int_as_float(1))": 0x3FF00001,
    "bits(__hadd2(H2(1, 2), H2(1, -4)))": 0xC0004000,
    "bits(__hmin2_nan(H2(NAN, 2), H2(1, 1)))": 0x3C007FFF,
    "bits(__hmax2(B2(NAN, 2), B2(1, 1)))": 0x40003F80,
    "bits(__hfma2(B2(2, 3), B2(2, 3), B2(-3, -7)))": 0x40003F80,
    "bits(__hfma(__nv_bfloat16(7.f), __nv_bfloat16(37.f), __nv_bfloat16(-1e-30f)))": 0x4381,
    "__half2int_rn(hsqrt(__half(7.f))) + __bfloat162int_rd(h2exp2(B2(1, 3)).y)": 11,
    "bits(__shfl_sync(1, H2(1, 2), 0))": 0x40003C00,
    "float(__nv_fp8_e4m3(1000.f)) + float(__nv_fp8_e5m2(5.1f))": 453,
    "AFTER(unsigned, 7, atomicInc(p, 7)) + AFTER(unsigned, 0, atomicDec(p, 9))": 9,
    "AFTER(int, 1, atomicCAS(p, 1, 5)) + AFTER(int, 1, atomicCAS_block(p, 2, 5))": 6,
    "AFTER(long long, 3, atomicMin(p, -4ll))": -4,
    "AFTER(unsigned long long, 1ull << 40, atomicAdd_system(p, 2))": 2**40 + 2,
    "AFTER(int, 6, atomicXor(p, 3); atomicOr(p, 8); atomicAnd(p, 12); atomicSub(p, 1); atomicMax(p, 2))": 11,
    "AFTER(double, 1.5, atomicAdd(p, 2.5)) + AFTER(float, 1, atomicExch(p, 3.f))": 7,
    "bits(AFTER(__half2, H2(1, 1), atomicAdd(p, H2(1, 0))))": 0x3C004000,
    "AFTER(int2, make_int2(1, 2), __stcs(p, make_int2(__ldcs(p).y, 0))).x": 2,
}
TABLE = HEAD + "__global__ void k(long long* out) { int i = 0;\n"
TABLE += "".join(f"out[i] = {expression}; ++i;\n" for expression in VALUES) + "}"


def on_emulator(source, out, **launch):
    return result(build(source, "k"), "k", out, **launch)


def on_gpu(source, out, **launch):
    import torch

    from explorer.measure.gpu.timer import GpuTimer

    gpu = GpuTimer(0)
    if gpu.hardware.arch < 90:
        pytest.skip("the emulator stands in for sm_90")
    tensor = torch.from_numpy(out).cuda()
    plan = Plan([Launch("k", args=[Pointer("out", out.nbytes, 16)], **launch)])
    with closing(
        CudaProgram(compile_unit(unit(source, "k", arch=f"sm_{gpu.hardware.arch}")), plan, gpu.hardware)
    ) as program:
        program.run({"out": tensor})
        gpu.synchronize()
    return tensor.cpu().numpy()


on_both = pytest.mark.parametrize("run", [on_emulator, pytest.param(on_gpu, marks=pytest.mark.gpu)])


@on_both
def test_intrinsics_give_the_documented_values(run):
    out = run(TABLE, np.zeros(len(VALUES), np.int64), grid=1, block=1)
    assert dict(zip(VALUES, out.tolist(), strict=True)) == VALUES


GROUPS = r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
__device__ int rank_in(cg::thread_group group) { group.sync(); return group.thread_rank(); }
__global__ void k(int* out) {
  __shared__ int own;
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
  auto cluster = cg::this_cluster();
  auto grid = cg::this_grid();
  int me = block.thread_rank(), *row = out + 8 * grid.thread_rank();
  own = grid.block_rank();
  cluster.sync();
  row[0] = *cluster.map_shared_rank(&own, cluster.block_rank() ^ 1);
  row[1] = cg::reduce(tile, me, cg::plus<int>());
  row[2] = cg::reduce(cg::tiled_partition<32>(block), float(me), cg::greater<float>());
  row[3] = cg::exclusive_scan(tile, 2);
  row[4] = tile.ballot(me % 2) + tile.meta_group_rank();
  row[5] = tile.shfl_down(make_int3(0, 0, me), 3).z;
  row[6] = rank_in(block) + rank_in(tile);
  if (me % 4 == 0) row[7] = cg::coalesced_threads().thread_rank();
  grid.sync();
}"""


@on_both
def test_cooperative_groups(run):
    out = run(GROUPS, ints(4, 64, 8), grid=4, block=(16, 4), cluster=2, cooperative=True)
    me = np.arange(64)
    columns = [me // 8 * 64 + 28, me | 31, me % 8 * 2, 0xAA + me // 8, np.where(me % 8 < 5, me + 3, me), me + me % 8]
    for block in range(4):
        expected = [np.full(64, block ^ 1), *columns, np.where(me % 4, 0, me % 32 // 4)]
        np.testing.assert_array_equal(out[block].T, expected)


@pytest.mark.parametrize("source", [TABLE, GROUPS], ids=["table", "groups"])
def test_these_sources_are_valid_cuda(source):
    assert compile_unit(unit(source, "k")).image


def test_atomics_stay_whole_where_spinning_threads_are_preempted():
    # A thread is preempted after 2**14 basic blocks. Some of these delays end just short of that.
    source = """#include <cuda_fp16.h>
    __global__ void k(__half* out) {
      for (int round = 0; round < 160; ++round) {
        for (volatile int i = 0; i < (1 << 14) / (1 + round / 40) - round % 40; ++i) {}
        atomicAdd(out, __half(1.f));
      }
    }"""
    assert result(build(source, "k"), "k", np.zeros(1, np.float16), block=8)[0] == 160 * 8
