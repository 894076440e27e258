// A holder (holders.cuh) that keeps a copy of the block's points in global memory. The copy is sorted so that a warp's
// tile is a small patch of space. A round updates only the patches that its picks can reach.
#pragma once
#include "common/prefetch.cuh"
#include "holders.cuh"
#include "locality.cuh"

struct alignas(16) Entry {
  Point point;
  Real distance;
};

// What is known of a warp's tile without loading it.
struct Patch {
  Key highest;
  Box reach;
  bool is_stale;
};
static_assert(sizeof(Patch) <= 10 * sizeof(Real), "what the plan allots");

struct SortedCopy {
  static constexpr int patch_points = warp_lanes * points_per_thread;

  Entry* entries;
  int* origins;  // each entry's index in the cloud
  int* places;   // among the entries, of each of a block's points as they were dealt
  Patch* patches;
  int share;  // entries for each block

  __device__ SortedCopy of_block(size_t block) const {
    const size_t first = block * share;
    return {entries + first, origins + first, places + first, patches + first / patch_points, share};
  }
};

// Warps take the patches in turn, so that the work around a pick is shared.
struct SortedHolder : SortedCopy {
  using Shared = Bins;

  Bins& bins;
  int rank;

  Cloud cloud;
  int patch_count;
  bool backwards;  // a round starts with the patches that the last one ended with, which are still in L2

  __device__ int index_of(unsigned dealt) const { return Seat{dealt / warps, dealt % warps}.index(rank); }

  // One of `count` points that are spread evenly over the block's.
  __device__ int sample(int which, int count) const {
    return index_of((long long)(cloud.length / blocks_per_cloud) * which / count);
  }

  __device__ Curve fit_curve() const {
    constexpr int count = 256;
    Box box = Box::empty();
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
    patch_count = ((cloud.length - 1) / (blocks_per_cloud * warps * patch_points) + 1) * warps;
    const Curve curve = fit_curve();
    bins.draw([&](int bin) { return curve.position(cloud[sample(bin, Bins::count)]); });
#pragma unroll 2
    for (int dealt = threadIdx.x; dealt < patch_count * patch_points; dealt += block_size)
      places[dealt] = bins.tally(curve.position(cloud[index_of(dealt)]));
    bins.lay_out();
#pragma unroll 4
    for (int dealt = threadIdx.x; dealt < patch_count * patch_points; dealt += block_size) {
      const int index = index_of(dealt);
      const Point loaded = point(index);
      const int place = places[dealt] = bins.take_place(places[dealt]);
      entries[place] = {loaded, cloud.first_distance(index, loaded)};
      origins[place] = index;
    }
    for (int patch = threadIdx.x; patch < patch_count; patch += block_size)
      patches[patch] = {Key::lowest(), Box::everywhere(), true};
  }

  __device__ void apply(const Pick* picks, int count) {
    backwards = !backwards;
    const auto next_of = [&](unsigned lanes) { return backwards ? 31 - __clz(lanes) : __ffs(lanes) - 1; };
    for (int first = warp_id(); first < patch_count; first += warp_lanes * warps) {
      const int own = first + lane_id() * warps;
      unsigned due = __ballot_sync(whole_warp, own < patch_count && is_reached(patches[own], picks, count));
      while (due) {
        const int lane = next_of(due);
        due ^= 1u << lane;
        if (due) prefetch(first + next_of(due) * warps);
        update(first + lane * warps, picks, count);
      }
    }
    __syncwarp();
  }

  // The last group runs on into older picks, which at worst cost an update that changes nothing.
  __device__ static bool is_reached(const Patch patch, const Pick* picks, int count) {
    bool reached = patch.is_stale;
    for (int first = 0; first < count && !reached; first += 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) reached |= patch.reach.holds(picks[first + i].point);
    }
    return reached;
  }

  __device__ static int place_in(int patch, int slot) { return patch * patch_points + slot * warp_lanes + lane_id(); }

  __device__ void prefetch(int patch) const {
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot)
      prefetch_to_l2(entries + place_in(patch, slot)), prefetch_to_l2(origins + place_in(patch, slot));
  }

  __device__ void update(int patch, const Pick* picks, int count) {
    const Box reach = patches[patch].reach;
    Tile<points_per_thread> tile;
    Real before[points_per_thread];
    int index[points_per_thread];
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      const Entry loaded = entries[place_in(patch, slot)];
      tile.points[slot] = loaded.point;
      tile.distances[slot] = before[slot] = loaded.distance;
      index[slot] = origins[place_in(patch, slot)];
    }
    for (int first = 0; first < count; first += warp_lanes) {
      const int pick = first + lane_id();
      unsigned near = __ballot_sync(whole_warp, (pick < count) & reach.holds(picks[min(pick, count - 1)].point));
      for (; near; near &= near - 1) tile.apply(picks[first + __ffs(near) - 1].point);
    }
    Key top = Key::lowest();
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      const Real after = tile.distances[slot];
      if (after != before[slot]) entries[place_in(patch, slot)].distance = after;
      const Key key = Key::of(bits_of(after), index[slot]);
      if (key > top) top = key;
    }
    const Patch fresh{warp_highest(top), reach_of(tile), false};
    if (lane_id() == 0) patches[patch] = fresh;
  }

  // The warp's highest keys lie in as many of its patches: those whose own highest are highest.
  __device__ void offer(Key* keys) const {
    HighestKeys highest;
    highest.clear();
    for (int own = warp_id() + lane_id() * warps; own < patch_count; own += warp_lanes * warps)
      highest.consider(patches[own].highest);
    const int leaders = min(offers_per_warp, patch_count / warps);
    Key least;  // no offer is lower
    int leader = 0;  // lane i keeps the index that tops the i-th of them
#pragma unroll
    for (int i = 0; i < offers_per_warp; ++i) {
      least = highest.pop();
      if (i == 0 || (i == lane_id() && i < leaders)) leader = least.index();
    }
    const int own_patch = place_of(leader) / patch_points;

    Key theirs[offers_per_warp][points_per_thread];
#pragma unroll
    for (int i = 0; i < offers_per_warp; ++i) {
      const int patch = __shfl_sync(whole_warp, own_patch, i);
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot)
        theirs[i][slot] = Key::of(bits_of(entries[place_in(patch, slot)].distance), origins[place_in(patch, slot)]);
    }
    highest.clear();
#pragma unroll
    for (int i = 0; i < offers_per_warp; ++i) {
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot)
        if (i < leaders && !(least > theirs[i][slot])) highest.consider(theirs[i][slot]);
    }
    highest.offer(keys);
  }

  __device__ Point point(int index) const { return Point::from(cloud[index]); }

  __device__ int place_of(int index) const {
    const Seat seat = Seat::of(index);
    return places[seat.row * warps + seat.warp];
  }

  // A pick at distance zero, or one that is not finite, lies in no reach, so its patch is marked here.
  __device__ void retire(int index) {
    const int place = place_of(index);
    entries[place].distance = retired;
    patches[place / patch_points].is_stale = true;
  }
};
