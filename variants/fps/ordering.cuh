// Puts picks in the reference's order, which is that of their keys: a pick's place is the number of higher ones.
// The log is nearly sorted, so a pick is compared only with the stretches whose range of distances meets its own.
#pragma once
#include "cloud.cuh"

struct Range {
  Bits low = ~no_bits, high = no_bits;

  __device__ void include(Bits distance) { low = min(low, distance), high = max(high, distance); }
};

__device__ inline void write_in_order(const Cloud& cloud, const Key* log, int count, int rank, Range* stretches) {
  const int stretch_length = (count + block_size - 1) / block_size;
  Range own;
#pragma unroll 4
  for (int i = threadIdx.x * stretch_length; i < min(count, int(threadIdx.x + 1) * stretch_length); ++i)
    own.include(log[i].distance);
  stretches[threadIdx.x] = own;
  __syncthreads();

  constexpr int group = 8;  // the picks that a warp places at once
  for (int first = (warp_id() * blocks_per_cloud + rank) * group; first < count;
       first += blocks_per_cloud * warps * group) {
    Key picks[group];
    Range range;
#pragma unroll
    for (int i = 0; i < group; ++i) {
      picks[i] = log[min(first + i, count - 1)];
      range.include(picks[i].distance);
    }

    int begin = block_size, end = 0;
#pragma unroll
    for (int turn = 0; turn < warps; ++turn) {
      const int stretch = turn * 32 + lane_id();
      if (stretches[stretch].low <= range.high) begin = min(begin, stretch);
      if (stretches[stretch].high >= range.low) end = stretch + 1;
    }
    begin = -warp_max(-begin) * stretch_length;
    end = min(count, warp_max(end) * stretch_length);

    int above[group] = {};
    for (int other = begin + lane_id(); other < end; other += 32) {
      const Key key = log[other];
#pragma unroll
      for (int i = 0; i < group; ++i) above[i] += key > picks[i];
    }
    int sample = cloud.samples, index = 0;
#pragma unroll
    for (int i = 0; i < group; ++i) {
      const int place = 1 + begin + sum_over_lanes(above[i]);
      if (i == lane_id() && first + i < count) sample = place, index = picks[i].index();
    }
    if (sample < cloud.wanted()) cloud.indices[sample] = index;
  }
}
