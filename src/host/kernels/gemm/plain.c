#include "host/kernels/gemm/plain.h"

#include "host/kernels/gemm/driver.h"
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
    T totals[ROWS][COLUMNS] = {0}, piece[DEPTH][COLUMNS];                                                     \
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
          for (int j = 0; j < COLUMNS; j++) totals[i][j] += factor * piece[p][j];                             \
        }                                                                                                     \
      }                                                                                                       \
    }                                                                                                         \
    for (int64_t i = 0; i < rows; i++) {                                                                      \
      for (int64_t j = 0; j < columns; j++) {                                                                 \
        if (g->has_bias) totals[i][j] += SY_AT(T, job->bias, offset_of(g, &g->bias, batch, m + i, n + j));    \
        SY_AT(T, job->c, offset_of(g, &g->c, batch, m + i, 0) + n + j) = totals[i][j];                        \
      }                                                                                                       \
    }                                                                                                         \
  }

DEFINE_GEMM_TASK(gemm_f64, double)
DEFINE_GEMM_TASK(gemm_i32, uint32_t)
DEFINE_GEMM_TASK(gemm_i64, uint64_t)

typedef struct plain_plan {
  sy_product_plan plan;
  sy_gemm gemm;
} plain_plan;

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  const sy_gemm *gemm = &((const plain_plan *)plan)->gemm;
  const gemm_job job = {gemm, operands->out, operands->left, operands->right, operands->bias};
  const sy_task task = gemm->a.dtype == SY_F64 ? gemm_f64 : sy_dtype_bytes(gemm->a.dtype) == 4 ? gemm_i32 : gemm_i64;
  const int64_t batches = sy_product(SY_GEMM_BATCH_DIMS, gemm->batches);
  sy_pool_run(pool, task, &job, batches * sy_ceil_div(gemm->m, ROWS) * sy_ceil_div(gemm->n, COLUMNS));
}

const sy_product_plan *sy_plain_gemm_prepare(sy_arena *arena, const sy_machine *machine, const sy_gemm *gemm) {
  const int64_t outputs = sy_product(SY_GEMM_BATCH_DIMS, gemm->batches) * gemm->m * gemm->n;
  const bool small = (double)outputs * (double)gemm->k < SMALL_WORK;
  plain_plan kept = {{.threads = small ? 1 : sy_pool_threads(machine->pool), .run = run}, *gemm};
  return sy_keep_product_plan(arena, &kept.plan, sizeof kept);
}
