// A whole program, as people write one to try a kernel out. Every config of it is a different kernel.
#include <cstdio>
#include <vector>

#ifndef BLOCK_SIZE
#define BLOCK_SIZE 256
#endif

// Each row is summed by `lanes` adjacent threads.
template <int lanes, int unroll> __global__ void __launch_bounds__(BLOCK_SIZE) sum_rows(const float* x, float* y, int rows, int columns) {
  const int row = (blockIdx.x * BLOCK_SIZE + threadIdx.x) / lanes;
  float sum = 0;
#pragma unroll unroll
  for (int column = threadIdx.x % lanes; row < rows && column < columns; column += lanes) sum += x[size_t(row) * columns + column];
  for (int distance = lanes / 2; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (row < rows && threadIdx.x % lanes == 0) y[row] = sum;
}

template <int lanes, int unroll> void row_sums(const float* x, float* y, int rows, int columns, cudaStream_t stream) {
  constexpr int rows_per_block = BLOCK_SIZE / lanes;
  sum_rows<lanes, unroll><<<(rows + rows_per_block - 1) / rows_per_block, BLOCK_SIZE, 0, stream>>>(x, y, rows, columns);
}

int main() {
  const int side = 1024;
  std::vector<float> numbers(side * side, 1);
  float *x, *y;
  cudaMalloc(&x, sizeof(float) * side * side);
  cudaMalloc(&y, sizeof(float) * side);
  cudaMemcpy(x, numbers.data(), sizeof(float) * side * side, cudaMemcpyHostToDevice);
  row_sums<32, 4>(x, y, side, side, nullptr);
  cudaMemcpy(numbers.data(), y, sizeof(float) * side, cudaMemcpyDeviceToHost);
  std::printf("%g\n", numbers[0]);
}
