// Rows that start at any address. TMA, cp.async and 16-byte stores all need a multiple of 16 bytes.
#pragma once
#include "common/dependent_launch.cuh"
#include "common/vector.cuh"
#include "tiling.cuh"

// The eight elements from the `first` one of two chunks.
__device__ __forceinline__ uint4 shifted(uint4 low, uint4 high, int first) {
  unsigned words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = first & 4 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = first & 2 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], (first & 1) * 16);
  return {words[0], words[1], words[2], words[3]};
}

// Copies an operand, and pads each row with zeros to whole chunks. A row of the block takes a piece of a row.
template <int Unroll>
__global__ void pad_rows(const unsigned short* __restrict__ from, uint4* __restrict__ to, long long rows, int columns) {
  allow_dependent_launch();
  const long long row = 1ll * blockIdx.x * blockDim.y + threadIdx.y, start = row * columns;
  const int chunks = (columns + chunk_size - 1) / chunk_size, first = blockIdx.y * blockDim.x * Unroll + threadIdx.x;
  const int shift = (reinterpret_cast<size_t>(from) / sizeof *from + start) % chunk_size;
  if (row < rows) {
    uint4 low[Unroll], high[Unroll];
    bool is_inside[Unroll];
#pragma unroll
    for (int u = 0; u < Unroll; ++u) {
      const int column = (first + u * blockDim.x) * chunk_size;
      const long long at = start + column - shift;
      is_inside[u] = column + chunk_size <= columns && at >= 0 && at + 2 * chunk_size <= rows * columns;
      const uint4* pair = reinterpret_cast<const uint4*>(from + at);
      if (is_inside[u]) low[u] = pair[0], high[u] = pair[1];
    }
#pragma unroll
    for (int u = 0; u < Unroll; ++u) {
      const int chunk = first + u * blockDim.x, column = chunk * chunk_size;
      if (is_inside[u]) {
        to[row * chunks + chunk] = shifted(low[u], high[u], shift);
      } else if (chunk < chunks) {
        unsigned short edge[chunk_size];
#pragma unroll
        for (int i = 0; i < chunk_size; ++i) edge[i] = column + i < columns ? from[start + column + i] : 0;
        to[row * chunks + chunk] = bits_as<uint4>(edge);
      }
    }
  }
  // The product waits only for the last copy, so that one must not end before the first.
  if (blockIdx.x == 0 && blockIdx.y == 0) wait_for_previous_kernel();
}
