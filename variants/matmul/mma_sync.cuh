// The instructions of sm_80 that a product needs: copies that bypass registers, and a warp's 16 x 8 x 16 product.
#pragma once
#include "epilogue.cuh"

#ifdef EXPLORER_EMULATOR
inline void copy_chunk(char* target, const scalar_t* source, bool exists) {
  *reinterpret_cast<uint4*>(target) = exists ? *reinterpret_cast<const uint4*>(source) : uint4{};
}
inline void commit_copies() {}
template <int Pending> void wait_for_copies() {}

template <bool KIsInner> void load_matrices(unsigned (&words)[4], const char* row) {
  const int lane = threadIdx.x % warp_lanes;
  for (int i = 0; i < 8; ++i) {
    const int along = lane % 4 * 2 + i % 2, across = lane / 4;
    const size_t start = __shfl_sync(whole_warp, size_t(row), i / 2 * 8 + (KIsInner ? across : along));
    const unsigned element = reinterpret_cast<const unsigned short*>(start)[KIsInner ? along : across];
    words[i / 2] = i % 2 ? words[i / 2] | element << 16 : element;
  }
}

inline void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned low_b, unsigned high_b) {
  const int lane = threadIdx.x % warp_lanes;
  const auto of_lane = [](unsigned low, unsigned high, int source) {
    return bits_as<Vector<scalar_t, 4>>(__shfl_sync(whole_warp, size_t(high) << 32 | low, source));
  };
  for (int part = 0; part < 4; ++part) {
    const int row = lane / 4 * 4 + part, column = lane % 4 * 8 + part;
    const Vector<scalar_t, 4> left[] = {of_lane(a[0], a[2], row), of_lane(a[1], a[3], row)};
    const Vector<scalar_t, 4> right[] = {of_lane(low_b, high_b, column), of_lane(low_b, high_b, column + 4)};
    for (int i = 0; i < 16; ++i) sums[i / 4] += widen(left[i / 8][i % 4]) * widen(right[i / 4 % 2][i % 4]);
  }
}
#else
// A chunk that does not exist is filled with zeros.
__device__ __forceinline__ void copy_chunk(char* target, const scalar_t* source, bool exists) {
  const unsigned to = __cvta_generic_to_shared(target);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(source), "r"(16 * exists) : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending> __device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Each eight lanes name the rows of one 8 x 8 matrix. Lane l gets two steps of K at position l / 4 of each.
template <bool KIsInner> __device__ __forceinline__ void load_matrices(unsigned (&words)[4], const char* row) {
#define LOAD_MATRICES(modifier)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])            \
               : "r"(unsigned(__cvta_generic_to_shared(row)))                              \
               : "memory")
  if constexpr (KIsInner) LOAD_MATRICES("");
  else LOAD_MATRICES(".trans");
}

__device__ __forceinline__ void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned low_b, unsigned high_b) {
#define MMA(type)                                                                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                     \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                  \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(low_b), "r"(high_b))
  if constexpr (same_type<scalar_t, __half>) MMA("f16");
  else MMA("bf16");
}
#endif
