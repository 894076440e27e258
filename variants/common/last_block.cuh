// Lets the last of a group of blocks finish their work, which saves a second launch. No block waits for another.
#pragma once

// True in the block that arrives last, which may then read all that the others wrote before they arrived.
// Every thread of a block calls it. `arrivals` starts at zero and is left at zero.
__device__ __forceinline__ bool arrives_last(unsigned* arrivals, unsigned blocks) {
  __syncthreads();
  unsigned earlier = blocks;
  if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
#ifdef EXPLORER_EMULATOR
    earlier = atomicInc(arrivals, blocks - 1);
#else
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(__cvta_generic_to_global(arrivals)), "r"(blocks - 1)
                 : "memory");
#endif
  }
  return __syncthreads_or(earlier == blocks - 1);
}
