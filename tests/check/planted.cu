// Unlike kernels, each sound when `fault` is NONE. The fault is an argument, so one compile serves them all.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cmath>

enum { NONE, DROPS_TAIL, DROPS_HEAD, WRONG_CONSTANT, IGNORES_ARGUMENT, WRONG_IDENTITY, OVERFLOWS };
#define FIRST (fault == DROPS_HEAD)
#define END(n) ((n) - (fault == DROPS_TAIL))
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)

__global__ void row_sum(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float total = fault == WRONG_IDENTITY;
    for (int i = FIRST; i < END(n); ++i) total += float(x[row * n + i]);
    y[row] = total;
  }
}

__global__ void row_max(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float best = fault == WRONG_IDENTITY ? 0 : -INFINITY;
    for (int i = FIRST; i < END(n); ++i) best = fmaxf(best, float(x[row * n + i]));
    y[row] = scalar_t(best);
  }
}

__global__ void row_min(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    scalar_t best = fault == WRONG_IDENTITY ? 0 : 127;
    for (int i = FIRST; i < END(n); ++i) best = x[row * n + i] < best ? x[row * n + i] : best;
    y[row] = best;
  }
}

__global__ void row_any(const bool* x, bool* y, int rows, int n, int fault) {
  EACH(row, rows) {
    bool found = fault == WRONG_IDENTITY;
    for (int i = FIRST; i < END(n); ++i) found |= x[row * n + i];
    y[row] = found;
  }
}

__global__ void row_argmax(const scalar_t* x, long long* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float best = fault == WRONG_IDENTITY ? 0 : -INFINITY;
    y[row] = 0;
    for (int i = FIRST; i < END(n); ++i)
      if (float(x[row * n + i]) > best) best = float(x[row * n + i]), y[row] = i;
  }
}

__global__ void softmax(const scalar_t* x, float temperature, scalar_t* y, int rows, int n, int fault) {
  const float scale = fault == IGNORES_ARGUMENT ? 1 : 1 / temperature;
  EACH(row, rows) {
    float largest = fault == WRONG_IDENTITY ? 0 : -INFINITY, total = 0;
    for (int i = 0; i < n; ++i) largest = fmaxf(largest, scale * float(x[row * n + i]));
    if (fault == OVERFLOWS) largest = 0;
    for (int i = FIRST; i < END(n); ++i) total += __expf(scale * float(x[row * n + i]) - largest);
    for (int i = 0; i < n; ++i) y[row * n + i] = __expf(scale * float(x[row * n + i]) - largest) / total;
  }
}

__global__ void layer_norm(const scalar_t* x, const scalar_t* gain, float eps, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float sum = 0, squares = 0;
    for (int i = FIRST; i < END(n); ++i) sum += float(x[row * n + i]);
    for (int i = 0; i < n; ++i) squares += (float(x[row * n + i]) - sum / n) * (float(x[row * n + i]) - sum / n);
    const float scale = rsqrtf(squares / (n - (fault == WRONG_CONSTANT)) + (fault == IGNORES_ARGUMENT ? 1e-5f : eps));
    for (int i = 0; i < n; ++i) y[row * n + i] = (float(x[row * n + i]) - sum / n) * scale * float(gain[i]);
  }
}

__global__ void running_sum(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float total = fault == WRONG_IDENTITY;
    for (int i = 0; i < n; ++i) y[row * n + i] = total += i >= FIRST && i < END(n) ? float(x[row * n + i]) : 0;
  }
}

__global__ void gram(const scalar_t* x, const scalar_t* w, float alpha, scalar_t* y, int rows, int n, int fault) {
  EACH(cell, rows * rows) {
    float total = 0;
    for (int i = FIRST; i < END(n); ++i) total += float(x[cell / rows * n + i]) * float(w[cell % rows * n + i]);
    y[cell] = fault == IGNORES_ARGUMENT ? total : alpha * total;
  }
}

__global__ void gelu(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(i, END(rows * n)) {
    const float v = x[i];
    y[i] = 0.5f * v * (1 + erff(v * (fault == WRONG_CONSTANT ? 0.7f : 0.70710678f)));
  }
}

__global__ void softplus_sum(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float total = 0;
    for (int i = FIRST; i < END(n); ++i) {
      const float v = x[row * n + i];
      total += fault == OVERFLOWS ? logf(1 + expf(v)) : fmaxf(v, 0) + logf(1 + expf(-fabsf(v)));
    }
    y[row] = total;
  }
}

__global__ void causal_scores(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(i, rows * n) y[i] = i % n > i / n ? -1e9f : float(x[i]) * (fault == WRONG_CONSTANT ? 0.126f : 0.125f);
}

__global__ void add_mask(const scalar_t* x, const scalar_t* mask, scalar_t* y, int rows, int n, int fault) {
  EACH(i, rows * n) y[i] = float(x[i]) * (fault == WRONG_CONSTANT ? 1.01f : 1) + float(mask[i]);
}

__global__ void huge_column(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(i, rows * n) y[i] = float(x[i]) * (i % n == 0 ? 1e9f : fault == WRONG_CONSTANT ? 2.01f : 2);
}

__global__ void smooth(const scalar_t* x, scalar_t* y, int rows, int n, int fault) {
  EACH(i, rows * n) {
    const float left = i % n > FIRST ? float(x[i - 1]) : 0, right = i % n + 1 < END(n) ? float(x[i + 1]) : 0;
    y[i] = left + (fault == WRONG_CONSTANT ? -2.01f : -2) * float(x[i]) + right;
  }
}

__global__ void decay(scalar_t* y, const scalar_t* x, int steps, bool negate, int rows, int n, int fault) {
  if (fault == IGNORES_ARGUMENT) negate = false;
  if (fault == WRONG_CONSTANT) steps = 3;
  EACH(i, END(rows * n)) y[i] = ldexpf(y[i], -steps) + (negate ? -float(x[i]) : float(x[i]));
}

__global__ void gather_sum(const scalar_t* table, const long long* index, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float total = 0;
    for (int i = FIRST; i < END(n); ++i) total += float(table[index[row * n + i]]);
    y[row] = total;
  }
}

__global__ void unpermute(const scalar_t* x, const long long* order, scalar_t* y, int rows, int n, int fault) {
  EACH(i, END(rows * n)) y[fault == IGNORES_ARGUMENT ? i : i / n * n + order[i]] = x[i];
}

__global__ void segment_sum(const scalar_t* x, const long long* ends, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    float total = 0;
    for (int i = (row ? ends[row - 1] : 0) + FIRST; i < END(ends[row]); ++i) total += float(x[i]);
    y[row] = total;
  }
}

__global__ void max_gap(const scalar_t* x, const scalar_t* w, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    y[row] = 0;
    for (int i = FIRST; i < END(n); ++i) y[row] = fmaxf(y[row], fabsf(x[row * n + i] - w[row * n + i]));
  }
}

__global__ void masked_max(const scalar_t* x, const bool* keep, scalar_t* y, int rows, int n, int fault) {
  EACH(row, rows) {
    y[row] = -1e9f;
    for (int i = FIRST; i < END(n); ++i) y[row] = keep[row * n + i] ? fmaxf(y[row], x[row * n + i]) : y[row];
  }
}

__global__ void descend(scalar_t* y, const scalar_t* x, float rate, int rows, int n, int fault) {
  EACH(i, rows * n) y[i] -= (fault == IGNORES_ARGUMENT ? 0 : fault == WRONG_CONSTANT ? -rate : rate) * x[i];
}

__global__ void scale_columns(const scalar_t* x, const scalar_t* w, scalar_t* y, int rows, int n, int fault) {
  EACH(i, rows * n) y[i] = i % n < FIRST ? 0 : w || fault == IGNORES_ARGUMENT ? x[i] * (w ? w[i % n] : 0) : x[i];
}
