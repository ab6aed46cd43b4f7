#include "host/linalg/dense.h"

enum { ROWS_PER_TILE = 48, THREADED_PRODUCTS = 1 << 21 };

const sy_dense_loops *sy_dense_loops_for(const sy_kernels *kernels) {
  const char *name = sy_kernels_name(kernels);
#if defined(__x86_64__)
  if (!strncmp(name, "avx2", strlen("avx2"))) return &sy_dense_loops_avx2;
  if (strcmp(name, "portable") != 0) return &sy_dense_loops_avx512;
#else
  (void)name;
#endif
  return &sy_dense_loops_portable;
}

sy_dense sy_dense_zeros(sy_workspace *w, int64_t rows, int64_t columns) {
  const sy_dense x = {w->free, rows, columns, sy_dense_stride(columns)};
  w->free += rows * x.stride;
  memset(x.at, 0, (size_t)(rows * x.stride) * sizeof *x.at);
  return x;
}

sy_dense sy_dense_identity(sy_workspace *w, int64_t rows, int64_t columns) {
  const sy_dense x = sy_dense_zeros(w, rows, columns);
  for (int64_t i = 0; i < sy_min64(rows, columns); i++) sy_dense_row(x, i)[i] = 1;
  return x;
}

typedef struct shared_update {
  const sy_dense_loops *loops;
  const sy_dense_update *whole;
} shared_update;

static void update_rows(const void *context, int64_t tile, int worker) {
  (void)worker;
  const shared_update *shared = context;
  const int64_t first = tile * ROWS_PER_TILE;
  sy_dense_update part = *shared->whole;
  part.m = sy_min64(ROWS_PER_TILE, part.m - first);
  part.c += first * part.c_stride;
  part.a += first * part.a_row_stride;
  shared->loops->update(&part);
}

void sy_dense_subtract_product(sy_workspace w, const sy_dense_update *update) {
  if (update->m * update->n * update->k < THREADED_PRODUCTS || sy_pool_threads(w.pool) == 1) {
    w.loops->update(update);
  } else {
    sy_pool_run(w.pool, update_rows, &(shared_update){w.loops, update}, sy_ceil_div(update->m, ROWS_PER_TILE));
  }
}
