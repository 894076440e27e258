// The kernel that both variants share: blocks take turns at tiles of the input, count them in shared memory, and add
// their counts up. A variant supplies the layout of the shared counters:
//   words              how many there are
//   bin_bytes          the distance between one thread's counters for neighbouring values
//   first_counter()    the byte offset of this thread's counter for the value 0
//   total(table, bin)  the block's count of a value
#pragma once
#include "common/opaque.cuh"
#include "common/vector.cuh"
#include "common/warp.cuh"
#include "sieve.cuh"
#include "totals.cuh"

template <class Layout> struct Counters {
  char* table;
  unsigned first = Layout::first_counter();

  // One dot product picks a byte out of the word, scales it and adds the offset.
  __device__ __forceinline__ void count(unsigned word, int byte, unsigned times = 1) const {
    static_assert(Layout::bin_bytes < 256);
    atomicAdd(reinterpret_cast<unsigned*>(table + __dp4a(word, Layout::bin_bytes << 8 * byte, first)), times);
  }
};

// A thread's share of a tile. All its loads are issued before the first is used.
struct Share {
  using Load = Vector<unsigned char, load_bytes>;

  Load loads[unroll];
  unsigned kept[unroll];
  int tile_bytes;

  __device__ __forceinline__ static int offset(int u) { return int(u * block_size + threadIdx.x) * load_bytes; }
  __device__ __forceinline__ bool has(int u) const { return offset(u) < tile_bytes && (!has_gaps || kept[u]); }

  __device__ __forceinline__ void load(const unsigned char* tile, int bytes, const Sieve& sieve) {
    tile_bytes = bytes;
    const Load* first = reinterpret_cast<const Load*>(tile) + threadIdx.x;
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      kept[u] = sieve.kept(offset(u));
      if (has(u)) loads[u] = load_once(first + u * block_size);
    }
  }

  // Bytes in a gap count as zeros, and are then taken back. A branch around each would take longer.
  __device__ __forceinline__ unsigned word(int u, int which) const {
    const unsigned one_in_each_kept_byte = (kept[u] >> 4 * which & 0xf) * 0x00204081 & 0x01010101;
    return has_gaps ? loads[u].words[which] & one_in_each_kept_byte * 0xff : loads[u].words[which];
  }

  template <class Layout> __device__ __forceinline__ void count(const Counters<Layout>& counters) const {
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      if (has(u)) {
#pragma unroll
        for (int i = 0; i < load_bytes; ++i) counters.count(word(u, i / 4), i % 4);
        if (has_gaps) counters.count(0, 0, __popc(kept[u]) - load_bytes);
      }
    }
  }
};

// Each row of the grid counts a row of `length` bytes. `tile_bytes` is whole cache lines, and at most what a block
// loads at once. Every block's first tile starts inside its row, and a block gets fewer than 2^32 bytes in all.
template <class Layout, class Totals>
__global__ void __launch_bounds__(block_size)
    count_bytes(const unsigned char* __restrict__ x, index_t length, int tile_bytes, Runs runs, Totals totals) {
  static_assert(block_size >= bins && block_size >= 2 * cache_line_bytes, "a thread for each bin and each edge byte");
  static_assert(load_bytes % 4 == 0);
  __shared__ uint4 table[Layout::words / 4];
  const Counters<Layout> counters{reinterpret_cast<char*>(table)};

  x += size_t(blockIdx.y) * length;
  const AlignedSpan<unsigned char, cache_line_bytes, index_t> span(x, length);
  const index_t start = index_t(blockIdx.x) * tile_bytes, stride = index_t(gridDim.x) * tile_bytes;
  const unsigned char* tile = x + span.head + start;
  index_t left = span.vectors * cache_line_bytes - start;
  Sieve sieve(runs, span.head + start, stride);

  // The first loads are in flight while the counters are cleared.
  Share share;
  share.load(tile, min(left, index_t(tile_bytes)), sieve);
  constexpr int quads = Layout::words / 4;
#pragma unroll
  for (int i = 0; i < quads; i += block_size) {
    if (i + block_size <= quads || i + threadIdx.x < quads) table[i + threadIdx.x] = uint4{};
  }
  __syncthreads();

  if (blockIdx.x == 0) {
    if (threadIdx.x < bins) totals.prepare(threadIdx.x);
    const index_t edge = span.edge(threadIdx.x);
    if (threadIdx.x < span.edges() && runs.has(edge)) counters.count(x[edge], 0);
  }
#pragma unroll 1
  while (left > 0) {
    share.count(counters);
    tile = opaque(tile + stride);
    left -= stride;
    sieve.next_tile();
    share.load(tile, max(min(left, index_t(tile_bytes)), index_t(0)), sieve);
  }
  __syncthreads();

  if (threadIdx.x < bins) totals.add(threadIdx.x, Layout::total(table, threadIdx.x));
}
