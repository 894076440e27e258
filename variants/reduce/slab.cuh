// A [length, inner] matrix whose rows need not start on vector boundaries, read as aligned vectors all the same.
// Several rows are folded into one line that is a whole number of vectors: a thread that walks down the lines then
// meets the same columns in every vector. The few elements before the first line and after the last come in at the end.
#pragma once
#include "block.cuh"

template <class Op> struct Slab {
  const scalar_t* start;
  AlignedSpan<scalar_t, vector_size, long long, cache_line_bytes> span;
  unsigned inner;

  __device__ Slab(const scalar_t* x, long long number, long long length, unsigned inner)
      : start(x + number * length * inner), span(start, length * inner), inner(inner) {}

  // Reduces one vector of each line.
  __device__ PerPlace<Op> reduce_down(unsigned vector, unsigned line_vectors, Piece piece) const {
    PerPlace<Op> places;
    const index_t steps = (span.vectors - vector + line_vectors - 1) / line_vectors;
    stream<Op>(span.body + vector, static_cast<long long>(line_vectors), steps, piece, places);
    return places;
  }

  // Stores a column's result, after merging in its elements that no vector held.
  __device__ void store(const typename Op::Out& out, long long number, unsigned column,
                        typename Op::Partial partial) const {
    index_t row = 0;
#pragma unroll 1
    for (unsigned at = column; at < span.head; at += inner, ++row) {
      partial = Op::merge(partial, Op::lift(start[at], row));
    }
    row = out.length - 1;
#pragma unroll 1
    for (unsigned from_end = inner - column; from_end <= span.tail; from_end += inner, --row) {
      partial = Op::merge(partial, Op::lift(start[out.length * inner - from_end], row));
    }
    Op::store(out, number * inner + column, Op::merge(Op::identity(), partial));
  }
};
