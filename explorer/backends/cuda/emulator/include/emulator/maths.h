// Floating-point functions, conversions, and min and max. The fast intrinsics are as exact as the slow ones.
// C++ overloads are templates, so that they give way to <cmath>'s if a kernel includes it.
#pragma once
#include "language.h"

#define EMULATOR_IF_FLOAT(T, Result) emulator::detail::If<emulator::detail::is_same<T, float>, Result>
#define EMULATOR_UNARY(name)                                               \
  extern "C" double name(double) noexcept;                                 \
  extern "C" float name##f(float) noexcept;                                \
  template <class T> EMULATOR_IF_FLOAT(T, T) name(T x) { return name##f(x); }
#define EMULATOR_BINARY(name)                                              \
  extern "C" double name(double, double) noexcept;                         \
  extern "C" float name##f(float, float) noexcept;                         \
  template <class T> EMULATOR_IF_FLOAT(T, T) name(T x, T y) { return name##f(x, y); }
#define EMULATOR_WITH(name, Second)                                        \
  extern "C" double name(double, Second) noexcept;                         \
  extern "C" float name##f(float, Second) noexcept;                        \
  template <class T> EMULATOR_IF_FLOAT(T, T) name(T x, Second y) { return name##f(x, y); }
#define EMULATOR_TO_INTEGER(name, Result) \
  extern "C" Result name(double) noexcept; \
  extern "C" Result name##f(float) noexcept;
EMULATOR_UNARY(acos) EMULATOR_UNARY(acosh) EMULATOR_UNARY(asin) EMULATOR_UNARY(asinh) EMULATOR_UNARY(atan)
EMULATOR_UNARY(atanh) EMULATOR_UNARY(cbrt) EMULATOR_UNARY(ceil) EMULATOR_UNARY(cos) EMULATOR_UNARY(cosh)
EMULATOR_UNARY(erf) EMULATOR_UNARY(erfc) EMULATOR_UNARY(exp) EMULATOR_UNARY(exp2) EMULATOR_UNARY(exp10)
EMULATOR_UNARY(expm1) EMULATOR_UNARY(fabs) EMULATOR_UNARY(floor) EMULATOR_UNARY(lgamma) EMULATOR_UNARY(log)
EMULATOR_UNARY(log10) EMULATOR_UNARY(log1p) EMULATOR_UNARY(log2) EMULATOR_UNARY(logb) EMULATOR_UNARY(nearbyint)
EMULATOR_UNARY(rint) EMULATOR_UNARY(round) EMULATOR_UNARY(sin) EMULATOR_UNARY(sinh) EMULATOR_UNARY(sqrt)
EMULATOR_UNARY(tan) EMULATOR_UNARY(tanh) EMULATOR_UNARY(tgamma) EMULATOR_UNARY(trunc)
EMULATOR_BINARY(atan2) EMULATOR_BINARY(copysign) EMULATOR_BINARY(fdim) EMULATOR_BINARY(fmod) EMULATOR_BINARY(hypot)
EMULATOR_BINARY(nextafter) EMULATOR_BINARY(pow) EMULATOR_BINARY(remainder)
EMULATOR_WITH(ldexp, int) EMULATOR_WITH(scalbn, int) EMULATOR_WITH(frexp, int*)
EMULATOR_TO_INTEGER(lrint, long) EMULATOR_TO_INTEGER(lround, long) EMULATOR_TO_INTEGER(ilogb, int)
EMULATOR_TO_INTEGER(llrint, long long) EMULATOR_TO_INTEGER(llround, long long)

extern "C" {
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
double modf(double, double*) noexcept;
float modff(float, float*) noexcept;
void sincos(double, double*, double*) noexcept;
void sincosf(float, float*, float*) noexcept;
double nan(const char*) noexcept;
float nanf(const char*) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}
template <class T> EMULATOR_IF_FLOAT(T, T) fma(T a, T b, T c) { return fmaf(a, b, c); }
template <class T> EMULATOR_IF_FLOAT(T, T) modf(T x, T* whole) { return modff(x, whole); }
template <class T> emulator::detail::If<!emulator::detail::is_class<T> && sizeof(T) >= 4, T> abs(T x) {
  return x <= 0 ? 0 - x : x;
}

#define EMULATOR_CLASSIFY(name) \
  template <class T> emulator::detail::If<emulator::detail::is_floating<T>, bool> name(T x) { \
    return __builtin_##name(x); \
  }
EMULATOR_CLASSIFY(isnan) EMULATOR_CLASSIFY(isinf) EMULATOR_CLASSIFY(isfinite) EMULATOR_CLASSIFY(signbit)

// A GPU orders -0 below +0, which C leaves open.
#define EMULATOR_MIN_MAX(T, suffix)                                                                              \
  extern "C" inline T fmin##suffix(T a, T b) noexcept { return a < b || b != b || (a == b && signbit(a)) ? a : b; } \
  extern "C" inline T fmax##suffix(T a, T b) noexcept { return a > b || b != b || (a == b && signbit(b)) ? a : b; } \
  inline T min(T a, T b) { return fmin##suffix(a, b); }                                                          \
  inline T max(T a, T b) { return fmax##suffix(a, b); }
EMULATOR_MIN_MAX(float, f)
EMULATOR_MIN_MAX(double, )
template <class T> EMULATOR_IF_FLOAT(T, T) fmin(T a, T b) { return fminf(a, b); }
template <class T> EMULATOR_IF_FLOAT(T, T) fmax(T a, T b) { return fmaxf(a, b); }
inline double min(float a, double b) { return fmin(double(a), b); }
inline double min(double a, float b) { return fmin(a, double(b)); }
inline double max(float a, double b) { return fmax(double(a), b); }
inline double max(double a, float b) { return fmax(a, double(b)); }

#define EMULATOR_PICK(prefix, Result, A, B)                                        \
  inline Result prefix##min(A a, B b) { return (Result)a < (Result)b ? a : b; }    \
  inline Result prefix##max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define EMULATOR_PICK_INTEGERS(T)                                                  \
  EMULATOR_PICK(, T, T, T) EMULATOR_PICK(, unsigned T, unsigned T, unsigned T)     \
  EMULATOR_PICK(, unsigned T, T, unsigned T) EMULATOR_PICK(, unsigned T, unsigned T, T)
EMULATOR_PICK_INTEGERS(int)
EMULATOR_PICK_INTEGERS(long)
EMULATOR_PICK_INTEGERS(long long)
EMULATOR_PICK(u, unsigned, unsigned, unsigned)
EMULATOR_PICK(ll, long long, long long, long long)
EMULATOR_PICK(ull, unsigned long long, unsigned long long, unsigned long long)

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt(x); }
template <class T> EMULATOR_IF_FLOAT(T, T) rsqrt(T x) { return rsqrtf(x); }
inline float rcbrtf(float x) { return 1 / cbrt(double(x)); }
inline float rhypotf(float x, float y) { return 1 / hypot(double(x), double(y)); }
inline float norm3df(float x, float y, float z) { return hypot(hypot(double(x), double(y)), double(z)); }
inline float rnorm3df(float x, float y, float z) { return 1 / norm3df(x, y, z); }
inline double normcdf(double x) { return erfc(x * -0.70710678118654752440) / 2; }
inline float normcdff(float x) { return normcdf(x); }
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }
// These are macros, because the C library declares functions with these names.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf

#define EMULATOR_REINTERPRET(name, To, From) inline To name(From x) { return __builtin_bit_cast(To, x); }
EMULATOR_REINTERPRET(__float_as_int, int, float)
EMULATOR_REINTERPRET(__float_as_uint, unsigned, float)
EMULATOR_REINTERPRET(__int_as_float, float, int)
EMULATOR_REINTERPRET(__uint_as_float, float, unsigned)
EMULATOR_REINTERPRET(__double_as_longlong, long long, double)
EMULATOR_REINTERPRET(__longlong_as_double, double, long long)
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double((long long)high << 32 | unsigned(low));
}

namespace emulator::detail {

// The volatile copies hold the operation between the two changes of mode.
template <Rounding Mode, class T, class F> auto rounded(F operation, T a, T b = 0, T c = 0) {
  if (Mode == rn) return operation(a, b, c);
  volatile T x = a, y = b, z = c;
  set_rounding(Mode);
  volatile auto result = operation(x, y, z);
  set_rounding(rn);
  return result;
}

// Out of range saturates. NaN gives zero from a float to 32 bits or fewer, and otherwise only the top bit.
template <class Integer, Rounding Mode, class T> Integer to_integer(T x) {
  constexpr Integer top_bit = Integer(1ull << (8 * sizeof(Integer) - 1)), lowest = top_bit < 0 ? top_bit : 0;
  constexpr Integer highest = Integer(~lowest);
  if (x != x) return sizeof(T) == 8 || sizeof(Integer) == 8 ? top_bit : 0;
  T whole = Mode == rn ? rint(x) : Mode == rz ? trunc(x) : Mode == ru ? ceil(x) : floor(x);
  return whole <= T(lowest) ? lowest : whole >= T(highest) ? highest : Integer(whole);
}

}  // namespace emulator::detail

#define EMULATOR_ROUNDED(name, mode, Result, T, formula)                                                          \
  template <auto Mode = emulator::detail::mode> Result name##_##mode(T x, T y = 0, T z = 0) {                     \
    return emulator::detail::rounded<Mode>([](T a, T b, T c) -> Result { return formula; }, x, y, z);             \
  }
#define EMULATOR_INTEGER(name, mode, Integer, T)                                  \
  template <auto Mode = emulator::detail::mode> Integer name##_##mode(T x) {      \
    return emulator::detail::to_integer<Integer, Mode>(x);                        \
  }
#define EMULATOR_ALL_MODES(define, name, ...) \
  define(name, rn, __VA_ARGS__) define(name, rz, __VA_ARGS__) \
  define(name, ru, __VA_ARGS__) define(name, rd, __VA_ARGS__)
#define EMULATOR_ARITHMETIC(prefix, T)                               \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, prefix##add, T, T, a + b)     \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, prefix##sub, T, T, a - b)     \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, prefix##mul, T, T, a * b)     \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, prefix##div, T, T, a / b)     \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, prefix##rcp, T, T, 1 / a)     \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, prefix##sqrt, T, T, sqrt(a))
#define EMULATOR_CONVERSIONS(name, Integer)                                     \
  EMULATOR_ALL_MODES(EMULATOR_INTEGER, __float2##name, Integer, float)          \
  EMULATOR_ALL_MODES(EMULATOR_INTEGER, __double2##name, Integer, double)        \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, __##name##2float, float, Integer, a)     \
  EMULATOR_ALL_MODES(EMULATOR_ROUNDED, __##name##2double, double, Integer, a)
EMULATOR_ARITHMETIC(__f, float)
EMULATOR_ARITHMETIC(__d, double)
EMULATOR_ALL_MODES(EMULATOR_ROUNDED, __fmaf, float, float, fmaf(a, b, c))
EMULATOR_ALL_MODES(EMULATOR_ROUNDED, __fma, double, double, fma(a, b, c))
EMULATOR_ALL_MODES(EMULATOR_ROUNDED, __double2float, float, double, a)
EMULATOR_CONVERSIONS(int, int)
EMULATOR_CONVERSIONS(uint, unsigned)
EMULATOR_CONVERSIONS(ll, long long)
EMULATOR_CONVERSIONS(ull, unsigned long long)
