// Reduces a short axis of small slabs, where a thread's elements are too few and too scattered for wide loads.
// A block copies a run of whole slabs to shared memory as aligned vectors, and its threads pick their elements there.
#include "block.cuh"

template <class Op>
__global__ void __launch_bounds__(block_size)
    reduce_staged(const scalar_t* __restrict__ x, typename Op::Out out, long long outer, unsigned any_inner,
                  int slabs_per_block) {
  // For the shortest rows, the loop and the division would cost more than the elements.
  const int length = known_length ? known_length : out.length;
  const unsigned inner = last_axis ? 1 : any_inner;
  const long long first_slab = static_cast<long long>(blockIdx.x) * slabs_per_block;
  const int slabs = outer - first_slab < slabs_per_block ? outer - first_slab : slabs_per_block;

  const scalar_t* start = x + first_slab * (length * inner);
  const AlignedSpan<scalar_t, vector_size, int> span(start, slabs * length * inner);
  Loaded* body = shared_memory<Loaded>() + 1;
  scalar_t* stage = reinterpret_cast<scalar_t*>(body) - span.head;
  Loaded batch[unroll];
#pragma unroll
  for (int i = 0; i < unroll; ++i) {
    const int vector = i * block_size + threadIdx.x;
    batch[i] = vector < span.vectors ? load(span.body + vector) : Loaded{};
  }
  if (threadIdx.x < span.edges()) stage[span.edge(threadIdx.x)] = start[span.edge(threadIdx.x)];
#pragma unroll
  for (int i = 0; i < unroll; ++i) {
    const int vector = i * block_size + threadIdx.x;
    if (vector < span.vectors) body[vector] = batch[i];
  }
  __syncthreads();

  const auto gather = [&](unsigned output, int lane) {
    const scalar_t* column = stage + output + output / inner * (length - 1) * inner;
    auto partial = Op::identity();
#pragma unroll(known_length ? known_length : 8)
    for (int row = lane; row < length; row += threads_per_output) {
      partial = Op::append(partial, Op::lift(column[row * inner], row));
    }
    return partial;
  };
  for_columns<Op>(slabs * inner, threads_per_output, gather,
                  [&](int output, auto result) { Op::store(out, first_slab * inner + output, result); });
}
