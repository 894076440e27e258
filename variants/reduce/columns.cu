// Reduces any axis by walking down it. Memory bandwidth is the limit, so `threads_across` neighbouring threads read
// neighbouring vectors of one row, and the rest of the block takes other rows. Where the outputs are too few to fill
// the GPU, several blocks share them.
//
// Elements of one or two bytes cost too many instructions to load singly. So if rows are `ragged`, which is to say not
// aligned vectors, each vector is cut from the words around it, and a row's last one steps back to end with the row.
#include "tile.cuh"

constexpr int threads_down = block_size / threads_across, width = threads_across * vector_size;

// Where a vector of outputs lies. Vectors are numbered through all slabs.
struct Place {
  long long slab, output;
  int overlap = 0;  // how far it steps back

  __device__ Place(long long vector, long long inner) {
    if constexpr (ragged) {
      const unsigned per_row = (inner + vector_size - 1) / vector_size;
      const long long column = static_cast<long long>(unsigned(vector) % per_row) * vector_size;
      slab = unsigned(vector) / per_row, output = slab * inner + column;
      overlap = max(column + vector_size - inner, 0ll);
    } else {
      output = vector * vector_size, slab = output / inner;
    }
  }
};

// As `stream`, for vectors that start anywhere in [x, end). Those at its very ends are loaded element by element.
template <class Op, class T = typename Op::Element>
__device__ __forceinline__ void stream_ragged(const T* x, const T* end, const T* first, long long stride, index_t steps,
                                              Piece piece, PerPlace<Op>& places) {
  constexpr int margin = 4 / sizeof(T);
  const bool is_first = steps > 0 && first - x < margin;
  const bool is_last = steps > is_first && end - (first + (steps - 1) * stride) < vector_size + margin;
  const auto add_by_elements = [&](index_t step) {
    Vector<T, vector_size> vector;
    memcpy(&vector, first + step * stride, sizeof(vector));
    places.add(vector, step);
  };
  if (is_first && piece.number == 0) add_by_elements(0);
  stream<Op>(reinterpret_cast<const StartOfVector<T>*>(first), stride, steps - is_last, piece, places, is_first);
  if (is_last && piece.number == piece.count - 1) add_by_elements(steps - 1);
}

// Stores a thread's results at once, if they make one aligned vector.
template <class Op>
__device__ __forceinline__ bool store_as_vector(const typename Op::Out& out, long long output, long long outputs,
                                                const PerPlace<Op>& places) {
  constexpr int bytes = sizeof(*out.values) * vector_size;
  if constexpr (Op::indexed || ragged || bytes > 16) {
    return false;
  } else {
    if (reinterpret_cast<unsigned long long>(out.values) % bytes != 0) return false;
    decltype(Op::result(out, places[0])) results[vector_size];
#pragma unroll
    for (int i = 0; i < vector_size; ++i) results[i] = Op::result(out, places[i]);
    using Word = typename WordOfSize<bytes>::type;
    if (output < outputs) *reinterpret_cast<Word*>(out.values + output) = bits_as<Word>(results);
    return true;
  }
}

template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<PerPlace<Op>>(ragged))
    reduce_columns(const scalar_t* __restrict__ x, typename Op::Out out, Meeting<Op> meeting, long long outputs,
                   long long inner) {
  const int across = threadIdx.x % threads_across, down = threadIdx.x / threads_across;
  const Piece piece{blockIdx.y, gridDim.y};
  const Tile<Op> tile(meeting, piece, width);
  const long long first_vector = static_cast<long long>(blockIdx.x) * threads_across;
  const Place own(first_vector + across, inner);

  PerPlace<Op> places;
  const scalar_t* first = x + own.output - own.overlap + (own.slab * (out.length - 1) + down) * inner;
  const index_t steps = own.output < outputs ? (index_t(out.length) - down + threads_down - 1) / threads_down : 0;
  const long long stride = inner * threads_down;
  if constexpr (ragged) stream_ragged<Op>(x, x + outputs * out.length, first, stride, steps, piece, places);
  else stream<Op>(reinterpret_cast<const Loaded*>(first), inner / vector_size * threads_down, steps, piece, places);

  const bool is_finished = threads_down == 1 && piece.count == 1;
  if (is_finished && store_as_vector<Op>(out, own.output, outputs, places)) return;
  const long long first_output = Place(first_vector, inner).output;
  const int count = min(Place(first_vector + threads_across, inner).output, outputs) - first_output;
  const auto emit = [&](int column, auto result) {
    if (column < count) Op::store(out, first_output + column, result);
  };
  const SharedTable<Op> table;
  const int slot = down * width + int(own.output - first_output) - own.overlap;
#pragma unroll
  for (int i = 0; i < vector_size; ++i) {
    if (i >= own.overlap) table[slot + i] = Op::reindex(places[i], threads_down, down);
  }
  if (is_finished) {  // the table only makes the stores contiguous
    __syncthreads();
#pragma unroll
    for (int i = 0; i < vector_size; ++i) emit(i * block_size + threadIdx.x, table[i * block_size + threadIdx.x]);
  } else {
    tile.finish(threads_down, emit);
  }
}
