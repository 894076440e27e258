// Many blocks per cloud, for clouds so large that measuring every point against every pick is the limit. Each block
// sorts its points in space, so that a warp skips nearly all picks, and a round (rounds.cuh) costs about one pass over
// memory.
#include "memory_holder.cuh"
#include "rounds.cuh"
#include "teams.cuh"

__global__ void __launch_bounds__(block_size, 1)
    sample_streamed(Batch batch, Key* logs, Mailboxes mailboxes, Entry* entries, int* origins, int* places, int share) {
  GridTeam team(mailboxes);
  const size_t first = size_t(blockIdx.y * blocks_per_cloud + team.rank) * share;
  MemoryHolder holder{rounds_shared<MemoryHolder>().holder, entries + first, origins + first, places + first, team.rank};
  for (int cloud = blockIdx.y; cloud < batch.clouds; cloud += gridDim.y)
    sample_in_rounds(batch, cloud, logs, team, holder);
}
