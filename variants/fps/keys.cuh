// The order of picks: the larger distance first, then the lower index.
#pragma once
#include "common/numeric.cuh"
#include "common/warp.cuh"

using Real = wide<scalar_t>;
using Bits = choose<sizeof(Real) == 8, long long, int>;  // distances order as their bits do, and integers reduce faster

__device__ inline int bits_of(float value) { return __float_as_int(value); }
__device__ inline long long bits_of(double value) { return __double_as_longlong(value); }
__device__ inline float real_of(int bits) { return __int_as_float(bits); }
__device__ inline double real_of(long long bits) { return __longlong_as_double(bits); }

// Stand-ins for a distance. Being negative, they outlast every update, and their bits order as
// no_bits < retired < non_finite < any distance.
constexpr Real retired = -1;  // picked already, or past the cloud's end
constexpr Real non_finite = -2;
constexpr Bits no_bits = Bits(1ull << (8 * sizeof(Bits) - 1));

constexpr int warps = block_size / 32;

__device__ inline int lane_id() { return threadIdx.x % 32; }
__device__ inline int warp_id() { return threadIdx.x / 32; }

struct alignas(2 * sizeof(Bits)) Key {
  unsigned not_index;
  Bits distance;

  __device__ static Key of(Bits distance, int index) { return {~unsigned(index), distance}; }
  __device__ static Key lowest() { return {0, no_bits}; }
  __device__ int index() const { return ~not_index; }
  __device__ Key operator~() const { return {~not_index, ~distance}; }  // reverses the order

  __device__ bool operator>(const Key& other) const {
    if constexpr (sizeof(Bits) == 4) return packed() > other.packed();
    return distance > other.distance || (distance == other.distance && not_index > other.not_index);
  }

  __device__ long long packed() const { return (unsigned long long)(distance) << 32 | not_index; }
};

// The largest in each group of `lanes` neighbouring lanes.
template <int lanes = 32, class T>
__device__ T warp_max(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (lanes == 32 && sizeof(T) == 4) return __reduce_max_sync(whole_warp, value);
  if constexpr (lanes == 32 && sizeof(T) == 8) {
    const int high = warp_max(int(value >> 32));
    return (unsigned long long)(high) << 32 | warp_max(int(value >> 32) == high ? unsigned(value) : 0u);
  }
#endif
  return merge_lanes(value, lanes, [](T a, T b) { return a > b ? a : b; });
}

__device__ inline unsigned warp_or(unsigned bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(whole_warp, bits);
#else
  return merge_lanes(bits, 32, [](unsigned a, unsigned b) { return a | b; });
#endif
}

// The sum over each group of `lanes` neighbouring lanes.
template <int lanes = 32>
__device__ int sum_over_lanes(int value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (lanes == 32) return __reduce_add_sync(whole_warp, value);
#endif
  return merge_lanes(value, lanes, [](int a, int b) { return a + b; });
}

template <int lanes = 32>
__device__ Key warp_highest(Key key) {
  const Bits distance = warp_max<lanes>(key.distance);
  return {warp_max<lanes>(key.distance == distance ? key.not_index : 0u), distance};
}

// One barrier. Two calls with no other barrier between them need different `scratch`.
__device__ inline Key block_highest(Key key, Key (&scratch)[warps]) {
  key = warp_highest(key);
  if constexpr (warps == 1) return key;
  if (lane_id() == 0) scratch[warp_id()] = key;
  __syncthreads();
  return warp_highest(scratch[lane_id() % warps]);
}
