// Many blocks per cloud, for clouds whose arithmetic is too much for a cluster. Blocks talk through L2, which takes
// about a microsecond, so each round makes many picks (rounds.cuh). Points stay in registers.
#include "register_holder.cuh"
#include "rounds.cuh"
#include "teams.cuh"

__global__ void __launch_bounds__(block_size, 1) sample_in_grid(Batch batch, Key* logs, Mailboxes mailboxes) {
  GridTeam team(mailboxes);
  RegisterHolder holder{rounds_shared<RegisterHolder>().holder, team.rank};
  for (int cloud = blockIdx.y; cloud < batch.clouds; cloud += gridDim.y)
    sample_in_rounds(batch, cloud, logs, team, holder);
}
