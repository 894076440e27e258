// NVIDIA's header, read as host code.
#pragma once
#include <cuda_fp16.h>
#pragma push_macro("__CUDA_ARCH__")
#undef __CUDA_ARCH__
#include_next <cuda_bf16.h>
#pragma pop_macro("__CUDA_ARCH__")

EMULATOR_NARROW_TYPE(__bfloat16, __nv_bfloat16, __nv_bfloat162)
