// A holder (holders.cuh) that keeps a copy of the block's points in global memory. The copy is sorted so that a warp's
// tile is a small patch of space. A round visits only the tiles that its picks can reach, and those to offer from.
#pragma once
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
  HighestKeys highest;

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
    const Key least_offer = mark_stale(picks, count);
    highest.clear();
    for (int first = warp_id(); first < patch_count; first += warp_lanes * warps) {
      const int own = first + lane_id() * warps;
      const bool is_due = own < patch_count && (patches[own].is_stale || !(least_offer > patches[own].highest));
      for (unsigned due = __ballot_sync(whole_warp, is_due); due; due &= due - 1)
        visit(first + (__ffs(due) - 1) * warps, picks, count);
    }
  }

  // Marks the warp's patches that a pick reaches. The others' highest keys stand, and bound its offers from below.
  __device__ Key mark_stale(const Pick* picks, int count) {
    highest.clear();
    for (int own = warp_id() + lane_id() * warps; own < patch_count; own += warp_lanes * warps) {
      Patch patch = patches[own];
      for (int first = 0; first < count && !patch.is_stale; first += 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) patch.is_stale |= patch.reach.holds(picks[first + i].point);
      }
      if (patch.is_stale) patches[own].is_stale = true;
      else highest.consider(patch.highest);
    }
#pragma unroll
    for (int offer = 1; offer < offers_per_warp; ++offer) highest.pop();
    return highest.pop();
  }

  __device__ void visit(int patch, const Pick* picks, int count) {
    const int first_place = patch * patch_points + lane_id();
    const Box reach = patches[patch].reach;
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
    for (int first = 0; first < count; first += warp_lanes) {
      const int pick = first + lane_id();
      unsigned near = __ballot_sync(whole_warp, (pick < count) & reach.holds(picks[min(pick, count - 1)].point));
      for (; near; near &= near - 1) tile.apply(picks[first + __ffs(near) - 1].point);
    }
    Key top = Key::lowest();
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      const Real after = tile.distances[slot];
      if (after != before[slot]) entries[first_place + slot * warp_lanes].distance = after;
      const Key key = Key::of(bits_of(after), index[slot]);
      highest.consider(key);
      if (key > top) top = key;
    }
    const Patch fresh{warp_highest(top), reach_of(tile), false};
    if (lane_id() == 0) patches[patch] = fresh;
  }

  __device__ void offer(Key* keys) { highest.offer(keys); }
  __device__ Point point(int index) const { return Point::from(cloud[index]); }

  // A pick at distance zero, or one that is not finite, lies in no reach, so its patch is marked here.
  __device__ void retire(int index) {
    const Seat seat = Seat::of(index);
    const int place = places[seat.row * warps + seat.warp];
    entries[place].distance = retired;
    patches[place / patch_points].is_stale = true;
  }
};
