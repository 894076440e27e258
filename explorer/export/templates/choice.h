static inline bool begin(Job& job) {
  static thread_local std::map<int, Gpu> known;
  if ((job.error = cudaGetDevice(&job.device)) != cudaSuccess) return false;
  if (!known.count(job.device)) {
    cudaDeviceProp found;
    if ((job.error = cudaGetDeviceProperties(&found, job.device)) != cudaSuccess) return false;
    Gpu& described = known[job.device];
    for (const int built : {__CUDA_ARCH_LIST__}) {  // the code that runs may be for an older architecture
      if (built <= 100 * found.major + 10 * found.minor) described.arch = larger(described.arch, built / 10);
    }
    described.sm_count = found.multiProcessorCount;
    described.threads_per_sm = found.maxThreadsPerMultiProcessor;
    described.shared_per_block = Size(found.sharedMemPerBlockOptin);
    described.shared_per_sm = Size(found.sharedMemPerMultiprocessor);
    described.l2_bytes = found.l2CacheSize;
    described.memory_bytes = Size(found.totalGlobalMem);
  }
  job.gpu = known[job.device];
  job.scratch.wanted = job.zeroed.wanted = 0;
  return true;
}

template <class Call, std::size_t Rank> struct Tuned {
  using Sizes = std::array<Size, Rank>;
  Sizes sizes;
  bool (*route)(const Call&, Job&);
};

// Offers the call to each route in turn, the one listed for the nearest sizes first.
template <class Call, class Row, int Count>
bool offer(const Call& call, Job& job, const typename Row::Sizes& sizes, const Row (&tuned)[Count]) {
  static thread_local std::map<typename Row::Sizes, std::vector<decltype(Row::route)>> orders;
  if (orders.size() > 4096) orders.clear();
  auto& routes = orders[sizes];
  if (routes.empty()) {
    std::pair<double, int> order[Count];
    for (int index = 0; index < Count; ++index) {
      order[index] = {1.0, index};
      for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
        const Size ours = sizes[axis] + 1, theirs = tuned[index].sizes[axis] + 1;
        order[index].first *= double(larger(ours, theirs)) / double(smaller(ours, theirs));
      }
    }
    std::sort(order, order + Count);
    for (const auto& each : order) {
      const auto route = tuned[each.second].route;
      if (std::find(routes.begin(), routes.end(), route) == routes.end()) routes.push_back(route);
    }
  }
  return std::any_of(routes.begin(), routes.end(), [&](auto route) { return route(call, job); });
}
