// TMA (sm_90): one thread copies a box of a matrix into shared memory, as a plan's TensorMap describes it.
#pragma once
#include <cuda.h>

#include "common/cluster.cuh"

#ifdef EXPLORER_EMULATOR
inline bool is_elected() { return threadIdx.x % 32 == 0; }
inline void prefetch_map(const CUtensorMap&) {}
inline unsigned long long l2_policy(bool) { return 0; }

inline void copy_box(char* target, const CUtensorMap& map, int row, int column, ByteBarrier& barrier,
                     unsigned blocks, unsigned long long) {
  const auto& matrix = reinterpret_cast<const emulator::TensorMap&>(map);
  const unsigned size = matrix.itemsize, width = matrix.box[0], elements = width * matrix.box[1];
  if (size_t(target) % 128 || column * size % 16) __trap();
  for (unsigned rank = 0; rank < emulator::cluster_size(); ++rank) {
    if (blocks ? !(blocks >> rank & 1) : rank != emulator::cluster_rank()) continue;
    char* theirs = emulator::map_shared(target, rank);
    for (unsigned i = 0; i < elements; ++i) {
      const size_t y = row + i / width, x = column + i % width;
      size_t at = size_t(theirs + i * size);
      if (matrix.swizzle) at ^= at >> 3 & (matrix.swizzle - 16);
      if (y >= matrix.sizes[1] || x >= matrix.sizes[0]) memset((void*)at, 0, size);
      else memcpy((void*)at, matrix.start + y * matrix.byte_strides[1] + x * size, size);
    }
    emulator::map_shared(&barrier, rank)->count(-int(elements * size));
  }
}
#else
// It is true in one lane of the warp. Unlike a test of the lane's number, it spares each copy a loop over the lanes.
__device__ __forceinline__ bool is_elected() {
  int elected;
  asm volatile("{\n\t.reg .pred one;\n\telect.sync _|one, 0xffffffff;\n\tselp.b32 %0, 1, 0, one;\n}" : "=r"(elected));
  return elected;
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// What is read once should be the first to leave L2.
__device__ __forceinline__ unsigned long long l2_policy(bool is_read_once) {
  unsigned long long first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return is_read_once ? first : normal;
}

// Copies the box with this corner, and counts its bytes on the barrier. Elements past the matrix's edges are zeros.
// Unless `blocks` is 0, it is a mask of the cluster's blocks, and each of those gets the box and the count.
__device__ __forceinline__ void copy_box(char* target, const CUtensorMap& map, int row, int column,
                                         ByteBarrier& barrier, unsigned blocks, unsigned long long policy) {
#define COPY_BOX(modifier, operand)                                                                      \
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" modifier    \
               ".L2::cache_hint [%0], [%1, {%2, %3}], [%4]" operand ", %6;"                              \
               :                                                                                         \
               : "r"(unsigned(__cvta_generic_to_shared(target))), "l"(&map), "r"(column), "r"(row),      \
                 "r"(unsigned(__cvta_generic_to_shared(&barrier))), "h"((unsigned short)blocks), "l"(policy) \
               : "memory")
  if (blocks) COPY_BOX(".multicast::cluster", ", %5");
  else COPY_BOX("", "");
#undef COPY_BOX
}
#endif
