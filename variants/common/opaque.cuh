#pragma once

// Hides where a pointer came from. The compiler may otherwise rebuild it, with 64-bit multiplies, before each load.
template <class T> __device__ __forceinline__ T* opaque(T* pointer) {
#ifndef EXPLORER_EMULATOR
  asm("" : "+l"(pointer));
#endif
  return pointer;
}
