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

template <class Call, int Rank> struct Tuned {
  Size sizes[Rank];
  bool (*route)(const Call&, Job&);
};

// Offers the call to each route in turn, the one tuned for the nearest sizes first.
template <class Call, int Rank, int Count>
bool offer(const Call& call, Job& job, const Size (&sizes)[Rank], const Tuned<Call, Rank> (&tuned)[Count]) {
  std::pair<double, int> order[Count];
  for (int index = 0; index < Count; ++index) {
    order[index] = {1.0, index};
    for (int axis = 0; axis < Rank; ++axis) {
      const Size ours = sizes[axis] + 1, theirs = tuned[index].sizes[axis] + 1;
      order[index].first *= double(larger(ours, theirs)) / double(smaller(ours, theirs));
    }
  }
  std::sort(order, order + Count);
  return std::any_of(order, order + Count, [&](auto each) { return tuned[each.second].route(call, job); });
}
