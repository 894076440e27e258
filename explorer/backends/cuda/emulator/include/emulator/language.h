// Keywords, built-in variables and vector types.
#pragma once
#include <stddef.h>

#include "hooks.h"

#define EXPLORER_EMULATOR 1
#define EMULATOR_EXPORT __attribute__((visibility("default"), externally_visible))

// dialect.py rewrites these three after preprocessing.
#undef __shared__
#undef __launch_bounds__
#undef __cluster_dims__

#undef __forceinline__
#undef __inline_hint__
#undef __maxnreg__
#undef __grid_constant__
#define __forceinline__ inline
#define __inline_hint__
#define __noinline__
#define __maxnreg__(registers)
#define __grid_constant__
#define __restrict__  // Other fibers write through the same pointers.
#define __builtin_assume(condition) ((void)0)

#pragma GCC visibility push(hidden)
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
#pragma GCC visibility pop
constexpr int warpSize = 32;

extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t) noexcept;
extern "C" void* memset(void*, int, size_t) noexcept;
extern "C" void* malloc(size_t) noexcept;
extern "C" void free(void*) noexcept;

namespace emulator {

// What a plan's TensorMap holds here, for a kernel that stands in for TMA. The innermost dimension comes first.
struct TensorMap {
  char* start;
  unsigned long long sizes[5], byte_strides[5];
  unsigned box[5], rank, itemsize, swizzle;
};

}  // namespace emulator

namespace emulator::detail {

template <class T> struct Identity { using type = T; };
template <class T> using Exactly = typename Identity<T>::type;  // This keeps an argument out of deduction.
template <bool Condition, class T> struct Enable {};
template <class T> struct Enable<true, T> { using type = T; };
template <bool Condition, class T> using If = typename Enable<Condition, T>::type;
template <class A, class B> constexpr bool is_same = __is_same(A, B);
template <class T> constexpr bool is_floating = is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_class = __is_class(T);

// The bytes of a value as another type, cut short or filled up with zeros.
template <class To, class From> To bits(const From& from) {
  To to{};
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class P> P argument(void* packed) {
  alignas(P) char aligned[sizeof(P)];
  __builtin_memcpy(aligned, packed, sizeof(P));
  return *reinterpret_cast<P*>(aligned);
}

template <size_t... Positions> struct Sequence {};

template <class... Ps, size_t... Positions> void call(void (*kernel)(Ps...), void** packed, Sequence<Positions...>) {
  kernel(argument<Ps>(packed[Positions])...);
}

template <class... Ps> void call(void (*kernel)(Ps...), void** packed) {
  call(kernel, packed, Sequence<__integer_pack(sizeof...(Ps))...>());
}

}  // namespace emulator::detail

// NVIDIA's header for these brings in the whole host API, so its include guard is claimed here.
#define __VECTOR_FUNCTIONS_H__
#define EMULATOR_MAKE(name, T)                                         \
  inline name##1 make_##name##1(T x) { return {x}; }                   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }           \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_MAKE(char, signed char)
EMULATOR_MAKE(uchar, unsigned char)
EMULATOR_MAKE(short, short)
EMULATOR_MAKE(ushort, unsigned short)
EMULATOR_MAKE(int, int)
EMULATOR_MAKE(uint, unsigned)
EMULATOR_MAKE(long, long)
EMULATOR_MAKE(ulong, unsigned long)
EMULATOR_MAKE(longlong, long long)
EMULATOR_MAKE(ulonglong, unsigned long long)
EMULATOR_MAKE(float, float)
EMULATOR_MAKE(double, double)

inline void __trap() { emulator::detail::trap("the kernel called __trap()"); }
inline void __brkpt() { emulator::detail::trap("the kernel called __brkpt()"); }
inline void __nanosleep(unsigned) { emulator::yield(); }

// Time passes only when it is read.
inline long long clock64() {
  static long long cycles;
  return cycles += 1024;
}

extern "C" inline long clock() noexcept { return clock64(); }

// Launches run one after the other, so a dependent one has nothing to wait for.
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}
