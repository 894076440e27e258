// How partial results are merged across the threads of a block. The order is fixed, so results repeat bit for bit.
#pragma once
#include "common/warp.cuh"
#include "thread.cuh"

template <class T> __device__ __forceinline__ T* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

// Partial results in shared memory. One is skipped after each round of the banks, so strided accesses spread over them.
template <class Op> struct SharedTable {
  using Partial = typename Op::Partial;
  __device__ Partial& operator[](unsigned i) const { return shared_memory<Partial>()[i + i / (128 / sizeof(Partial))]; }
};

template <class Op> __device__ __forceinline__ typename Op::Partial merge_group(typename Op::Partial mine, int lanes) {
  return merge_lanes(mine, lanes, [](auto a, auto b) { return Op::merge(a, b); });
}

// Each of `width` columns goes to `lanes` neighbouring threads. `gather(column, lane)` is a thread's share of it.
template <class Op, class Gather, class Emit>
__device__ __forceinline__ void for_columns(int width, int lanes, Gather gather, Emit emit) {
  const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
#pragma unroll 1
  for (int first = 0; first < width; first += block_size >> shift) {
    const int column = first + (threadIdx.x >> shift);
    const auto partial = merge_group<Op>(column < width ? gather(column, lane) : Op::identity(), lanes);
    if (column < width && lane == 0) emit(column, partial);
  }
}

// Merges each column of the shared table, with as many threads to a column as the block can spare.
template <class Op, class Emit> __device__ __forceinline__ void merge_table(int height, int width, Emit emit) {
  const SharedTable<Op> table;
  int lanes = 1;
#pragma unroll
  for (int more = 2; more <= warp_lanes; more *= 2) {
    if (more <= height && more * width <= block_size) lanes = more;
  }
  const auto gather = [&](int column, int lane) {
    constexpr int batch_size = 8;
    auto partial = table[lane * width + column];
#pragma unroll 1
    for (int row = lane + lanes; row < height; row += batch_size * lanes) {
      typename Op::Partial batch[batch_size];
#pragma unroll
      for (int i = 0; i < batch_size; ++i) {
        batch[i] = row + i * lanes < height ? table[(row + i * lanes) * width + column] : Op::identity();
      }
#pragma unroll
      for (const auto& each : batch) partial = Op::merge(partial, each);
    }
    return partial;
  };
  for_columns<Op>(width, lanes, gather, emit);
}
