// Matmul, as a client of the driver. The shape and the types decide how it runs:
//
//   floats, up to 4 rows or columns             one pass over the other operand, with no packing (gemv)
//   floats, all sizes 48 or more, at DEFAULT    16-bit integers (guarded.h), where those are the fastest format
//   floats, few rows and a much larger weight   as the transposed product, so that the weight is read as it lies
//   8-bit integers                              with the larger operand read as it lies, if it can be
//   f64, i32, i64                               plain loops (plain.c)
#include "base/map.h"
#include "host/kernels/gemm/column_cache.h"
#include "host/kernels/gemm/guarded.h"
#include "host/kernels/gemm/output.h"
#include "host/kernels/gemm/plain.h"

enum {
  GEMV_ROWS = 4,
  GEMV_KC = 16384,    // a whole number of GGUF's blocks
  GEMV_UNIT = 64,     // a task's columns are a multiple of this
  GEMV_WIDEST = 4096, // and no more than this
  GEMV_TASKS = 16,    // for each thread, if the columns of b are contiguous
  FEW_ROWS = 128,
  MODEST_ROWS = 256,
  CACHED_COLUMNS = 256, // those of the widest task, so that a producer makes none of them twice
  PACKING_ROWS = 64,    // quantising b to 16 bits takes about as long as multiplying it with this many rows
};

typedef struct matmul {
  sy_driver driver;
  sy_gemm gemm;
  bool transposed; // the driver computes c' = b' a'
  bool gemv;
  int64_t gemv_columns;  // in a task
  sy_column_cache cache; // for a produced b; its memory follows the packer's in the worker's spare
  sy_product_operands operands;
} matmul;

static const matmul *matmul_of(const sy_driver *driver) { return (const matmul *)driver; }

static sy_block block_of(const matmul *job, const sy_matrix *matrix, const char *data, int64_t batch, int64_t rows,
                         int64_t columns) {
  const int bytes = sy_dtype_bytes(matrix->dtype);
  sy_block block = {data + sy_batch_offset(&job->gemm, matrix, batch) * bytes,
                    matrix->dtype,
                    rows,
                    columns,
                    matrix->row_stride * bytes,
                    matrix->column_stride * bytes};
  return job->transposed ? sy_block_transposed(block) : block;
}

// The driver's a or b.
static sy_block operand(const matmul *job, int64_t batch, bool left) {
  const sy_gemm *gemm = &job->gemm;
  if (left != job->transposed) return block_of(job, &gemm->a, job->operands.left, batch, gemm->m, gemm->k);
  return block_of(job, &gemm->b, job->operands.right, batch, gemm->k, gemm->n);
}

static sy_block whole_a(const sy_driver *driver, int64_t batch) { return operand(matmul_of(driver), batch, true); }

static void finish(const sy_driver *driver, int64_t batch, sy_interval m, sy_interval n, float *c, int worker) {
  const matmul *job = matmul_of(driver);
  const sy_gemm *gemm = &job->gemm;
  const sy_routines *routines = driver->ukernel->routines;
  if (gemm->has_bias) {
    sy_block bias = block_of(job, &gemm->bias, job->operands.bias, batch, gemm->m, gemm->n);
    bias = sy_block_part(bias, m.start, m.count, n.start, n.count);
    routines->widen(c, driver->c_stride, &bias, true);
  }
  const int64_t down = job->transposed ? 1 : gemm->c.row_stride, across = job->transposed ? gemm->c.row_stride : 1;
  const int64_t offset = sy_batch_offset(gemm, &gemm->c, batch) + m.start * down + n.start * across;
  const sy_dtype dtype = gemm->c.dtype == SY_I32 ? SY_F32 : gemm->c.dtype; // f32 is moved bit for bit
  sy_deliver(routines, &(sy_product_output){job->operands.epilogue, job->operands.out, dtype},
             &(sy_accumulators){c, m.count, n.count, driver->c_stride, offset, down}, across, worker);
}

// A plain b

static sy_block plain_source(const sy_driver *driver, int64_t batch, sy_interval k, sy_interval n) {
  return sy_block_part(operand(matmul_of(driver), batch, false), k.start, k.count, n.start, n.count);
}

static void pack_plain(const sy_driver *driver, const sy_ukernel *ukernel, int64_t batch, sy_interval k, sy_interval n,
                       float *panels, float *spare) {
  const sy_block part = plain_source(driver, batch, k, n);
  sy_pack_panels(ukernel, panels, &part, spare);
}

// A b in GGUF's blocks

// The bytes of the blocks that hold a part of b, with a row for each of its columns.
static sy_block gguf_source(const sy_driver *driver, int64_t batch, sy_interval k, sy_interval n) {
  (void)batch;
  const matmul *job = matmul_of(driver);
  const int64_t values = sy_gguf_block_values(job->gemm.b_encoding), bytes = sy_gguf_block_bytes(job->gemm.b_encoding);
  const int64_t stride = driver->k / values * bytes, first = k.start / values,
                end = sy_ceil_div(k.start + k.count, values);
  const char *data = (const char *)job->operands.right + n.start * stride + first * bytes;
  return (sy_block){data, SY_U8, n.count, (end - first) * bytes, stride, 1};
}

static sy_gguf_part gguf_part(const sy_driver *driver, sy_interval k, sy_interval n) {
  const sy_block columns = gguf_source(driver, 0, (sy_interval){0, driver->k}, n);
  return (sy_gguf_part){columns.data, matmul_of(driver)->gemm.b_encoding, n.count, columns.row_stride, k};
}

// Weights are rounded to bf16 only for the micro-kernels that gain by it: that on pairs, and the one on 16-bit
// integers, for which most such values are whole.
static void pack_gguf(const sy_driver *driver, const sy_ukernel *ukernel, int64_t batch, sy_interval k, sy_interval n,
                      float *panels, float *spare) {
  (void)batch, (void)spare;
  const bool pairs = ukernel->kr == 2, round = pairs || (driver->guarded && matmul_of(driver)->gemm.b.dtype == SY_BF16);
  const int64_t steps = sy_ukernel_steps(ukernel, k.count);
  for (int64_t done = 0; done < n.count; done += ukernel->nr, panels += steps * ukernel->nr) {
    const sy_gguf_part part = gguf_part(driver, k, sy_interval_part(n, done, ukernel->nr));
    ukernel->routines->pack_gguf(panels, &part, round, pairs);
    if (ukernel->interleave) ukernel->interleave(panels, steps, part.columns);
  }
}

// A produced b

static sy_block no_source(const sy_driver *driver, int64_t batch, sy_interval k, sy_interval n) {
  (void)driver, (void)batch, (void)k, (void)n;
  return (sy_block){0};
}

static void pack_produced(const sy_driver *driver, const sy_ukernel *ukernel, int64_t batch, sy_interval k,
                          sy_interval n, float *panels, float *spare) {
  (void)batch;
  const matmul *job = matmul_of(driver);
  char *memory = (char *)spare + SY_PACK_SPARE_BYTES;
  for (int64_t done = 0; done < n.count; done += job->cache.width) {
    const sy_block group = sy_column_cache_get(&job->cache, job->operands.right, memory, n.start + done);
    const sy_block part = sy_block_part(group, k.start, k.count, 0, group.columns);
    sy_pack_panels(ukernel, panels + done * sy_ukernel_steps(ukernel, k.count), &part, spare);
  }
}

static const sy_driver_client clients[] = {
    [SY_ENCODING_PLAIN] = {whole_a, pack_plain, plain_source, finish},
    [SY_ENCODING_Q8_0] = {whole_a, pack_gguf, gguf_source, finish},
    [SY_ENCODING_Q4_K] = {whole_a, pack_gguf, gguf_source, finish},
    [SY_ENCODING_PRODUCED] = {whole_a, pack_produced, no_source, finish},
};

static bool is_gguf(const sy_gemm *gemm) { return clients[gemm->b_encoding].pack_b == pack_gguf; }

// The worker's memory for produced columns.
static char *columns_memory(const matmul *job, int worker) {
  return sy_worker_scratch(&job->driver, worker) + job->driver.spare_at + SY_PACK_SPARE_BYTES;
}

// Few rows

// c += a b[k, n], where `a` holds the widened rows for just that part of k.
static void add_gemv(const matmul *job, int64_t batch, sy_interval k, sy_interval n, const float *a, float *c,
                     int worker) {
  const sy_driver *d = &job->driver;
  const sy_routines *routines = d->ukernel->routines;
  const int64_t pitch = sy_row_pitch(k.count);
  if (is_gguf(&job->gemm)) {
    const sy_gguf_part part = gguf_part(d, k, n);
    routines->gemv_gguf(c, d->c_stride, a, pitch, d->m, &part);
    return;
  }
  const sy_block all = job->gemm.b_encoding == SY_ENCODING_PRODUCED
                           ? sy_column_cache_get(&job->cache, job->operands.right, columns_memory(job, worker), n.start)
                           : plain_source(d, batch, (sy_interval){0, d->k}, n);
  const sy_block b = sy_block_part(all, k.start, k.count, 0, n.count);
  routines->gemv(c, d->c_stride, a, pitch, d->m, &b);
}

static void run_gemv(const void *context, int64_t task, int worker) {
  const matmul *job = context;
  const sy_driver *d = &job->driver;
  const int64_t batch = task / d->n_parts;
  const sy_interval n =
      sy_interval_part((sy_interval){0, d->n}, task % d->n_parts * job->gemv_columns, job->gemv_columns);
  char *scratch = sy_worker_scratch(d, worker);
  float *rows = (float *)(scratch + d->strip_at), *c = (float *)(scratch + d->c_at);
  const sy_block a = operand(job, batch, true);
  memset(c, 0, (size_t)(d->m * d->c_stride) * sizeof *c);
  for (int64_t first = 0; first < d->k; first += GEMV_KC) {
    const sy_interval k = {first, sy_min64(GEMV_KC, d->k - first)};
    const sy_block part = sy_block_part(a, 0, d->m, k.start, k.count);
    d->ukernel->routines->widen(rows, sy_row_pitch(k.count), &part, false);
    add_gemv(job, batch, k, n, rows, c, worker);
  }
  for (int64_t done = 0; done < n.count; done += SY_LONGEST_ACCUMULATORS)
    finish(d, batch, (sy_interval){0, d->m}, sy_interval_part(n, done, SY_LONGEST_ACCUMULATORS), c + done, worker);
}

// Memory is read fastest in long runs. Contiguous columns give those even to small tasks, with which the threads finish
// together. Contiguous rows give them only to wide tasks.
static void plan_gemv(matmul *job, int threads, bool contiguous_columns) {
  sy_driver *d = &job->driver;
  d->plan.threads = threads = d->batches * d->n * d->k < 2 * SY_SMALL_PASS ? 1 : threads;
  const int64_t tasks =
      sy_max64(contiguous_columns ? GEMV_TASKS : 1, sy_ceil_div(d->n, (int64_t)threads * GEMV_WIDEST));
  const bool produced = job->gemm.b_encoding == SY_ENCODING_PRODUCED;
  d->c_stride = job->gemv_columns = produced ? GEMV_UNIT : sy_largest_part(d->n, GEMV_UNIT, threads * tasks);
  d->n_parts = sy_ceil_div(d->n, job->gemv_columns);
  d->strip_at = sy_reserve(&d->worker_bytes, d->m * sy_row_pitch(sy_min64(d->k, GEMV_KC)) * SY_FLOAT_BYTES);
  d->c_at = sy_reserve(&d->worker_bytes, d->m * d->c_stride * SY_FLOAT_BYTES);
  if (produced) d->spare_at = sy_reserve(&d->worker_bytes, d->spare_bytes);
  d->plan.scratch_bytes = (size_t)(d->worker_bytes * threads);
}

// Running

static matmul bound(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  matmul job = *(const matmul *)plan;
  job.operands = *operands;
  job.driver.pool = pool;
  job.driver.scratch = operands->scratch;
  job.driver.packed = operands->packed;
  return job;
}

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  matmul job = bound(plan, pool, operands);
  for (int worker = 0; job.gemm.b_encoding == SY_ENCODING_PRODUCED && worker < plan->threads; worker++)
    sy_column_cache_clear(&job.cache, columns_memory(&job, worker));
  if (job.gemv) {
    sy_pool_run(pool, run_gemv, &job, job.driver.batches * job.driver.n_parts);
  } else {
    sy_driver_run(&job.driver);
  }
}

static void pack(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands, void *to) {
  const matmul job = bound(plan, pool, operands);
  sy_guarded_pack_all(&job.driver, to);
}

// Planning

static void orient(matmul *job, bool transposed) {
  job->transposed = transposed;
  job->driver.m = transposed ? job->gemm.n : job->gemm.m;
  job->driver.n = transposed ? job->gemm.m : job->gemm.n;
}

// Transposing pays if b has only a few columns. It also pays if a is modest and b is a large weight that is contiguous
// along k: a is then packed in its place, and the weight streams through the micro-kernel as it lies. The rows of a
// then become lanes, some of which are idle. With few rows those cost less than packing the weight would, unless the
// last panel is a single vector, whose tile has too few accumulators to run at full speed.
static bool is_better_transposed(const sy_gemm *gemm, const sy_routines *routines) {
  if (gemm->b_encoding != SY_ENCODING_PLAIN) return false;
  if (gemm->m <= GEMV_ROWS || gemm->n <= GEMV_ROWS) return gemm->m > gemm->n;
  const int64_t idle_lanes = sy_round_up(gemm->m, routines->lanes) - gemm->m;
  const bool worth_idling = gemm->m <= FEW_ROWS && (gemm->m - 1) % routines->panel_width >= routines->lanes;
  return gemm->b.row_stride == 1 && gemm->m <= MODEST_ROWS && gemm->n >= 4 * gemm->m && gemm->k >= 256 &&
         (worth_idling || idle_lanes <= sy_max64(8, gemm->m / 16));
}

// The bytes that each worker needs for produced columns.
static int64_t reserve_columns(matmul *job) {
  const sy_gemm *gemm = &job->gemm;
  const int64_t bytes = sy_dtype_bytes(gemm->b.dtype), nr = job->driver.ukernel->nr;
  if (gemm->b_encoding != SY_ENCODING_PRODUCED) return 0;
  job->cache.b = (sy_block){NULL, gemm->b.dtype, gemm->k, gemm->n, bytes, gemm->k * bytes};
  job->cache.width = job->gemv ? GEMV_UNIT : nr;
  job->cache.slots = job->gemv ? 1 : sy_ceil_div(sy_min64(gemm->n, CACHED_COLUMNS), nr);
  return sy_column_cache_reserve(&job->cache, gemm->producer_bytes);
}

// Only quantising to 16 bits costs enough to be worth keeping. With few rows, the other formats do not pack a weight.
static void offer_packed_form(matmul *job) {
  sy_driver *d = &job->driver;
  const sy_gemm *gemm = &job->gemm;
  const float share = PACKING_ROWS / (float)(PACKING_ROWS + d->m);
  bool shared = gemm->b_encoding == SY_ENCODING_PLAIN && !job->transposed && d->batches > 0;
  for (int i = 0; i < SY_GEMM_BATCH_DIMS; i++) shared &= gemm->batches[i] == 1 || gemm->b.batch_strides[i] == 0;
  if (!d->guarded || !shared || share <= 0.05F) return;
  const int64_t layout[] = {(intptr_t)d->guarded, gemm->b.dtype, d->n, d->k, gemm->b.row_stride, gemm->b.column_stride};
  d->plan.packed_bytes = (size_t)sy_guarded_kept_bytes(d);
  d->plan.packed_layout = sy_hash(layout, sizeof layout, 0);
  d->plan.packing_share = share;
  d->plan.pack = pack;
}

static void plan_floats(matmul *job, const sy_machine *machine) {
  const sy_kernels *kernels = machine->kernels;
  sy_gemm *gemm = &job->gemm;
  sy_driver *d = &job->driver;
  if (gemm->b_encoding != SY_ENCODING_PLAIN)
    gemm->b = (sy_matrix){gemm->b.dtype, .row_stride = 1, .column_stride = gemm->k};
  if (is_gguf(gemm)) d->k_unit = sy_ceil_div(SY_GGUF_GROUP, kernels->routines->lanes);
  orient(job, false);
  d->ukernel = sy_float_ukernel(kernels, gemm->precision, gemm->a.dtype, gemm->k, gemm->a.column_stride);
  d->tolerance = sy_int16_tolerance(gemm->precision, gemm->a.dtype);
  const bool guarded = sy_guarded_ukernel(kernels, d) != NULL;
  // The guard of rows must see the rows that were asked for.
  orient(job, guarded ? gemm->swapped : is_better_transposed(gemm, kernels->routines));

  const int64_t a_step = job->transposed ? gemm->b.row_stride : gemm->a.column_stride;
  const int64_t b_step = job->transposed ? gemm->a.column_stride : gemm->b.row_stride;
  const int64_t b_across = job->transposed ? gemm->a.row_stride : gemm->b.column_stride;
  d->ukernel = sy_float_ukernel(kernels, gemm->precision, gemm->a.dtype, gemm->k, a_step);
  d->guarded = guarded ? sy_guarded_ukernel(kernels, d) : NULL;
  d->stages_pairs = gemm->b.dtype == SY_BF16 && gemm->k % 2 == 0 && b_step == 1;
  d->band_rows = job->transposed ? SY_LONG_BAND : SY_SHORT_BAND;
  job->gemv = d->m > 0 && d->n > 0 && d->m <= GEMV_ROWS && (b_step == 1 || b_across == 1);
  d->spare_bytes = SY_PACK_SPARE_BYTES + reserve_columns(job);
  if (job->gemv) {
    plan_gemv(job, sy_pool_threads(machine->pool), b_step == 1);
  } else {
    sy_driver_plan(d, sy_pool_threads(machine->pool));
    offer_packed_form(job);
  }
}

// The driver reads its a in place if that is contiguous along k, and packs all of its b. So if both operands are
// contiguous along k, or neither is, the larger one becomes a.
static void plan_bytes(matmul *job, const sy_machine *machine) {
  const sy_gemm *gemm = &job->gemm;
  sy_driver *d = &job->driver;
  const bool a_streams = gemm->a.column_stride == 1, b_streams = gemm->b.row_stride == 1;
  orient(job, a_streams == b_streams ? gemm->n > gemm->m : b_streams);
  const sy_dtype a_dtype = job->transposed ? gemm->b.dtype : gemm->a.dtype;
  const sy_dtype b_dtype = job->transposed ? gemm->a.dtype : gemm->b.dtype;
  d->ukernel = sy_int8_ukernel(machine->kernels, d->n);
  d->unsigned_a = a_dtype == SY_U8;
  d->b_offset = sy_packed_offset(d->ukernel, b_dtype);
  d->band_rows = job->transposed ? SY_LONG_BAND : SY_SHORT_BAND;
  sy_driver_plan(d, sy_pool_threads(machine->pool));
}

const sy_product_plan *sy_gemm_prepare(sy_arena *arena, const sy_machine *machine, const sy_gemm *gemm) {
  const bool bytes = gemm->a.dtype == SY_I8 || gemm->a.dtype == SY_U8;
  if (!bytes && sy_compute_dtype(gemm->a.dtype) != SY_F32) return sy_plain_gemm_prepare(arena, machine, gemm);
  matmul job = {.driver = {.plan = {.line = gemm->n, .run = run},
                           .client = &clients[gemm->b_encoding],
                           .batches = sy_product(SY_GEMM_BATCH_DIMS, gemm->batches),
                           .k = gemm->k,
                           .k_unit = 1},
                .gemm = *gemm};
  (bytes ? plan_bytes : plan_floats)(&job, machine);
  return sy_keep_product_plan(arena, &job.driver.plan, sizeof job);
}
