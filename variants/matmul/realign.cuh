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

// An operand, and where its copy goes. Each row of that is padded with zeros to whole chunks.
struct Padding {
  const unsigned short* from;
  uint4* to;
  long long rows;
  int columns, lanes_per_row;
  unsigned blocks_per_row, blocks;
};

// One launch copies both operands. A block takes a piece of a few rows.
template <int BlockSize, int Unroll> __global__ void __launch_bounds__(BlockSize) pad_rows(Padding a, Padding b) {
  allow_dependent_launch();
  const bool is_a = blockIdx.x < a.blocks;
  const auto [from, to, rows, columns, lanes, blocks_per_row, _] = is_a ? a : b;
  const unsigned block = blockIdx.x - (is_a ? 0 : a.blocks);
  const long long row = 1ll * (block / blocks_per_row) * (BlockSize / lanes) + threadIdx.x / lanes, start = row * columns;
  if (row >= rows) return;
  const int chunks = (columns + chunk_size - 1) / chunk_size;
  const int first = block % blocks_per_row * lanes * Unroll + threadIdx.x % lanes;
  const int shift = (reinterpret_cast<size_t>(from) / sizeof *from + start) % chunk_size;
  uint4 low[Unroll], high[Unroll];
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const int column = (first + u * lanes) * chunk_size;
    const long long at = start + column - shift;
    if (column >= columns) continue;
    if (at >= 0 && at + 2 * chunk_size <= rows * columns) {
      low[u] = reinterpret_cast<const uint4*>(from + at)[0], high[u] = reinterpret_cast<const uint4*>(from + at)[1];
    } else {  // Whole chunks would reach outside the tensor.
      unsigned short edge[2][chunk_size];
#pragma unroll
      for (int i = 0; i < 2 * chunk_size; ++i) edge[i / 8][i % 8] = at + i >= 0 && at + i < rows * columns ? from[at + i] : 0;
      low[u] = bits_as<uint4>(edge[0]), high[u] = bits_as<uint4>(edge[1]);
    }
  }
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const int chunk = first + u * lanes, left = columns - chunk * chunk_size;
    if (left <= 0) continue;
    const auto kept = [&](unsigned pair, int i) { return left > i + 1 ? pair : left > i ? pair & 0xffff : 0; };
    const uint4 values = shifted(low[u], high[u], shift);
    __stwb(to + row * chunks + chunk, uint4{kept(values.x, 0), kept(values.y, 2), kept(values.z, 4), kept(values.w, 6)});
  }
}
