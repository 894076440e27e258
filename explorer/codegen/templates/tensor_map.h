// The bytes of a TMA descriptor, which a kernel takes as a CUtensorMap or as any other struct of that size.
using Descriptor = Fields<Size, Size, Size, Size, Size, Size, Size, Size, Size, Size, Size, Size, Size, Size, Size, Size>;
using Sizes = std::initializer_list<Size>;

// The innermost dimension comes first. The runtime finds the driver's function, so nothing links against libcuda.
inline Descriptor tensor_map(Job& job, const void* tensor, Size byte_offset, Sizes sizes, Sizes byte_strides, Sizes box,
                             int data_type, int swizzle) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, nullptr);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  // The driver needs a context, and a thread that has queued nothing yet has none.
  if (job.is_going()) job.error = cudaSetDevice(job.device);
  Descriptor descriptor{};
  if (!job.is_going()) return descriptor;
  cuuint64_t extents[5] = {}, strides[5] = {};
  cuuint32_t sides[5] = {}, steps[5] = {1, 1, 1, 1, 1};
  std::copy(sizes.begin(), sizes.end(), extents);
  std::copy(byte_strides.begin(), byte_strides.end(), strides);
  std::copy(box.begin(), box.end(), sides);
  CUtensorMap map;
  if (!encode || encode(&map, CUtensorMapDataType(data_type), cuuint32_t(sizes.size()), (char*)tensor + byte_offset, extents,
                        strides, sides, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(swizzle),
                        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    job.error = cudaErrorInvalidValue;
    return descriptor;
  }
  std::memcpy(&descriptor, &map, sizeof map);
  return descriptor;
}
