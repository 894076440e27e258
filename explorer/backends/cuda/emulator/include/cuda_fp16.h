// NVIDIA's header, read as host code.
#pragma once
#include <emulator/narrow_floats.h>
#pragma push_macro("__CUDA_ARCH__")
#undef __CUDA_ARCH__
#include_next <cuda_fp16.h>
#pragma pop_macro("__CUDA_ARCH__")

EMULATOR_NARROW_TYPE(__half, __half, __half2)
