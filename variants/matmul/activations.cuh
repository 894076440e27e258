// What becomes of a float32 sum on its way to the output.
#pragma once
#include "common/numeric.cuh"
#include "tiling.cuh"

__device__ __forceinline__ float power_of_two(float exponent) {
#ifdef EXPLORER_EMULATOR
  return exp2f(exponent);
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
#endif
}

// P(Z < -t) for a standard normal Z, with a third of erfcf's instructions. The polynomial is a least-squares fit to
// its logarithm, and is right to 3.3e-5 of the value up to t = 6, where that value is 1e-9.
__device__ __forceinline__ float normal_tail(float t) {
  constexpr float terms[] = {-1.69345223e-6f, 5.90271981e-5f, -9.12743956e-4f, 8.44992191e-3f,
                             -5.38714025e-2f, -0.458516521f,  -1.15124872f,    -0.999992847f};
  float sum = terms[0];
#pragma unroll
  for (int i = 1; i < 8; ++i) sum = fmaf(sum, t, terms[i]);
  return power_of_two(sum);
}

// Only SwiGLU reads `up`.
__device__ __forceinline__ float activate(float x, float up) {
  if constexpr (activation == relu) {
    return extreme<true>(x, 0.f);
  } else if constexpr (activation == gelu) {
    const float size = fminf(fabsf(x), 16);  // Past this the tail is 0, and infinity times 0 would be NaN.
    return fmaf(-size, normal_tail(size), extreme<true>(x, 0.f));
  } else if constexpr (activation == swiglu) {
    return __fdividef(x, 1 + power_of_two(-1.44269504f * x)) * up;
  } else {
    return x;
  }
}

__device__ __forceinline__ unsigned rounded_pair(float first, float second) {
#ifdef EXPLORER_EMULATOR
  const scalar_t both[] = {scalar_t(first), scalar_t(second)};
  return bits_as<unsigned>(both);
#else
  unsigned both;
  if constexpr (same_type<scalar_t, __half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  return both;
#endif
}
