// Comparisons of two small elements at a time, as 16-bit floats packed in one register.
// A float8 becomes the half of the same value, and an 8-bit integer a denormal half, which keeps the order.
#pragma once
#include "common/numeric.cuh"

// The first architecture with the instructions for T. The emulator has them all, to run the code that uses them.
template <class T>
constexpr int pairs_since = same_type<T, __nv_bfloat16> ? 900 : same_type<T, __nv_fp8_e4m3> ? 890 : 800;
template <class T> constexpr bool fits_a_pair = sizeof(T) == 1 || (sizeof(T) == 2 && Numeric<T>::floating);
#ifdef EXPLORER_EMULATOR
template <class T> constexpr bool has_pairs = fits_a_pair<T>;
#else
template <class T> constexpr bool has_pairs = fits_a_pair<T> && __CUDA_ARCH__ >= pairs_since<T>;
#endif

// Elements 2 * i and 2 * i + 1 of a vector of whole words.
template <class T, int N> __device__ __forceinline__ unsigned pair_of(const Vector<T, N>& vector, int i) {
  if constexpr (sizeof(T) == 2) {
    return vector.words[i];
  } else if constexpr (same_type<T, __nv_fp8_e5m2>) {
    return __byte_perm(vector.words[i / 2], 0, i % 2 ? 0x3424 : 0x1404);
  } else if constexpr (same_type<T, __nv_fp8_e4m3>) {
#ifdef EXPLORER_EMULATOR
    const choose<true, __half, T> halves[] = {widen(vector[2 * i]), widen(vector[2 * i + 1])};
    return bits_as<unsigned>(halves);
#else
    unsigned pair;
    const unsigned short bytes = vector.words[i / 2] >> i % 2 * 16;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
    return pair;
#endif
  } else {
    return __byte_perm(vector.words[i / 2] ^ Numeric<T>::lowest_bits * 0x01010101u, 0, i % 2 ? 0x4342 : 0x4140);
  }
}

// The value of one element of a pair.
template <class T> __device__ __forceinline__ wide<T> half_of(unsigned pair, int which) {
  const unsigned short bits = pair >> 16 * which;
  if constexpr (Numeric<T>::floating) return widen(bits_as<choose<sizeof(T) == 2, T, __half>>(bits));
  else return bits - int(Numeric<T>::lowest_bits);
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
  if constexpr (same_type<T, __nv_bfloat16>) {
    asm("set.gtu.u32.bf16x2 %0, %1, %2;" : "=r"(greater_or_nan) : "r"(high), "r"(low));
    asm("set.eq.u32.bf16x2 %0, %1, %1;" : "=r"(b_is_a_number) : "r"(b));
  } else {
    asm("set.gtu.u32.f16x2 %0, %1, %2;" : "=r"(greater_or_nan) : "r"(high), "r"(low));
    asm("set.eq.u32.f16x2 %0, %1, %1;" : "=r"(b_is_a_number) : "r"(b));
  }
  return Numeric<T>::floating ? greater_or_nan & b_is_a_number : greater_or_nan;
#endif
}

// `extreme` for each half.
template <bool Largest, class T> __device__ __forceinline__ unsigned extreme_pairs(unsigned a, unsigned b) {
#ifdef EXPLORER_EMULATOR
  return blend(beyond_pairs<Largest, T>(a, b), a, b);
#else
  if constexpr (same_type<T, __nv_bfloat16>) {
    if constexpr (Largest) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    if constexpr (Largest) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    else asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
#endif
}
