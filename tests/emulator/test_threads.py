"""Indices, shared memory, barriers, warps and blocks that wait for each other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from emulator.harness import build, ints, result, run

from explorer.backends.cuda.emulator.program import EmulatedProgram
from explorer.model.plan import Launch, Number, Plan, Pointer, Struct, Zero

SOURCE = r"""
#define TID threadIdx.x
__global__ void indices(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int at = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[at] += at + __shfl_sync(~0u, thread, 0) - thread / 32 * 32;
}
template <bool Synced, int Distance> __global__ void neighbour(int* out) {
  __shared__ int cell[64];
  cell[TID] = 0;
  __syncthreads();
  cell[TID] = 1;
  if (Synced) __syncthreads();
  out[TID] = TID < Distance ? 1 : cell[TID - Distance];
}
__global__ void garbage(int* out) {
  __shared__ int fixed, never_written;
  extern __shared__ int sized[];
  out[3 * blockIdx.x] = fixed, out[3 * blockIdx.x + 1] = sized[0], out[3 * blockIdx.x + 2] = never_written;
  fixed = sized[0] = 0;
}
__global__ void votes(int* out) {
  if (TID >= 70) return;
  int count = __syncthreads_count(TID % 2), all = __syncthreads_and(TID < 70), most = __syncthreads_and(TID < 69);
  out[TID] = count * 1000 + all * 100 + most * 10 + __syncthreads_or(TID == 69);
}
__global__ void handover(int* out) {
  __shared__ int cell[32];
  for (int round = 0; round < 3; ++round)
    if (TID < 32) {
      cell[TID] = round + TID;
      emulator::barrier_arrive(1, 64), emulator::barrier_sync(2, 64);
    } else if (TID < 64) {
      emulator::barrier_sync(1, 64);
      out[TID - 32] += cell[63 - TID];
      emulator::barrier_arrive(2, 64);
    }
  __syncthreads();
}
__global__ void shuffles(int selector, int width, const double* x, double* out) {
  out[TID] = __shfl_sync(~0u, x[TID], selector, width);
  out[32 + TID] = __shfl_up_sync(~0u, x[TID], selector, width);
  out[64 + TID] = __shfl_down_sync(~0u, x[TID], selector, width);
  out[96 + TID] = __shfl_xor_sync(~0u, x[TID], selector, width);
}
__global__ void masked(unsigned chosen, const int* x, long long* out) {
  unsigned mask = chosen >> TID & 1 ? chosen : ~chosen, active;
  if (chosen >> TID & 1) active = __activemask();
  else active = __activemask();
  int v = x[TID], same;
  long long row[] = {active, __ballot_sync(mask, v > 0), __any_sync(mask, v > 1), __all_sync(mask, v > -2),
      __match_any_sync(mask, v), __match_all_sync(mask, mask, &same), __reduce_add_sync(mask, v),
      __reduce_min_sync(mask, v), __reduce_max_sync(mask, unsigned(v)), __reduce_xor_sync(mask, v)};
  memcpy(out + 10 * TID, row, sizeof row);
}
extern __shared__ int outer[];
template <class T> __device__ void pass_round(T* out) {
  static __shared__ int fixed[64];
  int next = (emulator::cluster_rank() + 1) % emulator::cluster_size();
  fixed[TID] = blockIdx.x;
  emulator::cluster_sync();
  emulator::map_shared(outer, next)[TID] = emulator::map_shared(fixed, next)[63 - TID] * 100 + blockIdx.x;
  emulator::cluster_sync();
  out[blockIdx.x * 64 + TID] = outer[TID];
}
__global__ void ring(int* out) { pass_round(out); }
#if __CUDA_ARCH__ >= 900
#define IN_FOURS __cluster_dims__(4, 1, 1)
#endif
__global__ void IN_FOURS __launch_bounds__(64, 2) declared_ring(int* out) { pass_round(out); }
__global__ void arrive_and_exit(int* out) {
  out[blockIdx.x] = 1;
  emulator::cluster_arrive();
  if (blockIdx.x != 1) return;
  emulator::cluster_wait();
  out[3] = out[0] + out[2];
}
__global__ void rotate(int* cells) {
  __shared__ int held;
  for (int round = 0; round < 3; ++round) {
    if (TID == 0) held = cells[(blockIdx.x + 1) % gridDim.x];
    emulator::grid_sync();
    if (TID == 39) cells[blockIdx.x] = held;
    emulator::grid_sync();
  }
}
template <int How> __global__ void look_back(int* sums) {
  int* before = sums + blockIdx.x;
  if (TID == 0) {
    while (!(How == 0 ? atomicAdd(before, 0) : How == 1 ? *(volatile int*)before : __ldcg(before))) {}
    before[1] = *before + 1;
  }
  __syncthreads();
}
struct Scale { const int* x; double by; };
__global__ void accumulate(const __grid_constant__ Scale scale, short offset, int* out) {
  atomicAdd(out, int(scale.x[TID] * scale.by) + offset);
}
"""
NEIGHBOURS = [f"neighbour<{synced}, {distance}>" for synced in ("true", "false") for distance in (1, 32)]
LOOK_BACKS = [f"look_back<{how}>" for how in range(3)]


@pytest.fixture(scope="module")
def binary():
    names = "indices garbage votes handover shuffles masked ring declared_ring arrive_and_exit rotate accumulate"
    return build(SOURCE, *names.split(), *NEIGHBOURS, *LOOK_BACKS)


def test_every_thread_of_a_3d_launch_runs_once_in_its_warp(binary):
    out = result(binary, "indices", ints(24 * 105), grid=(2, 3, 4), block=(7, 5, 3))
    assert out.tolist() == list(range(24 * 105))


@pytest.mark.parametrize("kernel", NEIGHBOURS)
def test_a_missing_barrier_shows_in_one_order(binary, kernel):
    assert all(out.all() for out in run(binary, kernel, ints(64), block=64)) == ("true" in kernel)


def test_shared_memory_starts_as_garbage_in_each_block(binary):
    first, second = run(binary, "garbage", ints(9), grid=3, block=1, shared=4)
    assert first.all() and second.all() and (first != second).all()


def test_block_votes_count_the_threads_that_have_not_exited(binary):
    assert result(binary, "votes", ints(70), block=128).tolist() == [35_101] * 70


def test_named_barriers_join_a_producer_and_a_consumer(binary):
    assert result(binary, "handover", ints(32), block=96).tolist() == [3 + 3 * (31 - lane) for lane in range(32)]


@pytest.mark.parametrize("width", [1, 4, 16, 32])
def test_shuffles_pick_the_lanes_that_cuda_documents(binary, width):
    x, lane = np.random.default_rng(0).random(32), np.arange(32)
    for selector in range(32):
        sources = [
            lane // width * width + selector % width,
            np.where(lane % width >= selector, lane - selector, lane),
            np.where(lane % width + selector < width, lane + selector, lane),
            np.where((lane ^ selector) // width <= lane // width, lane ^ selector, lane),
        ]
        assert (result(binary, "shuffles", selector, width, x, np.zeros((4, 32))) == x[np.array(sources)]).all()


@pytest.mark.parametrize("seed", range(5))
def test_two_masks_vote_and_reduce_apart(binary, seed):
    random = np.random.default_rng(seed)
    side, x, bits = random.random(32) < 0.3, random.integers(-2, 3, 32, np.int32), 1 << np.arange(32)
    out = result(binary, "masked", int(bits[side].sum()), x, np.zeros((32, 10), np.int64))
    for lane in range(32):
        mine, v = bits[side == side[lane]], x[side == side[lane]]
        votes = [mine.sum(), mine[v > 0].sum(), (v > 1).any(), (v > -2).all(), mine[v == x[lane]].sum(), mine.sum()]
        folds = [v.sum(), v.min(), v.view(np.uint32).max(), np.bitwise_xor.reduce(v.view(np.uint32))]
        assert out[lane].tolist() == votes + folds


@pytest.mark.parametrize(("kernel", "cluster", "size"), [("ring", 16, 16), ("ring", 1, 1), ("declared_ring", 1, 4)])
def test_a_cluster_shares_static_and_dynamic_memory(binary, kernel, cluster, size):
    out = result(binary, kernel, ints(32, 64), grid=32, block=64, cluster=cluster, shared=256)
    block = np.arange(32)
    assert (block * 100 + block // size * size + (block - 1) % size == out.T).all()


def test_a_block_that_arrives_and_exits_counts_once(binary):
    assert result(binary, "arrive_and_exit", ints(4), grid=3, cluster=3)[3] == 2


def test_a_cooperative_grid_is_resident_together(binary):
    cells = np.arange(50, dtype=np.int32)
    assert (result(binary, "rotate", cells, grid=50, block=40, cooperative=True) == np.roll(cells, -3)).all()


@pytest.mark.parametrize("kernel", LOOK_BACKS)
def test_a_block_can_spin_on_an_earlier_one_in_a_grid_too_large_to_be_resident(binary, kernel):
    sums = np.array([1] + [0] * 21, np.int32)
    assert result(binary, kernel, sums, grid=21, block=1024).tolist() == list(range(1, 23))


def test_a_plan_zeroes_passes_structs_and_skips_empty_grids(binary):
    x, out = np.arange(32, dtype=np.int32), np.full(1, 99, np.int32)
    args = [Struct("Pd", Pointer("x", 128, 16), 2.0), Number("offset"), Pointer("out", 4, 4)]
    launches = [Launch("accumulate", grid=grid, block=32, args=args) for grid in (1, 0, 2)]
    program = EmulatedProgram(binary, Plan([Zero(args[2]), *launches]))
    program.run({"x": torch.from_numpy(x), "out": torch.from_numpy(out), "offset": -1})
    assert out[0] == 3 * (2 * x - 1).sum()


def test_several_host_threads_can_launch(binary):
    def indices(blocks):
        return result(binary, "indices", ints(blocks * 64), grid=blocks, block=64).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(indices, range(1, 17))) == [list(range(blocks * 64)) for blocks in range(1, 17)]
