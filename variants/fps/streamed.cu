// Many blocks per cloud, for clouds so large that measuring every point against every pick is the limit. Each block
// sorts its points in space, so that a round (rounds.cuh) measures a point against few picks, or never loads it.
#include "rounds.cuh"
#include "sorted_holder.cuh"
#include "teams.cuh"

__global__ void __launch_bounds__(block_size, 1)
    sample_streamed(Batch batch, Key* logs, Mailboxes mailboxes, SortedCopy copy) {
  GridTeam team(mailboxes);
  Bins& bins = rounds_shared<SortedHolder>().holder;
  SortedHolder holder{copy.of_block(blockIdx.y * blocks_per_cloud + team.rank), bins, team.rank};
  for (int cloud = blockIdx.y; cloud < batch.clouds; cloud += gridDim.y)
    sample_in_rounds(batch, cloud, logs, team, holder);
}
