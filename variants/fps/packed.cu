// A few lanes per cloud, with points in registers. For a tiny cloud, starting a block and reducing over a whole warp
// cost more than its arithmetic, so here a warp takes several clouds at once and needs no barrier.
#include "cloud.cuh"

__global__ void __launch_bounds__(block_size) sample_packed(Batch batch) {
  const int lane = threadIdx.x % lanes_per_cloud;
  const size_t which = (size_t(blockIdx.x) * block_size + threadIdx.x) / lanes_per_cloud;
  // A warp stays together, so lanes with no cloud or an empty one go through the motions on a point that exists.
  const bool has_cloud = which < batch.clouds;
  Cloud cloud = batch[has_cloud ? which : 0];
  const int wanted = cloud.wanted();
  cloud.length = max(cloud.length, 1);

  Tile<points_per_thread> tile;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) tile.load(slot, cloud, slot * lanes_per_cloud + lane);

  int pick = cloud.start, kept = pick;
#pragma unroll 1
  for (int sample = 0;; ++sample) {
    // Lanes take turns to keep a pick, and write them together.
    const int turn = sample % lanes_per_cloud, own_sample = sample - turn + lane;
    const bool is_last = sample == batch.samples - 1;
    if (turn == lane) kept = pick;
    if ((turn == lanes_per_cloud - 1 || is_last) && has_cloud && lane <= turn)
      cloud.indices[own_sample] = own_sample < wanted ? kept : -1;
    if (is_last) return;

    tile.apply(Point::from(cloud[pick]));
    const Farthest mine = farthest_of(tile.distances);
    const int my_index = mine.slot * lanes_per_cloud + lane;
    pick = warp_highest<lanes_per_cloud>(Key::of(mine.distance, my_index)).index();
    overwrite(tile.distances, pick == my_index, mine.slot, retired);
  }
}
