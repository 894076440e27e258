// Many blocks per cloud, for clouds whose arithmetic is too much for a cluster. Blocks talk through L2, which takes
// about a microsecond, so each round makes many picks (rounds.cuh). A row of the grid is a team, and takes clouds in
// turn.
#include "rounds.cuh"
#include "teams.cuh"

template <class Holder>
__device__ void sample_clouds(const Batch& batch, Key* logs, uint4* mailboxes, int channel_packets, Holder& holder) {
  GridTeam team{mailboxes + blockIdx.y * (1 + 2 * channel_packets), channel_packets};
  for (int cloud = blockIdx.y; cloud < batch.clouds; cloud += gridDim.y)
    sample_in_rounds(batch, cloud, logs, team, holder);
}

// Templates, so that only the one in use is compiled.
template <class Holder = RegisterHolder>
__global__ void __launch_bounds__(block_size, 1)
    sample_in_grid(Batch batch, Key* logs, uint4* mailboxes, int channel_packets) {
  Holder holder{rounds_shared<Holder>().holder, int(blockIdx.x)};
  sample_clouds(batch, logs, mailboxes, channel_packets, holder);
}

// For clouds that outgrow the GPU's registers. A round's picks share one pass over memory, so arithmetic is still the
// limit.
template <class Holder = MemoryHolder>
__global__ void __launch_bounds__(block_size, 1)
    sample_streamed(Batch batch, Key* logs, uint4* mailboxes, int channel_packets, typename Holder::Entry* entries,
                    int block_entries) {
  Holder holder{entries + size_t(blockIdx.y * blocks_per_cloud + blockIdx.x) * block_entries, int(blockIdx.x)};
  sample_clouds(batch, logs, mailboxes, channel_packets, holder);
}
