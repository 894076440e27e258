// Reduces a middle axis whose wide rows do not start on cache lines. Memory bandwidth is the limit, and it is reached
// only if every warp reads whole cache lines and next to nothing is written.
//
// So each row is read from its first cache line boundary to the next row's. A block takes `threads_across` vectors of
// several such rows, which are shifted against each other by up to a cache line, and merges them into one strip of
// partial results that overhangs the next block's. A second, small kernel merges the strips.
//
// Memory is fastest when the GPU reads it in order, which takes short-lived blocks, and so many strips. A min or max is
// the same in any order, so `use_atomics` merges its strips at once, by integer atomics that stay in L2.
#include "common/dependent_launch.cuh"
#include "slab.cuh"

constexpr int threads_down = block_size / threads_across;
constexpr unsigned tile_width = threads_across * vector_size, overhang = cache_line_bytes / sizeof(scalar_t);
constexpr unsigned strip_width = tile_width + overhang;
static_assert(overhang <= tile_width);

// A key is larger the better its value is, and never below the zero that its place starts with.
template <class Op> __device__ unsigned key_of(typename Op::Partial value) {
  unsigned key = bits_as<unsigned>(value) ^ 0x80000000u;
  if constexpr (Numeric<typename Op::Element>::floating) {
    if (value != value) return ~0u;
    if (key < 0x80000000u) key ^= 0x7fffffffu;
  }
  return Op::largest ? key : ~key;
}

template <class Op> __device__ typename Op::Partial value_of(unsigned key) {
  if (!Op::largest) key = ~key;
  if (Numeric<typename Op::Element>::floating && key < 0x80000000u) key ^= 0x7fffffffu;
  return bits_as<typename Op::Partial>(key ^ 0x80000000u);
}

// A line is the rows of `phases` blocks, and `turns` blocks take turns at batches of lines.
// Blocks are numbered along the row first, so that those that run together read neighbouring memory.
template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<PerPlace<Op>>())
    reduce_strips(const scalar_t* __restrict__ x, typename Op::Partial* strips, long long length, unsigned inner,
                  unsigned tiles, unsigned phases, unsigned turns) {
  allow_dependent_launch();
  const unsigned across = threadIdx.x % threads_across, down = threadIdx.x / threads_across;
  const unsigned tile = blockIdx.x % tiles, phase = blockIdx.x / tiles % phases;
  const unsigned turn = blockIdx.x / tiles / phases % turns, number = blockIdx.x / tiles / phases / turns;
  const Slab<Op> slab(x, number, length, inner);
  const unsigned line_rows = phases * threads_down, line_vectors = line_rows * inner / vector_size;

  const auto shift_of = [&](unsigned row) { return (slab.span.head - row * inner) % overhang; };
  const auto first_vector_of = [&](unsigned row) {
    return (row * inner + shift_of(row) - slab.span.head) / vector_size;
  };
  const unsigned row = phase * threads_down + down, shift = shift_of(row);
  const unsigned vector = first_vector_of(row) + tile * threads_across + across;
  const unsigned end = row + 1 < line_rows ? first_vector_of(row + 1) : line_vectors;
  const auto places = vector < end ? slab.reduce_down(vector, line_vectors, {turn, turns}) : PerPlace<Op>();

  const SharedTable<Op> table;
#pragma unroll
  for (int i = 0; i < vector_size; ++i) {
    table[down * strip_width + shift + across * vector_size + i] = Op::reindex(places[i], line_rows, row);
  }
  for (unsigned gap = across; gap < overhang; gap += threads_across) {
    table[down * strip_width + (gap < shift ? gap : tile_width + gap)] = Op::identity();
  }
  __syncthreads();
  merge_table<Op>(threads_down, strip_width, [&](unsigned within, typename Op::Partial partial) {
    if constexpr (use_atomics) {
      auto* keys = reinterpret_cast<unsigned*>(strips) + static_cast<long long>(number) * inner;
      const unsigned column = tile * tile_width + within;
      if (column < inner + overhang) atomicMax(keys + (column < inner ? column : column - inner), key_of<Op>(partial));
    } else {
      strips[static_cast<long long>(blockIdx.x) * strip_width + within] = partial;
    }
  });
}

template <class Op>
__global__ void __launch_bounds__(block_size)
    decode_keys(const scalar_t* __restrict__ x, typename Op::Out out, unsigned* keys, unsigned inner, long long count) {
  const long long output = static_cast<long long>(blockIdx.x) * block_size + threadIdx.x, number = output / inner;
  wait_for_previous_kernel();
  if (output >= count) return;
  Slab<Op>(x, number, out.length, inner).store(out, number, output - number * inner, value_of<Op>(keys[output]));
  keys[output] = 0;
}

// `lanes` threads share the pieces of a column.
template <class Op>
__global__ void __launch_bounds__(block_size, resident_blocks<PerPlace<Op>>())
    merge_strips(const scalar_t* __restrict__ x, typename Op::Out out, const typename Op::Partial* strips,
                 unsigned inner, unsigned tiles, unsigned pieces, int lanes) {
  const unsigned width = block_size / lanes, blocks_per_slab = (inner + width - 1) / width;
  const unsigned number = blockIdx.x / blocks_per_slab, first = blockIdx.x % blocks_per_slab * width;
  const Slab<Op> slab(x, number, out.length, inner);
  wait_for_previous_kernel();

  const auto gather = [&](unsigned offset, unsigned lane) {
    auto partial = Op::identity();
#pragma unroll 4
    for (unsigned piece = lane; piece < pieces; piece += lanes) {
      const auto* line = strips + (static_cast<long long>(number) * pieces + piece) * tiles * strip_width;
      const auto covering = [&](unsigned column) {
        const unsigned tile = column / tile_width, within = column % tile_width;
        const bool overhung = tile > 0 && tile <= tiles && within < overhang;
        return Op::merge(tile < tiles ? line[tile * strip_width + within] : Op::identity(),
                         overhung ? line[tile * strip_width + within - overhang] : Op::identity());
      };
      const unsigned column = first + offset;
      partial = Op::merge(partial, covering(column));
      // What a row's last strips hold beyond its end is the start of the next row.
      if (column < overhang) partial = Op::merge(partial, Op::reindex(covering(inner + column), 1, 1));
    }
    return partial;
  };
  for_columns<Op>(min(width, inner - first), lanes, gather,
                  [&](unsigned offset, auto result) { slab.store(out, number, first + offset, result); });
}
