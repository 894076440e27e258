// CUB's 256-bin histogram with 32-bit counters, the path that it is tuned for, behind a C interface.
#include <cub/device/device_histogram.cuh>

// With a null `scratch`, this only sets `scratch_bytes`. Returns null, or what went wrong.
extern "C" const char* count_bytes(void* scratch, size_t* scratch_bytes, const unsigned char* x, int* counts,
                                   int length, cudaStream_t stream) {
  constexpr int bins = 256;
  const cudaError_t error =
      cub::DeviceHistogram::HistogramEven(scratch, *scratch_bytes, x, counts, bins + 1, 0, bins, length, stream);
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
