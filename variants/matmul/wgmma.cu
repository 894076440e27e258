// On Hopper a product is limited by the tensor cores, or with few rows by reading B. Both need loads that run far
// ahead, and no pause between tiles. So each block stays on its SM, and its warps have three jobs:
//   the producer  one thread, which keeps a ring of stages full through TMA. A cluster shares its loads by multicast.
//   consumers     a warpgroup for each 64 rows, which multiplies each stage and leaves the tile in shared memory.
//   storers       three warps, which write that tile out while the consumers work on the next.
// A tile may have under 64 rows. wgmma then reads what follows them as the rest of A, and those sums are dropped.
#include "common/tma.cuh"
#include "wgmma.cuh"

constexpr int consumer_warps = (tile_m + 63) / 64 * 4, storer_warps = 3, most_stages = 32;
constexpr int warps = consumer_warps + 1 + storer_warps;
constexpr int a_bytes = tile_m * slab_row_bytes, slab_bytes = a_bytes + tile_n * slab_row_bytes;
constexpr int slabs_per_stage = tile_k / slab_k, stage_bytes = slabs_per_stage * slab_bytes;

// With two turns, the consumers share room for half a tile. That leaves more for stages, and while the second waits
// for it, the first keeps the tensor cores busy with the next tile.
constexpr int turns = tile_m / staged_rows, warps_per_turn = consumer_warps / turns;

// The stages follow this. The swizzle repeats every 1024 bytes, so they start at a multiple of that.
struct alignas(1024) Shared {
  Staging staging;
  ByteBarrier full[most_stages], empty[most_stages], staged[turns], stored[turns];

  __device__ char* stage(int index) { return reinterpret_cast<char*>(this + 1) + index * stage_bytes; }
};

struct Ring {
  int size, stage = 0, lap = 0;

  __device__ __forceinline__ void advance() {
    if (++stage == size) stage = 0, ++lap;
  }
};

// The blocks of a cluster that need the same slab. Each loads a slice of it for them all.
struct Sharers {
  int count, index;
  unsigned mask;
  unsigned long long policy;

  template <int Positions, bool KIsInner>
  __device__ __forceinline__ void load(char* slab, const CUtensorMap& map, int first, int k, ByteBarrier& full) const {
    const int skipped = unsigned((KIsInner ? Positions : slab_k) * index) >> (count >> 1);  // The count is 1, 2 or 4.
    slab += skipped * slab_row_bytes;
    if constexpr (KIsInner) copy_box(slab, map, first + skipped, k, full, mask, policy);
#pragma unroll
    for (int i = 0; i < Positions / 64 * !KIsInner; ++i) {
      copy_box(slab + i * panel_bytes, map, k + skipped, first + 64 * i, full, mask, policy);
    }
  }
};

// The grid is (blocks along M, blocks along N, clusters), and a cluster is one layer of it.
struct Tiles {
  const Schedule& shape;

  template <class Visit> __device__ __forceinline__ void each(Visit visit) const {
    for (int index = blockIdx.z; index < shape.size(); index += gridDim.z) visit(index);
  }

  __device__ __forceinline__ Work work(int index) const {
    Work work = shape.work(index, gridDim.x * tile_m, gridDim.y * tile_columns);
    work.row += blockIdx.x * tile_m, work.column += blockIdx.y * tile_columns;
    return work;
  }
};

__device__ __forceinline__ int cluster_blocks() { return gridDim.x * gridDim.y; }

__device__ __forceinline__ void produce(Shared& shared, const CUtensorMap& a, const CUtensorMap& b, Tiles tiles,
                                        Work work, Ring ring) {
  const unsigned first_of_each_column = gridDim.x == 1 ? 0xffff : gridDim.x == 2 ? 0x5555 : 0x1111;
  const unsigned same_row = (first_of_each_column & ((1 << cluster_blocks()) - 1)) << blockIdx.x;
  const unsigned same_column = ((1 << gridDim.x) - 1) << blockIdx.y * gridDim.x;
  const Sharers of_a{int(gridDim.y), int(blockIdx.y), gridDim.y > 1 ? same_row : 0, l2_policy(false)};
  const bool b_is_read_once = tiles.shape.grid_m == 1;
  const Sharers of_b{int(gridDim.x), int(blockIdx.x), gridDim.x > 1 ? same_column : 0, l2_policy(b_is_read_once)};
  wait_for_previous_kernel();
  tiles.each([&](int index) {
    if (index != blockIdx.z) work = tiles.work(index);
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, ring.advance()) {
      if (ring.lap) shared.empty[ring.stage].wait_in_block(ring.lap - 1);
      ByteBarrier& full = shared.full[ring.stage];
      full.expect(stage_bytes);
#pragma unroll
      for (int i = 0; i < slabs_per_stage; ++i) {
        char* slab = shared.stage(ring.stage) + i * slab_bytes;
        const int k = work.first_k + step * tile_k + i * slab_k;
#pragma unroll
        for (int half = 0; half < halves; ++half) {
          char* part = slab + a_bytes + half * tile_columns * slab_row_bytes;
          of_b.load<tile_columns, b_has_k_inner>(part, b, half * tiles.shape.up_start + work.column, k, full);
        }
        of_a.load<tile_m, a_has_k_inner>(slab, a, work.row, k, full);
      }
    }
  });
  // The block's shared memory must last until the others have arrived at its barriers.
  for (int i = 0; cluster_blocks() > 1 && i < ring.size; ++i, ring.advance()) {
    if (ring.lap) shared.empty[ring.stage].wait_in_block(ring.lap - 1);
  }
}

__device__ __forceinline__ void consume(Shared& shared, float* partials, Tiles tiles, Ring ring, int warp) {
  const int lane = threadIdx.x % warp_lanes;
  const Descriptor first_stage = Descriptor::of(shared.stage(0));
  const auto release = [&](int stage) {
    if (cluster_blocks() == 1) {
      if (lane == 0) shared.empty[stage].arrive();
    } else if (lane < cluster_blocks()) {
      shared.empty[stage].arrive_at(lane);
    }
  };
  Sums<tile_n / 8> sums;
  int tiles_done = 0;
  tiles.each([&](int index) {
    const int steps = tiles.shape.steps(tiles.shape.split(index));
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
      shared.full[ring.stage].wait_in_block(ring.lap);
      const Descriptor stage = first_stage + ring.stage * stage_bytes, rows = stage + warp / 4 * panel_bytes;
      begin_products();
#pragma unroll
      for (int k = 0; k < tile_k; k += 16) {
        const Descriptor a = rows + k / slab_k * slab_bytes, b = stage + (k / slab_k * slab_bytes + a_bytes);
        multiply(sums, a.from<a_has_k_inner>(k % slab_k), b.from<b_has_k_inner>(k % slab_k), k > 0 || step > 0);
      }
      commit_products();
      wait_for_products<1>(sums);  // One stage's products stay in flight, so the tensor cores never idle.
      if (step > 0) release(previous);
      previous = ring.stage;
    }
    wait_for_products<0>(sums);
    release(previous);

    if (tiles.shape.split_count > 1) {
      return store_partials(sums, partials, tiles.shape, tiles.work(index), 16 * warp, 0);
    }
    const unsigned turn = unsigned(warp) / warps_per_turn, row = unsigned(warp) % warps_per_turn * 16;
    shared.stored[turn].wait_in_block(tiles_done++);
    if (tile_m >= 64 || row < tile_m) shared.staging.put(sums, row, 0);
    __syncwarp();
    if (lane == 0) shared.staged[turn].arrive();
  });
}

__device__ __forceinline__ void store(Shared& shared, const Outputs& out, Tiles tiles, int thread) {
  constexpr int threads = storer_warps * warp_lanes;
  int tiles_done = 0;
  tiles.each([&](int index) {
    Work work = tiles.work(index);
    shared.staging.load_bias(out, tiles.shape.n, work.column, thread, threads);
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn, work.row += staged_rows) {
      __syncwarp();
      if (thread % warp_lanes == 0) shared.stored[turn].arrive();
      shared.staged[turn].wait_in_block(tiles_done);
      shared.staging.store<threads>(out.c, tiles.shape, work, thread);
    }
    ++tiles_done;
  });
}

__global__ void __launch_bounds__(warps * warp_lanes, 1)
    product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, Outputs out,
            const __grid_constant__ Schedule shape, int ring_size) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  const Tiles tiles{shape};
  // The shuffle tells the compiler that a warp agrees on this, so descriptors stay in uniform registers.
  const int warp = __shfl_sync(whole_warp, threadIdx.x / warp_lanes, 0), producer = warps - 1;
  Work first{};
  if (warp == producer) {
    first = tiles.work(blockIdx.z);
  } else if (is_elected()) {  // A warp sets up one barrier at a time, so the others share that work.
    if (warp == 0) prefetch_map(b), prefetch_map(a);
    if (warp < turns) shared.staged[warp].init(warps_per_turn), shared.stored[warp].init(storer_warps);
#pragma unroll 1
    for (int i = producer - 1 - warp; i < ring_size; i += producer) {
      shared.full[i].init(), shared.empty[i].init(consumer_warps * cluster_blocks());
    }
  }
  if (cluster_blocks() > 1) share_barriers();
  else __syncthreads();
  allow_dependent_launch();

  if (warp == producer) {
    if (is_elected()) produce(shared, a, b, tiles, first, Ring{ring_size});
  } else if (warp < consumer_warps) {
    consume(shared, out.partials, tiles, Ring{ring_size}, warp);
  } else if (shape.split_count == 1) {
    store(shared, out, tiles, threadIdx.x - consumer_warps * warp_lanes);
  }
}
