// A holder (holders.cuh) for points too wide for registers. It keeps a transposed copy in global memory, and measures
// a tile against several picks at once, an axis at a time, as a matrix product would.
#pragma once
#include "holders.cuh"

// One value for each of a thread's points in a tile.
struct alignas(points_per_thread * sizeof(Real) < 16 ? points_per_thread * sizeof(Real) : 16) Slots {
  Real of[points_per_thread];
};

struct WideTile {
  Slots coordinates[dims][block_size];
  Slots distances[block_size];

  struct OwnPoint {
    const WideTile& tile;
    int slot;

    __device__ Real operator[](int axis) const { return tile.coordinates[axis][threadIdx.x].of[slot]; }
  };
};

struct WideHolder {
  struct Shared {};

  WideTile* tiles;  // this block's
  int rank;

  Cloud cloud;
  int tile_count;
  HighestKeys highest;

  __device__ int index_of(int tile, int slot) const {
    return Seat{unsigned((tile * points_per_thread + slot) * warp_lanes + lane_id()), unsigned(warp_id())}.index(rank);
  }

  __device__ void load(const Cloud& next) {
    cloud = next;
    tile_count = (cloud.length - 1) / (blocks_per_cloud * block_size * points_per_thread) + 1;
    for (int tile = 0; tile < tile_count; ++tile) {
#pragma unroll 1
      for (int slot = 0; slot < points_per_thread; ++slot) {
        const int index = index_of(tile, slot);
        copy(cloud[index], &tiles[tile].coordinates[0][threadIdx.x].of[slot]);
        const WideTile::OwnPoint copied{tiles[tile], slot};
        tiles[tile].distances[threadIdx.x].of[slot] = cloud.first_distance(index, copied);
      }
    }
  }

  // A run of loads comes before its stores, which might otherwise alias them.
  __device__ static void copy(StoredPoint point, Real* column) {
    constexpr int run = 16;
    for (int first = 0; first < dims; first += run) {
      Real values[run];
#pragma unroll
      for (int i = 0; i < run; ++i) values[i] = point[min(first + i, dims - 1)];
#pragma unroll
      for (int i = 0; i < run; ++i)
        if (first + i < dims) column[size_t(first + i) * block_size * points_per_thread] = values[i];
    }
  }

  __device__ void apply(const Pick* picks, int count) {
    highest.clear();
    for (int tile = 0; tile < tile_count; ++tile) {
      Slots distances = tiles[tile].distances[threadIdx.x];
      for (int first = 0; first < count; first += picks_at_once)
        apply_group(tiles[tile], distances, picks + first, count - first);
      tiles[tile].distances[threadIdx.x] = distances;
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot)
        highest.consider(Key::of(bits_of(distances.of[slot]), index_of(tile, slot)));
    }
  }

  // A short group repeats its last pick.
  __device__ static void apply_group(const WideTile& tile, Slots& distances, const Pick* picks, int count) {
    StoredPoint group[picks_at_once];
#pragma unroll
    for (int i = 0; i < picks_at_once; ++i) group[i] = picks[min(i, count - 1)].point;
    Slots sums[picks_at_once] = {};
#pragma unroll 8
    for (int step = 0; step < dims; ++step) {
      const Slots own = tile.coordinates[axis_at(step)][threadIdx.x];
#pragma unroll
      for (int i = 0; i < picks_at_once; ++i) {
        const Real theirs = group[i][axis_at(step)];
#pragma unroll
        for (int slot = 0; slot < points_per_thread; ++slot) sums[i].of[slot] += squared(own.of[slot] - theirs);
      }
    }
#pragma unroll
    for (int i = 0; i < picks_at_once; ++i) {
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot)
        distances.of[slot] = nearer(distances.of[slot], sums[i].of[slot]);
    }
  }

  __device__ void offer(Key* keys) { highest.offer(keys); }
  __device__ StoredPoint point(int index) const { return cloud[index]; }

  __device__ void retire(int index) {
    const Seat seat = Seat::of(index);
    const unsigned step = seat.row / warp_lanes, thread = seat.warp * warp_lanes + seat.row % warp_lanes;
    tiles[step / points_per_thread].distances[thread].of[step % points_per_thread] = retired;
  }
};
