// The timer's own kernels.

// Holds the stream until the host has queued a whole sample, so that no launch gap falls between its events.
// It gives up after `patience_ns`, because the call being queued may itself wait for the stream.
__global__ void gate(const volatile long long* queued, long long ticket, long long patience_ns) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (*queued < ticket && now - start < patience_ns);
}

// Moves memory and computes nothing: this evicts L2, and is the floor for a memory-bound kernel.
// A block takes a contiguous tile, then moves on by the width of the grid. The last tiles do the writing, since a kernel
// may end with as much of its output in L2 as fits.
template <int unroll, bool streaming, bool writes>
__global__ void plain_move(const uint4* data, long long vectors, uint4* out, long long out_vectors) {
  const long long tile = blockDim.x * unroll;
  const long long end = writes ? max(vectors, out_vectors) : vectors;
  const long long first_writer = (end - out_vectors) / warpSize * warpSize;
  unsigned mixed = 0;
  for (long long first = blockIdx.x * tile + threadIdx.x; first < end; first += gridDim.x * tile) {
    uint4 loaded[unroll];
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const long long i = first + u * blockDim.x;
      loaded[u] = i >= vectors ? uint4{} : streaming ? __ldcs(data + i) : __ldg(data + i);
    }
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const long long i = first + u * blockDim.x - first_writer;
      if (writes && 0 <= i && i < out_vectors) out[i] = loaded[u];
      mixed += loaded[u].x ^ loaded[u].y ^ loaded[u].z ^ loaded[u].w;
    }
  }
  if (mixed == 0x9e3779b9 && out_vectors < 0) out->x = mixed;  // never, but the compiler must keep the loads
}
