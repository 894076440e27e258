// Programmatic dependent launch: a kernel launched with `overlap=True` may start while the one before it still runs.
// Before sm_90, and on the emulator, kernels run one after the other, so there is nothing to do.
#pragma once

// In the earlier kernel: the next one may start once every block has called this or ended.
__device__ __forceinline__ void allow_dependent_launch() {
#if !defined(EXPLORER_EMULATOR) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// In the later kernel: returns when the earlier one has ended and its writes are visible.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if !defined(EXPLORER_EMULATOR) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
