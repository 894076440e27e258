// What kernels need to know of each element type, and minimum and maximum as torch defines them.
#pragma once
#include "common/vector.cuh"

// Declared only: their headers cost compile time, so just the units that use one include it.
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

template <bool First, class A, class B> struct Choose { using type = A; };
template <class A, class B> struct Choose<false, A, B> { using type = B; };
template <bool First, class A, class B> using choose = typename Choose<First, A, B>::type;

// `Wide` holds every value exactly and is native to the GPU. The limits are bit patterns, infinite where there is one.
template <class W, unsigned long long Lowest, unsigned long long Highest> struct NumericTraits {
  using Wide = W;
  static constexpr unsigned long long lowest_bits = Lowest, highest_bits = Highest;
  static constexpr bool floating = same_type<W, float> || same_type<W, double>;
};
template <class T> struct Numeric;
template <> struct Numeric<double> : NumericTraits<double, 0xfffull << 52, 0x7ffull << 52> {};
template <> struct Numeric<float> : NumericTraits<float, 0xff800000, 0x7f800000> {};
template <> struct Numeric<__half> : NumericTraits<float, 0xfc00, 0x7c00> {};
template <> struct Numeric<__nv_bfloat16> : NumericTraits<float, 0xff80, 0x7f80> {};
template <> struct Numeric<__nv_fp8_e4m3> : NumericTraits<float, 0xfe, 0x7e> {};
template <> struct Numeric<__nv_fp8_e5m2> : NumericTraits<float, 0xfc, 0x7c> {};
template <> struct Numeric<long long> : NumericTraits<long long, 1ull << 63, ~0ull / 2> {};
template <> struct Numeric<int> : NumericTraits<int, 0x80000000, 0x7fffffff> {};
template <> struct Numeric<short> : NumericTraits<int, 0x8000, 0x7fff> {};
template <> struct Numeric<signed char> : NumericTraits<int, 0x80, 0x7f> {};
template <> struct Numeric<unsigned char> : NumericTraits<int, 0, 0xff> {};
template <> struct Numeric<bool> : NumericTraits<int, 0, 1> {};

template <class T> using wide = typename Numeric<T>::Wide;
template <class T> constexpr bool is_float8 = sizeof(T) == 1 && Numeric<T>::floating;

template <class T> __device__ __forceinline__ T from_bits(unsigned long long bits) {
  if constexpr (sizeof(T) == 8) return bits_as<T>(bits);
  else return bits_as<T>(static_cast<typename WordOfSize<sizeof(T)>::type>(bits));
}

template <class T> __device__ __forceinline__ wide<T> widen(T value) {
  if constexpr (same_type<T, __nv_bfloat16>) {
    return bits_as<float>(unsigned(bits_as<unsigned short>(value)) << 16);  // a shift that fuses with unpacking
  } else if constexpr (same_type<T, __nv_fp8_e5m2>) {
    return float(from_bits<choose<true, __half, T>>(bits_as<unsigned char>(value) << 8));  // the top byte of a half
  } else {
    return static_cast<wide<T>>(value);
  }
}

// The inverse of `widen`, for a value that T can hold.
template <class T> __device__ __forceinline__ T narrow_to(wide<T> value) {
  if constexpr (same_type<T, __nv_fp8_e5m2>) {  // its own constructor makes infinities finite
    return from_bits<T>(bits_as<unsigned short>(choose<true, __half, T>(value)) >> 8);
  } else {
    return static_cast<T>(value);
  }
}

// Whether `a` is strictly beyond `b`. NaN is beyond every number, in both directions.
template <bool Largest, class T> __device__ __forceinline__ bool beyond(T a, T b) {
  return !(Largest ? a <= b : a >= b) & (b == b);
}

// The larger or the smaller; NaN if either is.
template <bool Largest, class T> __device__ __forceinline__ T extreme(T a, T b) {
#if !defined(EXPLORER_EMULATOR) && __CUDA_ARCH__ >= 800
  if constexpr (same_type<T, float>) {
    if constexpr (Largest) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    else asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return (Largest ? a > b : a < b) || a != a ? a : b;
}
