// A hint that starts a read of device memory early.
#pragma once

// Brings the sector at `address` into L2, and does not wait for it.
__device__ __forceinline__ void prefetch_to_l2(const void* address) {
#ifndef EXPLORER_EMULATOR
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
#endif
}
