// The rows of x lie `pitch` elements apart. Every other tensor is contiguous.

template <class Term>
__device__ float row_mean(int columns, Term term) {
  float sum = 0;
  for (int column = threadIdx.x; column < columns; column += 32) sum += term(column);
  for (int offset = 16; offset; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset);
  return sum / columns;
}

__global__ void forward(const scalar_t* x, const scalar_t* weight, const scalar_t* bias, float epsilon, scalar_t* y,
                        float* means, float* rstds, long long rows, int columns, long long pitch) {
  const long long row = 1ll * blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  x += row * pitch;
  const float mean = row_mean(columns, [&](int column) { return float(x[column]); });
  const auto centred = [&](int column) { return float(x[column]) - mean; };
  const float rstd = rsqrtf(row_mean(columns, [&](int column) { return centred(column) * centred(column); }) + epsilon);
  for (int column = threadIdx.x; column < columns; column += 32)
    y[row * columns + column] = centred(column) * rstd * float(weight[column]) + float(bias[column]);
  if (threadIdx.x == 0) means[row] = mean, rstds[row] = rstd;
}

__global__ void input_gradient(const scalar_t* grad_y, const scalar_t* x, const float* means, const float* rstds,
                               const scalar_t* weight, scalar_t* grad_x, long long rows, int columns, long long pitch) {
  const long long row = 1ll * blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  const auto normed = [&](int column) { return (float(x[row * pitch + column]) - means[row]) * rstds[row]; };
  const auto scaled = [&](int column) { return float(grad_y[row * columns + column]) * float(weight[column]); };
  const float shift = row_mean(columns, scaled);
  const float slope = row_mean(columns, [&](int column) { return scaled(column) * normed(column); });
  for (int column = threadIdx.x; column < columns; column += 32)
    grad_x[row * columns + column] = (scaled(column) - shift - normed(column) * slope) * rstds[row];
}

// Two passes give the same bits every time, which atomics would not.
__global__ void sum_groups(const scalar_t* grad_y, const scalar_t* x, const float* means, const float* rstds,
                           float2* sums, long long rows, int columns, long long pitch) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= columns) return;
  float2 sum = {0, 0};
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const float gradient = float(grad_y[row * columns + column]);
    sum.x += gradient * (float(x[row * pitch + column]) - means[row]) * rstds[row];
    sum.y += gradient;
  }
  sums[1ll * blockIdx.y * columns + column] = sum;
}

__global__ void add_groups(const float2* sums, scalar_t* grad_weight, scalar_t* grad_bias, int count, int columns) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= columns) return;
  float2 total = {0, 0};
  for (long long group = 0; group < count; ++group) {
    total.x += sums[group * columns + column].x;
    total.y += sums[group * columns + column].y;
  }
  grad_weight[column] = total.x;
  grad_bias[column] = total.y;
}
