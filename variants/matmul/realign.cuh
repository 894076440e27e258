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

// L2 also fetches the rest of the 256 bytes around it, which the next step of K will want.
__device__ __forceinline__ uint4 load_with_neighbours(const uint4* address) {
#ifdef EXPLORER_EMULATOR
  return *address;
#else
  uint4 chunk;
  asm volatile("ld.global.nc.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "l"(address));
  return chunk;
#endif
}

// A chunk that starts at any element of a tensor. It is read as the two aligned chunks around it.
struct UnalignedChunk {
  uint4 low, high;

  __device__ __forceinline__ static int shift(const scalar_t* start) {
    return reinterpret_cast<size_t>(start) / sizeof *start % chunk_size;
  }

  __device__ __forceinline__ void load(const scalar_t* tensor, long long at, long long size) {
    at -= shift(tensor + at);
    if (at >= 0 && at + 2 * chunk_size <= size) {
      const uint4* pair = reinterpret_cast<const uint4*>(tensor + at);
      low = load_with_neighbours(pair), high = __ldg(pair + 1);
      return;
    }
    // Whole chunks would reach outside the tensor, so its elements are shifted in one by one.
    low = high = {};
#pragma unroll 1
    for (long long i = at; i < at + 2 * chunk_size; ++i) {
      const unsigned next = i >= 0 && i < size ? bits_as<unsigned short>(tensor[i]) : 0;
      low = shifted(low, high, 1), high = shifted(high, {next, 0, 0, 0}, 1);
    }
  }

  // Elements past the first `count` belong to the next row, and become zeros.
  __device__ __forceinline__ uint4 values(const scalar_t* start, int count) const {
    const auto kept = [&](unsigned pair, int i) { return count > i + 1 ? pair : count > i ? pair & 0xffff : 0; };
    const uint4 all = shifted(low, high, shift(start));
    return count >= chunk_size ? all : uint4{kept(all.x, 0), kept(all.y, 2), kept(all.z, 4), kept(all.w, 6)};
  }
};

// An operand, and where its copy goes. Each row of that is padded with zeros to `chunks`.
struct Padding {
  const scalar_t* from;
  uint4* to;
  long long rows;
  int columns, chunks, lanes_per_row;
  unsigned blocks_per_row, blocks;
};

// One launch copies both operands. A block takes a piece of a few rows.
template <int BlockSize, int Unroll> __global__ void __launch_bounds__(BlockSize) pad_rows(Padding a, Padding b) {
  allow_dependent_launch();
  const bool is_a = blockIdx.x < a.blocks;
  const auto [from, to, rows, columns, chunks, lanes, blocks_per_row, _] = is_a ? a : b;
  const unsigned block = blockIdx.x - (is_a ? 0 : a.blocks);
  const long long row = 1ll * (block / blocks_per_row) * (BlockSize / lanes) + threadIdx.x / lanes;
  const int first = block % blocks_per_row * lanes * Unroll + threadIdx.x % lanes;
  if (row >= rows) return;
  UnalignedChunk loaded[Unroll] = {};
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const int column = (first + u * lanes) * chunk_size;
    if (column < columns) loaded[u].load(from, row * columns + column, rows * columns);
  }
#pragma unroll
  for (int u = 0; u < Unroll; ++u) {
    const int chunk = first + u * lanes;
    const uint4 values = loaded[u].values(from + row * columns, columns - chunk * chunk_size);
    if (chunk < chunks) __stwb(to + row * chunks + chunk, values);
  }
}
