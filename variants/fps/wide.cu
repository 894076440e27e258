// Many blocks per cloud, for points of dozens to thousands of dimensions, such as embeddings. One pick at a time would
// read the whole cloud for each, so picks come in rounds (rounds.cuh), and arithmetic is the limit.
#include "rounds.cuh"
#include "teams.cuh"
#include "wide_holder.cuh"

__global__ void __launch_bounds__(block_size, 1)
    sample_wide(Batch batch, Key* logs, Mailboxes mailboxes, WideTile* tiles, int tiles_per_block) {
  GridTeam team(mailboxes);
  WideHolder holder{tiles + size_t(blockIdx.y * blocks_per_cloud + team.rank) * tiles_per_block, team.rank};
  for (int cloud = blockIdx.y; cloud < batch.clouds; cloud += gridDim.y)
    sample_in_rounds(batch, cloud, logs, team, holder);
}
