// The product for sm_80 and later. A block takes one tile. All its threads copy slabs a few stages ahead with cp.async,
// and each warp multiplies its own patch of the tile with mma.sync.
#include "mma_sync.cuh"

static_assert(tile_k == slab_k);
constexpr int threads = warps_m * warps_n * warp_lanes;
constexpr int a_bytes = tile_m * slab_row_bytes, stage_bytes = a_bytes + tile_n * slab_row_bytes;
constexpr int strips = tile_m / warps_m / 16, blocks = tile_n / warps_n / 8;

template <bool KIsInner> __device__ __forceinline__ unsigned place_in_slab(unsigned position, unsigned k) {
  const unsigned row = KIsInner ? position : position / 64 * slab_k + k, inner = KIsInner ? k : position % 64;
  return row * slab_row_bytes + (inner / chunk_size ^ row % 8) * sizeof(uint4);
}

// An operand's slab has `Parts` runs of `Positions`, which start `part_stride` apart. Its rows are whole chunks.
template <int Positions, int Parts, bool KIsInner> struct Operand {
  const scalar_t* start;
  long long row_stride;
  int first, size, part_stride;

  __device__ __forceinline__ void load(char* slab, int first_k, int size_k) const {
    constexpr unsigned per_row = (KIsInner ? slab_k : Parts * Positions) / chunk_size;
    constexpr unsigned chunks = Parts * Positions * slab_k / chunk_size;
#pragma unroll
    for (unsigned done = 0; done < chunks; done += threads) {
      const unsigned i = done + threadIdx.x, outer = i / per_row, inner = i % per_row * chunk_size;
      const unsigned position = KIsInner ? outer : inner, k = KIsInner ? inner : outer;
      const int in_part = first + position % Positions, across = position / Positions * part_stride + in_part;
      const int along = first_k + k;
      const bool exists = in_part < size && along < size_k;
      const long long at = KIsInner ? across * row_stride + along : along * row_stride + across;
      if (chunks % threads == 0 || i < chunks) {
        copy_chunk(slab + place_in_slab<KIsInner>(position, k), start + (exists ? at : 0), exists);
      }
    }
  }
};

// The row of an 8 x 8 matrix that this lane names to `load_matrices`.
template <bool KIsInner> __device__ __forceinline__ const char* lane_row(const char* slab, int position, int k) {
  const int row = threadIdx.x % 8;
  return slab + place_in_slab<KIsInner>(position + (KIsInner ? row : 0), k + (KIsInner ? 0 : row));
}

__global__ void __launch_bounds__(threads) product(const scalar_t* a, long long a_stride, const scalar_t* b,
                                                   long long b_stride, Outputs out, Schedule shape) {
  extern __shared__ uint4 memory[];
  const auto stage = [&](int step) { return reinterpret_cast<char*>(memory) + step % stages * stage_bytes; };
  const Work work = shape.work(blockIdx.x, tile_m, tile_columns);
  const Operand<tile_m, 1, a_has_k_inner> left{a, a_stride, work.row, shape.m, 0};
  const Operand<tile_columns, halves, b_has_k_inner> right{b, b_stride, work.column, shape.n, shape.up_start};
  const auto load = [&](int step) {
    if (step < work.steps) {
      left.load(stage(step), work.first_k + step * slab_k, shape.k);
      right.load(stage(step) + a_bytes, work.first_k + step * slab_k, shape.k);
    }
    commit_copies();
  };
  const int warp = threadIdx.x / warp_lanes, matrix = threadIdx.x % warp_lanes / 8;
  const int row = warp / warps_n * strips * 16, column = warp % warps_n * (tile_columns / warps_n);

  allow_dependent_launch();
  wait_for_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < stages - 1; ++step) load(step);
  Sums<blocks> sums[strips] = {};
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    load(step + stages - 1);
#pragma unroll
    for (int k = 0; k < slab_k; k += 16) {
      unsigned of_a[strips][4], of_b[4];
#pragma unroll
      for (int i = 0; i < strips; ++i) {
        const int position = row + 16 * i + matrix % 2 * 8;
        load_matrices<a_has_k_inner>(of_a[i], lane_row<a_has_k_inner>(stage(step), position, k + matrix / 2 * 8));
      }
#pragma unroll
      for (int j = 0; j < blocks; j += 2) {
        const int own = j + matrix / 2;
        const int position = own / (blocks / halves) * tile_columns + column + own % (blocks / halves) * 8;
        load_matrices<b_has_k_inner>(of_b, lane_row<b_has_k_inner>(stage(step) + a_bytes, position, k + matrix % 2 * 8));
#pragma unroll
        for (int i = 0; i < strips; ++i) {
          multiply(sums[i][j], of_a[i], of_b[0], of_b[1]);
          multiply(sums[i][j + 1], of_a[i], of_b[2], of_b[3]);
        }
      }
    }
  }

  if (shape.split_count > 1) {
#pragma unroll
    for (int i = 0; i < strips; ++i) store_partials(sums[i], out.partials, shape, work, row + 16 * i, column);
    return;
  }
  // The stages are no longer needed, so the tile takes their place.
  Staging& staging = *reinterpret_cast<Staging*>(memory);
  __syncthreads();
  staging.load_bias(out, shape.n, work.column, threadIdx.x, threads);
  if (biased) __syncthreads();
#pragma unroll
  for (int i = 0; i < strips; ++i) staging.put(sums[i], row + 16 * i, column);
  __syncthreads();
  staging.store<threads>(out.c, shape, work, threadIdx.x);
}
