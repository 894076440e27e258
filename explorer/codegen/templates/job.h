struct Gpu {
  Size {{ gpu_properties | join(", ") }};
};

struct Pool {
  char* start = nullptr;
  Size bytes = 0;
  Size wanted = 0;
};

struct Extent {
  Size x, y, z;

  Size count() const { return x * y * z; }
  dim3 dims() const { return dim3(unsigned(x), unsigned(y), unsigned(z)); }
};

struct Layout {
  Extent grid, block;
  Size shared;
  Extent cluster;
{% if not plain_only %}
  bool cooperative, overlap;
{% endif %}
};

// The bytes of a struct with these members.
template <class... Members> struct Fields {
  unsigned char bytes[8 * sizeof...(Members)];
};

template <class Member> void append(unsigned char* bytes, std::size_t& end, Member member) {
  end = (end + alignof(Member) - 1) / alignof(Member) * alignof(Member) + sizeof member;
  std::memcpy(bytes + end - sizeof member, &member, sizeof member);
}

template <class... Members, class... Values> Fields<Members...> fields(Values... values) {
  Fields<Members...> packed{};
  std::size_t end = 0;
  (append(packed.bytes, end, static_cast<Members>(values)), ...);
  return packed;
}

template <class Parameter, class Value> Parameter convert(Value value) {
  if constexpr (std::is_pointer_v<Parameter>) return (Parameter)value;
  else return static_cast<Parameter>(value);
}

template <class Parameter, class... Members> Parameter convert(Fields<Members...> packed) {
  alignas(Parameter) unsigned char bytes[sizeof(Parameter) + sizeof packed] = {};
  std::memcpy(bytes, &packed, sizeof packed);
  return *reinterpret_cast<const Parameter*>(bytes);
}

// One call's launches. They stop at the first error, and none is made while a pool is too small.
struct Job {
{% if not plain_only %}
  cudaStream_t stream = nullptr;
{% endif %}
  Pool scratch, zeroed;  // Kernels leave the second one as zeros again.
  Gpu gpu = {};
  int device = 0;
  cudaError_t error = cudaSuccess;

  bool is_short() const { return scratch.wanted > scratch.bytes || zeroed.wanted > zeroed.bytes; }
  bool is_going() const { return error == cudaSuccess && !is_short(); }

  void* take(Pool& pool, Size bytes) {
    const Size offset = pool.wanted;
    pool.wanted += (bytes + 255) / 256 * 256;
    return pool.wanted <= pool.bytes ? pool.start + offset : nullptr;
  }

  void zero(const void* target, Size bytes) {
    if (is_going() && bytes > 0) error = cudaMemsetAsync(const_cast<void*>(target), 0, bytes{{ "" if plain_only else ", stream" }});
  }

  template <class... Parameters, class... Values>
  void launch(void (*kernel)(Parameters...), const Layout& layout, Values... values) {
    if (is_going()) lift_limits(reinterpret_cast<const void*>(kernel), layout);
{% if plain_only %}
    if (is_going()) require_cluster(reinterpret_cast<const void*>(kernel), layout.cluster);
{% endif %}
    if (!is_going() || layout.grid.count() == 0) return;
{% if plain_only %}
    kernel<<<layout.grid.dims(), layout.block.dims(), layout.shared>>>(convert<Parameters>(values)...);
    error = cudaGetLastError();
{% else %}
    cudaLaunchAttribute attributes[3] = {};
    cudaLaunchConfig_t config = {layout.grid.dims(), layout.block.dims(), std::size_t(layout.shared), stream, attributes, 0};
    const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
      attributes[config.numAttrs].id = id;
      return attributes[config.numAttrs++].val;
    };
    if (const dim3 cluster = layout.cluster.dims(); layout.cluster.count() > 1) {
      add(cudaLaunchAttributeClusterDimension).clusterDim = {cluster.x, cluster.y, cluster.z};
    }
    if (layout.cooperative) add(cudaLaunchAttributeCooperative).cooperative = 1;
    if (layout.overlap) add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
    error = cudaLaunchKernelEx(&config, kernel, convert<Parameters>(values)...);
{% endif %}
  }

{% if plain_only %}
  // A plain launch takes the cluster's size from the kernel, where `__cluster_dims__` may have fixed it already.
  void require_cluster(const void* kernel, const Extent& cluster) {
    using Three = std::array<Size, 3>;
    static std::map<std::pair<int, const void*>, Three> required;
    const Three wanted = cluster.count() > 1 ? Three{cluster.x, cluster.y, cluster.z} : Three{};
    Three& known = required[{device, kernel}];
    cudaFuncAttributes found;
    if (known == wanted || (error = cudaFuncGetAttributes(&found, kernel)) != cudaSuccess) return;
    if (wanted != Three{found.requiredClusterWidth, found.requiredClusterHeight, found.requiredClusterDepth}) {
      for (int axis = 0; axis < 3 && error == cudaSuccess; ++axis) {
        error = cudaFuncSetAttribute(kernel, cudaFuncAttribute(cudaFuncAttributeRequiredClusterWidth + axis), int(wanted[axis]));
      }
    }
    if (error == cudaSuccess) known = wanted;
  }

{% endif %}
  void lift_limits(const void* kernel, const Layout& layout) {
    if (layout.cluster.count() > 8) error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    static thread_local std::set<std::pair<int, const void*>> lifted;
    if (error != cudaSuccess || layout.shared == 0 || lifted.count({device, kernel})) return;
    cudaFuncAttributes found;
    if ((error = cudaFuncGetAttributes(&found, kernel)) != cudaSuccess) return;
    const int most = int(gpu.shared_per_block - Size(found.sharedSizeBytes));
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
    if (error == cudaSuccess) lifted.insert({device, kernel});
  }
};
