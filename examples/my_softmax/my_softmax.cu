// Softmax over the last axis. Memory is the limit, so a block keeps its row in registers and reads it only once.
#include <cmath>

constexpr int packs_per_thread = items_per_thread / vector_width;

struct alignas(sizeof(scalar_t) * vector_width) Pack {
  scalar_t item[vector_width];
};

template <class Combine>
__device__ float across_block(float value, Combine combine) {
  __shared__ float of_warp[block_size / 32];
  for (int distance = 16; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(~0u, value, distance));
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < block_size / 32; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

__global__ void __launch_bounds__(block_size) softmax(const Pack* __restrict__ x, Pack* __restrict__ y, int packs) {
  x += (long long)blockIdx.x * packs;
  y += (long long)blockIdx.x * packs;

  Pack loaded[packs_per_thread];
#pragma unroll
  for (int p = 0; p < packs_per_thread; ++p)
    if (int at = p * block_size + threadIdx.x; at < packs) loaded[p] = x[at];

  float items[items_per_thread], largest = -INFINITY, sum = 0;
#pragma unroll
  for (int i = 0; i < items_per_thread; ++i) {
    const bool in_row = i / vector_width * block_size + threadIdx.x < packs;
    items[i] = in_row ? float(loaded[i / vector_width].item[i % vector_width]) : -INFINITY;
    largest = fmaxf(largest, items[i]);
  }
  largest = across_block(largest, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
  for (float& item : items) sum += item = __expf(item - largest);
  const float scale = 1 / across_block(sum, [](float a, float b) { return a + b; });

#pragma unroll
  for (int p = 0; p < packs_per_thread; ++p) {
    Pack result;
#pragma unroll
    for (int v = 0; v < vector_width; ++v) result.item[v] = items[p * vector_width + v] * scale;
    if (int at = p * block_size + threadIdx.x; at < packs) y[at] = result;
  }
}
