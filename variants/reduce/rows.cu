// Reduces the last axis. Memory bandwidth is the limit, so each row is read as aligned vectors with `unroll` of them
// in flight, whatever its length and address. A row gets from one thread to a whole block, and where rows are too few
// to fill the GPU, several blocks.
#include "tile.cuh"

template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<Along<Op>>())
    reduce_rows(const scalar_t* __restrict__ x, typename Op::Out out, Meeting<Op> meeting, long long rows) {
  constexpr int rows_per_block = block_size / threads_per_row;
  const long long first_row = static_cast<long long>(blockIdx.x) * rows_per_block;
  const long long row = first_row + threadIdx.x / threads_per_row;
  const int lane = threadIdx.x % threads_per_row;
  const Piece piece = rows_per_block == 1 ? Piece{blockIdx.y, gridDim.y} : Piece{0, 1};
  const Tile<Op> tile(meeting, piece, rows_per_block);

  const scalar_t* start = x + row * out.length;
  const AlignedSpan<scalar_t, vector_size, index_t> span(start, row < rows ? out.length : 0);
  // The elements before and after the vectors are loaded now and used last, so that the vectors do not wait for them.
  constexpr int edges_per_thread = ragged ? (2 * vector_size - 2 + threads_per_row - 1) / threads_per_row : 0;
  const int edge_count = piece.number == 0 ? span.edges() : 0;
  scalar_t edges[edges_per_thread + 1];
#pragma unroll
  for (int i = 0, edge = lane; i < edges_per_thread; ++i, edge += threads_per_row) {
    edges[i] = edge < edge_count ? start[span.edge(edge)] : Op::neutral();
  }

  Along<Op> along;
  // Lanes are counted from the cache line boundary before the row, so that a warp reads whole lines.
  const int past_line = reinterpret_cast<unsigned long long>(span.body) % cache_line_bytes;
  const int skew = on_cache_lines ? past_line / vector_bytes : 0;
  const index_t steps = (span.vectors + skew - lane + threads_per_row - 1) / threads_per_row;
  stream<Op>(span.body + (lane - skew), threads_per_row, steps, piece, along, lane < skew);
  auto partial = along.result(threads_per_row * vector_size, span.head + (lane - skew) * vector_size);
#pragma unroll
  for (int i = 0, edge = lane; i < edges_per_thread; ++i, edge += threads_per_row) {
    if (edge < edge_count) partial = Op::merge(partial, Op::lift(edges[i], span.edge(edge)));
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
    tile.finish(threads_per_row / warp_lanes, emit);
  }
}
