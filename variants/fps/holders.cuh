// A holder keeps a block's share of a cloud. Each kind has:
//   load(cloud)           takes the block's points
//   apply(picks, count)   lowers their distances
//   offer(keys)           writes the warp's `offers_per_warp` highest keys, in order
//   point(index), retire(index)   for any of the block's points; a barrier must come between `retire` and `apply`
#pragma once
#include "cloud.cuh"

// How candidates and picks carry their point.
using ListedPoint = choose<lists_addresses, StoredPoint, Point>;

struct alignas(16) Pick {
  ListedPoint point;
};

// Points are dealt to the team's warps in rows, one each, and every row starts at another warp. Far points are often
// neighbours or a scan line apart, and a round ends where the first warp or block runs out of offers.
struct Seat {
  static constexpr unsigned team_warps = blocks_per_cloud * warps;
  unsigned row, warp;

  __device__ static unsigned turn(unsigned row) { return __umulhi(row * 0x9e3779b1u, team_warps); }

  __device__ static Seat of(unsigned index) {
    const unsigned row = index / team_warps;
    return {row, (index + team_warps - turn(row)) % team_warps / blocks_per_cloud};
  }

  __device__ int index(int rank) const {
    return row * team_warps + (warp * blocks_per_cloud + rank + turn(row)) % team_warps;
  }
};

// A thread's highest keys, in order, for a holder that passes over more points than it can keep.
struct HighestKeys {
  Key keys[offers_per_warp];

  __device__ void clear() {
#pragma unroll
    for (Key& key : keys) key = Key::lowest();
  }

  __device__ void consider(Key key) {
    if (!(key > keys[offers_per_warp - 1])) return;
#pragma unroll
    for (Key& kept : keys) {
      const Key old = kept;
      if (key > old) kept = key, key = old;
    }
  }

  // Takes out the highest of the whole warp's.
  __device__ Key pop() {
    const Key top = warp_highest(keys[0]);
    if (top > keys[0]) return top;
#pragma unroll
    for (int i = 0; i < offers_per_warp; ++i) keys[i] = i + 1 < offers_per_warp ? keys[i + 1] : Key::lowest();
    return top;
  }

  __device__ void offer(Key* warp_keys) {
#pragma unroll
    for (int offer = 0; offer < offers_per_warp; ++offer) {
      const Key top = pop();
      if (lane_id() == 0) warp_keys[offer] = top;
    }
  }
};
