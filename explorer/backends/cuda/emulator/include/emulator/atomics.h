// One fiber runs at a time, so an atomic is a plain update. Each then yields: threads interleave, and spins end.
#pragma once
#include "language.h"

namespace emulator::detail {

template <class T, class Update> T update(T* address, Update updated) {
  before_atomic(address, sizeof(T));
  T old = *address, value = updated(old);
  *address = value;
  after_atomic(__builtin_memcmp(&old, &value, sizeof(T)) != 0);
  return old;
}

template <class T> T sum(T a, T b) { return a + b; }
inline float2 sum(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 sum(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

// The types that CUDA has each atomic for. Letting others through would pass a kernel that a GPU build refuses.
template <class T> constexpr bool counts = is_same<T, unsigned>;
template <class T> constexpr bool subtracts = counts<T> || is_same<T, int>;
template <class T> constexpr bool is_word = subtracts<T> || is_same<T, unsigned long long>;
template <class T> constexpr bool orders = is_word<T> || is_same<T, long long>;
template <class T> constexpr bool adds = is_word<T> || is_floating<T> || is_same<T, float2> || is_same<T, float4>;
template <class T> constexpr bool exchanges = is_word<T> || is_same<T, float> || alignof(T) == 16;
template <class T> constexpr bool compares = is_word<T> || is_same<T, unsigned short> || alignof(T) == 16;

}  // namespace emulator::detail

// Templates cost nothing to compile until they are used, and a user's own overload is preferred to them.
#define EMULATOR_OPERAND(allowed) emulator::detail::If<emulator::detail::allowed<T>, T>
#define EMULATOR_ATOMIC(name, allowed, updated)                                    \
  template <class T> T name(T* address, EMULATOR_OPERAND(allowed) value) {         \
    return emulator::detail::update(address, [=](T old) -> T { return updated; }); \
  }
#define EMULATOR_ATOMICS(scope)                                                                 \
  EMULATOR_ATOMIC(atomicAdd##scope, adds, emulator::detail::sum(old, value))                    \
  EMULATOR_ATOMIC(atomicSub##scope, subtracts, old - value)                                     \
  EMULATOR_ATOMIC(atomicExch##scope, exchanges, value)                                          \
  EMULATOR_ATOMIC(atomicMin##scope, orders, value < old ? value : old)                          \
  EMULATOR_ATOMIC(atomicMax##scope, orders, value > old ? value : old)                          \
  EMULATOR_ATOMIC(atomicAnd##scope, orders, old & value)                                        \
  EMULATOR_ATOMIC(atomicOr##scope, orders, old | value)                                         \
  EMULATOR_ATOMIC(atomicXor##scope, orders, old ^ value)                                        \
  EMULATOR_ATOMIC(atomicInc##scope, counts, old >= value ? 0 : old + 1)                         \
  EMULATOR_ATOMIC(atomicDec##scope, counts, old == 0 || old > value ? value : old - 1)          \
  template <class T>                                                                            \
  T atomicCAS##scope(T* address, EMULATOR_OPERAND(compares) expected, EMULATOR_OPERAND(compares) value) { \
    return emulator::detail::update(                                                            \
        address, [=](T old) { return __builtin_memcmp(&old, &expected, sizeof(T)) ? old : value; }); \
  }
EMULATOR_ATOMICS()
EMULATOR_ATOMICS(_block)
EMULATOR_ATOMICS(_system)

inline void __threadfence() { emulator::yield(); }
inline void __threadfence_block() { emulator::yield(); }
inline void __threadfence_cluster() { emulator::yield(); }
inline void __threadfence_system() { emulator::yield(); }
