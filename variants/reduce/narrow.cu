// Reduces a long axis above a narrow inner size. Memory bandwidth is the limit, and a row is too short to fill even a
// warp's load. So as many rows as fit are folded into a line as wide as the block, which reads contiguous memory and
// merges the folded rows at the end. Where slabs are too few to fill the GPU, several blocks share one.
#include "slab.cuh"
#include "tile.cuh"

template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<PerPlace<Op>>())
    reduce_narrow(const scalar_t* __restrict__ x, typename Op::Out out, Meeting<Op> meeting, unsigned inner,
                  unsigned line_rows) {
  const Slab<Op> slab(x, blockIdx.x, out.length, inner);
  const Piece piece{blockIdx.y, gridDim.y};
  const Tile<Op> tile(meeting, piece, inner);
  const unsigned line_vectors = line_rows * inner / vector_size;
  const SharedTable<Op> table;

  if (threadIdx.x < line_vectors) {
    const auto places = slab.reduce_down(threadIdx.x, line_vectors, piece);
    const unsigned first = slab.span.head + threadIdx.x * vector_size;
    unsigned row = first / inner, column = first % inner;
#pragma unroll
    for (int i = 0; i < vector_size; ++i) {
      table[threadIdx.x * vector_size + i] = Op::reindex(places[i], line_rows, row);
      if (++column == inner) column = 0, ++row;
    }
  }
  // The table starts after the head, which shifts its columns.
  tile.finish(line_rows, [&](int column, auto result) {
    slab.store(out, blockIdx.x, (column + slab.span.head) % inner, result);
  });
}
