// From accumulators to the output. A tile goes through shared memory, which turns it into 16-byte stores wherever its
// rows start. When K is split, float32 partial sums go to a workspace instead, and a second kernel adds them up.
#pragma once
#include "activations.cuh"
#include "common/warp.cuh"
#include "realign.cuh"

// A warp's sums for 16 rows and `Blocks` times 8 columns. Lane l holds columns l % 4 * 2 and the next, of rows
// l / 4 and l / 4 + 8. Both wgmma and mma.sync leave them so. With SwiGLU, the second half of the blocks is `up`.
template <int Blocks> using Sums = float[Blocks][4];

struct Outputs {
  const scalar_t* bias;
  scalar_t* c;
  float* partials;

  __device__ float bias_at(int index) const { return biased && bias ? widen(bias[index]) : 0; }
};

// It holds `staged_rows` of a tile's rows at a time.
struct Staging {
  static constexpr int chunks = tile_columns / chunk_size;
  // The spare chunk is read by a shifted store, and an odd number puts eight rows on different banks.
  uint4 rows[staged_rows < 16 ? 16 : staged_rows][(chunks + 1) | 1];
  float bias[tile_n];

  __device__ __forceinline__ void load_bias(const Outputs& out, int n, int column, int thread, int threads) {
    for (int i = thread; biased && i < tile_n; i += threads) {
      const int at = column + i % tile_columns;
      bias[i] = at < n ? out.bias_at(i / tile_columns * n + at) : 0;
    }
  }

  // The row and the column are the warp's first, within what is staged.
  template <int Blocks> __device__ __forceinline__ void put(const Sums<Blocks>& sums, int row, int column) {
    const int lane = threadIdx.x % warp_lanes;
    row += lane / 4, column += lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < Blocks / halves; ++j) {
      float values[halves][4];
#pragma unroll
      for (int half = 0; half < halves; ++half) {
        const auto& own = sums[half * Blocks / halves + j];
        const float2 added = reinterpret_cast<float2*>(bias + half * tile_columns + column)[4 * j];
#pragma unroll
        for (int i = 0; i < 4; ++i) values[half][i] = biased ? own[i] + (i % 2 ? added.y : added.x) : own[i];
      }
      const auto result = [&](int i) { return activate(values[0][i], values[halves - 1][i]); };
      reinterpret_cast<unsigned*>(rows[row])[column / 2 + 4 * j] = rounded_pair(result(0), result(1));
      reinterpret_cast<unsigned*>(rows[row + 8])[column / 2 + 4 * j] = rounded_pair(result(2), result(3));
    }
  }

  template <int Threads>
  __device__ __forceinline__ void store(scalar_t* c, const Schedule& shape, const Work& work, int thread) const {
    const int height = min(staged_rows, shape.m - work.row), width = min(tile_columns, shape.n - work.column);
    if (height <= 0 || width <= 0) return;
    scalar_t* corner = c + size_t(work.row) * shape.n + work.column;
    if (shape.n % chunk_size == 0 && reinterpret_cast<size_t>(c) % sizeof(uint4) == 0) {
      store_chunks<Threads, true>(corner, shape.n, height, width, thread);
    } else {
      store_chunks<Threads, false>(corner, shape.n, height, width, thread);
      store_edges<Threads>(corner, shape.n, height, width, thread);
    }
  }

 private:
  template <int Threads, bool IsAligned>
  __device__ __forceinline__ void store_chunks(scalar_t* corner, size_t n, int height, int width, int thread) const {
    constexpr int unroll = 4, rows_at_once = Threads / chunks;
    const int chunk = unsigned(thread) % chunks, first_row = unsigned(thread) / chunks;
    if (first_row >= rows_at_once) return;
    scalar_t* start = corner + size_t(first_row) * n + chunk * chunk_size;
#pragma unroll 1
    for (int row = first_row; row < height; row += unroll * rows_at_once) {
      uint4 low[unroll], high[unroll];
#pragma unroll
      for (int u = 0; u < unroll; ++u) {
        const uint4* pair = rows[min(row + u * rows_at_once, staged_rows - 1)] + chunk;
        low[u] = pair[0], high[u] = IsAligned ? low[u] : pair[1];
      }
#pragma unroll
      for (int u = 0; u < unroll; ++u, start += rows_at_once * n) {
        const int head = IsAligned ? 0 : (0 - unsigned(reinterpret_cast<size_t>(start))) / sizeof *start % chunk_size;
        const uint4 values = shifted(low[u], high[u], head);
        const bool fits = row + u * rows_at_once < height && head + (chunk + 1) * chunk_size <= width;
        if (fits) __stwb(reinterpret_cast<uint4*>(start + head), values);  // A plain store may be split in four.
      }
    }
  }

  // Stores what lies before each row's first whole chunk, and after its last.
  template <int Threads>
  __device__ __forceinline__ void store_edges(scalar_t* corner, unsigned n, int height, int width, int thread) const {
#pragma unroll 2
    for (int row = thread / chunk_size; row < height; row += Threads / chunk_size) {
      scalar_t* start = corner + size_t(row) * n;
      const AlignedSpan<scalar_t, chunk_size, int> span(start, width);
      const scalar_t* values = reinterpret_cast<const scalar_t*>(rows[row]);
      const int first = thread % chunk_size, last = width - 1 - first;
      if (first < span.head) start[first] = values[first];
      if (first < span.tail) start[last] = values[last];
    }
  }
};

__device__ __forceinline__ int padded(int columns) { return (columns + chunk_size - 1) / chunk_size * chunk_size; }

// The workspace is [split][row][half][padded columns]. The row and the column are the warp's first, within the tile.
template <int Blocks>
__device__ __forceinline__ void store_partials(const Sums<Blocks>& sums, float* partials, const Schedule& shape,
                                               const Work& work, int row, int column) {
  const int lane = threadIdx.x % warp_lanes, width = padded(shape.n);
  column += work.column + lane % 4 * 2;
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    const int in_tile = row + lane / 4 + 8 * lower;
    if (in_tile >= tile_m || work.row + in_tile >= shape.m) continue;
    float* start = partials + (size_t(work.split) * shape.m + work.row + in_tile) * halves * width + column;
#pragma unroll
    for (int j = 0; j < Blocks; ++j) {
      const int half = j / (Blocks / halves), offset = j % (Blocks / halves) * 8;
      const float2 pair{sums[j][2 * lower], sums[j][2 * lower + 1]};
      if (column + offset < width) *reinterpret_cast<float2*>(start + half * width + offset) = pair;
    }
  }
}

// `lanes` neighbouring lanes share the splits of four columns. They add in a fixed order, so the bits never vary.
template <int BlockSize>
__global__ void __launch_bounds__(BlockSize) add_partials(Outputs out, int m, int n, int split_count, int lanes) {
  const unsigned thread = blockIdx.x * BlockSize + threadIdx.x, item = thread / lanes, width = padded(n);
  const int row = item / (width / 4), column = item % (width / 4) * 4;
  const int first_split = row < m ? thread % lanes : split_count;
  const auto add = [](float4 a, float4 b) { return float4{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; };
  float values[halves][4];
#pragma unroll
  for (int i = 0; i < 4 * halves; ++i) {
    values[i / 4][i % 4] = column + i % 4 < n ? out.bias_at(i / 4 * n + column + i % 4) : 0;
  }
  wait_for_previous_kernel();
#pragma unroll
  for (int half = 0; half < halves; ++half) {
    const float* first = out.partials + (size_t(row) * halves + half) * width + column;
    float4 sum{};
#pragma unroll 8
    for (int split = first_split; split < split_count; split += lanes) {
      sum = add(sum, __ldcg(reinterpret_cast<const float4*>(first + size_t(split) * m * halves * width)));
    }
    sum = merge_lanes(sum, lanes, add);
    values[half][0] += sum.x, values[half][1] += sum.y, values[half][2] += sum.z, values[half][3] += sum.w;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const scalar_t result(activate(values[0][i], values[halves - 1][i]));
    if (row < m && thread % lanes == 0 && column + i < n) out.c[size_t(row) * n + column + i] = result;
  }
}
