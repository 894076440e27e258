// A stand-in for libcuda.so.1, written from cuda.h. It has one GPU, which runs nothing. STAND_IN_* variables say how
// that GPU behaves, and are read at each call.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

namespace {

int setting(const std::string& name, int otherwise = 0) {
  const char* given = getenv(("STAND_IN_" + name).c_str());
  return given ? atoi(given) : otherwise;
}

CUresult corruption = CUDA_SUCCESS;  // Once a kernel has set it, all further work returns it.
constexpr size_t handle = 8;  // Any that is not null will do.
bool is_active = false;
thread_local CUcontext current = nullptr;

template <class T, class Value>
CUresult give(T* target, Value value) {
  *target = T(value);
  return CUDA_SUCCESS;
}

CUresult work() { return corruption; }

CUresult attribute(int* value, CUdevice_attribute which, CUdevice) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, setting("ARCH", 90) / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, setting("ARCH", 90) % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, 132);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return give(value, 2048);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, 232448);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return give(value, 233472);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return give(value, 1 << 16);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      return give(value, setting("TAKEN") ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT);
    default: return give(value, 0);
  }
}

CUresult card_uuid(CUuuid* uuid, CUdevice) {
  memset(uuid->bytes, 0xab, sizeof uuid->bytes);
  const int card = setting("CARD");
  memcpy(uuid->bytes, &card, sizeof card);
  return CUDA_SUCCESS;
}

CUresult slice_uuid(CUuuid* uuid, CUdevice device) {
  card_uuid(uuid, device);
  uuid->bytes[15] += setting("SLICE");
  return CUDA_SUCCESS;
}

CUresult launch(const CUlaunchConfig* config, CUfunction, void**, void**) {
  if (corruption) return corruption;
  const int blocks = config->gridDimX * config->gridDimY * config->gridDimZ;
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttribute& each = config->attrs[i];
    if (each.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && blocks > setting("RESIDENT_BLOCKS", 132))
      return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && int(each.value.clusterDim.x) > setting("CLUSTER", 16))
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  const CUresult error = CUresult(setting("LAUNCH_ERROR"));
  if (setting("CORRUPTS")) corruption = error;
  return error;
}

CUresult retain(CUcontext* context, CUdevice) {
  if (setting("TAKEN")) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  is_active = true;
  return give(context, handle);
}

CUresult device_name(char* name, int length, CUdevice) {
  snprintf(name, length, setting("SLICE") ? "Stand-in MIG 1g.10gb" : "Stand-in");
  return CUDA_SUCCESS;
}

CUresult load(CUmodule* module, const void*) {
  give(module, handle);
  return CUresult(setting("LOAD_ERROR"));
}

CUresult set_current(CUcontext context) { return give(&current, context); }

#define CALL(name, ...) {#name, reinterpret_cast<void*>(+__VA_ARGS__)}
const std::map<std::string, void*> calls = {
    CALL(cuInit, [](unsigned) { return CUresult(setting("INIT_ERROR")); }),
    CALL(cuDriverGetVersion, [](int* version) { return give(version, setting("VERSION", 13000)); }),
    CALL(cuGetErrorString, [](CUresult, const char** text) { return give(text, "the stand-in says no"); }),
    CALL(cuDeviceGetCount, [](int* count) { return give(count, 1); }),
    CALL(cuDeviceGet, [](CUdevice* device, int index) { return give(device, index); }),
    CALL(cuDeviceGetName, device_name),
    CALL(cuDeviceGetAttribute, attribute),
    CALL(cuDeviceTotalMem, [](size_t* bytes, CUdevice) { return give(bytes, 80ull << 30); }),
    CALL(cuDeviceGetPCIBusId, [](char* id, int, CUdevice) { return strcpy(id, "0000:01:00.0"), CUDA_SUCCESS; }),
    CALL(cuDeviceGetUuid, slice_uuid),
    CALL(cuDevicePrimaryCtxRetain, retain),
    CALL(cuDevicePrimaryCtxGetState, [](CUdevice, unsigned*, int* active) { return give(active, is_active); }),
    CALL(cuCtxSetCurrent, set_current),
    CALL(cuCtxPushCurrent, set_current),
    CALL(cuCtxPopCurrent, [](CUcontext*) { return set_current(nullptr); }),
    CALL(cuCtxGetCurrent, [](CUcontext* context) { return give(context, current); }),
    CALL(cuModuleLoadData, load),
    CALL(cuModuleGetFunction, [](CUfunction* function, CUmodule, const char*) { return give(function, handle); }),
    CALL(cuEventCreate, [](CUevent* event, unsigned) { return give(event, handle); }),
    CALL(cuMemAllocHost, [](void** address, size_t bytes) { return give(address, malloc(bytes)); }),
    CALL(cuMemAlloc, [](CUdeviceptr* address, size_t bytes) { return give(address, malloc(bytes)); }),
    CALL(cuLaunchKernelEx, launch),
    CALL(cuCtxSynchronize, work),
    CALL(cuFuncSetAttribute, work),
    CALL(cuMemsetD8Async, work),
    CALL(cuModuleUnload, work),
};

CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

CUresult cuInit(unsigned) { return CUresult(setting("INIT_ERROR")); }

// The bindings find every other function through this one.
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t, CUdriverProcAddressQueryResult*) {
  if (!strcmp(name, "cuDeviceGetUuid") && version < 11040) return give(function, card_uuid);
  return calls.count(name) ? give(function, calls.at(name)) : give(function, not_supported);
}
