// A holder (holders.cuh) that keeps a copy of the block's points in global memory, and passes over it once a round.
// The copy is sorted so that a warp's tile is a small patch of space, which few of a round's picks can reach.
#pragma once
#include "holders.cuh"
#include "locality.cuh"

struct alignas(16) Entry {
  Point point;
  Real distance;
};

struct MemoryHolder {
  using Shared = Bins;
  static constexpr int block_tile = block_size * points_per_thread;

  Bins& bins;
  Entry* entries;  // this block's, in sorted order
  int* origins;    // each entry's index in the cloud
  int* places;     // among the entries, of each of the block's points as they were dealt
  int rank;

  Cloud cloud;
  int tiles;
  bool backwards;             // a pass starts where the last one ended, which is still in L2
  Key best[offers_per_warp];  // this thread's, in order

  __device__ int index_of(unsigned dealt) const { return Seat{dealt / warps, dealt % warps}.index(rank); }

  // One of `count` points that are spread evenly over the block's.
  __device__ int sample(int which, int count) const {
    return index_of((long long)(cloud.length / blocks_per_cloud) * which / count);
  }

  __device__ Curve fit_curve() const {
    constexpr int count = 256;
    Box box;
#pragma unroll
    for (int first = 0; first < count; first += warp_lanes) {
      const int index = sample(first + lane_id(), count);
      if (cloud.first_distance(index, cloud[index]) > 0) box.include(cloud[index]);
    }
    box.join_warp(0);
    return Curve(box);
  }

  __device__ void load(const Cloud& next) {
    cloud = next;
    tiles = (cloud.length - 1) / (blocks_per_cloud * block_tile) + 1;
    const Curve curve = fit_curve();
    bins.draw([&](int bin) { return curve.position(cloud[sample(bin, Bins::count)]); });
#pragma unroll 2
    for (int dealt = threadIdx.x; dealt < tiles * block_tile; dealt += block_size)
      places[dealt] = bins.tally(curve.position(cloud[index_of(dealt)]));
    bins.lay_out();
#pragma unroll 4
    for (int dealt = threadIdx.x; dealt < tiles * block_tile; dealt += block_size) {
      const int index = index_of(dealt);
      const Point loaded = point(index);
      const int place = places[dealt] = bins.take_place(places[dealt]);
      entries[place] = {loaded, cloud.first_distance(index, loaded)};
      origins[place] = index;
    }
  }

  __device__ void apply(const Pick* picks, int count) {
#pragma unroll
    for (Key& key : best) key = Key::lowest();
    for (int turn = 0; turn < tiles; ++turn) {
      const int first = ((backwards ? tiles - 1 - turn : turn) * warps + warp_id()) * points_per_thread * warp_lanes;
      apply_to_tile(first + lane_id(), picks, count);
    }
    backwards = !backwards;
  }

  __device__ void apply_to_tile(int first_place, const Pick* picks, int count) {
    Tile<points_per_thread> tile;
    Real before[points_per_thread];
    int index[points_per_thread];
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      const Entry loaded = entries[first_place + slot * warp_lanes];
      tile.points[slot] = loaded.point;
      tile.distances[slot] = before[slot] = loaded.distance;
      index[slot] = origins[first_place + slot * warp_lanes];
    }
    const Box reach = reach_of(tile);
    for (int first = 0; first < count; first += warp_lanes) {
      const int pick = first + lane_id();
      unsigned near = __ballot_sync(whole_warp, (pick < count) & reach.holds(picks[min(pick, count - 1)].point));
      for (; near; near &= near - 1) tile.apply(picks[first + __ffs(near) - 1].point);
    }
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      const Real after = tile.distances[slot];
      if (after != before[slot]) entries[first_place + slot * warp_lanes].distance = after;
      const Key key = Key::of(bits_of(after), index[slot]);
      if (key > best[offers_per_warp - 1]) remember(key);
    }
  }

  __device__ void remember(Key key) {
#pragma unroll
    for (Key& kept : best) {
      const Key old = kept;
      if (key > old) kept = key, key = old;
    }
  }

  __device__ void offer(Key* keys) {
#pragma unroll
    for (int offer = 0; offer < offers_per_warp; ++offer) {
      const Key top = warp_highest(best[0]);
      if (top > best[0]) continue;
      keys[offer] = top;
#pragma unroll
      for (int i = 0; i < offers_per_warp; ++i) best[i] = i + 1 < offers_per_warp ? best[i + 1] : Key::lowest();
    }
  }

  __device__ Point point(int index) const { return Point::from(cloud[index]); }

  __device__ void retire(int index) {
    const Seat seat = Seat::of(index);
    entries[places[seat.row * warps + seat.warp]].distance = retired;
  }
};
