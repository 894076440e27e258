// Stands in for the CUDA runtime, and prints what it is asked to do.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <set>
#include <vector>

#define __CUDA_ARCH_LIST__ 750, 900

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorNotSupported, cudaErrorLaunchOutOfResources };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };
enum { cudaFuncAttributeNonPortableClusterSizeAllowed, cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaLaunchAttributeID {
  cudaLaunchAttributeClusterDimension,
  cudaLaunchAttributeCooperative,
  cudaLaunchAttributeProgrammaticStreamSerialization
};
using cudaStream_t = void*;

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x, unsigned y, unsigned z) : x(x), y(y), z(z) {}
};
struct cudaLaunchAttributeValue {
  struct { unsigned x, y, z; } clusterDim;
  int cooperative, programmaticStreamSerializationAllowed;
};
struct cudaLaunchAttribute { cudaLaunchAttributeID id; cudaLaunchAttributeValue val; };
struct cudaLaunchConfig_t { dim3 grid, block; size_t shared; cudaStream_t stream; cudaLaunchAttribute* attrs; unsigned numAttrs; };
struct cudaFuncAttributes { size_t sharedSizeBytes; };
struct cudaDeviceProp {
  long long major, minor, multiProcessorCount, maxThreadsPerMultiProcessor, sharedMemPerBlockOptin,
      sharedMemPerMultiprocessor, l2CacheSize, totalGlobalMem;
};

inline int current_device;
inline long long launches_left = -1;  // The one after these fails.
inline cudaDeviceProp current_properties;

inline cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int) { return *found = current_properties, cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void*) { return *found = {}, cudaSuccess; }
inline cudaError_t cudaFuncSetAttribute(const void*, int, int) { return cudaSuccess; }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus*) { return cudaSuccess; }
inline cudaError_t cudaMallocAsync(void** start, size_t, cudaStream_t) { return *start = &current_device, cudaSuccess; }
inline cudaError_t cudaFreeAsync(void*, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaFree(void*) { return cudaSuccess; }

inline cudaError_t cudaMemsetAsync(void* target, int, size_t bytes, cudaStream_t) {
  return std::printf("zero %zu %zu; ", size_t(target), bytes), cudaSuccess;
}

template <class Value> void print_bytes(const Value& value) {
  for (size_t at = 0; at < sizeof value; ++at) std::printf("%02x", reinterpret_cast<const unsigned char*>(&value)[at]);
  std::printf(" ");
}

template <class... Values> cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Values...), Values... values) {
  if (launches_left-- == 0) return cudaErrorLaunchOutOfResources;
  cudaLaunchAttributeValue all = {{1, 1, 1}};
  for (const cudaLaunchAttribute* each = config->attrs; each < config->attrs + config->numAttrs; ++each) {
    if (each->id == cudaLaunchAttributeClusterDimension) all.clusterDim = each->val.clusterDim;
    all.cooperative |= each->val.cooperative;
    all.programmaticStreamSerializationAllowed |= each->val.programmaticStreamSerializationAllowed;
  }
  kernel(values...);
  const dim3 cluster(all.clusterDim.x, all.clusterDim.y, all.clusterDim.z);
  for (const dim3& each : {config->grid, config->block, cluster}) std::printf("%u %u %u ", each.x, each.y, each.z);
  std::printf("%zu %d %d ", config->shared, all.cooperative, all.programmaticStreamSerializationAllowed);
  (print_bytes(values), ...);
  return std::printf("; "), cudaSuccess;
}

template <int Size, int Alignment> struct alignas(Alignment) Opaque { char bytes[Size]; };

// These two convert only the positive numbers that they hold exactly.
inline unsigned bits_of(float value) { return __builtin_bit_cast(unsigned, value); }
struct __half {
  unsigned short bits;
  explicit __half(float value) : bits((bits_of(value) >> 13) - (112 << 10)) {}
};
struct __nv_bfloat16 {
  unsigned short bits;
  explicit __nv_bfloat16(float value) : bits(bits_of(value) >> 16) {}
};
