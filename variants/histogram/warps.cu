// Shared memory limits a histogram: a warp's atomics take a turn for each counter that they touch in one bank.
// Here each group of warps has a plain table of 256 counters. That is little to clear and add up, but the time depends
// on the data: equal bytes take one turn, random ones three or four, and multiples of 32 take eight.
#include "count_bytes.cuh"

struct Warps {
  static constexpr int group_threads = warps_per_histogram * warp_lanes;
  static_assert(block_size % group_threads == 0, "groups of warps must fill the block");
  static constexpr int words = block_size / group_threads * bins;
  static constexpr unsigned bin_bytes = sizeof(unsigned);

  __device__ static unsigned first_counter() { return threadIdx.x / group_threads * bins * bin_bytes; }

  __device__ static unsigned total(const uint4* table, unsigned bin) {
    unsigned sum = 0;
#pragma unroll
    for (int first = 0; first < words; first += bins) sum += reinterpret_cast<const unsigned*>(table)[first + bin];
    return sum;
  }
};
