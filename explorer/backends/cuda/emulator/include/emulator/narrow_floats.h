// NVIDIA's fp16 and bf16 headers run on the host, but leave out what only a GPU has. This adds it, for either type.
#pragma once
#include "cuda.h"

namespace emulator::detail {

// Specialised for each scalar type, and for each pair.
template <class T> struct Narrow {};
template <class T> using Scalar = typename Narrow<T>::Scalar;
template <class T> using Pair = typename Narrow<T>::Pair;

// The product is exact in a double. An inexact sum is rounded to odd, so that rounding it again does no harm.
template <class T> T fused(T a, T b, T c) {
  double product = double(float(a)) * float(b), addend = float(c);
  double down = __dadd_rd(product, addend), up = __dadd_ru(product, addend);
  return T(down == up ? product + addend : __double_as_longlong(down) & 1 ? down : up);
}

}  // namespace emulator::detail

#define EMULATOR_NARROW_FMA(suffix, finish)                                                     \
  template <class T> emulator::detail::Scalar<T> __hfma##suffix(T a, T b, T c) {                \
    T x = emulator::detail::fused(a, b, c);                                                     \
    return finish;                                                                              \
  }                                                                                             \
  template <class T> emulator::detail::Pair<T> __hfma2##suffix(T a, T b, T c) {                 \
    return T(__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y));                     \
  }
EMULATOR_NARROW_FMA(, x)
EMULATOR_NARROW_FMA(_sat, T(__saturatef(float(x))))
EMULATOR_NARROW_FMA(_relu, float(x) < 0 ? T(0.f) : x)

#define EMULATOR_NARROW_MATH(name, formula)                                      \
  template <class T> emulator::detail::Scalar<T> h##name(T narrow) {             \
    float x = narrow;                                                            \
    return T(formula);                                                           \
  }                                                                              \
  template <class T> emulator::detail::Pair<T> h2##name(T pair) { return T(h##name(pair.x), h##name(pair.y)); }
EMULATOR_NARROW_MATH(ceil, ceilf(x))
EMULATOR_NARROW_MATH(floor, floorf(x))
EMULATOR_NARROW_MATH(rint, rintf(x))
EMULATOR_NARROW_MATH(trunc, truncf(x))
EMULATOR_NARROW_MATH(sqrt, sqrtf(x))
EMULATOR_NARROW_MATH(rsqrt, rsqrtf(x))
EMULATOR_NARROW_MATH(rcp, 1 / x)
EMULATOR_NARROW_MATH(exp, expf(x))
EMULATOR_NARROW_MATH(exp2, exp2f(x))
EMULATOR_NARROW_MATH(exp10, exp10f(x))
EMULATOR_NARROW_MATH(log, logf(x))
EMULATOR_NARROW_MATH(log2, log2f(x))
EMULATOR_NARROW_MATH(log10, log10f(x))
EMULATOR_NARROW_MATH(sin, sinf(x))
EMULATOR_NARROW_MATH(cos, cosf(x))
EMULATOR_NARROW_MATH(tanh, tanhf(x))
EMULATOR_NARROW_MATH(tanh_approx, tanhf(x))

// NVIDIA's headers have the conversions that round towards zero.
#define EMULATOR_NARROW_TO(name, Integer)                                                                    \
  EMULATOR_INTEGER(name, rn, Integer, float) EMULATOR_INTEGER(name, ru, Integer, float)                      \
  EMULATOR_INTEGER(name, rd, Integer, float)
#define EMULATOR_NARROW_TYPE(prefix, One, Two)                                                               \
  template <> struct emulator::detail::Narrow<One> { using Scalar = One; };                                  \
  template <> struct emulator::detail::Narrow<Two> { using Pair = Two; };                                    \
  template <> constexpr bool emulator::detail::adds<One> = true;                                             \
  template <> constexpr bool emulator::detail::adds<Two> = true;                                             \
  template <> struct emulator::detail::Shuffled<One> { using type = One; };                                  \
  template <> struct emulator::detail::Shuffled<Two> { using type = Two; };                                  \
  EMULATOR_NARROW_TO(prefix##2short, short) EMULATOR_NARROW_TO(prefix##2ushort, unsigned short)              \
  EMULATOR_NARROW_TO(prefix##2int, int) EMULATOR_NARROW_TO(prefix##2uint, unsigned)                          \
  EMULATOR_NARROW_TO(prefix##2ll, long long) EMULATOR_NARROW_TO(prefix##2ull, unsigned long long)
