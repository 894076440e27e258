// Boxes around points, and an order in which near points come together. Both look at the first three axes only.
#pragma once
#include "cloud.cuh"

constexpr int axes = dims < 3 ? dims : 3;

__device__ inline Real warp_largest(Real value) {
  const auto flip_negative = [](Bits bits) { return bits < 0 ? bits ^ ~no_bits : bits; };  // orders bits as numbers
  return real_of(flip_negative(warp_max(flip_negative(bits_of(value)))));
}

struct Box {
  Real low[axes], high[axes];

  __device__ static Box cube(Real low, Real high) {
    Box box;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) box.low[axis] = low, box.high[axis] = high;
    return box;
  }

  __device__ static Box empty() { return cube(INFINITY, -INFINITY); }
  __device__ static Box everywhere() { return cube(-INFINITY, INFINITY); }

  template <class AnyPoint>
  __device__ void include(const AnyPoint& point) {
#pragma unroll
    for (int axis = 0; axis < axes; ++axis)
      low[axis] = fmin(low[axis], point[axis]), high[axis] = fmax(high[axis], point[axis]);
  }

  // Becomes the box around all the lanes' boxes, each grown by its own margin.
  __device__ void join_warp(Real margin) {
#pragma unroll
    for (int axis = 0; axis < axes; ++axis)
      low[axis] = -warp_largest(margin - low[axis]), high[axis] = warp_largest(high[axis] + margin);
  }

  __device__ bool holds(const Point& point) const {
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) inside &= (low[axis] <= point[axis]) & (point[axis] <= high[axis]);
    return inside;
  }
};

// A pick outside this box changes none of the warp's tiles. On some axis it is over a margin away from each point,
// and rounding is monotonic, so that axis's square alone is at least the point's distance.
template <int size>
__device__ Box reach_of(const Tile<size>& tile) {
  Box box = Box::empty();
  Real farthest = 0;
#pragma unroll
  for (int slot = 0; slot < size; ++slot) {
    if (tile.distances[slot] > 0) box.include(tile.points[slot]);
    farthest = fmax(farthest, tile.distances[slot]);
  }
  box.join_warp(sqrt(farthest) * Real(1.001));  // never below the exact root
  return box;
}

// A Hilbert curve through a cube twice as wide as a box. Points outside the cube count as on its faces.
struct Curve {
  static constexpr int levels = axes == 3 ? 10 : 15;
  static constexpr float cells = 1 << levels;
  Real centre[axes], scale;

  __device__ explicit Curve(const Box& box) {
    Real width = 0;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      centre[axis] = (box.low[axis] + box.high[axis]) / 2;
      width = fmax(width, box.high[axis] - box.low[axis]);
    }
    scale = cells / (2 * width);
  }

  // Each level picks a corner, and mirrors or turns the levels below it so that the curve stays in one piece.
  __device__ unsigned position(StoredPoint point) const {
    unsigned cell[axes], gray = 0;
#pragma unroll
    for (int axis = 0; axis < axes; ++axis)
      cell[axis] = unsigned(fminf(fmaxf((point[axis] - centre[axis]) * scale + cells / 2, 0), cells - 1));
#pragma unroll
    for (int level = levels - 1; level >= 0; --level) {
#pragma unroll
      for (int axis = 0; axis < axes; ++axis) {
        const unsigned upper = cell[axis] >> level & 1, below = (1u << level) - 1;
        const unsigned swapped = upper ? 0 : (cell[0] ^ cell[axis]) & below;
        cell[axis] ^= swapped;
        cell[0] ^= upper ? below : swapped;
        gray = 2 * gray + upper;
      }
    }
#pragma unroll
    for (int shift = 1; shift < 32; shift *= 2) gray ^= gray >> shift;
    return gray;
  }
};

// Stretches of the curve that hold about equally many points, however dense or sparse the cloud is there.
struct Bins {
  static constexpr int count = 1024;
  unsigned starts[count];
  unsigned tallies[count];

  // The whole block calls this. `sample(i)` is a typical position, for each i below `count`. It leaves tallies at zero.
  template <class Sample>
  __device__ void draw(Sample sample) {
    for (int bin = threadIdx.x; bin < count; bin += block_size) tallies[bin] = sample(bin);
    __syncthreads();
    for (int bin = threadIdx.x; bin < count; bin += block_size) {
      const unsigned own = tallies[bin];
      int place = 0;
#pragma unroll 16
      for (int other = 0; other < count; ++other) place += tallies[other] < own + (other < bin);
      starts[place] = own;
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < count; bin += block_size) tallies[bin] = 0;
    __syncthreads();
  }

  __device__ int tally(unsigned position) {
    int bin = 0;
#pragma unroll
    for (int step = count / 2; step > 0; step /= 2) bin += starts[bin + step] <= position ? step : 0;
    atomicAdd(&tallies[bin], 1u);
    return bin;
  }

  // The whole block calls this between `tally` and `take_place`. A bin's start becomes its first place in the order.
  __device__ void lay_out() {
    __syncthreads();
    for (int bin = threadIdx.x; bin < count; bin += block_size) {
      unsigned before = 0;
#pragma unroll 16
      for (int other = 0; other < bin; ++other) before += tallies[other];
      starts[bin] = before;
    }
    __syncthreads();
  }

  __device__ int take_place(int bin) { return atomicAdd(&starts[bin], 1u); }
};
