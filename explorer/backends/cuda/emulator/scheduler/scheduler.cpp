// Runs one launch. Each lane, warp and block goes as far as it can before the next one moves, which is the widest
// skew that a GPU allows, so a missing barrier changes the result in one of the two orders.
#include <fenv.h>

#include "collectives.h"
#include "shared_memory.h"

namespace emulator::detail {

constexpr Word MAX_IDLE = 1 << 25;        // After about a second without progress, a launch counts as deadlocked.
constexpr unsigned PASSES_PER_TURN = 64;  // A block that keeps yielding then gives way.
constexpr unsigned POLLS_PER_YIELD = 1 << 14, POLLS_PER_IDLE = 64;

static Cluster* slots;  // A cluster is resident while its slot has live blocks.
static unsigned slot_count, polls;
static Word cluster_count, admitted;
static dim3 clusters_in_grid;

static unsigned in_order(unsigned step, unsigned count) { return launch->reversed ? count - 1 - step : step; }

static void retire_warp() {
  Cluster& cluster = *block->cluster;
  --block->live_warps, --cluster.live_warps;
  for (Barrier& barrier : block->barriers) open_if_full(barrier, block->live_warps);
  if (warp->cluster_generation == cluster.barrier.generation) --cluster.barrier.arrived;  // Count it only once.
  open_if_full(cluster.barrier, cluster.live_warps);
  // A grid barrier needs every block, though not every warp of it.
  grid_barrier.expected += block->live_warps ? -1 : warps_per_block - 1;
  open_if_full(grid_barrier, 0);
}

static void run_thread() {
  launch->kernel(launch->arguments);
  idle = 0;
  warp->live &= ~(1u << lane());
  FOR_LANES(other, warp->waiting) if (warp->waiting >> other & 1) complete_if_all_came(warp->lanes[other]);
  if (!warp->live) retire_warp();
  thread->fiber.switch_to(scheduler);
}

static bool is_at_barrier() { return warp->barrier && warp->barrier->generation == warp->generation; }

// Returns whether any lane ran.
static bool run_warp() {
  bool ran = false;
  warp->yielded = 0;
  while (!is_at_barrier()) {
    warp->barrier = nullptr;
    unsigned ready = warp->live & ~warp->waiting & ~warp->yielded;
    if (!ready && !converge()) break;
    while (ready) {
      unsigned next = launch->reversed ? 31 - __builtin_clz(ready) : first_lane(ready);
      ready &= ~(1u << next);
      thread = &warp->lanes[next];
      threadIdx = thread->index;
      polls = 0;
      scheduler.switch_to(thread->fiber);
      ran = true;
    }
  }
  thread = nullptr;
  return ran;
}

static void retire_block() {
  end_shared(*block);
  Cluster& cluster = *block->cluster;
  if (--cluster.live_blocks) return;
  for (unsigned rank = 0; rank < blocks_per_cluster; ++rank) check_untouched_since_exit(cluster.blocks[rank]);
}

struct Activity { bool ran, yielded; };

static void run_block(Activity& activity) {
  move_in(*block);
  blockIdx = block->index;
  for (unsigned patience = PASSES_PER_TURN; block->live_warps;) {
    Word idle_before = idle += 1 + warps_per_block / 4;
    unsigned yields = 0;
    bool ran = false;
    for (unsigned step = 0; step < warps_per_block; ++step) {
      warp = &block->warps[in_order(step, warps_per_block)];
      ran |= run_warp();
      yields += __builtin_popcount(warp->yielded);
    }
    if (!ran) return;
    activity.ran = true;
    bool only_spun = idle >= idle_before + yields;
    if (yields && (only_spun || !--patience)) {
      activity.yielded = true;
      return;
    }
  }
  retire_block();
}

static void start_block(Block& fresh, char* stacks) {
  if (!fresh.warps) {
    fresh.warps = static_cast<Warp*>(calloc(warps_per_block, sizeof(Warp)));
    for (unsigned i = 0; i < volume(blockDim); ++i)
      fresh.warps[i / WARP_SIZE].lanes[i % WARP_SIZE].index = unflatten(i, blockDim);
    allocate_shared(fresh);
  }
  fresh.live_warps = warps_per_block;
  memset(fresh.barriers, 0, sizeof fresh.barriers);
  start_shared(fresh);
  for (unsigned i = 0; i < volume(blockDim); ++i) {
    Warp& owner = fresh.warps[i / WARP_SIZE];
    owner.barrier = nullptr, owner.cluster_generation = ~0u;
    owner.live |= 1u << i % WARP_SIZE;
    owner.lanes[i % WARP_SIZE].fiber.start(run_thread, stacks + i * launch->stack_bytes, launch->stack_bytes);
  }
}

// A GPU starts blocks roughly in order, and kernels that wait for an earlier block rely on it. So the reverse order
// turns round each wave of clusters that can be resident together, and the first wave is the short one.
static Word next_cluster() {
  Word position = admitted++;
  if (!launch->reversed) return position;
  Word end = cluster_count - (cluster_count - 1 - position) / slot_count * slot_count;
  Word start = end > slot_count ? end - slot_count : 0;
  return start + (end - 1 - position);
}

static bool admit_cluster() {
  unsigned slot = 0;
  while (slot < slot_count && slots[slot].live_blocks) ++slot;
  if (slot == slot_count || admitted == cluster_count) return false;
  Cluster& cluster = slots[slot];
  cluster.live_blocks = blocks_per_cluster;
  cluster.live_warps = blocks_per_cluster * warps_per_block;
  cluster.barrier = {};
  dim3 shape = launch->cluster;
  uint3 outer = unflatten(next_cluster(), clusters_in_grid);
  for (unsigned rank = 0; rank < blocks_per_cluster; ++rank) {
    Block& fresh = cluster.blocks[rank];
    uint3 inner = unflatten(rank, shape);
    fresh.cluster = &cluster, fresh.rank = rank;
    fresh.index = {outer.x * shape.x + inner.x, outer.y * shape.y + inner.y, outer.z * shape.z + inner.z};
    start_block(fresh, launch->stacks + (slot * blocks_per_cluster + rank) * volume(blockDim) * launch->stack_bytes);
  }
  return true;
}

static const char* describe_wait(const Thread& waiter, const Warp& owner, const Block& home) {
  if (owner.barrier == &grid_barrier) return "a grid barrier";
  if (owner.barrier == &home.cluster->barrier) return "a cluster barrier";
  return waiter.operation >= BLOCK_SYNC ? "a barrier" : "a warp shuffle, vote or __syncwarp";
}

[[noreturn]] static void report_deadlock(const Block& stuck) {
  const Warp* owner = stuck.warps;
  while (!owner->live) ++owner;
  const Thread& waiter = owner->lanes[first_lane(owner->live)];
  fail(CRASHED, "deadlock: thread (%u,%u,%u) of block (%u,%u,%u) waits at %s that other threads never reach",
       waiter.index.x, waiter.index.y, waiter.index.z, stuck.index.x, stuck.index.y, stuck.index.z,
       describe_wait(waiter, *owner, stuck));
}

// Clusters come in one at a time, and stay together only while those before them cannot finish.
static void run_grid() {
  for (admit_cluster();;) {
    Activity activity = {};
    Block* unfinished = nullptr;
    for (unsigned slot = 0; slot < slot_count; ++slot)
      for (unsigned step = 0; step < blocks_per_cluster && slots[slot].live_blocks; ++step) {
        block = &slots[slot].blocks[in_order(step, blocks_per_cluster)];
        if (block->live_warps) run_block(activity);
        if (block->live_warps) unfinished = block;
      }
    if (idle > MAX_IDLE) fail(STUCK, "deadlock: threads spin, and nothing that they could be waiting for changes");
    if (unfinished && activity.ran && !activity.yielded) continue;
    if (admit_cluster() || activity.yielded) continue;
    if (unfinished) report_deadlock(*unfinished);
    return;
  }
}

static void set_up() {
  dim3 grid = gridDim = launch->grid, shape = launch->cluster;
  blockDim = launch->block;
  if (volume(shape) > MAX_CLUSTER || grid.x % shape.x || grid.y % shape.y || grid.z % shape.z)
    fail(LAUNCH_ERROR, "clusters of (%u,%u,%u) blocks cannot tile the grid", shape.x, shape.y, shape.z);
  warps_per_block = (volume(blockDim) + WARP_SIZE - 1) / WARP_SIZE;
  blocks_per_cluster = volume(shape);
  clusters_in_grid = {grid.x / shape.x, grid.y / shape.y, grid.z / shape.z};
  cluster_count = volume(clusters_in_grid);
  slot_count = launch->resident_blocks > blocks_per_cluster ? launch->resident_blocks / blocks_per_cluster : 1;
  if (launch->cooperative && cluster_count > slot_count)
    fail(LAUNCH_ERROR, "a cooperative launch of %llu blocks is too large: %u can be resident", volume(grid),
         slot_count * blocks_per_cluster);
  if (cluster_count < slot_count) slot_count = cluster_count;
  slots = static_cast<Cluster*>(calloc(slot_count, sizeof(Cluster)));
  admitted = idle = 0;
  grid_barrier = {0, unsigned(volume(grid) * warps_per_block)};
  open_shared_memory();
}

static void tear_down() {
  for (unsigned slot = 0; slots && slot < slot_count; ++slot)
    for (Block& each : slots[slot].blocks) free_shared(each), free(each.warps);
  free(slots);
  slots = nullptr, thread = nullptr;
  close_shared_memory();
}

[[gnu::noinline]] static void attempt() {
  result = DONE;
  if (__builtin_setjmp(escape)) return;
  set_up();
  run_grid();
  check_dynamic_shared_fence();
}

extern "C" [[gnu::visibility("default")]] int explorer_launch(Launch* request) {
  SignalGuard guard;
  launch = request;
  do attempt(), tear_down();
  while (result == RESTART);
  return result;
}

dim3 cluster_dim() { return launch->cluster; }

void set_rounding(Rounding mode) {
  constexpr int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
  fesetround(MODES[mode]);
}

void before_atomic(const void* address, unsigned size) {
  if (Word(address) % size) fail(CRASHED, "misaligned address: an atomic needs %u-byte alignment", size);
  polls = 0;  // poll() must not yield between the read and the write.
}

void after_atomic(bool changed) {
  if (changed) idle = 0;
  yield();
}

void poll() {
  if (++polls < POLLS_PER_YIELD || !thread) return;
  idle += POLLS_PER_YIELD / POLLS_PER_IDLE;
  yield();
}

// g++ calls this in every basic block of a source that may spin on a volatile load.
extern "C" void __sanitizer_cov_trace_pc() { poll(); }

void declare_launch_bounds(long threads, long, long) {
  if (threads > 0 && volume(blockDim) > Word(threads))
    fail(LAUNCH_ERROR, "a block of %llu threads exceeds __launch_bounds__(%ld)", volume(blockDim), threads);
}

// This is the first thing that the first thread does, so starting again loses nothing.
void declare_cluster_dims(unsigned x, unsigned y, unsigned z) {
  dim3& shape = launch->cluster;
  if (!x || (shape.x == x && shape.y == y && shape.z == z)) return;
  if (volume(shape) > 1) fail(LAUNCH_ERROR, "the launch's cluster differs from __cluster_dims__(%u,%u,%u)", x, y, z);
  shape = {x, y, z};
  fail(RESTART, "restart");
}

}  // namespace emulator::detail

namespace emulator {

void yield() {
  ++idle;
  warp->yielded |= 1u << lane();
  thread->fiber.switch_to(scheduler);
}

unsigned cluster_rank() { return block->rank; }
unsigned cluster_size() { return blocks_per_cluster; }

}  // namespace emulator
