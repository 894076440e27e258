// Steps that the lanes of a warp take together.
#pragma once

constexpr int warp_lanes = 32;
constexpr unsigned whole_warp = 0xffffffffu;

// __shfl_xor_sync for a value of any plain type.
template <class T> __device__ __forceinline__ T shuffle_xor(T value, int lane_mask) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(whole_warp, word, lane_mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Merges the values of each `lanes` neighbouring lanes, a power of two. The whole warp calls it.
template <class T, class Merge> __device__ __forceinline__ T merge_lanes(T value, int lanes, Merge merge) {
#pragma unroll
  for (int distance = 1; distance < warp_lanes; distance *= 2) {
    if (distance < lanes) value = merge(value, shuffle_xor(value, distance));
  }
  return value;
}
