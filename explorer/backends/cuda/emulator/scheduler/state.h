// The launch that is running, as clusters of blocks of warps of threads.
#pragma once
#include <emulator/hooks.h>

#include "fiber.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator::detail {

constexpr unsigned WARP_SIZE = 32, ALL_LANES = ~0u, NAMED_BARRIERS = 16, MAX_CLUSTER = 16;

struct Span { char* start; Word size; };

// program.py fills this in, and declares the same fields.
struct Launch {
  void (*kernel)(void**);
  void** arguments;
  dim3 grid, block, cluster;
  unsigned dynamic_shared_bytes;
  unsigned resident_blocks;
  unsigned cooperative;
  unsigned reversed;
  unsigned variable_count;
  Span* variables;  // These are the unit's __shared__ variables.
  char* stacks;
  Word stack_bytes;  // Each thread has this many.
  char message[512];
};

// program.py maps these to statuses. RESTART stays inside: the kernel declared a cluster shape of its own.
enum Result { DONE, CRASHED, LAUNCH_ERROR, STUCK, RESTART };

struct Barrier {
  unsigned arrived, expected;  // They count warps. A named barrier that expects 0 waits for the whole block.
  unsigned generation;
  Votes counting, counted;
};

struct Thread {
  Fiber fiber;
  uint3 index;
  Operation operation;  // This and the next four describe the collective that it waits in.
  unsigned mask, argument;
  int line;
  Word value, result;
};

struct Warp {
  Thread lanes[WARP_SIZE];
  unsigned live, waiting, yielded;  // These are lane masks.
  Barrier* barrier;                 // The whole warp waits there, until it passes `generation`.
  unsigned generation, cluster_generation;
};

struct Cluster;

struct Block {
  Cluster* cluster;
  uint3 index;
  unsigned rank, live_warps;
  Warp* warps;
  Barrier barriers[NAMED_BARRIERS];
  char** parked;  // These copies hold its shared memory while another block runs.
};

struct Cluster {
  Block blocks[MAX_CLUSTER];
  unsigned live_blocks, live_warps;
  Barrier barrier;
};

inline Launch* launch;
inline unsigned warps_per_block, blocks_per_cluster;
inline Barrier grid_barrier;
inline Fiber scheduler;
inline Block* block;  // This and the next two are what is running.
inline Warp* warp;
inline Thread* thread;
inline Word idle;  // This counts the yields since anything last made progress.

inline Word volume(dim3 size) { return Word(size.x) * size.y * size.z; }

inline uint3 unflatten(Word index, dim3 size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

inline unsigned first_lane(unsigned lanes) { return __builtin_ctz(lanes); }

#define FOR_LANES(name, lanes) \
  for (unsigned rest = (lanes), name; rest && (name = first_lane(rest), true); rest &= rest - 1)

}  // namespace emulator::detail
