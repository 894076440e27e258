// How the blocks that share a tile of outputs merge their pieces, in one launch and in a fixed order.
// Each posts its partial results, and the one that started last collects them. So it only waits for blocks that are
// running, and the atomic that picks it is over by the time the loads are.
#pragma once
#include "block.cuh"
#include "common/grid_sync.cuh"
#include "common/mailbox.cuh"
#include "common/prefetch.cuh"

template <class Op> using Mail = Mailbox<typename Op::Partial, Op::indexed && sizeof(typename Op::Partial) == 8>;

// Both start as zeros, and are left so.
template <class Op> struct Meeting {
  Mail<Op>* mail;
  unsigned* starts;  // a cache line apart, since atomics on one line take turns
};

template <class Op> struct Tile {
  const Piece piece;
  const int width;
  Mail<Op>* const mail;
  unsigned earlier_starts = ~0u;

  __device__ Tile(Meeting<Op> meeting, Piece piece, int width)
      : piece(piece), width(width), mail(meeting.mail + static_cast<long long>(blockIdx.x) * piece.count * width) {
    if (piece.count == 1) return;
    unsigned* starts = meeting.starts + blockIdx.x * (cache_line_bytes / 4);
    if (threadIdx.x == 0) earlier_starts = atomicInc(starts, piece.count - 1);
    const int column = threadIdx.x * sector_bytes / sizeof(Mail<Op>);
    if (column < width) prefetch_to_l2(mail + piece.number * width + column);
  }

  // Merges the shared table, which the threads have just written, and emits the results.
  // If the tile is shared, the table must have room for an entry from each thread.
  template <class Emit> __device__ __forceinline__ void finish(int height, Emit emit) const {
    const bool collects = __syncthreads_or(earlier_starts == piece.count - 1);
    merge_table<Op>(height, width, [&](int column, auto partial) {
      if (piece.count == 1) emit(column, partial);
      else mail[piece.number * width + column].post(Mail<Op>::holding(partial));
    });
    if (!collects) return;
    __syncthreads();
    const int most_rows = max(block_size / width, 1), rows = min(most_rows, int(piece.count));
#pragma unroll 1
    for (int entry = threadIdx.x; entry < rows * width; entry += block_size) {
      SharedTable<Op>()[entry] = collect(entry, most_rows * width);
    }
    __syncthreads();
    merge_table<Op>(rows, width, emit);
  }

 private:
  // Waits for every `stride`-th mailbox from `first`, a batch at a time, and empties them.
  __device__ __forceinline__ typename Op::Partial collect(int first, int stride) const {
    constexpr int batch_size = 8 / Mail<Op>::word_count;
    const int end = piece.count * width;
    auto partial = Op::identity();
#pragma unroll 1
    for (; first < end; first += batch_size * stride) {
      Mail<Op> batch[batch_size], *const boxes = mail + first;
      while (true) {
        bool is_complete = true;
#pragma unroll
        for (int i = 0; i < batch_size; ++i) {
          batch[i] = first + i * stride < end ? boxes[i * stride].look() : Mail<Op>::holding(Op::identity());
        }
#pragma unroll
        for (const auto& each : batch) is_complete &= each.is_full();
        if (is_complete) break;
        keep_waiting();
      }
#pragma unroll
      for (int i = 0; i < batch_size; ++i) {
        partial = Op::merge(partial, batch[i].value());
        if (first + i * stride < end) boxes[i * stride].post({});
      }
    }
    return partial;
  }
};
