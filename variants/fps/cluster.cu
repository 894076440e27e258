// A thread-block cluster per cloud, or a single block on any GPU. One pick at a time would wait on a barrier for
// longer than it computes, so the picks come in rounds (rounds.cuh). Points stay in registers, and blocks write to
// each other's shared memory.
#include "register_holder.cuh"
#include "rounds.cuh"
#include "teams.cuh"

__device__ inline auto join_team() {
  if constexpr (blocks_per_cloud == 1) {
    return LoneBlock{};
  } else {
    __shared__ ByteBarrier barriers[2];
    return ClusterTeam(barriers);
  }
}

__global__ void __launch_bounds__(block_size) sample_in_cluster(Batch batch, Key* logs) {
  auto team = join_team();
  RegisterHolder holder{rounds_shared<RegisterHolder>().holder, team.rank};
  sample_in_rounds(batch, blockIdx.x / blocks_per_cloud, logs, team, holder);
}
