// How a thread loads its vectors: in batches, so that many are in flight.
#pragma once
#include "registers.cuh"

template <class T> __device__ __forceinline__ T load(const T* address) {
  return evict_first ? load_once(address) : *address;
}

// A vector that starts at any element, held as the aligned words around it until it is used.
template <class T> struct Straddling {
  using Whole = Vector<T, vector_size>;
  Whole low;
  unsigned high, shift;

  static __device__ Straddling filled(T value) { return {Whole::filled(value), Whole::filled(value).words[0], 0}; }
  __device__ operator Whole() const {
    Whole whole;
#pragma unroll
    for (int i = 0; i < Whole::word_count; ++i) {
      whole.words[i] = __funnelshift_r(low.words[i], i + 1 < Whole::word_count ? low.words[i + 1] : high, shift);
    }
    return whole;
  }
};

// The first element of such a vector. Loading it reads up to 3 bytes before the vector and 4 after it.
template <class T> struct StartOfVector {
  T element;
};

template <class T> __device__ __forceinline__ Straddling<T> load(const StartOfVector<T>* start) {
  const auto address = reinterpret_cast<unsigned long long>(start);
  const auto* words = reinterpret_cast<const unsigned*>(address & ~3ull);
  Straddling<T> held;
#pragma unroll
  for (int i = 0; i < held.low.word_count; ++i) held.low.words[i] = load(words + i);
  held.high = load(words + held.low.word_count), held.shift = address * 8;
  return held;
}

// The second launch bound. Without one, the compiler saves registers by waiting for each load before the next.
template <class Sink> constexpr int resident_blocks(bool straddles = false) {
  const int for_loads = unroll * ((vector_bytes + 3) / 4);
  const int registers = 24 + for_loads + sizeof(Sink) / 4;
  const int threads = registers <= 64 && !straddles ? 1024 : 512;
  return block_size < threads ? threads / block_size : 1;
}

// Which of the blocks that share an output this one is.
struct Piece {
  unsigned number, count;
};

// Gives `sink` the vectors at first + step * stride for each step below `steps`, in order, `unroll` loads at a time.
// `first_step` is 0 or 1.
// Pieces take turns at batches, so that together they move through memory in order.
template <class Op, class Sink, class Source, class Stride>
__device__ __forceinline__ void stream(const Source* first, Stride stride, index_t steps, Piece piece, Sink& sink,
                                       index_t first_step = 0) {
  using Held = decltype(load(first));
  const index_t hop = piece.count * unroll;
  index_t step = piece.number * unroll;
  const Source* next = first + static_cast<long long>(step) * stride;
#pragma unroll 1
  for (; step < steps; step += hop, next += static_cast<long long>(hop) * stride) {
    Held batch[unroll];
#pragma unroll
    for (int i = 0; i < unroll; ++i) {
      const bool wanted = i == 0 ? step >= first_step : i < steps - step;
      batch[i] = wanted ? load(next + i * stride) : Held::filled(Op::neutral());
    }
#pragma unroll
    for (int i = 0; i < unroll; ++i) sink.add(batch[i], step + i);
  }
}
