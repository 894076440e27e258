// The operations. Each one says how to turn an element into a partial result, how to merge two, and how to store one:
//   neutral()          an element that changes nothing, which pads a short batch of loads
//   lift(element, i)   the partial result of the element at index i
//   merge(a, b)        for partial results in any order
//   append(a, b)       the same where b's elements all come after a's, which is cheaper for an index
//   store(...)         writes the finished result
#pragma once
#include "common/numeric.cuh"

enum class Kind { sum, mean, product, select, test };

template <class Result> struct Outputs {
  Result* values;
  long long* indices;
  long long length;
};

// What the operations without an index share. `Rule` gives `Partial`, `lift`, `merge` and `finish`.
template <class Rule, class Result> struct Unindexed : Rule {
  using Partial = typename Rule::Partial;
  using Out = Outputs<Result>;
  static constexpr bool indexed = false;

  static __device__ Partial identity() { return Rule::lift(Rule::neutral()); }
  static __device__ Partial lift(typename Rule::Element element, index_t) { return Rule::lift(element); }
  static __device__ Partial append(Partial a, Partial b) { return Rule::merge(a, b); }
  static __device__ Partial reindex(Partial partial, index_t, index_t) { return partial; }
  static __device__ Result result(const Out& out, Partial partial) {
    return static_cast<Result>(Rule::finish(partial, out.length));
  }
  static __device__ void store(const Out& out, long long at, Partial partial) { out.values[at] = result(out, partial); }
};

template <class T, class Accumulator, Kind Which> struct Accumulate {
  using Element = T;
  static constexpr Kind kind = Which;
  static constexpr bool floating = Numeric<Accumulator>::floating;
  // Integers are unsigned until the end, as only those may wrap.
  using Partial = choose<floating, Accumulator, choose<sizeof(Accumulator) == 8, unsigned long long, unsigned>>;

  static __device__ T neutral() { return narrow_to<T>(kind == Kind::product); }
  static __device__ Partial lift(T element) {
    if constexpr (same_type<T, Partial>) return element;
    else return static_cast<Partial>(widen(element));
  }
  static __device__ Partial merge(Partial a, Partial b) { return kind == Kind::product ? a * b : a + b; }
  static __device__ wide<Accumulator> finish(Partial partial, long long length) {
    const wide<Accumulator> total = widen(static_cast<Accumulator>(partial));
    if constexpr (kind == Kind::mean) return total / length;
    else return total;
  }
};

template <class T, bool Largest> struct Select {
  using Element = T;
  using Partial = wide<T>;
  static constexpr Kind kind = Kind::select;
  static constexpr bool largest = Largest;

  static __device__ T neutral() { return from_bits<T>(Largest ? Numeric<T>::lowest_bits : Numeric<T>::highest_bits); }
  static __device__ Partial lift(T element) { return widen(element); }
  static __device__ Partial merge(Partial a, Partial b) { return extreme<Largest>(a, b); }
  static __device__ T finish(Partial partial, long long) { return narrow_to<T>(partial); }
};

template <class T, bool Every> struct Test {
  using Element = T;
  using Partial = int;
  static constexpr Kind kind = Kind::test;
  static constexpr bool every = Every;

  static __device__ T neutral() { return narrow_to<T>(Every); }
  static __device__ Partial lift(T element) {
    if constexpr (is_float8<T>) return (bits_as<unsigned char>(element) & 0x7f) != 0;
    else return widen(element) != 0;
  }
  static __device__ Partial merge(Partial a, Partial b) { return Every ? a & b : a | b; }
  static __device__ bool finish(Partial partial, long long) { return partial; }
};

// The extreme and the first index that holds it.
template <class T, bool Largest> struct Locate {
  using Element = T;
  using Values = Unindexed<Select<T, Largest>, T>;
  using Out = Outputs<T>;
  static constexpr Kind kind = Kind::select;
  static constexpr bool indexed = true, largest = Largest;
  struct alignas(sizeof(wide<T>) + sizeof(index_t) > 8 ? 16 : 8) Partial {
    wide<T> value;
    index_t index;
  };

  static __device__ T neutral() { return Values::neutral(); }
  // It only survives where every element is neutral, and then index 0 is right.
  static __device__ Partial identity() { return lift(neutral(), 0); }
  static __device__ Partial lift(T element, index_t index) { return {widen(element), index}; }
  static __device__ Partial append(Partial a, Partial b) { return pick(beyond<Largest>(b.value, a.value), b, a); }
  static __device__ Partial merge(Partial a, Partial b) {
    const bool b_wins_a_tie = (b.index < a.index) & !beyond<Largest>(a.value, b.value);
    return pick(beyond<Largest>(b.value, a.value) | b_wins_a_tie, b, a);
  }
  static __device__ Partial reindex(Partial partial, index_t scale, index_t offset) {
    return {partial.value, partial.index * scale + offset};
  }
  static __device__ void store(const Out& out, long long at, Partial partial) {
    if (out.values) out.values[at] = narrow_to<T>(partial.value);
    out.indices[at] = partial.index;
  }

 private:
  static __device__ Partial pick(bool first, Partial a, Partial b) {
    return {first ? a.value : b.value, first ? a.index : b.index};
  }
};

using Sum = Unindexed<Accumulate<scalar_t, accumulator_t, Kind::sum>, result_t>;
using Mean = Unindexed<Accumulate<scalar_t, accumulator_t, Kind::mean>, result_t>;
using Product = Unindexed<Accumulate<scalar_t, accumulator_t, Kind::product>, result_t>;
using Min = Unindexed<Select<scalar_t, false>, scalar_t>;
using Max = Unindexed<Select<scalar_t, true>, scalar_t>;
using Any = Unindexed<Test<scalar_t, false>, result_t>;
using All = Unindexed<Test<scalar_t, true>, result_t>;
using ArgMin = Locate<scalar_t, false>;
using ArgMax = Locate<scalar_t, true>;
