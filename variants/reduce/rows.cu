// Reduces the last axis. Memory bandwidth is the limit, so each row is read as aligned vectors with `unroll` of them
// in flight, whatever its length and address. A row gets from one thread to a whole block, and where rows are too few
// to fill the GPU, several blocks.
#include "block.cuh"

template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<Op>())
    reduce_rows(const scalar_t* __restrict__ x, typename Op::Out out, Meeting<Op> meeting, long long rows) {
  constexpr int rows_per_block = block_size / threads_per_row;
  const long long first_row = static_cast<long long>(blockIdx.x) * rows_per_block;
  const long long row = first_row + threadIdx.x / threads_per_row;
  const int lane = threadIdx.x % threads_per_row;
  const Piece piece = rows_per_block == 1 ? Piece{blockIdx.y, gridDim.y} : Piece{0, 1};

  const scalar_t* start = x + row * out.length;
  const AlignedSpan<scalar_t, vector_size, index_t> span(start, row < rows ? out.length : 0);
  // The first edge element is loaded now and used last, so that the vectors do not wait for it.
  const bool has_edge = ragged && piece.number == 0 && lane < span.edges();
  const scalar_t edge = has_edge ? start[span.edge(lane)] : Op::neutral();

  Along<Op> along;
  // Lanes are counted from the cache line boundary before the row, so that a warp reads whole lines.
  const int past_line = reinterpret_cast<unsigned long long>(span.body) % cache_line_bytes;
  const int skew = on_cache_lines ? past_line / vector_bytes : 0;
  const index_t steps = (span.vectors + skew - lane + threads_per_row - 1) / threads_per_row;
  stream<Op>(span.body + (lane - skew), threads_per_row, steps, piece, along, lane < skew);
  auto partial = along.result(threads_per_row * vector_size, span.head + (lane - skew) * vector_size);
  if (has_edge) {
    partial = Op::merge(partial, Op::lift(edge, span.edge(lane)));
    if constexpr (threads_per_row < 2 * vector_size - 2) {
      for (int i = lane + threads_per_row; i < span.edges(); i += threads_per_row) {
        partial = Op::merge(partial, Op::lift(start[span.edge(i)], span.edge(i)));
      }
    }
  }
  partial = Op::merge(Op::identity(), merge_group<Op>(partial, threads_per_row));

  if constexpr (threads_per_row <= warp_lanes && rows_per_block > 1) {
    if (lane == 0 && row < rows) Op::store(out, row, partial);
  } else {
    const SharedTable<Op> table;
    if (lane % warp_lanes == 0) table[lane / warp_lanes * rows_per_block + (row - first_row)] = partial;
    const auto emit = [&](int column, auto result) {
      if (first_row + column < rows) Op::store(out, first_row + column, result);
    };
    finish_tile<Op>(threads_per_row / warp_lanes, rows_per_block, meeting, blockIdx.x, piece, emit);
  }
}
