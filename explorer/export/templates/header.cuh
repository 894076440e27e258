{% for line in preface %}
// {{ line }}
{% endfor %}
//
// Build it with: nvcc {{ command }}
//
//   {{ name }}::Workspace workspace;  // keep it between calls, and use it on one stream and device
//   cudaError_t status = {{ name }}::run({{ forms[0].names }}, workspace, stream);
//
// `run` is at the end of this file. It takes contiguous tensors on the current device:
{% for line in forms[0].tensors %}
//   {{ line }}
{% endfor %}
// It returns cudaErrorInvalidValue for sizes that the problem does not have, and cudaErrorNotSupported for sizes or
// addresses that no config here can serve. Nothing is launched then.
#pragma once

{% include "includes.h" %}
{% for space in kernels.spaces %}

{{ space.opening }}
{{ kernels.sources[space.source] }}
{{ space.closing }}
{% endfor %}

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
    detail::Job own;  // a graph may outlive this object, and be replayed beside anything
    detail::Job& job = is_captured ? own : job_;
    job.stream = stream;
    cudaError_t error = function(call, job);
    if (error == cudaSuccess && job.is_short()) {
      error = grow(job.scratch, false, stream);
      if (error == cudaSuccess) error = grow(job.zeroed, true, stream);
      if (error == cudaSuccess) error = function(call, job);
    }
    if (is_captured) release(job.scratch, stream);
    if (is_captured || error != cudaSuccess) release(job.zeroed, stream);  // half a call may leave it dirty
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
{% for form in forms %}

static inline cudaError_t run({{ form.parameters }},
                       Workspace& workspace, cudaStream_t stream = nullptr) {
  return workspace.serve(detail::{{ form.name }}::serve, {{ "{" }}{{ form.names }}}, stream);
}
{% endfor %}

}  // namespace {{ name }}
