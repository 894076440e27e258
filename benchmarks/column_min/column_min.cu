// The minimum over the middle axis of [outer, length, inner], for comparing tuners. Memory bandwidth limits it, so each
// thread keeps unroll_rows * columns_per_thread loads in flight. Every parameter is compile-time.

__device__ __forceinline__ float load(const float* address) { return streaming_loads ? __ldcs(address) : __ldg(address); }

extern "C" __global__ void __launch_bounds__(block_size_x * block_size_y)
    column_min(const float* __restrict__ x, float* __restrict__ y, int length, int inner) {
  constexpr int tile_width = block_size_x * columns_per_thread;
  constexpr int row_step = adjacent_rows ? 1 : block_size_y;
  __shared__ float partial[block_size_y][tile_width];

  const float* slab = x + static_cast<size_t>(blockIdx.y) * length * inner;
  const int first_column = blockIdx.x * tile_width + threadIdx.x;
  const int first_row = adjacent_rows ? threadIdx.y * unroll_rows : threadIdx.y;

  float least[columns_per_thread];
  for (int c = 0; c < columns_per_thread; ++c) least[c] = __int_as_float(0x7f800000);

  // An index past the edge reads the last row or column again, which cannot change a minimum.
  for (int row = first_row; row < length; row += block_size_y * unroll_rows) {
#pragma unroll
    for (int r = 0; r < unroll_rows; ++r) {
      const float* line = slab + min(row + r * row_step, length - 1) * inner;
#pragma unroll
      for (int c = 0; c < columns_per_thread; ++c) {
        least[c] = fminf(least[c], load(line + min(first_column + c * block_size_x, inner - 1)));
      }
    }
  }

  for (int c = 0; c < columns_per_thread; ++c) partial[threadIdx.y][threadIdx.x + c * block_size_x] = least[c];
  __syncthreads();

  if (threadIdx.y > 0) return;
  for (int c = 0; c < columns_per_thread; ++c) {
    const int column = first_column + c * block_size_x;
    for (int r = 1; r < block_size_y; ++r) least[c] = fminf(least[c], partial[r][threadIdx.x + c * block_size_x]);
    if (column < inner) y[blockIdx.y * inner + column] = least[c];
  }
}
