// Where threads wait for each other. Lanes meet in their warp first; whole warps then meet at barriers.
#pragma once
#include "faults.h"

namespace emulator::detail {

constexpr Word UNDEFINED = 0xfff7fbadfff7fbad;  // A shuffle reads this NaN from an inactive lane.

inline void open_if_full(Barrier& barrier, unsigned everyone) {
  if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : everyone)) return;
  barrier.arrived = 0;
  barrier.counted = barrier.counting;
  barrier.counting = {};
  ++barrier.generation;
}

inline void wait_at(Barrier& barrier, unsigned generation) {
  warp->barrier = &barrier;
  warp->generation = generation;
}

inline void arrive_at_block_barrier(const Thread& leader, unsigned lanes) {
  Barrier& barrier = block->barriers[leader.argument % NAMED_BARRIERS];
  FOR_LANES(lane, lanes) {
    const Thread& other = warp->lanes[lane];
    if (other.line != leader.line)
      fail(CRASHED, "divergent barrier: lanes of one warp wait at lines %d and %d", leader.line, other.line);
    barrier.counting.yes += other.value;
    ++barrier.counting.threads;
  }
  if (leader.operation == BLOCK_SYNC) wait_at(barrier, barrier.generation);
  barrier.expected = leader.argument / NAMED_BARRIERS;
  ++barrier.arrived;
  open_if_full(barrier, block->live_warps);
}

inline Word fold(Operation operation, unsigned lanes) {
  long long total = warp->lanes[first_lane(lanes)].value;
  FOR_LANES(lane, lanes & (lanes - 1)) {
    long long value = warp->lanes[lane].value;
    switch (operation) {
      case ADD: total += value; break;
      case MIN: total = value < total ? value : total; break;
      case MAX: total = value > total ? value : total; break;
      case AND: total &= value; break;
      case XOR: total ^= value; break;
      default: total |= value;
    }
  }
  return total;
}

inline unsigned lanes_holding(Word value, unsigned lanes) {
  unsigned found = 0;
  FOR_LANES(lane, lanes) found |= unsigned(warp->lanes[lane].value == value) << lane;
  return found;
}

inline void give(Word answer, unsigned lanes) { FOR_LANES(lane, lanes) warp->lanes[lane].result = answer; }

inline void complete(const Thread& leader, unsigned lanes) {
  Cluster& cluster = *block->cluster;
  switch (leader.operation) {
    case SYNC: break;
    case SHUFFLE:
      FOR_LANES(lane, lanes) {
        unsigned source = warp->lanes[lane].argument;
        warp->lanes[lane].result = lanes >> source & 1 ? warp->lanes[source].value : UNDEFINED;
      }
      break;
    case BALLOT: give(lanes_holding(true, lanes), lanes); break;
    case MATCH: FOR_LANES(lane, lanes) warp->lanes[lane].result = lanes_holding(warp->lanes[lane].value, lanes); break;
    case BLOCK_SYNC:
    case BLOCK_ARRIVE: arrive_at_block_barrier(leader, lanes); break;
    case CLUSTER_ARRIVE:
      warp->cluster_generation = cluster.barrier.generation;
      ++cluster.barrier.arrived;
      open_if_full(cluster.barrier, cluster.live_warps);
      break;
    case CLUSTER_WAIT: wait_at(cluster.barrier, warp->cluster_generation); break;
    case GRID_SYNC:
      wait_at(grid_barrier, grid_barrier.generation);
      ++grid_barrier.arrived;
      open_if_full(grid_barrier, 0);
      break;
    default: give(fold(leader.operation, lanes), lanes);
  }
  warp->waiting &= ~lanes;
  idle = 0;
}

// As on a GPU, lanes that have exited are not waited for.
inline void complete_if_all_came(const Thread& leader) {
  unsigned lanes = leader.mask & warp->live;
  if (lanes & ~warp->waiting || leader.operation == ACTIVE_MASK) return;
  FOR_LANES(lane, lanes) {
    const Thread& other = warp->lanes[lane];
    if (other.operation != leader.operation || (other.mask & warp->live) != lanes) return;
  }
  complete(leader, lanes);
}

// Once no lane can go on, those that asked for the active mask on the same line count as converged.
inline bool converge() {
  unsigned asking = 0;
  FOR_LANES(lane, warp->waiting) asking |= unsigned(warp->lanes[lane].operation == ACTIVE_MASK) << lane;
  if (!asking) return false;
  unsigned together = lanes_holding(warp->lanes[first_lane(asking)].value, asking);
  give(together, together);
  warp->waiting &= ~together;
  return true;
}

unsigned lane() { return thread - warp->lanes; }

Word collective(Operation operation, unsigned mask, Word value, unsigned argument) {
  Thread& self = *thread;
  if (!(mask >> lane() & 1)) fail(CRASHED, "lane %u is missing from the mask 0x%08x that it passes", lane(), mask);
  self.operation = operation, self.mask = mask, self.value = value, self.argument = argument;
  warp->waiting |= 1u << lane();
  complete_if_all_came(self);
  self.fiber.switch_to(scheduler);
  return self.result;
}

unsigned active_mask(int line) { return collective(ACTIVE_MASK, ALL_LANES, line); }

Votes sync_threads(bool vote, int line) {
  thread->line = line;
  collective(BLOCK_SYNC, ALL_LANES, vote);
  return block->barriers[0].counted;
}

inline void use_named_barrier(Operation operation, unsigned id, unsigned threads) {
  if (id >= NAMED_BARRIERS || threads % WARP_SIZE)
    fail(CRASHED, "barrier %u for %u threads: ids end at 15, and counts are multiples of 32", id, threads);
  thread->line = 0;
  collective(operation, ALL_LANES, 0, threads / WARP_SIZE * NAMED_BARRIERS + id);
}

}  // namespace emulator::detail

namespace emulator {
using namespace detail;

void barrier_sync(int id, int threads) { use_named_barrier(BLOCK_SYNC, id, threads); }
void barrier_arrive(int id, int threads) { use_named_barrier(BLOCK_ARRIVE, id, threads); }
void cluster_arrive() { collective(CLUSTER_ARRIVE, ALL_LANES); }
void cluster_wait() { collective(CLUSTER_WAIT, ALL_LANES); }

void grid_sync() {
  if (!launch->cooperative) fail(CRASHED, "a grid-wide barrier needs Launch(cooperative=True)");
  collective(GRID_SYNC, ALL_LANES);
}

}  // namespace emulator
