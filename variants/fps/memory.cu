// A block per cloud, with distances in global memory. Every pick reads the whole cloud through one SM, which is
// slow, but nothing here limits the cloud's size, its dimension or the GPU.
#include "cloud.cuh"

__global__ void __launch_bounds__(block_size) sample_from_memory(Batch batch, Real* all_distances) {
  __shared__ Key scratch[2][warps];
  const Cloud cloud = batch[blockIdx.x];
  Real* distances = all_distances + size_t(blockIdx.x) * batch.points;
  cloud.write_ends();
  for (int index = threadIdx.x; index < cloud.length; index += block_size)
    distances[index] = cloud.first_distance(index, cloud[index]);

  int pick = cloud.start;
  for (int sample = 1; sample < cloud.wanted(); ++sample) {
    Key best = Key::lowest();
#pragma unroll 4
    for (int index = threadIdx.x; index < cloud.length; index += block_size) {
      const Real before = distances[index];
      const Real after = index == pick ? retired : nearer(before, squared_distance(cloud[index], cloud[pick]));
      if (after != before) distances[index] = after;
      if (bits_of(after) > best.distance) best = Key::of(bits_of(after), index);
    }
    pick = block_highest(best, scratch[sample % 2]).index();
    if (threadIdx.x == 0) cloud.indices[sample] = pick;
  }
}
