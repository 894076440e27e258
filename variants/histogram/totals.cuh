// Ways to add up the counts of a row's blocks. For every bin, one block calls `prepare` early, and each calls `add`.
#pragma once
#include "common/prefetch.cuh"
#include "common/vector.cuh"

constexpr int bins = 256;

__device__ inline unsigned among_all_rows(unsigned bin) { return blockIdx.y * bins + bin; }

// For a row with one block, whose counts are the totals.
struct Stores {
  long long* counts;

  __device__ void prepare(unsigned) const {}
  __device__ void add(unsigned bin, unsigned count) const { counts[among_all_rows(bin)] = count; }
};

// Adds into an output that an earlier step has zeroed.
struct AddToZeroed {
  unsigned long long* counts;

  __device__ void prepare(unsigned) const {}

  __device__ void add(unsigned bin, unsigned count) const {
    if (count) atomicAdd(counts + among_all_rows(bin), static_cast<unsigned long long>(count));
  }
};

// Needs no zeroed output, no fence and no waiting. A bin's ticket is one word: the sum so far in its top three
// quarters, and how many blocks have added to it in the rest. So the atomic that adds a block's count also tells the
// last block that it is last, and what the total is. That block stores the total and zeroes the ticket again.
template <class Ticket> struct LastStores {
  static constexpr int arrival_bits = 8 * sizeof(Ticket) / 4;
  // L2 runs the atomics on one line a sector at a time, so only the first sector of each line is used.
  static constexpr unsigned per_sector = 32 / sizeof(Ticket), per_line = cache_line_bytes / sizeof(Ticket);

  long long* counts;
  Ticket* tickets;

  __device__ Ticket* ticket(unsigned bin) const {
    return tickets + (among_all_rows(bin) / per_sector * per_line + bin % per_sector);
  }

  __device__ void prepare(unsigned bin) const { prefetch_to_l2(ticket(bin)); }

  __device__ void add(unsigned bin, unsigned count) const {
    const Ticket before = atomicAdd(ticket(bin), (Ticket(count) << arrival_bits) + 1);
    if (before % (1u << arrival_bits) == gridDim.x - 1) {
      counts[among_all_rows(bin)] = (before >> arrival_bits) + count;
      *ticket(bin) = 0;
    }
  }
};
