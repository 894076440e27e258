// Shared memory limits a histogram: a warp's atomics take a turn for each counter that they touch in one bank.
// Here each lane has a column of counters in a bank of its own, so any 32 bytes take one turn and DRAM is the limit.
#include "count_bytes.cuh"

struct Lanes {
  static constexpr int words = bins * warp_lanes;
  static constexpr unsigned bin_bytes = warp_lanes * sizeof(unsigned);

  __device__ static unsigned first_counter() { return threadIdx.x % warp_lanes * sizeof(unsigned); }

  __device__ static unsigned total(const uint4* table, unsigned bin) {
    constexpr unsigned quads = warp_lanes / 4;
    // Neighbouring threads start at different places in their rows, which keeps them on different banks.
    const unsigned first = bin * bin_bytes + bin % quads * sizeof(uint4);
    unsigned sum = 0;
#pragma unroll
    for (unsigned offset = 0; offset < bin_bytes; offset += sizeof(uint4)) {
      const uint4 quad = *reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(table) + (first ^ offset));
      sum += quad.x + quad.y + quad.z + quad.w;
    }
    return sum;
  }
};
