// How a product is cut up. A block takes a tile of the output and a range of K, and walks that range in slabs.
//
// A slab is 64 steps of K of one operand, in shared memory, as 128-byte rows whose 16-byte chunks are swizzled.
// If K is the operand's inner dimension, a row runs along K. Otherwise a row runs across 64 positions, and each 64
// such rows make a panel. Either way a slab takes 128 bytes for each position, that is, each row of A or column of B.
#pragma once

constexpr int chunk_size = 8, slab_k = 64, slab_row_bytes = 128, panel_bytes = slab_k * slab_row_bytes;

enum Activation { none, relu, gelu, swiglu };
// With SwiGLU a tile of B is gate columns and then as many up columns, so each thread holds both halves of its results.
constexpr int halves = activation == swiglu ? 2 : 1;
constexpr int tile_columns = tile_n / halves;

// It is exact for a dividend under 2^20, and takes a third as long as `/`, which the first load would wait for.
__device__ __forceinline__ int quotient(int dividend, int divisor) { return __fdividef(dividend + 0.5f, divisor); }

struct Work {
  int row, column, split, first_k, steps;
};

// The grid of tiles is counted in clusters. `n` counts the output's columns.
struct Schedule {
  int m, n, k, up_start, grid_m, grid_n, group_rows, split_count, steps_per_split;

  __device__ int size() const { return grid_m * grid_n * split_count; }
  __device__ int split(int index) const { return split_count > 1 ? quotient(index, grid_m * grid_n) : 0; }
  __device__ int first_k(int split) const { return split * steps_per_split * tile_k; }
  __device__ int steps(int split) const { return min(steps_per_split, (k - first_k(split) + tile_k - 1) / tile_k); }

  // Tiles go down `group_rows` rows before they go across, so that the blocks that run together share operands in L2.
  __device__ __forceinline__ Work work(int index, int rows, int columns) const {
    const int own = split(index);
    const int tile = index - own * grid_m * grid_n, top = quotient(tile, group_rows * grid_n) * group_rows;
    const int in_group = tile - top * grid_n, height = min(group_rows, grid_m - top);
    const int across = quotient(in_group, height);
    return {(top + in_group - across * height) * rows, across * columns, own, first_k(own), steps(own)};
  }
};
