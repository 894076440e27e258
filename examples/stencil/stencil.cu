// A square stencil over an image, with zeros past its edges. Each pixel is read many times, so a block stages its tile
// in shared memory. Every thread wants the same weight at the same time, which constant memory serves with no load at all.
constexpr int side = 2 * radius + 1, threads = block[0] * block[1];
constexpr int tile_width = block[0], tile_height = block[1] * rows_per_thread;

__constant__ float weights[side][side];

__global__ void __launch_bounds__(threads) stencil(const float* image, float* result, int height, int width) {
  constexpr int staged_height = tile_height + 2 * radius, staged_width = tile_width + 2 * radius;
  __shared__ float tile[staged_height][staged_width];
  const int left = blockIdx.x * tile_width, top = blockIdx.y * tile_height;
#pragma unroll  // This puts all of a thread's loads in flight together.
  for (int start = 0; start < staged_height * staged_width; start += threads) {
    const int at = start + threadIdx.y * block[0] + threadIdx.x, i = at / staged_width, j = at % staged_width;
    const int row = top + i - radius, column = left + j - radius;
    const bool is_inside = 0 <= row && row < height && 0 <= column && column < width;
    if (i < staged_height) tile[i][j] = is_inside ? __ldg(image + size_t(row) * width + column) : 0;
  }
  __syncthreads();

  // A thread's rows are adjacent, so the compiler loads each staged pixel once for all of them.
  const int first = threadIdx.y * rows_per_thread;
  float sums[rows_per_thread] = {};
#pragma unroll
  for (int j = 0; j < side; ++j) {
#pragma unroll
    for (int i = 0; i < side; ++i) {
#pragma unroll
      for (int own = 0; own < rows_per_thread; ++own) sums[own] += weights[i][j] * tile[first + own + i][threadIdx.x + j];
    }
  }

#pragma unroll
  for (int own = 0; own < rows_per_thread; ++own) {
    const int row = top + first + own, column = left + threadIdx.x;
    if (row < height && column < width) result[size_t(row) * width + column] = sums[own];
  }
}
