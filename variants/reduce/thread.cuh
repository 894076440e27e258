// What one thread does: load vectors in batches, and reduce them in registers.
#pragma once
#include "common/pairs.cuh"
#include "operations.cuh"

constexpr int vector_size = vector_bytes / sizeof(scalar_t);
using Loaded = Vector<scalar_t, vector_size>;

template <class Op> constexpr bool works_in_pairs = Op::selects && has_pairs<scalar_t> && vector_size > 1;

// The second launch bound. Without one, the compiler saves registers by waiting for each load before the next.
template <class Op> constexpr int resident_blocks() {
  const int for_loads = unroll * ((vector_bytes + 3) / 4);
  const int for_partials = vector_size * sizeof(typename Op::Partial) / 4;
  const int registers = 24 + for_loads + for_partials;
  const int threads = registers <= 64 ? 1024 : 512;
  return block_size < threads ? threads / block_size : 1;
}

__device__ __forceinline__ Loaded load(const Loaded* address) { return evict_first ? load_once(address) : *address; }

// Which of the blocks that share an output this one is.
struct Piece {
  unsigned number, count;
};

// Gives `sink` the vectors first[step * stride] for each step below `steps`, in order, `unroll` loads at a time.
// `first_step` is 0 or 1.
// Pieces take turns at batches, so that together they move through memory in order.
template <class Op, class Sink, class Stride>
__device__ __forceinline__ void stream(const Loaded* first, Stride stride, index_t steps, Piece piece, Sink& sink,
                                       index_t first_step = 0) {
  const index_t hop = piece.count * unroll;
  index_t step = piece.number * unroll;
  const Loaded* next = first + static_cast<long long>(step) * stride;
#pragma unroll 1
  for (; step < steps; step += hop, next += static_cast<long long>(hop) * stride) {
    Loaded batch[unroll];
#pragma unroll
    for (int i = 0; i < unroll; ++i) {
      const bool wanted = i == 0 ? step >= first_step : i < steps - step;
      batch[i] = wanted ? load(next + i * stride) : Loaded::filled(Op::neutral());
    }
#pragma unroll
    for (int i = 0; i < unroll; ++i) sink.add(batch[i], step + i);
  }
}

// A partial result for each place in a vector, for vectors that lie across the reduced axis. Indices count steps.
template <class Op, bool = works_in_pairs<Op> && (steps_fit_16_bits || !Op::indexed)> struct PerPlace {
  typename Op::Partial places[vector_size];

  __device__ PerPlace() {
#pragma unroll
    for (auto& place : places) place = Op::identity();
  }
  __device__ void add(const Loaded& vector, index_t step) {
#pragma unroll
    for (int i = 0; i < vector_size; ++i) places[i] = Op::append(places[i], Op::lift(vector[i], step));
  }
  __device__ typename Op::Partial operator[](int i) const { return places[i]; }
};

// The same for 16-bit floats, two places to a register and to an instruction.
template <class Op> struct PerPlace<Op, true> {
  using Pairs = Vector<typename Op::Element, vector_size>;
  Pairs best = Pairs::filled(Op::neutral());
  Vector<unsigned short, Pairs::size> best_steps = {};

  __device__ void add(const Pairs& vector, index_t step) {
#pragma unroll
    for (int i = 0; i < Pairs::word_count; ++i) {
      if constexpr (Op::indexed) {
        const unsigned better = beyond_pairs<Op::largest, scalar_t>(vector.words[i], best.words[i]);
        best.words[i] = blend(better, vector.words[i], best.words[i]);
        best_steps.words[i] = blend(better, step * 0x00010001u, best_steps.words[i]);
      } else {
        best.words[i] = extreme_pairs<Op::largest, scalar_t>(vector.words[i], best.words[i]);
      }
    }
  }
  __device__ typename Op::Partial operator[](int i) const { return Op::lift(best[i], best_steps[i]); }
};

template <class Op, class Whole> __device__ __forceinline__ typename Op::Partial reduce_vector(const Whole& vector) {
  if constexpr (works_in_pairs<Op> && !Op::indexed) {
    unsigned pair = vector.words[0];
#pragma unroll
    for (int i = 1; i < Whole::word_count; ++i) pair = extreme_pairs<Op::largest, scalar_t>(pair, vector.words[i]);
    return Op::merge(half_of<typename Op::Element>(pair, 0), half_of<typename Op::Element>(pair, 1));
  } else {
    typename Op::Partial partial = Op::lift(vector[0], 0);
#pragma unroll
    for (int i = 1; i < Whole::size; ++i) partial = Op::append(partial, Op::lift(vector[i], i));
    return partial;
  }
}

// One partial result, for vectors that lie along the reduced axis: the one of a step starts at step * scale + offset.
template <class Op, bool = Op::indexed> struct Along {
  typename Op::Partial partial = Op::identity();

  __device__ void add(const Loaded& vector, index_t) { partial = Op::merge(partial, reduce_vector<Op>(vector)); }
  __device__ typename Op::Partial result(index_t, index_t) const { return partial; }
};

// Following an index costs more than finding an extreme, so this keeps the best vector and searches only that one.
template <class Op> struct Along<Op, true> {
  using Values = typename Op::Values;
  typename Values::Partial best = Values::identity();
  Loaded best_vector = Loaded::filled(Op::neutral());
  index_t best_step = 0;

  __device__ void add(const Loaded& vector, index_t step) {
    const auto value = reduce_vector<Values>(vector);
    if (beyond<Op::largest>(value, best)) best = value, best_vector = vector, best_step = step;
  }
  __device__ typename Op::Partial result(index_t scale, index_t offset) const {
    return Op::reindex(reduce_vector<Op>(best_vector), 1, max(best_step * scale + offset, index_t(0)));
  }
};
