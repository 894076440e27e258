// RMS norm over the last axis. A warp takes a row, so short rows need no shared memory and no barrier.
__global__ void rms_norm(const scalar_t* __restrict__ x, const scalar_t* __restrict__ weight, scalar_t* __restrict__ y,
                         long long rows, int columns, float epsilon) {
  const long long row = (long long)blockIdx.x * rows_per_block + threadIdx.y;
  if (row >= rows) return;
  x += row * columns;
  y += row * columns;

  float squares = 0;
  for (int at = threadIdx.x; at < columns; at += 32) squares += float(x[at]) * float(x[at]);
  for (int distance = 16; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0u, squares, distance);

  const float scale = rsqrtf(squares / columns + epsilon);
  for (int at = threadIdx.x; at < columns; at += 32) y[at] = scalar_t(float(x[at]) * scale * float(weight[at]));
}
