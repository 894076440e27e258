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

struct Matrix {
  const scalar_t* start;
  long long row_stride, elements;
};

// An operand's slab has `Parts` runs of `Positions`, which start `part_stride` apart. Aligned rows go to shared memory
// by cp.async. Others go through registers, where they are shifted: slower, but it spares them a padded copy.
template <int Positions, int Parts, bool KIsInner, bool IsAligned> struct Operand {
  static constexpr unsigned per_row = (KIsInner ? slab_k : Parts * Positions) / chunk_size;
  static constexpr unsigned chunks = Parts * Positions * slab_k / chunk_size, each = (chunks + threads - 1) / threads;

  Matrix matrix;
  int first, size, size_k, part_stride;
  UnalignedChunk loaded[IsAligned ? 1 : each];

  // For each of this thread's chunks: its number, its places in the slab and the matrix, and how many elements exist.
  template <class Visit> __device__ __forceinline__ void each_chunk(int first_k, Visit visit) const {
#pragma unroll
    for (unsigned own = 0; own < each; ++own) {
      const unsigned i = own * threads + threadIdx.x, outer = i / per_row, inner = i % per_row * chunk_size;
      const unsigned position = KIsInner ? outer : inner, k = KIsInner ? inner : outer;
      const int in_part = first + position % Positions, across = position / Positions * part_stride + in_part;
      const int along = first_k + k;
      const int count = in_part >= size || along >= size_k ? 0 : KIsInner ? size_k - along : size - in_part;
      const long long at = KIsInner ? across * matrix.row_stride + along : along * matrix.row_stride + across;
      if (chunks % threads == 0 || i < chunks) visit(own, place_in_slab<KIsInner>(position, k), count ? at : 0, count);
    }
  }

  __device__ __forceinline__ void begin_load(char* slab, int first_k) {
    each_chunk(first_k, [&](int own, unsigned place, long long at, int count) {
      if constexpr (IsAligned) copy_chunk(slab + place, matrix.start + at, count);
      else if (count) loaded[own].load(matrix.start, at, matrix.elements);
    });
  }

  __device__ __forceinline__ void end_load(char* slab, int first_k) const {
    each_chunk(first_k, [&](int own, unsigned place, long long at, int count) {
      if constexpr (!IsAligned) *reinterpret_cast<uint4*>(slab + place) = loaded[own].values(matrix.start + at, count);
    });
  }
};

// The row of an 8 x 8 matrix that this lane names to `load_matrices`.
template <bool KIsInner> __device__ __forceinline__ const char* lane_row(const char* slab, int position, int k) {
  const int row = threadIdx.x % 8;
  return slab + place_in_slab<KIsInner>(position + (KIsInner ? row : 0), k + (KIsInner ? 0 : row));
}

__global__ void __launch_bounds__(threads) product(Matrix a, Matrix b, Outputs out, Schedule shape) {
  extern __shared__ uint4 memory[];
  const auto stage = [&](int step) { return reinterpret_cast<char*>(memory) + step % stages * stage_bytes; };
  const Work work = shape.work(blockIdx.x, tile_m, tile_columns);
  Operand<tile_m, 1, a_has_k_inner, a_is_aligned> left{a, work.row, shape.m, shape.k, 0};
  Operand<tile_columns, halves, b_has_k_inner, b_is_aligned> right{b, work.column, shape.n, shape.k, shape.up_start};
  const auto begin_load = [&](int step) {
    const int k = work.first_k + step * slab_k;
    if (step < work.steps) right.begin_load(stage(step) + a_bytes, k), left.begin_load(stage(step), k);
    commit_copies();
  };
  const auto end_load = [&](int step) {
    const int k = work.first_k + step * slab_k;
    if (step < work.steps) left.end_load(stage(step), k), right.end_load(stage(step) + a_bytes, k);
  };
  const int warp = threadIdx.x / warp_lanes, matrix = threadIdx.x % warp_lanes / 8;
  const int row = warp / warps_n * strips * 16, column = warp % warps_n * (tile_columns / warps_n);

  allow_dependent_launch();
  wait_for_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < stages - 1; ++step) begin_load(step), end_load(step);
  Sums<blocks> sums[strips] = {};
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    wait_for_copies<stages - 2>();
    __syncthreads();
    begin_load(step + stages - 1);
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
        const char* slab = stage(step) + a_bytes;
        load_matrices<b_has_k_inner>(of_b, lane_row<b_has_k_inner>(slab, position, k + matrix % 2 * 8));
#pragma unroll
        for (int i = 0; i < strips; ++i) {
          multiply(sums[i][j], of_a[i], of_b[0], of_b[1]);
          multiply(sums[i][j + 1], of_a[i], of_b[2], of_b[3]);
        }
      }
    }
    end_load(step + stages - 1);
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
