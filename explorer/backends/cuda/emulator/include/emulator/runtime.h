// The CUDA runtime for a source with host code. Device memory is the host's, and all work is done as it is queued.
// A function that is only declared is refused by the linker, if the plan reaches it.
#pragma once
#include <stdlib.h>

#include <cuda_runtime.h>

namespace emulator::detail {

// program.py sets these. A launch that fails is reported from there, so the host code sees no error.
extern "C" {
EMULATOR_EXPORT void (*explorer_launcher)(void (*kernel)(void**), void* arguments, const dim3* grid_and_block, size_t shared);
EMULATOR_EXPORT int explorer_hardware[6];
}
enum Property { ARCH, SM_COUNT, THREADS_PER_SM, SHARED_PER_BLOCK, SHARED_PER_SM, L2_BYTES };

// dialect.py writes `kernel<<<...>>>` as a call of this with a lambda that calls the kernel.
template <class Kernel> auto chevrons(Kernel kernel, dim3 grid, dim3 block, size_t shared = 0, cudaStream_t = nullptr) {
  return [=](auto... values) {
    auto run = [&] { kernel(values...); };
    const dim3 sizes[] = {grid, block};
    explorer_launcher([](void** closure) { (*reinterpret_cast<decltype(run)*>(closure))(); }, &run, sizes, shared);
  };
}

inline cudaError_t done(const void* = nullptr) { return cudaSuccess; }
template <class Target, class Value> cudaError_t give(Target* target, Value value) { return *target = Target(value), done(); }

}  // namespace emulator::detail

#define EMULATOR_DONE(...) { return emulator::detail::done(__VA_ARGS__); }
#define EMULATOR_GIVE(...) { return emulator::detail::give(__VA_ARGS__); }

const char* cudaGetErrorName(cudaError_t error) { return error ? "a CUDA error" : "cudaSuccess"; }
const char* cudaGetErrorString(cudaError_t error) { return error ? "the host function returned it" : "no error"; }
cudaError_t cudaGetLastError() EMULATOR_DONE()
cudaError_t cudaPeekAtLastError() EMULATOR_DONE()
cudaError_t cudaDeviceSynchronize() EMULATOR_DONE()
cudaError_t cudaStreamSynchronize(cudaStream_t) EMULATOR_DONE()
cudaError_t cudaSetDevice(int) EMULATOR_DONE()
cudaError_t cudaGetDevice(int* device) EMULATOR_GIVE(device, 0)
cudaError_t cudaStreamCreate(cudaStream_t* stream) EMULATOR_GIVE(stream, nullptr)
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) EMULATOR_GIVE(stream, nullptr)
cudaError_t cudaStreamDestroy(cudaStream_t) EMULATOR_DONE()
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) EMULATOR_DONE()
cudaError_t cudaEventCreate(cudaEvent_t* event) EMULATOR_GIVE(event, nullptr)
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) EMULATOR_GIVE(event, nullptr)
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) EMULATOR_DONE()
cudaError_t cudaEventSynchronize(cudaEvent_t) EMULATOR_DONE()
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) EMULATOR_GIVE(milliseconds, 1)
cudaError_t cudaEventDestroy(cudaEvent_t) EMULATOR_DONE()

// New memory holds NaNs, since a GPU's holds anything.
cudaError_t cudaMalloc(void** start, size_t bytes) {
  return posix_memalign(start, 256, bytes) ? cudaErrorMemoryAllocation : emulator::detail::done(memset(*start, 0xff, bytes));
}
cudaError_t cudaMallocAsync(void** start, size_t bytes, cudaStream_t) { return cudaMalloc(start, bytes); }
cudaError_t cudaFree(void* start) { return free(start), cudaSuccess; }
cudaError_t cudaFreeAsync(void* start, cudaStream_t) { return cudaFree(start); }
cudaError_t cudaMemset(void* start, int value, size_t bytes) EMULATOR_DONE(memset(start, value, bytes))
cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t) { return cudaMemset(start, value, bytes); }
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) EMULATOR_DONE(memcpy(to, from, bytes))
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) EMULATOR_DONE(memcpy(to, from, bytes))

// NVIDIA's header has these templates only for nvcc.
#define cudaMemcpyToSymbolAsync cudaMemcpyToSymbol
template <class Variable>
cudaError_t cudaMemcpyToSymbol(Variable& variable, const void* from, size_t bytes, size_t offset = 0, cudaMemcpyKind = {},
                               cudaStream_t = nullptr) EMULATOR_DONE(memcpy((char*)&variable + offset, from, bytes))
#define cudaMemcpyFromSymbolAsync cudaMemcpyFromSymbol
template <class Variable>
cudaError_t cudaMemcpyFromSymbol(void* to, Variable& variable, size_t bytes, size_t offset = 0, cudaMemcpyKind = {},
                                 cudaStream_t = nullptr) EMULATOR_DONE(memcpy(to, (char*)&variable + offset, bytes))
template <class Variable> cudaError_t cudaGetSymbolAddress(void** found, Variable& variable) EMULATOR_GIVE(found, &variable)
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute, int) EMULATOR_DONE()
template <class Kernel> cudaError_t cudaFuncSetCacheConfig(Kernel*, cudaFuncCache) EMULATOR_DONE()
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) EMULATOR_DONE()

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int threads, size_t shared, unsigned) {
  using namespace emulator::detail;
  return give(blocks, min(explorer_hardware[THREADS_PER_SM] / threads, explorer_hardware[SHARED_PER_SM] / int(shared + 1024)));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int) {
  using namespace emulator::detail;
  *found = {"cpu"};
  found->major = explorer_hardware[ARCH] / 10, found->minor = explorer_hardware[ARCH] % 10;
  found->multiProcessorCount = explorer_hardware[SM_COUNT];
  found->maxThreadsPerMultiProcessor = explorer_hardware[THREADS_PER_SM];
  found->sharedMemPerBlockOptin = explorer_hardware[SHARED_PER_BLOCK];
  found->sharedMemPerMultiprocessor = explorer_hardware[SHARED_PER_SM];
  found->l2CacheSize = explorer_hardware[L2_BYTES];
  found->warpSize = 32, found->maxThreadsPerBlock = 1024, found->sharedMemPerBlock = 48 << 10;
  found->maxGridSize[0] = 0x7fffffff, found->maxGridSize[1] = found->maxGridSize[2] = 0xffff;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  cudaDeviceProp all;
  cudaGetDeviceProperties(&all, device);
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: EMULATOR_GIVE(value, all.major)
    case cudaDevAttrComputeCapabilityMinor: EMULATOR_GIVE(value, all.minor)
    case cudaDevAttrMultiProcessorCount: EMULATOR_GIVE(value, all.multiProcessorCount)
    case cudaDevAttrMaxThreadsPerMultiProcessor: EMULATOR_GIVE(value, all.maxThreadsPerMultiProcessor)
    case cudaDevAttrMaxThreadsPerBlock: EMULATOR_GIVE(value, all.maxThreadsPerBlock)
    case cudaDevAttrMaxSharedMemoryPerBlock: EMULATOR_GIVE(value, all.sharedMemPerBlock)
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: EMULATOR_GIVE(value, all.sharedMemPerBlockOptin)
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: EMULATOR_GIVE(value, all.sharedMemPerMultiprocessor)
    case cudaDevAttrL2CacheSize: EMULATOR_GIVE(value, all.l2CacheSize)
    case cudaDevAttrWarpSize: EMULATOR_GIVE(value, all.warpSize)
    default: return cudaErrorNotSupported;
  }
}
