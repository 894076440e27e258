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

  // Calls `visit(offset in the slab, row, column)` for each box of this block's slice.
  template <int Positions, bool KIsInner, class Visit>
  __device__ __forceinline__ void each_box(int first, int k, Visit visit) const {
    const int skipped = unsigned((KIsInner ? Positions : slab_k) * index) >> (count >> 1);  // The count is 1, 2 or 4.
    if constexpr (KIsInner) visit(skipped * slab_row_bytes, first + skipped, k);
#pragma unroll
    for (int i = 0; i < Positions / 64 * !KIsInner; ++i) {
      visit(skipped * slab_row_bytes + i * panel_bytes, k + skipped, first + 64 * i);
    }
  }
};

struct Loading {
  int ring_size, k_shift, steps_ahead, steps_early, b_is_read_once;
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

struct Producer {
  const CUtensorMap &a, &b;
  Tiles tiles;
  Loading loading;
  Sharers of_a, of_b;
  Work work;
  int first_step;

  __device__ __forceinline__ Producer(const CUtensorMap& a, const CUtensorMap& b, Tiles tiles, Loading loading)
      : a(a), b(b), tiles(tiles), loading(loading) {
    const unsigned first_of_each_column = gridDim.x == 1 ? 0xffff : gridDim.x == 2 ? 0x5555 : 0x1111;
    const unsigned same_row = (first_of_each_column & ((1 << cluster_blocks()) - 1)) << blockIdx.x;
    const unsigned same_column = ((1 << gridDim.x) - 1) << blockIdx.y * gridDim.x;
    of_a = {int(gridDim.y), int(blockIdx.y), gridDim.y > 1 ? same_row : 0, l2_policy(false)};
    of_b = {int(gridDim.x), int(blockIdx.x), gridDim.x > 1 ? same_column : 0, l2_policy(loading.b_is_read_once)};
    begin(blockIdx.z);
  }

  // Blocks that all start at the same K would all ask one slice of L2 for the same lines of A.
  __device__ __forceinline__ void begin(int index) {
    work = tiles.work(index);
    first_step = (unsigned(index) * loading.k_shift & 255) * work.steps >> 8;
  }

  __device__ __forceinline__ int k_of(int step) const {
    step += first_step;
    return work.first_k + (step < work.steps ? step : step - work.steps) * tile_k;
  }

  template <class Visit> __device__ __forceinline__ void each_box_of_b(int k, Visit visit) const {
#pragma unroll
    for (int half = 0; half < halves; ++half) {
      of_b.each_box<tile_columns, b_has_k_inner>(half * tiles.shape.up_start + work.column, k, [&](int at, int y, int x) {
        visit(a_bytes + half * tile_columns * slab_row_bytes + at, y, x);
      });
    }
  }

  __device__ __forceinline__ void prefetch(int step, bool a_too) const {
#pragma unroll
    for (int k = 0; k < tile_k; k += slab_k) {
      each_box_of_b(k_of(step) + k, [&](int, int y, int x) { prefetch_box(b, y, x); });
      if (a_too) of_a.each_box<tile_m, a_has_k_inner>(work.row, k_of(step) + k, [&](int, int y, int x) { prefetch_box(a, y, x); });
    }
  }

  __device__ __forceinline__ void load(int step, char* stage, ByteBarrier& full) const {
    full.expect(stage_bytes);
#pragma unroll
    for (int i = 0; i < slabs_per_stage; ++i, stage += slab_bytes) {
      const int k = k_of(step) + i * slab_k;
      each_box_of_b(k, [&](int at, int y, int x) { copy_box(stage + at, b, y, x, full, of_b.mask, of_b.policy); });
      of_a.each_box<tile_m, a_has_k_inner>(work.row, k, [&](int at, int y, int x) {
        copy_box(stage + at, a, y, x, full, of_a.mask, of_a.policy);
      });
    }
  }

  __device__ __forceinline__ void run(Shared& shared) {
    Ring ring{loading.ring_size};
    wait_for_previous_kernel();
    tiles.each([&](int index) {
      if (index != blockIdx.z) begin(index);
      int prefetched = ring.size;
#pragma unroll 1
      for (int step = 0; step < work.steps; ++step, ring.advance()) {
        if (ring.lap) {
          if (loading.steps_ahead) {
#pragma unroll 1
            for (; prefetched < min(step + loading.steps_ahead, work.steps); ++prefetched) prefetch(prefetched, false);
          }
          shared.empty[ring.stage].wait_in_block(ring.lap - 1);
        }
        load(step, shared.stage(ring.stage), shared.full[ring.stage]);
      }
    });
    // The block's shared memory must last until the others have arrived at its barriers.
    for (int i = 0; cluster_blocks() > 1 && i < ring.size; ++i, ring.advance()) {
      if (ring.lap) shared.empty[ring.stage].wait_in_block(ring.lap - 1);
    }
  }
};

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

    if (tiles.shape.split_count > 1) return store_partials(sums, partials, tiles.shape, tiles.work(index), 16 * warp, 0);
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

// Every warp calls this once, when it has set up its share of the barriers.
__device__ __forceinline__ void wait_for_barriers() {
  __syncwarp();
  if (cluster_blocks() > 1) {
    share_barriers();
  } else {  // __syncthreads would need one call site for all warps.
#ifdef EXPLORER_EMULATOR
    emulator::barrier_sync(1, warps * warp_lanes);
#else
    asm volatile("bar.sync 1, %0;" ::"n"(warps * warp_lanes) : "memory");
#endif
  }
  allow_dependent_launch();
}

__global__ void __launch_bounds__(warps * warp_lanes, 1)
    product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, Outputs out,
            const __grid_constant__ Schedule shape, Loading loading) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  // The shuffle tells the compiler that a warp agrees on this, so descriptors stay in uniform registers.
  const int warp = __shfl_sync(whole_warp, threadIdx.x / warp_lanes, 0);
  if (warp == warps - 1) {
    Producer producer(a, b, Tiles{shape}, loading);
    if (is_elected()) {
#pragma unroll 1
      for (int step = 0; step < min(loading.steps_early, producer.work.steps); ++step) producer.prefetch(step, true);
    }
    wait_for_barriers();
    if (is_elected()) producer.run(shared);
    return;
  }
  // A warp sets up one barrier at a time, so they share the work.
  if (is_elected()) {
    if (warp == 0) prefetch_map(b), prefetch_map(a);
    if (warp < turns) shared.staged[warp].init(warps_per_turn), shared.stored[warp].init(storer_warps);
#pragma unroll 1
    for (int i = warps - 2 - warp; i < loading.ring_size; i += warps - 1) {
      shared.full[i].init(), shared.empty[i].init(consumer_warps * cluster_blocks());
    }
  }
  wait_for_barriers();
  if (warp < consumer_warps) consume(shared, out.partials, Tiles{shape}, Ring{loading.ring_size}, warp);
  else if (shape.split_count == 1) store(shared, out, Tiles{shape}, threadIdx.x - consumer_warps * warp_lanes);
}
