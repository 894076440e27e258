static inline bool begin(Job& job) {
  static thread_local std::map<int, Gpu> known;
  if ((job.error = cudaGetDevice(&job.device)) != cudaSuccess) return false;
  if (!known.count(job.device)) {
    cudaDeviceProp found;
    if ((job.error = cudaGetDeviceProperties(&found, job.device)) != cudaSuccess) return false;
    Gpu& described = known[job.device];
    for (const int built : {__CUDA_ARCH_LIST__}) {  // The code that runs may be for an older architecture.
      if (built <= 100 * found.major + 10 * found.minor) described.arch = maximum(described.arch, built / 10);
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

// A route estimates its slowdown from the preferences of its plan that the call does not meet. If that is more than
// `tolerated`, it returns the estimate, or `refused` if it cannot serve the call. Otherwise it launches, and returns 0.
constexpr double refused = 1e300;

template <class Call, std::size_t Rank> struct Winner {
  using Axes = std::array<Size, Rank>;
  using Route = double (*)(const Call&, Job&, double tolerated);
  Axes axes;
  Route route;
};

// Offers the call to the winners, the nearest shape first, and then to the fallbacks. The first route whose
// preferences are all met takes it, or else the one with the least slowdown.
template <class Call, class Row, int Count>
cudaError_t offer(const Call& call, Job& job, const typename Row::Axes& axes, const Row (&winners)[Count],
                  std::initializer_list<typename Row::Route> fallbacks) {
  std::pair<double, int> order[Count];
  for (int index = 0; index < Count; ++index) {
    order[index] = {1.0, index};
    for (std::size_t axis = 0; axis != axes.size(); ++axis) {
      const Size ours = maximum(axes[axis], 1), theirs = maximum(winners[index].axes[axis], 1);
      order[index].first *= double(maximum(ours, theirs)) / double(minimum(ours, theirs));
    }
  }
  std::sort(order, order + Count);
  typename Row::Route best = nullptr;
  double least = refused;
  for (int index = 0; index < Count + int(fallbacks.size()) && least > 0; ++index) {
    const auto route = index < Count ? winners[order[index].second].route : fallbacks.begin()[index - Count];
    if (const double slowdown = route(call, job, 1); slowdown < least) best = route, least = slowdown;
  }
  if (best && least > 0) best(call, job, refused);
  return best ? job.error : cudaErrorNotSupported;
}
