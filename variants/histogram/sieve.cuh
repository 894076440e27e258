// Which bytes count, in an input with regular gaps such as one channel of an image, or a crop of it.
#pragma once

// The first `run` bytes of every `period`, which is at most 2^30.
struct Runs {
  int period, run;

  __device__ bool has(index_t at) const { return !has_gaps || at % period < run; }
};

// Follows a block from tile to tile, and gives a bit for each byte of a load.
class Sieve {
 public:
  __device__ Sieve(Runs runs, index_t first_tile, index_t stride)
      : runs(runs), phase(first_tile % runs.period), step(stride % runs.period) {
#pragma unroll
    for (int i = 0, at = 0; i < load_bytes; ++i, at = at + 1 == runs.period ? 0 : at + 1)
      from_period_start |= (at < runs.run) << i;
  }

  __device__ unsigned kept(unsigned offset_in_tile) const {
    const int at = (phase + offset_in_tile) % unsigned(runs.period);
    const unsigned rest_of_run = (1u << max(min(runs.run - at, int(load_bytes)), 0)) - 1;
    return (rest_of_run | from_period_start << min(runs.period - at, int(load_bytes))) % (1u << load_bytes);
  }

  __device__ void next_tile() { phase = (phase + step) % unsigned(runs.period); }

 private:
  Runs runs;
  unsigned phase, step, from_period_start = 0;
};
