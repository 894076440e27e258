// One fiber runs at a time, so an atomic is a plain update. Each then yields: threads interleave, and spins end.
#pragma once
#include "language.h"

namespace emulator::detail {

template <class T> T replace(T* address, T value) {
  T old = *address;
  *address = value;
  after_atomic(address, sizeof(T), __builtin_memcmp(&old, &value, sizeof(T)) != 0);
  return old;
}

template <class T> T sum(T a, T b) { return a + b; }
inline float2 sum(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 sum(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

}  // namespace emulator::detail

// Templates, because they cost nothing to compile until they are used. A user's own overload is preferred to them.
#define EMULATOR_ATOMIC(name, updated)                                        \
  template <class T> T name(T* address, emulator::detail::Exactly<T> value) { \
    T old = *address;                                                         \
    return emulator::detail::replace<T>(address, updated);                    \
  }
#define EMULATOR_ATOMICS(scope)                                                                                   \
  EMULATOR_ATOMIC(atomicAdd##scope, emulator::detail::sum(old, value))                                            \
  EMULATOR_ATOMIC(atomicSub##scope, old - value)                                                                  \
  EMULATOR_ATOMIC(atomicExch##scope, value)                                                                       \
  EMULATOR_ATOMIC(atomicMin##scope, (value < old ? value : old) | 0)                                              \
  EMULATOR_ATOMIC(atomicMax##scope, (value > old ? value : old) | 0)                                              \
  EMULATOR_ATOMIC(atomicAnd##scope, old & value)                                                                  \
  EMULATOR_ATOMIC(atomicOr##scope, old | value)                                                                   \
  EMULATOR_ATOMIC(atomicXor##scope, old ^ value)                                                                  \
  EMULATOR_ATOMIC(atomicInc##scope, old >= value ? 0 : old + 1)                                                   \
  EMULATOR_ATOMIC(atomicDec##scope, old == 0 || old > value ? value : old - 1)                                    \
  template <class T>                                                                                              \
  T atomicCAS##scope(T* address, emulator::detail::Exactly<T> expected, emulator::detail::Exactly<T> value) {     \
    return emulator::detail::replace<T>(address, __builtin_memcmp(address, &expected, sizeof(T)) ? *address : value); \
  }
// The `| 0` above refuses floats, for which CUDA has no atomic minimum or maximum.
EMULATOR_ATOMICS()
EMULATOR_ATOMICS(_block)
EMULATOR_ATOMICS(_system)

inline void __threadfence() { emulator::yield(); }
inline void __threadfence_block() { emulator::yield(); }
inline void __threadfence_cluster() { emulator::yield(); }
inline void __threadfence_system() { emulator::yield(); }
