// C = A B in float32. Arithmetic is the limit, so every value is reused: a block stages tiles of A and B in shared
// memory, and each thread keeps a thread_m x thread_n patch of C in registers.

constexpr int threads_n = tile_n / thread_n, threads = tile_m / thread_m * threads_n;
static_assert(thread_m % 4 == 0 && thread_n % 4 == 0, "patches are read from shared memory four values at a time");

struct Sizes {
  int m, n, k;
};

// A patch is made of runs of four, spread over the tile so that a warp reads neighbouring shared memory.
template <int tile, int patch>
__device__ int place(int thread, int i) {
  return i / 4 * (tile / patch * 4) + thread * 4 + i % 4;
}

__global__ void __launch_bounds__(threads)
matmul(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, Sizes size) {
  __shared__ __align__(16) float a_tile[tile_k][tile_m + 4];  // transposed, and padded against bank conflicts
  __shared__ __align__(16) float b_tile[tile_k][tile_n];
  const long long top = (long long)blockIdx.y * tile_m, left = (long long)blockIdx.x * tile_n;
  const int down = threadIdx.x / threads_n, across = threadIdx.x % threads_n;

  // The next tiles wait in registers while the current ones are multiplied.
  float a_next[tile_m * tile_k / threads], b_next[tile_n * tile_k / threads];
  auto fetch = [&](long long depth) {
#pragma unroll
    for (int j = 0; j < tile_m * tile_k / threads; ++j) {
      const int i = j * threads + threadIdx.x;
      const long long row = top + i / tile_k, column = depth + i % tile_k;
      a_next[j] = row < size.m && column < size.k ? a[row * size.k + column] : 0;
    }
#pragma unroll
    for (int j = 0; j < tile_n * tile_k / threads; ++j) {
      const int i = j * threads + threadIdx.x;
      const long long row = depth + i / tile_n, column = left + i % tile_n;
      b_next[j] = row < size.k && column < size.n ? b[row * size.n + column] : 0;
    }
  };

  float sums[thread_m][thread_n] = {};
  fetch(0);
  for (int depth = 0; depth < size.k; depth += tile_k) {
#pragma unroll
    for (int j = 0, i = threadIdx.x; j < tile_m * tile_k / threads; ++j, i += threads)
      a_tile[i % tile_k][i / tile_k] = a_next[j];
#pragma unroll
    for (int j = 0, i = threadIdx.x; j < tile_n * tile_k / threads; ++j, i += threads)
      b_tile[i / tile_n][i % tile_n] = b_next[j];
    __syncthreads();
    fetch(depth + tile_k);
#pragma unroll
    for (int step = 0; step < tile_k; ++step)
#pragma unroll
      for (int i = 0; i < thread_m; ++i)
#pragma unroll
        for (int j = 0; j < thread_n; ++j)
          sums[i][j] += a_tile[step][place<tile_m, thread_m>(down, i)] * b_tile[step][place<tile_n, thread_n>(across, j)];
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < thread_m; ++i)
#pragma unroll
    for (int j = 0; j < thread_n; ++j) {
      const long long row = top + place<tile_m, thread_m>(down, i), column = left + place<tile_n, thread_n>(across, j);
      if (row < size.m && column < size.n) c[row * size.n + column] = sums[i][j];
    }
}
