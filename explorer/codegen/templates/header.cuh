{% for line in preface %}
// {{ line | one_line }}
{% endfor %}
{% set first = overloads[0].signature %}
//
// Build it with: nvcc {{ command | one_line }}
//
//   {{ name }}::Workspace workspace;  // keep it between calls, and use it on one stream and device
//   cudaError_t status = {{ name }}::run({{ first.c_types | join(", ") }}, workspace, stream);
//
// `run` takes contiguous tensors on the current device:
{% for tensor, shape in first.shapes.items() %}
//   {{ first.arguments[tensor] }}[{{ shape | map("python") | join(", ") }}]{{ ", or nullptr" if first.problem.tensors[tensor].optional else "" }}
{% endfor %}
// It returns cudaErrorInvalidValue for sizes that the problem does not have, and cudaErrorNotSupported for sizes or
// addresses that no config here can serve. Nothing is launched then.
//
// The file has the builds, the routes that launch them, `run`, and then the kernels' sources. Each build gets its source
// by including this file again.
{% set guard = name | upper %}
#ifndef {{ guard }}_SOURCES
#if defined(__FILE_NAME__)
#define {{ guard }}_SOURCES __FILE_NAME__
#elif __has_include(__FILE__)
#define {{ guard }}_SOURCES __FILE__
#else
#define {{ guard }}_SOURCES "{{ file_name }}"
#endif

{% include "includes.h" %}

#define {{ guard }}_BUILDING
{% include "builds.h" %}
#undef {{ guard }}_BUILDING

{% include "host.h" %}

namespace {{ name }} {

// The device memory that the kernels need. It grows as calls ask for more.
class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  ~Workspace() {
    for (const detail::Pool* pool : {&job_.scratch, &job_.zeroed}) {
      if (pool->start) cudaFree(pool->start);
    }
  }

  template <class Call> cudaError_t serve(cudaError_t (*function)(const Call&, detail::Job&), const Call& call, cudaStream_t stream) {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    if (const cudaError_t error = cudaStreamIsCapturing(stream, &capture)) return error;
    const bool is_captured = capture != cudaStreamCaptureStatusNone;
    detail::Job own;  // A CUDA graph may outlive this object, and be replayed beside anything.
    detail::Job& job = is_captured ? own : job_;
    job.stream = stream;
    cudaError_t error = function(call, job);
    if (error == cudaSuccess && job.is_short()) {
      error = grow(job.scratch, false, stream);
      if (error == cudaSuccess) error = grow(job.zeroed, true, stream);
      if (error == cudaSuccess) error = function(call, job);
    }
    if (is_captured) release(job.scratch, stream);
    if (is_captured || error != cudaSuccess) release(job.zeroed, stream);  // Half a call may leave it dirty.
    return error;
  }

 private:
  static void release(detail::Pool& pool, cudaStream_t stream) {
    if (pool.start) cudaFreeAsync(pool.start, stream);
    pool.start = nullptr;
    pool.bytes = 0;
  }

  static cudaError_t grow(detail::Pool& pool, bool zeroed, cudaStream_t stream) {
    if (pool.wanted <= pool.bytes) return cudaSuccess;
    release(pool, stream);
    void* start = nullptr;
    if (const cudaError_t error = cudaMallocAsync(&start, pool.wanted, stream)) return error;
    pool.start = static_cast<char*>(start);
    pool.bytes = pool.wanted;
    return zeroed ? cudaMemsetAsync(start, 0, pool.bytes, stream) : cudaSuccess;
  }

  detail::Job job_;
};
{% for overload in overloads %}
{% set signature = overload.signature %}

static inline cudaError_t run({{ signature | parameters | join(", ") }},
                       Workspace& workspace, cudaStream_t stream = nullptr) {
  return workspace.serve(detail::{{ signature.name }}::serve, {{ "{" }}{{ signature.c_types | join(", ") }}}, stream);
}
{% endfor %}

}  // namespace {{ name }}

#elif defined({{ guard }}_BUILDING)

{{ sources }}

#endif
