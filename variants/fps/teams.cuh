// The blocks that work on one cloud, and how they talk. Each kind of team has:
//   rank                       this block's place, below blocks_per_cloud
//   share<channel>(messages)   a block barrier that also copies each block's messages[rank] to all the others
//   sync()                     a barrier for the team that orders global memory
// Calls of `share` must alternate between channels 0 and 1: a message on one says that the last on the other was read.
#pragma once
#include "common/cluster.cuh"
#include "common/grid_sync.cuh"

struct LoneBlock {
  static constexpr int rank = 0;

  template <int channel, class Message>
  __device__ void share(Message*) {
    __syncthreads();
  }

  __device__ void sync() { __syncthreads(); }
};

// Messages go straight into the other blocks' shared memory.
struct ClusterTeam {
  ByteBarrier* barriers;
  int rank = rank_in_cluster();
  unsigned calls = 0;

  __device__ explicit ClusterTeam(ByteBarrier (&shared_barriers)[2]) : barriers(shared_barriers) {
    if (threadIdx.x < 2) barriers[threadIdx.x].init();
    sync();
  }

  template <int channel, class Message>
  __device__ void share(Message* messages) {
    static_assert(alignof(Message) % sizeof(uint4) == 0);
    constexpr int pieces = sizeof(Message) / sizeof(uint4), sends = (blocks_per_cloud - 1) * pieces;
    uint4* mine = reinterpret_cast<uint4*>(messages + rank);
    if (threadIdx.x == block_size - 1) barriers[channel].expect(sends * sizeof(uint4));
    __syncthreads();
#pragma unroll
    for (int first = 0; first < sends; first += block_size) {
      const unsigned send = first + threadIdx.x, piece = send % pieces;
      if (send < sends)
        barriers[channel].send((rank + 1 + send / pieces) % blocks_per_cloud, mine + piece, mine[piece]);
    }
    barriers[channel].wait(calls++ / 2);
  }

  __device__ void sync() { sync_cluster(); }
};

// Zeroed. Each team has a packet for its barrier, then `channel_packets` for each channel.
struct Mailboxes {
  uint4* packets;
  int channel_packets;
};

// A row of the grid. Messages go through L2 in packets of three words and the number of the call, so a reader needs
// one trip and no fence.
struct GridTeam {
  uint4* mailbox;
  int channel_packets;
  int rank = blockIdx.x;
  unsigned calls = 0;

  __device__ explicit GridTeam(Mailboxes all)
      : mailbox(all.packets + blockIdx.y * (1 + 2 * all.channel_packets)), channel_packets(all.channel_packets) {}

  template <int channel, class Message>
  __device__ void share(Message* messages) {
    constexpr int words = sizeof(Message) / 4, packets = (words + 2) / 3, team_packets = blocks_per_cloud * packets;
    constexpr int turns = (team_packets + block_size - 1) / block_size, in_flight = turns < 9 ? turns : 9;
    uint4* box = mailbox + 1 + channel * channel_packets;
    ++calls;
    __syncthreads();
    for (int packet = threadIdx.x; packet < packets; packet += block_size) {
      const unsigned* mine = reinterpret_cast<const unsigned*>(messages + rank);
      const auto word = [&](int offset) { return mine[min(3 * packet + offset, words - 1)]; };
      store_whole(box + rank * packets + packet, make_uint4(word(0), word(1), word(2), calls));
    }
    for (int first = threadIdx.x; first < team_packets; first += in_flight * block_size) {
      uint4 received[in_flight];
      const auto is_due = [&](unsigned packet) { return packet < team_packets && packet / packets != rank; };
#pragma unroll
      for (int i = 0; i < in_flight; ++i) received[i].w = is_due(first + i * block_size) ? calls - 1 : calls;
      for (bool complete = false; !complete; keep_waiting()) {
#pragma unroll
        for (int i = 0; i < in_flight; ++i)
          if (received[i].w != calls) received[i] = load_whole(box + first + i * block_size);
        complete = true;
#pragma unroll
        for (int i = 0; i < in_flight; ++i) complete &= received[i].w == calls;
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const unsigned packet = first + i * block_size, offset = packet % packets * 3;
        if (!is_due(packet)) continue;
        unsigned* theirs = reinterpret_cast<unsigned*>(messages + packet / packets) + offset;
        theirs[0] = received[i].x;
        if (offset + 1 < words) theirs[1] = received[i].y;
        if (offset + 2 < words) theirs[2] = received[i].z;
      }
    }
    __syncthreads();
  }

  __device__ void sync() { sync_blocks(&mailbox->x, blocks_per_cloud); }
};
