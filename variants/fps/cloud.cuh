// One cloud of a batch, its points, and their distances as the reference rounds them.
#pragma once
#include "keys.cuh"

// The _rn forms are never fused into a multiply-add.
__device__ inline float squared(float value) { return __fmul_rn(value, value); }
__device__ inline double squared(double value) { return __dmul_rn(value, value); }
__device__ inline float nearer(float a, float b) { return fminf(a, b); }  // a NaN loses
__device__ inline double nearer(double a, double b) { return fmin(a, b); }

// The order in which the axes' squares are summed: x, z, y in 3-D.
__device__ constexpr int axis_at(int step) { return dims == 3 && step > 0 ? 3 - step : step; }

template <class A, class B>
__device__ Real squared_distance(const A& a, const B& b) {
  Real sum = squared(a[0] - b[0]);
#pragma unroll 16
  for (int step = 1; step < dims; ++step) sum += squared(a[axis_at(step)] - b[axis_at(step)]);
  return sum;
}

// A whole warp calls this. Its lanes sum in another order, so it gives a little less than squared_distance can be.
template <class AnyPoint>
__device__ Real least_squared_distance(const AnyPoint& a, const AnyPoint& b) {
  constexpr Real epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
  constexpr Real largest = sizeof(Real) == 4 ? 0x1p127 : 0x1p1023;  // one order may overflow where the other does not
  Real sum = 0;
#pragma unroll 16
  for (int axis = lane_id(); axis < dims; axis += warp_lanes) sum += squared(a[axis] - b[axis]);
  sum = merge_lanes(sum, warp_lanes, [](Real one, Real other) { return one + other; });
  return (sum > largest ? largest : sum) * (1 - 2 * (dims + 8) * epsilon);
}

struct StoredPoint {
  const scalar_t* coordinates;

  __device__ Real operator[](int axis) const { return widen(coordinates[axis]); }
  __device__ static StoredPoint from(StoredPoint stored) { return stored; }
};

struct Point {
  Real coordinates[dims];

  __device__ Real operator[](int axis) const { return coordinates[axis]; }

  __device__ static Point from(StoredPoint stored) {
    Point point;
#pragma unroll
    for (int axis = 0; axis < dims; ++axis) point.coordinates[axis] = stored[axis];
    return point;
  }
};

struct Cloud {
  const scalar_t* coordinates;
  long long* indices;
  int length, start, samples;

  __device__ int wanted() const { return min(samples, length); }

  // Past the end, the last point stands in.
  __device__ StoredPoint operator[](int index) const { return {coordinates + size_t(min(index, length - 1)) * dims}; }

  template <class AnyPoint>
  __device__ Real first_distance(int index, const AnyPoint& point) const {
    bool finite = true;
#pragma unroll 16
    for (int axis = 0; axis < dims; ++axis) finite &= point[axis] - point[axis] == 0;
    return index >= length || index == start ? retired : finite ? Real(INFINITY) : non_finite;
  }

  // Writes what needs no search: the first pick, and -1 past a short cloud's end.
  __device__ void write_ends() const {
    if (threadIdx.x == 0 && length > 0) indices[0] = start;
#pragma unroll 1
    for (int sample = wanted() + threadIdx.x; sample < samples; sample += block_size) indices[sample] = -1;
  }
};

struct Batch {
  const scalar_t* coordinates;
  const long long *lengths, *starts;  // either may be null
  long long* indices;
  int clouds, points, samples;

  // Lengths and starts are clamped, so that no value in them leads outside the tensors.
  __device__ Cloud operator[](size_t cloud) const {
    const int length = lengths ? int(max(0ll, min(lengths[cloud], (long long)points))) : points;
    const int start = starts ? int(max(0ll, min(starts[cloud], length - 1ll))) : 0;
    return {coordinates + cloud * points * dims, indices + cloud * samples, length, start, samples};
  }
};

// A thread's points in registers, each with its squared distance to the nearest pick so far.
template <int size>
struct Tile {
  Point points[size];
  Real distances[size];

  __device__ void load(int slot, const Cloud& cloud, int index) {
    points[slot] = Point::from(cloud[index]);
    distances[slot] = cloud.first_distance(index, points[slot]);
  }

  __device__ void apply(const Point pick) {
#pragma unroll
    for (int slot = 0; slot < size; ++slot)
      distances[slot] = nearer(distances[slot], squared_distance(points[slot], pick));
  }
};

struct Farthest {
  Bits distance;
  int slot;
};

// The largest of a thread's distances, and the first slot that holds it.
template <int size>
__device__ Farthest farthest_of(const Real (&distances)[size]) {
  Farthest found{bits_of(distances[0]), size - 1};
#pragma unroll
  for (int slot = 1; slot < size; ++slot) found.distance = max(found.distance, bits_of(distances[slot]));
#pragma unroll
  for (int slot = size - 2; slot >= 0; --slot)
    if (bits_of(distances[slot]) == found.distance) found.slot = slot;
  return found;
}

template <int size>
__device__ void overwrite(Real (&distances)[size], bool does, int target, Real value) {
#pragma unroll
  for (int slot = 0; slot < size; ++slot) distances[slot] = does & (slot == target) ? value : distances[slot];
}
