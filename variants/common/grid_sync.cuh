// How the blocks of a cooperative launch wait for each other, through global memory that starts as zeros.
#pragma once

// Goes in every loop that waits for another block.
__device__ inline void keep_waiting() {
#ifdef EXPLORER_EMULATOR
  emulator::yield();
#endif
}

// Sixteen bytes that other blocks see whole or not at all, so one of the words can vouch for the rest with no fence.
__device__ inline void store_whole(uint4* target, uint4 value) {
#ifdef EXPLORER_EMULATOR
  *target = value;
#else
  asm volatile(
      "{\n\t.reg .b64 low, high;\n\t.reg .b128 whole;\n\t"
      "mov.b64 low, {%1, %2};\n\tmov.b64 high, {%3, %4};\n\tmov.b128 whole, {low, high};\n\t"
      "st.relaxed.gpu.b128 [%0], whole;\n}" ::"l"(target),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
      : "memory");
#endif
}

__device__ inline uint4 load_whole(const uint4* source) {
#ifdef EXPLORER_EMULATOR
  return *source;
#else
  uint4 value;
  asm volatile(
      "{\n\t.reg .b64 low, high;\n\t.reg .b128 whole;\n\t"
      "ld.relaxed.gpu.b128 whole, [%4];\n\t"
      "mov.b128 {low, high}, whole;\n\tmov.b64 {%0, %1}, low;\n\tmov.b64 {%2, %3}, high;\n}"
      : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
      : "l"(source)
      : "memory");
  return value;
#endif
}

// A barrier for the `blocks` blocks that share a counter. Every thread of theirs calls it.
__device__ inline void sync_blocks(unsigned* arrivals, unsigned blocks) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    const unsigned goal = (atomicAdd(arrivals, 1u) / blocks + 1) * blocks;
    while (*static_cast<volatile unsigned*>(arrivals) < goal) keep_waiting();
    __threadfence();
  }
  __syncthreads();
}
