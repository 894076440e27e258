// Comparisons of two 16-bit floats at a time, packed in one register.
#pragma once
#include "common/numeric.cuh"

// Whether the GPU has these instructions for T. The emulator says so too, to run the code that uses them.
#if defined(EXPLORER_EMULATOR) || __CUDA_ARCH__ >= 900
template <class T> constexpr bool has_pairs = same_type<T, __half> || same_type<T, __nv_bfloat16>;
#else
template <class T> constexpr bool has_pairs = same_type<T, __half> && __CUDA_ARCH__ >= 800;
#endif

template <class T> __device__ __forceinline__ float half_of(unsigned pair, int which) {
  return widen(from_bits<T>(pair >> 16 * which));
}

__device__ __forceinline__ unsigned blend(unsigned mask, unsigned where_set, unsigned elsewhere) {
  return (where_set & mask) | (elsewhere & ~mask);
}

// `beyond` for each half: a mask with ones where a's half is beyond b's.
template <bool Largest, class T> __device__ __forceinline__ unsigned beyond_pairs(unsigned a, unsigned b) {
#ifdef EXPLORER_EMULATOR
  return beyond<Largest>(half_of<T>(a, 0), half_of<T>(b, 0)) * 0x0000ffffu |
         beyond<Largest>(half_of<T>(a, 1), half_of<T>(b, 1)) * 0xffff0000u;
#else
  const unsigned high = Largest ? a : b, low = Largest ? b : a;
  unsigned greater_or_nan, b_is_a_number;
  if constexpr (same_type<T, __half>) {
    asm("set.gtu.u32.f16x2 %0, %1, %2;" : "=r"(greater_or_nan) : "r"(high), "r"(low));
    asm("set.eq.u32.f16x2 %0, %1, %1;" : "=r"(b_is_a_number) : "r"(b));
  } else {
    asm("set.gtu.u32.bf16x2 %0, %1, %2;" : "=r"(greater_or_nan) : "r"(high), "r"(low));
    asm("set.eq.u32.bf16x2 %0, %1, %1;" : "=r"(b_is_a_number) : "r"(b));
  }
  return greater_or_nan & b_is_a_number;
#endif
}

// `extreme` for each half.
template <bool Largest, class T> __device__ __forceinline__ unsigned extreme_pairs(unsigned a, unsigned b) {
#ifdef EXPLORER_EMULATOR
  return blend(beyond_pairs<Largest, T>(a, b), a, b);
#else
  if constexpr (same_type<T, __half>) {
    if constexpr (Largest) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    if constexpr (Largest) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
#endif
}
