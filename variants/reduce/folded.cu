// Reduces a middle axis whose rows do not start on vector boundaries. Memory bandwidth is the limit, and only aligned
// vectors reach it. So several rows are folded into one line that is a whole number of vectors: a thread that walks
// down the lines then meets the same columns in every vector, and the folded rows are merged at the end.
#include "block.cuh"

// One [length, inner] matrix, as lines that start at its first aligned address.
template <class Op> struct FoldedSlab {
  using Partial = typename Op::Partial;
  const scalar_t* start;
  AlignedSpan<scalar_t, vector_size> span;
  unsigned inner, line_rows, line_vectors;

  __device__ FoldedSlab(const scalar_t* x, long long slab, long long length, unsigned inner, unsigned line_rows)
      : start(x + slab * length * inner), span(start, length * inner), inner(inner), line_rows(line_rows),
        line_vectors(line_rows * inner / vector_size) {}

  // Reduces one vector of every line, into its places in a table of `line_rows` by `inner`.
  __device__ void reduce_down(unsigned vector, Piece piece, Partial* table) const {
    PerPlace<Op> places;
    const index_t steps = (span.vectors - vector + line_vectors - 1) / line_vectors;
    stream<Op>(span.body + vector, static_cast<long long>(line_vectors), steps, piece, places);
    const unsigned first = span.head + vector * vector_size;
    unsigned row = first / inner, column = first % inner;
#pragma unroll
    for (int i = 0; i < vector_size; ++i) {
      table[vector * vector_size + i] = Op::reindex(places[i], line_rows, row);
      if (++column == inner) column = 0, ++row;
    }
  }

  // Stores a merged column of the table, with the elements that no vector held. The head shifts the table's columns.
  __device__ void store(const typename Op::Out& out, long long slab, unsigned table_column, Partial partial) const {
    const unsigned column = (table_column + span.head) % inner;
    index_t row = 0;
#pragma unroll 1
    for (unsigned at = column; at < span.head; at += inner, ++row) partial = Op::merge(partial, Op::lift(start[at], row));
    row = out.length - 1;
#pragma unroll 1
    for (unsigned from_end = inner - column; from_end <= span.tail; from_end += inner, --row) {
      partial = Op::merge(partial, Op::lift(start[out.length * inner - from_end], row));
    }
    Op::store(out, slab * inner + column, Op::merge(Op::identity(), partial));
  }
};

// A line fits in a block, which therefore reads contiguous memory and merges the folded rows itself.
template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<Op>())
    reduce_narrow(const scalar_t* __restrict__ x, typename Op::Out out, Meeting<Op> meeting, unsigned inner,
                  unsigned line_rows) {
  const FoldedSlab<Op> slab(x, blockIdx.x, out.length, inner, line_rows);
  const Piece piece{blockIdx.y, gridDim.y};
  auto* table = shared_table<typename Op::Partial>();
  if (threadIdx.x < slab.line_vectors) slab.reduce_down(threadIdx.x, piece, table);
  finish_tile<Op>(table, line_rows, inner, inner, meeting, blockIdx.x, piece,
                  [&](int column, auto result) { slab.store(out, blockIdx.x, column, result); });
}

// A line spans many blocks. Tiles are numbered along the line first, so that blocks that run together are neighbours.
template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<Op>())
    reduce_lines(const scalar_t* __restrict__ x, typename Op::Partial* tables, long long length, unsigned inner,
                 unsigned line_rows, unsigned pieces, unsigned tiles_per_line, unsigned tiles) {
  for (unsigned tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const unsigned table = tile / tiles_per_line, vector = tile % tiles_per_line * block_size + threadIdx.x;
    const FoldedSlab<Op> slab(x, table / pieces, length, inner, line_rows);
    if (vector < slab.line_vectors) {
      slab.reduce_down(vector, {table % pieces, pieces}, tables + static_cast<long long>(table) * line_rows * inner);
    }
  }
}

// Merges the tables of `reduce_lines`, `width` columns to a block.
template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<Op>())
    unfold_lines(const scalar_t* __restrict__ x, typename Op::Out out, const typename Op::Partial* __restrict__ tables,
                 unsigned inner, unsigned height, unsigned width) {
  const unsigned tiles_per_slab = (inner + width - 1) / width;
  const unsigned number = blockIdx.x / tiles_per_slab, first = blockIdx.x % tiles_per_slab * width;
  const FoldedSlab<Op> slab(x, number, out.length, inner, 0);
  merge_table<Op>(tables + static_cast<long long>(number) * height * inner + first, height, min(width, inner - first),
                  inner, [&](int column, auto result) { slab.store(out, number, first + column, result); });
}
