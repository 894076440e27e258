// How a thread reduces vectors in its registers. At memory speed an SM has about five integer instructions to spend on
// each byte, so elements of one or two bytes stay packed, several to a register and to an instruction.
#pragma once
#include "common/pairs.cuh"
#include "operations.cuh"

constexpr int vector_size = vector_bytes / sizeof(scalar_t);
using Loaded = Vector<scalar_t, vector_size>;

enum class Packing { none, pairs, flags, byte_sums };

template <class Op> constexpr Packing choose_packing() {
  if (sizeof(scalar_t) > 2 || vector_bytes < 4) return Packing::none;
  if (Op::kind == Kind::select && has_pairs<scalar_t>) return Packing::pairs;
  if (Op::kind == Kind::sum && sizeof(scalar_t) == 1 && !Numeric<scalar_t>::floating) return Packing::byte_sums;
  return Op::kind == Kind::test ? Packing::flags : Packing::none;
}
template <class Op> constexpr Packing packing = choose_packing<Op>();

// A word with the top bit of each element set.
template <class T> constexpr unsigned top_bits = sizeof(T) == 1 ? 0x80808080u : 0x80008000u;

// Merges into the top bit of each element of `flags` whether that element of `word` is not zero.
template <class Op> __device__ __forceinline__ unsigned merge_flags(unsigned flags, unsigned word) {
  constexpr unsigned low_bits = ~top_bits<typename Op::Element>;
  const unsigned carried = (word & low_bits) + low_bits;
  return Op::merge(flags, Numeric<typename Op::Element>::floating ? carried : carried | word);
}

// Adds to `sum` the bytes of `word` that have a 1 in `chosen`.
template <class T> __device__ __forceinline__ int add_bytes(int sum, unsigned word, unsigned chosen) {
  using Word = choose<same_type<T, signed char>, int, unsigned>;
  return __dp4a(Word(word), Word(chosen), Word(sum));
}

template <class Op, class Whole>
__device__ __forceinline__ typename Op::Partial lift_element(const Whole& vector, int i, index_t index) {
  using T = typename Op::Element;
  if constexpr (is_float8<T> && has_pairs<T> && vector_bytes >= 4 && packing<Op> == Packing::none) {
    return static_cast<typename Op::Partial>(half_of<T>(pair_of(vector, i / 2), i % 2));  // converts two at a time
  } else {
    return Op::lift(vector[i], index);
  }
}

// A partial result for each place in a vector, for vectors that lie across the reduced axis. Indices count steps.
template <class Op, Packing = few_steps ? packing<Op> : Packing::none> struct PerPlace {
  typename Op::Partial places[vector_size];

  __device__ PerPlace() {
#pragma unroll
    for (auto& place : places) place = Op::identity();
  }
  __device__ void add(const Loaded& vector, index_t step) {
#pragma unroll
    for (int i = 0; i < vector_size; ++i) places[i] = Op::append(places[i], lift_element<Op>(vector, i, step));
  }
  __device__ typename Op::Partial operator[](int i) const { return places[i]; }
};

template <class Op> struct PerPlace<Op, Packing::pairs> {
  using T = typename Op::Element;
  using Whole = Vector<T, vector_size>;
  static constexpr int pairs = Whole::size / 2;
  unsigned best[pairs], best_steps[Op::indexed ? pairs : 1] = {};

  __device__ PerPlace() {
#pragma unroll
    for (unsigned& pair : best) pair = pair_of(Whole::filled(Op::neutral()), 0);
  }
  __device__ void add(const Whole& vector, index_t step) {
#pragma unroll
    for (int i = 0; i < pairs; ++i) {
      if constexpr (Op::indexed) {
        const unsigned better = beyond_pairs<Op::largest, T>(pair_of(vector, i), best[i]);
        best[i] = blend(better, pair_of(vector, i), best[i]);
        best_steps[i] = blend(better, step * 0x00010001u, best_steps[i]);
      } else {
        best[i] = extreme_pairs<Op::largest, T>(pair_of(vector, i), best[i]);
      }
    }
  }
  __device__ typename Op::Partial operator[](int i) const {
    const auto value = half_of<T>(best[i / 2], i % 2);
    if constexpr (Op::indexed) return {value, index_t(best_steps[i / 2] >> i % 2 * 16 & 0xffff)};
    else return value;
  }
};

template <class Op> struct PerPlace<Op, Packing::flags> {
  using Whole = Vector<typename Op::Element, vector_size>;
  Vector<typename Whole::Element, vector_size> flags = decltype(flags)::filled(-Op::every);

  __device__ void add(const Whole& vector, index_t) {
#pragma unroll
    for (int i = 0; i < Whole::word_count; ++i) flags.words[i] = merge_flags<Op>(flags.words[i], vector.words[i]);
  }
  __device__ typename Op::Partial operator[](int i) const { return flags[i] >> (8 * sizeof(scalar_t) - 1); }
};

template <class Op> struct PerPlace<Op, Packing::byte_sums> {
  using T = typename Op::Element;
  int sums[vector_size] = {};

  __device__ void add(const Vector<T, vector_size>& vector, index_t) {
#pragma unroll
    for (int i = 0; i < vector_size; ++i) sums[i] = add_bytes<T>(sums[i], vector.words[i / 4], 1 << i % 4 * 8);
  }
  __device__ typename Op::Partial operator[](int i) const { return sums[i]; }
};

template <class Op, class Whole> __device__ __forceinline__ typename Op::Partial reduce_vector(const Whole& vector) {
  using T = typename Op::Element;
  if constexpr (packing<Op> == Packing::pairs && !Op::indexed) {
    unsigned pair = pair_of(vector, 0);
#pragma unroll
    for (int i = 1; i < Whole::size / 2; ++i) pair = extreme_pairs<Op::largest, T>(pair, pair_of(vector, i));
    return Op::merge(half_of<T>(pair, 0), half_of<T>(pair, 1));
  } else if constexpr (packing<Op> == Packing::flags) {
    unsigned flags = -Op::every;
#pragma unroll
    for (const auto& word : vector.words) flags = merge_flags<Op>(flags, word);
    return Op::every ? (flags & top_bits<T>) == top_bits<T> : (flags & top_bits<T>) != 0;
  } else if constexpr (packing<Op> == Packing::byte_sums) {
    int sum = 0;
#pragma unroll
    for (const auto& word : vector.words) sum = add_bytes<T>(sum, word, 0x01010101u);
    return sum;
  } else {
    typename Op::Partial partial = lift_element<Op>(vector, 0, 0);
#pragma unroll
    for (int i = 1; i < Whole::size; ++i) partial = Op::append(partial, lift_element<Op>(vector, i, i));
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
