// A holder (holders.cuh) that keeps the block's points in registers, with a copy in shared memory to look them up.
#pragma once
#include "holders.cuh"

// Small tiles take picks in groups, to hide the loads. The last group runs on into older picks, which change nothing.
template <int size>
__device__ void apply_picks(Tile<size>& tile, const Pick* picks, int count) {
  constexpr int group = size <= 4 ? 4 : size <= 12 ? 2 : 1;
#pragma unroll 1
  for (int first = 0; first < count; first += group) {
#pragma unroll
    for (int i = 0; i < group; ++i) tile.apply(picks[first + i].point);
  }
}

// A lane holds consecutive rows, so among equal distances the lowest lane has the lowest index.
struct RegisterHolder {
  static_assert(points_per_thread <= 32, "a bit for each slot");

  struct Shared {
    Point points[points_per_thread][block_size];
    unsigned retired_slots[block_size];
  };

  Shared& shared;
  int rank;
  Tile<points_per_thread> tile;

  __device__ int index_of(int slot) const {
    return Seat{unsigned(lane_id() * points_per_thread + slot), unsigned(warp_id())}.index(rank);
  }

  __device__ static unsigned thread_of(Seat seat) { return seat.warp * 32 + seat.row / points_per_thread; }

  __device__ void load(const Cloud& cloud) {
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) tile.load(slot, cloud, index_of(slot));
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) shared.points[slot][threadIdx.x] = tile.points[slot];
    shared.retired_slots[threadIdx.x] = 0;
  }

  __device__ void apply(const Pick* picks, int count) {
    const unsigned retired_slots = shared.retired_slots[threadIdx.x];
    apply_picks(tile, picks, count);
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot)
      if (retired_slots >> slot & 1) tile.distances[slot] = retired;
  }

  __device__ void offer(Key* keys) const {
    Real left[points_per_thread];
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) left[slot] = tile.distances[slot];
#pragma unroll
    for (int offer = 0; offer < offers_per_warp; ++offer) {
      const Farthest mine = farthest_of(left);
      const Key key = Key::of(mine.distance, index_of(mine.slot));
      const unsigned holders = __ballot_sync(whole_warp, mine.distance == warp_max(mine.distance));
      const bool wins = holders << (31 - lane_id()) == 1u << 31;
      overwrite(left, wins, mine.slot, real_of(no_bits));
      if (wins) keys[offer] = key;
    }
  }

  __device__ Point point(int index) const {
    const Seat seat = Seat::of(index);
    return shared.points[seat.row % points_per_thread][thread_of(seat)];
  }

  __device__ void retire(int index) {
    const Seat seat = Seat::of(index);
    atomicOr(&shared.retired_slots[thread_of(seat)], 1u << seat.row % points_per_thread);
  }
};
