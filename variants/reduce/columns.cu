// Reduces any axis by walking down it. Memory bandwidth is the limit, so `threads_across` neighbouring threads read
// neighbouring vectors of one row, and the rest of the block takes other rows. Where the outputs are too few to fill
// the GPU, several blocks share them. A vector must divide the inner size.
#include "block.cuh"

template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<Op>())
    reduce_columns(const scalar_t* __restrict__ x, typename Op::Out out, Meeting<Op> meeting, long long outputs,
                   long long inner) {
  constexpr int threads_down = block_size / threads_across, width = threads_across * vector_size;
  const int across = threadIdx.x % threads_across, down = threadIdx.x / threads_across;
  const Piece piece{blockIdx.y, gridDim.y};
  const long long first_output = static_cast<long long>(blockIdx.x) * width;
  const long long output = first_output + across * vector_size;

  PerPlace<Op> places;
  const scalar_t* first = x + output + (output / inner * (out.length - 1) + down) * inner;
  const index_t steps = output < outputs ? (index_t(out.length) - down + threads_down - 1) / threads_down : 0;
  stream<Op>(reinterpret_cast<const Loaded*>(first), inner / vector_size * threads_down, steps, piece, places);

  const SharedTable<Op> table;
#pragma unroll
  for (int i = 0; i < vector_size; ++i) {
    table[down * width + across * vector_size + i] = Op::reindex(places[i], threads_down, down);
  }
  finish_tile<Op>(threads_down, width, meeting, blockIdx.x, piece, [&](int column, auto result) {
    if (first_output + column < outputs) Op::store(out, first_output + column, result);
  });
}
