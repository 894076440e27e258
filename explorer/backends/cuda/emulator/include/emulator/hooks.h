// What a kernel's unit may ask of the scheduler. Namespace `emulator` is for headers that stand in for inline PTX.
#pragma once
#include <vector_types.h>

#pragma GCC visibility push(hidden)
namespace emulator {

void yield();  // This lets other threads run. Call it in every spin-wait.
unsigned cluster_rank();
unsigned cluster_size();
void cluster_arrive();
void cluster_wait();
void grid_sync();
void barrier_sync(int id, int threads);
void barrier_arrive(int id, int threads);

namespace detail {

using Word = unsigned long long;

// Each waits for the lanes of a mask. The signed and unsigned minimum and maximum share MIN and MAX, on 64 bits.
enum Operation {
  SYNC, SHUFFLE, BALLOT, MATCH, ADD, MIN, MAX, AND, OR, XOR, ACTIVE_MASK,
  BLOCK_SYNC, BLOCK_ARRIVE, CLUSTER_ARRIVE, CLUSTER_WAIT, GRID_SYNC,
};

enum Rounding { rn, rz, ru, rd };

struct Votes { int yes, threads; };

Word collective(Operation operation, unsigned mask, Word value = 0, unsigned source_lane = 0);
unsigned active_mask(int line);
Votes sync_threads(bool vote, int line);
unsigned lane();
dim3 cluster_dim();
void* map_shared(const volatile void* address, unsigned rank);
bool is_shared(const volatile void* address);
void before_atomic(const void* address, unsigned size);
void after_atomic(bool changed);
void poll();  // This yields if the thread has called it many times in one turn, as a spin-wait would.
void trap(const char* reason);
void set_rounding(Rounding mode);
void declare_launch_bounds(long threads, long blocks_per_sm = 0, long blocks_per_cluster = 0);
void declare_cluster_dims(unsigned x = 0, unsigned y = 1, unsigned z = 1);
extern char dynamic_shared[];

}  // namespace detail

inline void cluster_sync() { cluster_arrive(), cluster_wait(); }

// Where block `rank` of this cluster keeps what this block keeps at `address`.
template <class T> T* map_shared(T* address, int rank) { return static_cast<T*>(detail::map_shared(address, rank)); }

}  // namespace emulator
#pragma GCC visibility pop
