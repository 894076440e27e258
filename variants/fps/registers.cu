// A block per cloud, with points in registers and one barrier per pick. A lone cloud waits on that barrier and the
// reductions around it, but little other work is done, so this suits batches of small clouds that fill the GPU.
#include "cloud.cuh"

__global__ void __launch_bounds__(block_size) sample_from_registers(Batch batch) {
  extern __shared__ Point points_by_index[];
  __shared__ Key scratch[2][warps];
  const Cloud cloud = batch[blockIdx.x];
  cloud.write_ends();
  if (cloud.length == 0) return;

  Tile<points_per_thread> tile;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) {
    tile.load(slot, cloud, slot * block_size + threadIdx.x);
    points_by_index[slot * block_size + threadIdx.x] = tile.points[slot];
  }
  __syncthreads();

  Point pick = points_by_index[cloud.start];
  for (int sample = 1; sample < cloud.wanted(); ++sample) {
    tile.apply(pick);
    const Farthest mine = farthest_of(tile.distances);
    const int my_index = mine.slot * block_size + threadIdx.x;
    const int index = block_highest(Key::of(mine.distance, my_index), scratch[sample % 2]).index();
    pick = points_by_index[index];
    overwrite(tile.distances, index == my_index, mine.slot, retired);
    if (threadIdx.x == 0) cloud.indices[sample] = index;
  }
}
