// Matmul: the packed product, or a pass straight over b when a has only a few rows.
#include "host/kernels/gemm/column_cache.h"
#include "host/kernels/gemm/driver.h"
#include "host/kernels/gemm/plain.h"

enum { FEW_ROWS = 4, FEW_STRETCH = 16384, FEW_COLUMNS = 64, FEW_LINE = 4096, FEW_TURNS = 16, MODEST_ROWS = 256 };
enum { SHELF_COLUMNS = 256 }; // those of the widest task, so that it has none made twice

typedef struct gemm_job {
  sy_driver plan;
  const sy_gemm *gemm;
  const void *a, *b, *bias;
  sy_destination c;
  bool few;
  bool transposed; // it computes c' = b' a'
  int64_t few_columns;
  sy_column_cache shelf; // if it has a producer, that stands for b; its memory follows what pack_b works in
} gemm_job;

static sy_block block_of(const gemm_job *job, const sy_matrix *matrix, const char *data, int64_t batch, int64_t rows,
                         int64_t columns) {
  const int bytes = sy_dtype_bytes(matrix->dtype);
  sy_block block = {data + sy_batch_offset(job->gemm, matrix, batch) * bytes,
                    matrix->dtype,
                    rows,
                    columns,
                    matrix->row_stride * bytes,
                    matrix->column_stride * bytes};
  return job->transposed ? sy_block_transposed(block) : block;
}

static sy_block operand(const gemm_job *job, int64_t batch, bool left) {
  const sy_gemm *gemm = job->gemm;
  if (left != job->transposed) return block_of(job, &gemm->a, job->a, batch, gemm->m, gemm->k);
  return block_of(job, &gemm->b, job->b, batch, gemm->k, gemm->n);
}

static sy_block left_operand(const sy_driver *plan, int64_t batch) {
  return operand((const gemm_job *)plan, batch, true);
}

static sy_block right_part(const sy_driver *plan, int64_t batch, sy_interval k, sy_interval n) {
  if (((const gemm_job *)plan)->shelf.producer) return (sy_block){0};
  return sy_block_part(operand((const gemm_job *)plan, batch, false), k.start, k.count, n.start, n.count);
}

static void pack_right(const sy_driver *plan, const sy_method *method, int64_t batch, sy_interval k, sy_interval n,
                       float *panels, float *spare) {
  const sy_block part = right_part(plan, batch, k, n);
  sy_pack_panels(method, panels, &part, spare);
}

static void pack_produced(const sy_driver *plan, const sy_method *method, int64_t batch, sy_interval k, sy_interval n,
                          float *panels, float *spare) {
  (void)batch;
  const sy_column_cache *shelf = &((const gemm_job *)plan)->shelf;
  for (int64_t done = 0; done < n.count; done += shelf->width) {
    const sy_block group = sy_column_cache_get(shelf, (char *)spare + SY_PACK_SPARE_BYTES, n.start + done);
    const sy_block part = sy_block_part(group, k.start, k.count, 0, group.columns);
    sy_pack_panels(method, panels + done * (k.count >> method->pairs), &part, spare);
  }
}

static char *shelf_of(const gemm_job *job, char *scratch, int worker) {
  return scratch + worker * job->plan.worker_bytes + job->plan.spare_at + SY_PACK_SPARE_BYTES;
}

static void finish(const sy_driver *plan, int64_t batch, sy_interval m, sy_interval n, float *sums, int worker) {
  const gemm_job *job = (const gemm_job *)plan;
  const sy_gemm *gemm = job->gemm;
  if (gemm->has_bias) {
    sy_block bias = block_of(job, &gemm->bias, job->bias, batch, gemm->m, gemm->n);
    bias = sy_block_part(bias, m.start, m.count, n.start, n.count);
    plan->method.routines->widen(sums, plan->sums_stride, &bias, true);
  }
  const int64_t down = job->transposed ? 1 : gemm->c.row_stride, across = job->transposed ? gemm->c.row_stride : 1;
  const int64_t offset = sy_batch_offset(gemm, &gemm->c, batch) + m.start * down + n.start * across;
  sy_deliver(plan->method.routines, &job->c,
             &(sy_accumulators){sums, m.count, n.count, plan->sums_stride, offset, down}, across, worker);
}

static void run_few(const void *context, int64_t task, int worker) {
  const gemm_job *job = context;
  const sy_driver *plan = &job->plan;
  const sy_routines *routines = plan->method.routines;
  const int64_t batch = task / plan->n_parts, first = task % plan->n_parts * job->few_columns;
  const sy_interval n = {first, sy_min64(job->few_columns, plan->n - first)};
  char *scratch = plan->scratch + worker * plan->worker_bytes;
  float *rows = (float *)(scratch + plan->strip_at), *sums = (float *)(scratch + plan->sums_at);
  const sy_block a = operand(job, batch, true);
  const sy_block b = job->shelf.producer
                         ? sy_column_cache_get(&job->shelf, shelf_of(job, plan->scratch, worker), n.start)
                         : right_part(plan, batch, (sy_interval){0, plan->k}, n);
  memset(sums, 0, (size_t)(plan->m * plan->sums_stride) * sizeof *sums);
  for (int64_t k = 0; k < plan->k; k += FEW_STRETCH) {
    const int64_t depth = sy_min64(FEW_STRETCH, plan->k - k);
    sy_block a_part = sy_block_part(a, 0, plan->m, k, depth), b_part = sy_block_part(b, k, depth, 0, n.count);
    routines->widen(rows, sy_row_pitch(depth), &a_part, false);
    routines->multiply_few(sums, plan->sums_stride, rows, sy_row_pitch(depth), plan->m, &b_part);
  }
  for (int64_t done = 0; done < n.count; done += SY_LONGEST_ACCUMULATORS) {
    const sy_interval part = {n.start + done, sy_min64(SY_LONGEST_ACCUMULATORS, n.count - done)};
    finish(plan, batch, (sy_interval){0, plan->m}, part, sums + done, worker);
  }
}

static size_t divide_few(gemm_job *job, sy_pool *pool, bool contiguous_columns) {
  sy_driver *plan = &job->plan;
  plan->pool = plan->batches * plan->n * plan->k < 2 * SY_SMALL_PASS ? NULL : pool;
  const int threads = sy_pool_threads(plan->pool);
  // Memory is read fastest in long runs. Contiguous columns give them even to tasks that are small enough to even out.
  const int64_t turns = sy_max64(contiguous_columns ? FEW_TURNS : 1, sy_ceil_div(plan->n, (int64_t)threads * FEW_LINE));
  job->few_columns = job->shelf.producer ? FEW_COLUMNS : sy_largest_part(plan->n, FEW_COLUMNS, threads * turns);
  plan->n_parts = sy_ceil_div(plan->n, job->few_columns);
  plan->sums_stride = job->few_columns;
  plan->strip_at =
      sy_reserve(&plan->worker_bytes, plan->m * sy_row_pitch(sy_min64(plan->k, FEW_STRETCH)) * SY_FLOAT_BYTES);
  plan->sums_at = sy_reserve(&plan->worker_bytes, plan->m * plan->sums_stride * SY_FLOAT_BYTES);
  if (job->shelf.producer) plan->spare_at = sy_reserve(&plan->worker_bytes, plan->spare_bytes);
  return (size_t)(plan->worker_bytes * threads);
}

// Turning pays if b has only a few columns, or if it spares a large weight its transposition: a modest a is packed
// instead, and the weight streams through the tile as it lies.
static bool is_better_turned(const sy_gemm *gemm, int lanes) {
  if (gemm->m <= FEW_ROWS || gemm->n <= FEW_ROWS) return gemm->m > gemm->n;
  const int64_t idle_lanes = sy_round_up(gemm->m, lanes) - gemm->m;
  return gemm->b.row_stride == 1 && gemm->m <= MODEST_ROWS && gemm->n >= 4 * gemm->m && gemm->k >= 4 * FEW_COLUMNS &&
         idle_lanes <= sy_max64(8, gemm->m / 16);
}

static int64_t reserve_shelf(gemm_job *job, int panel_width) {
  const sy_gemm *gemm = job->gemm;
  const int64_t bytes = sy_dtype_bytes(gemm->b.dtype);
  sy_column_cache *shelf = &job->shelf;
  shelf->b = (sy_block){NULL, gemm->b.dtype, gemm->k, gemm->n, bytes, gemm->k * bytes};
  shelf->width = job->few ? FEW_COLUMNS : panel_width;
  shelf->slots = job->few ? 1 : sy_ceil_div(sy_min64(gemm->n, SHELF_COLUMNS), shelf->width);
  return sy_column_cache_reserve(shelf);
}

static size_t prepare(gemm_job *job, const sy_machine *machine) {
  static const sy_driver_client client = {left_operand, pack_right, right_part, finish};
  static const sy_driver_client producing = {left_operand, pack_produced, right_part, finish};
  const bool produced = job->shelf.producer != NULL;
  const sy_gemm *gemm = job->gemm;
  sy_driver *plan = &job->plan;
  *plan = (sy_driver){.m = gemm->m, .n = gemm->n, .k = gemm->k};
  plan->method = sy_method_for(machine->kernels, gemm->precision, gemm->a.dtype, gemm->k, gemm->a.column_stride);
  plan->tolerance = sy_int16_tolerance(gemm->precision, gemm->a.dtype);
  if (sy_product_takes_integers(plan)) {
    job->transposed = gemm->swapped; // the guard of rows must see those that were asked for
  } else {
    job->transposed = !produced && is_better_turned(gemm, machine->kernels->routines->lanes);
    plan->tolerance = 0;
  }
  const int64_t a_step = job->transposed ? gemm->b.row_stride : gemm->a.column_stride;
  const int64_t b_step = job->transposed ? gemm->a.column_stride : gemm->b.row_stride;
  const int64_t b_across = job->transposed ? gemm->a.row_stride : gemm->b.column_stride;
  plan->client = produced ? &producing : &client;
  plan->method = sy_method_for(machine->kernels, gemm->precision, gemm->a.dtype, gemm->k, a_step);
  plan->batches = sy_product(SY_GEMM_BATCH_DIMS, gemm->batches);
  plan->m = job->transposed ? gemm->n : gemm->m;
  plan->n = job->transposed ? gemm->m : gemm->n;
  plan->k = gemm->k;
  plan->stages_pairs = gemm->b.dtype == SY_BF16 && gemm->a.dtype == SY_BF16 && gemm->k % 2 == 0 && b_step == 1;
  plan->k_unit = 1;
  plan->finish_rows = (job->transposed ? SY_MOST_LANES : 4) * SY_TILE_ROWS;
  plan->spare_bytes = SY_PACK_SPARE_BYTES;
  job->few = plan->m > 0 && plan->n > 0 && plan->m <= FEW_ROWS && (b_step == 1 || b_across == 1);
  if (produced) plan->spare_bytes += reserve_shelf(job, machine->kernels->routines->panel_width);
  return job->few ? divide_few(job, machine->pool, b_step == 1) : sy_driver_plan(plan, machine->pool);
}

static bool is_wide(const sy_gemm *gemm) { return sy_compute_dtype(gemm->a.dtype) != SY_F32; }

size_t sy_gemm_scratch(const sy_machine *machine, const sy_gemm *gemm) {
  gemm_job job = {.gemm = gemm};
  return is_wide(gemm) ? 0 : prepare(&job, machine);
}

sy_grid sy_gemm_grid(const sy_machine *machine, const sy_gemm *gemm) {
  gemm_job job = {.gemm = gemm};
  prepare(&job, machine);
  const int64_t m_parts = job.few ? 1 : job.plan.m_parts, n_parts = job.plan.n_parts;
  return job.transposed ? (sy_grid){n_parts, m_parts} : (sy_grid){m_parts, n_parts};
}

static void run(gemm_job *job, const sy_machine *machine, void *scratch) {
  prepare(job, machine);
  for (int worker = 0; job->shelf.producer && worker < sy_pool_threads(job->plan.pool); worker++) {
    sy_column_cache_clear(&job->shelf, shelf_of(job, scratch, worker));
  }
  if (job->few) {
    job->plan.scratch = scratch;
    sy_pool_run(job->plan.pool, run_few, job, job->plan.batches * job->plan.n_parts);
  } else {
    sy_driver_run(&job->plan, scratch);
  }
}

void sy_gemm_run(const sy_machine *machine, const sy_gemm *gemm, void *c, const void *a, const void *b,
                 const void *bias, void *scratch) {
  if (is_wide(gemm)) {
    sy_wide_gemm(machine->pool, gemm, c, a, b, bias);
  } else {
    run(&(gemm_job){.gemm = gemm, .a = a, .b = b, .bias = bias, .c = {NULL, c, gemm->c.dtype}}, machine, scratch);
  }
}

void sy_gemm_run_into(const sy_machine *machine, const sy_gemm *gemm, const sy_epilogue *epilogue, const void *a,
                      const void *b, const void *bias, void *scratch) {
  run(&(gemm_job){.gemm = gemm, .a = a, .b = b, .bias = bias, .c = {.epilogue = epilogue}}, machine, scratch);
}

size_t sy_produced_gemm_scratch(const sy_machine *machine, const sy_gemm *gemm, const sy_producer *b) {
  return prepare(&(gemm_job){.gemm = gemm, .shelf = {.producer = b}}, machine);
}

void sy_produced_gemm_run(const sy_machine *machine, const sy_gemm *gemm, const sy_epilogue *epilogue, void *c,
                          const void *a, const sy_producer *b, const void *bias, void *scratch) {
  gemm_job job = {.gemm = gemm, .a = a, .bias = bias, .c = {epilogue, c, gemm->c.dtype}, .shelf = {.producer = b}};
  run(&job, machine, scratch);
}
