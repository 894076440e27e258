// Barriers, shuffles, votes and warp reductions.
#pragma once
#include "language.h"

inline void __syncthreads(int line = __builtin_LINE()) { emulator::detail::sync_threads(false, line); }

inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return emulator::detail::sync_threads(vote, line).yes;
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return __syncthreads_count(vote, line) > 0; }
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return !__syncthreads_or(!vote, line); }
inline void __barrier_sync(unsigned id) { emulator::barrier_sync(id, 0); }
inline void __barrier_sync_count(unsigned id, unsigned threads) { emulator::barrier_sync(id, threads); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::detail::collective(emulator::detail::SYNC, mask); }
inline unsigned __activemask(int line = __builtin_LINE()) { return emulator::detail::active_mask(line); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::detail::collective(emulator::detail::BALLOT, mask, vote != 0);
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }
inline int __uni_sync(unsigned mask, int vote) { return __all_sync(mask, vote) | __all_sync(mask, !vote); }

namespace emulator::detail {

// The types that CUDA has overloads for. Narrower integers are promoted, and the 16-bit floats add their own.
int shuffled(int);
unsigned shuffled(unsigned);
long shuffled(long);
unsigned long shuffled(unsigned long);
long long shuffled(long long);
unsigned long long shuffled(unsigned long long);
float shuffled(float);
double shuffled(double);
template <class T> struct Shuffled { using type = decltype(shuffled(*static_cast<T*>(nullptr))); };

template <class T> auto shuffle(unsigned mask, T value, unsigned source) {
  using Moved = typename Shuffled<T>::type;
  return bits<Moved>(collective(SHUFFLE, mask, bits<Word>(Moved(value)), source));
}

inline unsigned lane_at(int index, int width) { return (lane() & -width) | (index & (width - 1)); }

// The hardware reads five bits of a distance.
inline unsigned lane_below(unsigned distance, int width) {
  return lane() % width >= distance % 32 ? lane() - distance % 32 : lane();
}

inline unsigned lane_above(unsigned distance, int width) {
  return lane() % width + distance % 32 < unsigned(width) ? lane() + distance % 32 : lane();
}

inline unsigned lane_across(unsigned flipped, int width) {
  unsigned other = lane() ^ flipped % 32;
  return other <= (lane() | (width - 1)) ? other : lane();
}

}  // namespace emulator::detail

#define EMULATOR_SHUFFLE(name, source)                                                      \
  template <class T> auto name(unsigned mask, T value, int selector, int width = 32) {      \
    return emulator::detail::shuffle(mask, value, emulator::detail::source(selector, width)); \
  }
EMULATOR_SHUFFLE(__shfl_sync, lane_at)
EMULATOR_SHUFFLE(__shfl_up_sync, lane_below)
EMULATOR_SHUFFLE(__shfl_down_sync, lane_above)
EMULATOR_SHUFFLE(__shfl_xor_sync, lane_across)

template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  using namespace emulator::detail;
  return collective(MATCH, mask, bits<Word>(value));
}

template <class T> unsigned __match_all_sync(unsigned mask, T value, int* all_same) {
  unsigned same = __match_any_sync(mask, value);
  *all_same = same == __ballot_sync(mask, true);
  return *all_same ? mask : 0;
}

#if __CUDA_ARCH__ >= 800
#define EMULATOR_REDUCE(name, operation, T) \
  inline T name(unsigned mask, T x) { return T(emulator::detail::collective(emulator::detail::operation, mask, x)); }
EMULATOR_REDUCE(__reduce_add_sync, ADD, int)
EMULATOR_REDUCE(__reduce_min_sync, MIN, int)
EMULATOR_REDUCE(__reduce_max_sync, MAX, int)
EMULATOR_REDUCE(__reduce_add_sync, ADD, unsigned)
EMULATOR_REDUCE(__reduce_min_sync, MIN, unsigned)
EMULATOR_REDUCE(__reduce_max_sync, MAX, unsigned)
EMULATOR_REDUCE(__reduce_and_sync, AND, unsigned)
EMULATOR_REDUCE(__reduce_or_sync, OR, unsigned)
EMULATOR_REDUCE(__reduce_xor_sync, XOR, unsigned)
#endif
