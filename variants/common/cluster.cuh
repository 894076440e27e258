// Thread-block clusters (sm_90): a block's rank, the cluster-wide barrier, and stores into a neighbour's shared memory.
#pragma once

__device__ inline int rank_in_cluster() {
#ifdef EXPLORER_EMULATOR
  return emulator::cluster_rank();
#else
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
#endif
}

// Every thread of the cluster calls this. It orders their memory accesses, global ones too.
__device__ inline void sync_cluster() {
#ifdef EXPLORER_EMULATOR
  emulator::cluster_sync();
#else
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// A quicker `sync_cluster`, which orders only the `init` of each ByteBarrier.
__device__ inline void share_barriers() {
#ifdef EXPLORER_EMULATOR
  emulator::cluster_sync();
#else
  asm volatile("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// An mbarrier in shared memory. A phase ends when enough threads have arrived, and the expected bytes have come.
// Call `init` from one thread and then `sync_cluster` before any other use.
class alignas(8) ByteBarrier {
 public:
#ifdef EXPLORER_EMULATOR
  void init(int arrivals = 1) { missing = parity = 0, pending = per_phase = arrivals; }
  void arrive() { expect(0); }
  void arrive_at(int rank) { emulator::map_shared(this, rank)->arrive(); }
  void expect(int bytes) { --pending, count(bytes); }
  void wait_in_block(unsigned phase) { wait(phase); }

  void wait(unsigned phase) {
    while (parity == phase % 2) emulator::yield();
  }

  void send(int rank, uint4* target, uint4 value) {
    *emulator::map_shared(target, rank) = value;
    emulator::map_shared(this, rank)->count(-int(sizeof value));
  }

  void count(int bytes) {
    missing += bytes;
    if (pending == 0 && missing == 0) pending = per_phase, parity = !parity;
  }

 private:
  int missing;
  unsigned pending : 15, per_phase : 15, parity : 1;
#else
  __device__ void init(int arrivals = 1) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;\n\tfence.mbarrier_init.release.cluster;" ::"r"(address(this)),
                 "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address(this)) : "memory"); }

  // Arrives at block `rank`'s copy of this barrier. It hands that block no data, so it needs no fence.
  __device__ void arrive_at(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address(this, rank)) : "memory");
  }

  // Arrives, and makes the phase wait for this many bytes too.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address(this)), "r"(bytes) : "memory");
  }

#define WAIT_FOR_PHASE(scope)                                                                    \
  asm volatile("{\n\t.reg .pred over;\nagain:\n\tmbarrier.try_wait.parity.acquire." scope        \
               ".shared::cta.b64 over, [%0], %1;\n\t@!over bra again;\n}" ::"r"(address(this)), \
               "r"(phase % 2)                                                                    \
               : "memory")

  // Phases count from 0. Other blocks release what they `send` at cluster scope, so CTA scope is too weak for that.
  __device__ void wait(unsigned phase) { WAIT_FOR_PHASE("cluster"); }
  // This quicker wait is enough for what TMA or this block's own threads wrote.
  __device__ void wait_in_block(unsigned phase) { WAIT_FOR_PHASE("cta"); }
#undef WAIT_FOR_PHASE

  // Stores to block `rank`'s copy of `target`, and counts the bytes on that block's copy of this barrier.
  __device__ void send(int rank, uint4* target, uint4 value) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
            address(target, rank)),
        "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(address(this, rank))
        : "memory");
  }

 private:
  __device__ static unsigned address(const void* local) { return unsigned(__cvta_generic_to_shared(local)); }

  __device__ static unsigned address(const void* local, int rank) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address(local)), "r"(rank));
    return remote;
  }

  unsigned long long state;
#endif
};
