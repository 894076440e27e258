// The common part of cooperative groups: blocks, tiles of up to a warp, coalesced threads, clusters and the grid.
#pragma once
#include <emulator/cuda.h>

namespace cooperative_groups {
namespace details {

inline unsigned long long volume(dim3 size) { return 1ull * size.x * size.y * size.z; }
inline unsigned long long flatten(dim3 at, dim3 size) { return (1ull * at.z * size.y + at.y) * size.x + at.x; }
inline dim3 quotient(dim3 a, dim3 b) { return {a.x / b.x, a.y / b.y, a.z / b.z}; }
inline dim3 product(dim3 a, dim3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }

inline dim3 thread_index_in(dim3 block) {
  return {block.x * blockDim.x + threadIdx.x, block.y * blockDim.y + threadIdx.y, block.z * blockDim.z + threadIdx.z};
}

// Some lanes of one warp, ranked in order.
class lane_group {
 public:
  lane_group(unsigned lanes, unsigned rank, unsigned count) : lanes_(lanes), meta_rank_(rank), meta_size_(count) {}

  unsigned size() const { return __popc(lanes_); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const { return __popc(lanes_ & ((1u << emulator::detail::lane()) - 1)); }
  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_size_; }
  unsigned lanes() const { return lanes_; }
  void sync() const { __syncwarp(lanes_); }
  int any(int vote) const { return __any_sync(lanes_, vote); }
  int all(int vote) const { return __all_sync(lanes_, vote); }
  unsigned ballot(int vote) const { return by_rank(__ballot_sync(lanes_, vote)); }
  template <class T> unsigned match_any(T value) const { return by_rank(__match_any_sync(lanes_, value)); }
  template <class T> unsigned match_all(T value, int& same) const {
    return by_rank(__match_all_sync(lanes_, value, &same));
  }

  template <class T> T shfl(T value, int rank) const {
    unsigned source = __fns(lanes_, 0, unsigned(rank) % size() + 1);
    struct { unsigned long long at[(sizeof(T) + 7) / 8]; } words = {};
    __builtin_memcpy(&words, &value, sizeof(T));
    for (auto& word : words.at) word = __shfl_sync(lanes_, word, source);
    __builtin_memcpy(static_cast<void*>(&value), &words, sizeof(T));
    return value;
  }
  template <class T> T shfl_up(T value, unsigned distance) const { return from(value, thread_rank() - distance); }
  template <class T> T shfl_down(T value, unsigned distance) const { return from(value, thread_rank() + distance); }
  template <class T> T shfl_xor(T value, unsigned flipped) const { return from(value, thread_rank() ^ flipped); }

 private:
  template <class T> T from(T value, unsigned rank) const { return shfl(value, rank < size() ? rank : thread_rank()); }

  unsigned by_rank(unsigned by_lane) const {
    unsigned packed = 0, rank = 0;
    for (unsigned rest = lanes_; rest; rest &= rest - 1) packed |= unsigned((by_lane & rest & -rest) != 0) << rank++;
    return packed;
  }

  unsigned lanes_, meta_rank_, meta_size_;
};

template <class Parent> lane_group tile_of(const Parent& parent, unsigned size) {
  unsigned lanes = ~0u >> (32 - size) << (emulator::detail::lane() & -size);
  return {lanes, unsigned(parent.thread_rank() / size), unsigned((parent.size() + size - 1) / size)};
}

}  // namespace details

struct thread_block {
  static void sync(int line = __builtin_LINE()) { __syncthreads(line); }
  static unsigned size() { return details::volume(blockDim); }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() { return details::flatten(threadIdx, blockDim); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

template <unsigned Size, class Parent = void> struct thread_block_tile : details::lane_group {
  static_assert(Size <= 32 && (Size & (Size - 1)) == 0, "tiles of more than a warp are not emulated");
  thread_block_tile(const lane_group& lanes) : lane_group(lanes) {}
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
};

struct coalesced_group : details::lane_group {
  coalesced_group(const lane_group& lanes) : lane_group(lanes) {}
};

// A block or some lanes, decided at run time.
class thread_group {
 public:
  thread_group(thread_block) : lanes_(0, 0, 1) {}
  thread_group(const details::lane_group& lanes) : lanes_(lanes) {}
  void sync(int line = __builtin_LINE()) const { lanes_.size() ? lanes_.sync() : thread_block::sync(line); }
  unsigned size() const { return lanes_.size() ? lanes_.size() : thread_block::size(); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const { return lanes_.size() ? lanes_.thread_rank() : thread_block::thread_rank(); }

 private:
  details::lane_group lanes_;
};

struct cluster_group {
  struct arrival_token {};
  static void sync() { emulator::cluster_sync(); }
  static arrival_token barrier_arrive() { return emulator::cluster_arrive(), arrival_token(); }
  static void barrier_wait(arrival_token = {}) { emulator::cluster_wait(); }
  static unsigned block_rank() { return emulator::cluster_rank(); }
  static unsigned num_blocks() { return emulator::cluster_size(); }
  static unsigned size() { return num_blocks() * thread_block::size(); }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static dim3 dim_blocks() { return emulator::detail::cluster_dim(); }
  static dim3 dim_threads() { return details::product(dim_blocks(), blockDim); }
  static dim3 thread_index() { return details::thread_index_in(block_index()); }
  static dim3 block_index() {
    dim3 shape = dim_blocks();
    return {blockIdx.x % shape.x, blockIdx.y % shape.y, blockIdx.z % shape.z};
  }
  template <class T> static T* map_shared_rank(T* address, int rank) { return emulator::map_shared(address, rank); }
};

struct grid_group {
  static void sync() { emulator::grid_sync(); }
  static unsigned long long block_rank() { return details::flatten(blockIdx, gridDim); }
  static unsigned long long num_blocks() { return details::volume(gridDim); }
  static unsigned long long size() { return num_blocks() * thread_block::size(); }
  static unsigned long long num_threads() { return size(); }
  static unsigned long long thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 thread_index() { return details::thread_index_in(blockIdx); }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 dim_threads() { return details::product(gridDim, blockDim); }
  static dim3 dim_clusters() { return details::quotient(gridDim, cluster_group::dim_blocks()); }
  static dim3 cluster_index() { return details::quotient(blockIdx, cluster_group::dim_blocks()); }
  static unsigned long long num_clusters() { return details::volume(dim_clusters()); }
  static unsigned long long cluster_rank() { return details::flatten(cluster_index(), dim_clusters()); }
};

inline thread_block this_thread_block() { return {}; }
inline cluster_group this_cluster() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads(int line = __builtin_LINE()) { return {{__activemask(line), 0, 1}}; }

template <unsigned Size, class Parent> thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return details::tile_of(parent, Size);
}

inline thread_group tiled_partition(thread_block parent, unsigned size) { return details::tile_of(parent, size); }

template <class Label> coalesced_group labeled_partition(const details::lane_group& parent, Label label) {
  return {{__match_any_sync(parent.lanes(), label), 0, 1}};
}

inline coalesced_group binary_partition(const details::lane_group& parent, bool side) {
  return labeled_partition(parent, int(side));
}

template <class Group> void sync(const Group& group) { group.sync(); }

template <class T> struct plus { T operator()(T a, T b) const { return a + b; } };
template <class T> struct less { T operator()(T a, T b) const { return b < a ? b : a; } };
template <class T> struct greater { T operator()(T a, T b) const { return a < b ? b : a; } };
template <class T> struct bit_and { T operator()(T a, T b) const { return a & b; } };
template <class T> struct bit_or { T operator()(T a, T b) const { return a | b; } };
template <class T> struct bit_xor { T operator()(T a, T b) const { return a ^ b; } };

template <class T, class Op = plus<T>> T inclusive_scan(const details::lane_group& group, T value, Op op = {}) {
  for (unsigned distance = 1; distance < group.size(); distance *= 2) {
    T before = group.shfl_up(value, distance);
    if (group.thread_rank() >= distance) value = op(value, before);
  }
  return value;
}

template <class T, class Op = plus<T>> T exclusive_scan(const details::lane_group& group, T value, Op op = {}) {
  T before = group.shfl_up(inclusive_scan(group, value, op), 1);
  return group.thread_rank() ? before : T{};
}

template <class T, class Op> T reduce(const details::lane_group& group, T value, Op op) {
  return group.shfl(inclusive_scan(group, value, op), group.size() - 1);
}

}  // namespace cooperative_groups
