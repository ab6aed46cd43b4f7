#include "host/kernels/gemm/plain.h"

#include "host/kernels/vector/scalar.h"

enum { ROWS = 32, COLUMNS = 32, DEPTH = 64, SMALL_WORK = 1 << 17 };

typedef struct gemm_job {
  const sy_gemm *gemm;
  void *c;
  const void *a, *b, *bias;
} gemm_job;

static int64_t offset_of(const sy_gemm *gemm, const sy_matrix *matrix, int64_t batch, int64_t row, int64_t column) {
  return sy_batch_offset(gemm, matrix, batch) + row * matrix->row_stride + column * matrix->column_stride;
}

// A task is a block of c. It copies b a piece at a time, so that the inner loop is contiguous and of a fixed length.
// Integers are unsigned here, so that they wrap.
#define DEFINE_GEMM_TASK(name, T)                                                                             \
  static void name(const void *context, int64_t task, SY_UNUSED int worker) {                                 \
    const gemm_job *job = context;                                                                            \
    const sy_gemm *g = job->gemm;                                                                             \
    const int64_t across = sy_ceil_div(g->n, COLUMNS), down = sy_ceil_div(g->m, ROWS);                        \
    const int64_t batch = task / across / down, m = task / across % down * ROWS, n = task % across * COLUMNS; \
    const int64_t rows = sy_min64(ROWS, g->m - m), columns = sy_min64(COLUMNS, g->n - n);                     \
    T sums[ROWS][COLUMNS] = {0}, piece[DEPTH][COLUMNS];                                                       \
    for (int64_t k = 0; k < g->k; k += DEPTH) {                                                               \
      const int64_t depth = sy_min64(DEPTH, g->k - k);                                                        \
      for (int64_t p = 0; p < depth; p++) {                                                                   \
        int64_t at = offset_of(g, &g->b, batch, k + p, n);                                                    \
        for (int j = 0; j < COLUMNS; j++)                                                                     \
          piece[p][j] = j < columns ? SY_AT(T, job->b, at + j * g->b.column_stride) : 0;                      \
      }                                                                                                       \
      for (int64_t i = 0; i < rows; i++) {                                                                    \
        int64_t at = offset_of(g, &g->a, batch, m + i, k);                                                    \
        for (int64_t p = 0; p < depth; p++) {                                                                 \
          T factor = SY_AT(T, job->a, at + p * g->a.column_stride);                                           \
          for (int j = 0; j < COLUMNS; j++) sums[i][j] += factor * piece[p][j];                               \
        }                                                                                                     \
      }                                                                                                       \
    }                                                                                                         \
    for (int64_t i = 0; i < rows; i++) {                                                                      \
      for (int64_t j = 0; j < columns; j++) {                                                                 \
        if (g->has_bias) sums[i][j] += SY_AT(T, job->bias, offset_of(g, &g->bias, batch, m + i, n + j));      \
        SY_AT(T, job->c, offset_of(g, &g->c, batch, m + i, 0) + n + j) = sums[i][j];                          \
      }                                                                                                       \
    }                                                                                                         \
  }

DEFINE_GEMM_TASK(gemm_f64, double)
DEFINE_GEMM_TASK(gemm_i32, uint32_t)
DEFINE_GEMM_TASK(gemm_i64, uint64_t)

void sy_wide_gemm(sy_pool *pool, const sy_gemm *gemm, void *c, const void *a, const void *b, const void *bias) {
  const gemm_job job = {gemm, c, a, b, bias};
  sy_task task = gemm->a.dtype == SY_F64 ? gemm_f64 : sy_dtype_bytes(gemm->a.dtype) == 4 ? gemm_i32 : gemm_i64;
  int64_t batches = sy_product(SY_GEMM_BATCH_DIMS, gemm->batches);
  bool small = (double)(batches * gemm->m * gemm->n) * (double)gemm->k < SMALL_WORK;
  sy_pool_run(small ? NULL : pool, task, &job, batches * sy_ceil_div(gemm->m, ROWS) * sy_ceil_div(gemm->n, COLUMNS));
}

typedef struct conv_job {
  const sy_conv *conv;
  double *out;
  const double *in, *weight, *bias;
} conv_job;

static double window_sum(const sy_conv *conv, const double *in, const double *weight, const int64_t position[]) {
  const int64_t channels = conv->in_channels / conv->groups;
  double sum = 0;
  for (int64_t tap = 0, taps = sy_product(SY_CONV_SPATIAL_DIMS, conv->window); tap < taps; tap++) {
    int64_t in_at = 0, weight_at = 0, rest = tap;
    bool inside = true;
    for (int d = SY_CONV_SPATIAL_DIMS - 1; d >= 0; rest /= conv->window[d--]) {
      int64_t source = sy_conv_source(conv, d, position[d], rest % conv->window[d]);
      inside &= source >= 0;
      in_at += source * conv->in_strides[2 + d];
      weight_at += rest % conv->window[d] * conv->weight_strides[2 + d];
    }
    for (int64_t i = 0; inside && i < channels; i++) {
      sum += in[in_at + i * conv->in_strides[1]] * weight[weight_at + i * conv->weight_strides[1]];
    }
  }
  return sum;
}

// A task is one output channel of one image.
static void conv_f64(const void *context, int64_t task, SY_UNUSED int worker) {
  const conv_job *job = context;
  const sy_conv *conv = job->conv;
  const int64_t image = task / conv->out_channels, channel = task % conv->out_channels;
  const int64_t first = channel / (conv->out_channels / conv->groups) * (conv->in_channels / conv->groups);
  const double *in = job->in + image * conv->in_strides[0] + first * conv->in_strides[1];
  for (int64_t i = 0, count = sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes); i < count; i++) {
    int64_t position[SY_CONV_SPATIAL_DIMS], rest = i;
    int64_t at = image * conv->out_strides[0] + channel * conv->out_strides[1];
    for (int d = SY_CONV_SPATIAL_DIMS - 1; d >= 0; rest /= conv->out_sizes[d--]) {
      position[d] = rest % conv->out_sizes[d];
      at += position[d] * conv->out_strides[2 + d];
    }
    double sum = window_sum(conv, in, job->weight + channel * conv->weight_strides[0], position);
    job->out[at] = conv->has_bias ? sum + job->bias[channel] : sum;
  }
}

void sy_wide_conv(sy_pool *pool, const sy_conv *conv, double *out, const double *in, const double *weight,
                  const double *bias) {
  const conv_job job = {conv, out, in, weight, bias};
  int64_t tasks = conv->batch * conv->out_channels, outputs = tasks * sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes);
  bool small =
      (double)outputs * (double)(conv->in_channels * sy_product(SY_CONV_SPATIAL_DIMS, conv->window)) < SMALL_WORK;
  sy_pool_run(small ? NULL : pool, conv_f64, &job, tasks);
}
