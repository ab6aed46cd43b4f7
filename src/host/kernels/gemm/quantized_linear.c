// The linear layer on 8-bit weights, as a client of the driver.
//
// It computes the transposed product, y' = w x'. The weight is then the driver's a, and streams through the
// micro-kernel as it lies, so no packed copy of it is ever made. The activations are the driver's b. Before the driver
// runs, each of their rows is rotated and quantised in the cache, and packed straight into the shared panels.
#include "host/kernels/gemm/driver.h"
#include "host/kernels/gemm/output.h"

enum {
  TASK_ROWS = SY_MOST_LANES, // of the activations, which one task packs
  MOST_BAND_ROWS = 2 * SY_LONG_BAND,
};

typedef struct linear_job {
  sy_driver driver;
  sy_quantized_linear linear;
  int64_t bytes_at, pitch; // within a worker's spare, after one row of f32: the task's quantised rows
  int64_t scales_at;       // within the scratch: the scale of each row of the activations
  sy_product_operands operands;
} linear_job;

static float *input_scales(const linear_job *job) { return (float *)(job->driver.scratch + job->scales_at); }

static void pack_activations(const void *context, int64_t task, int worker) {
  const linear_job *job = context;
  const sy_driver *d = &job->driver;
  const sy_quantized_linear *linear = &job->linear;
  const sy_interval rows = sy_interval_part((sy_interval){0, linear->m}, task * TASK_ROWS, TASK_ROWS);
  const int64_t bytes = sy_dtype_bytes(linear->dtype), stride = linear->in_stride * bytes;
  char *spare = sy_worker_scratch(d, worker) + d->spare_at, *quantized = spare + job->bytes_at;
  float *scales = input_scales(job) + rows.start;
  memset(scales, 0, TASK_ROWS * sizeof *scales);
  for (int64_t i = 0; i < rows.count; i++) {
    const sy_block row = {
        (const char *)job->operands.left + (rows.start + i) * stride, linear->dtype, 1, linear->k, stride, bytes};
    scales[i] = d->ukernel->routines->quantize_int8((int8_t *)quantized + i * job->pitch, &row, linear->rotation,
                                                    (float *)spare);
  }
  const int64_t within = rows.start % d->ukernel->nr;
  for (int64_t first = 0; first < d->k; first += d->kc) {
    const sy_interval k = {first, sy_min64(d->kc, d->k - first)};
    const sy_block columns = {quantized + first, SY_I8, k.count, rows.count, 1, job->pitch};
    sy_pack_panels(d->ukernel, sy_shared_panels(d, 0, k, rows.start - within) + within, &columns, NULL);
  }
}

static sy_block weight(const sy_driver *driver, int64_t batch) {
  (void)batch;
  const linear_job *job = (const linear_job *)driver;
  return (sy_block){job->operands.right, SY_I8, driver->m, driver->k, job->linear.weight_stride, 1};
}

static void finish(const sy_driver *driver, int64_t batch, sy_interval features, sy_interval rows, float *c,
                   int worker) {
  (void)batch;
  const linear_job *job = (const linear_job *)driver;
  const sy_quantized_linear *linear = &job->linear;
  const sy_routines *routines = driver->ukernel->routines;
  float bias[MOST_BAND_ROWS] = {0};
  if (linear->has_bias) {
    const int64_t bytes = sy_dtype_bytes(linear->bias_dtype);
    const char *first = (const char *)job->operands.bias + features.start * bytes;
    routines->widen(bias, 0, &(sy_block){first, linear->bias_dtype, 1, features.count, 0, bytes}, false);
  }
  routines->dequantize(&(sy_dequantizing){c, features.count, rows.count, driver->c_stride,
                                          job->operands.scales + features.start, input_scales(job) + rows.start, bias});
  const int64_t offset = rows.start * linear->out_stride + features.start;
  sy_deliver(routines, &(sy_product_output){job->operands.epilogue, job->operands.out, linear->out_dtype},
             &(sy_accumulators){c, features.count, rows.count, driver->c_stride, offset, 1}, linear->out_stride,
             worker);
}

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  linear_job job = *(const linear_job *)plan;
  if (job.linear.n == 0) return;
  job.operands = *operands;
  job.driver.pool = pool;
  job.driver.scratch = operands->scratch;
  sy_pool_run(pool, pack_activations, &job, sy_ceil_div(job.linear.m, TASK_ROWS));
  sy_driver_run(&job.driver);
}

const sy_product_plan *sy_quantized_linear_prepare(sy_arena *arena, const sy_machine *machine,
                                                   const sy_quantized_linear *linear) {
  static const sy_driver_client client = {.a = weight, .finish = finish};
  const sy_ukernel *ukernel = sy_int8_ukernel(machine->kernels, linear->m);
  linear_job job = {.driver = {.plan = {.line = linear->n, .run = run},
                               .client = &client,
                               .ukernel = ukernel,
                               .batches = 1,
                               .m = linear->n,
                               .n = linear->m,
                               .k = linear->k,
                               .k_unit = 1,
                               .band_rows = SY_LONG_BAND,
                               .b_offset = sy_packed_offset(ukernel, SY_I8)},
                    .linear = *linear,
                    .pitch = sy_row_pitch(sy_ukernel_steps(ukernel, linear->k)) * SY_STEP_BYTES};
  sy_driver *d = &job.driver;
  sy_reserve(&d->spare_bytes, sy_round_up(linear->k, SY_MOST_LANES) * SY_FLOAT_BYTES);
  job.bytes_at = sy_reserve(&d->spare_bytes, sy_min64(linear->m, TASK_ROWS) * job.pitch);
  sy_driver_plan(d, sy_pool_threads(machine->pool));
  job.scales_at = sy_round_up((int64_t)d->plan.scratch_bytes, SY_SCRATCH_ALIGNMENT);
  d->plan.scratch_bytes = (size_t)(job.scales_at + sy_round_up(linear->m, TASK_ROWS) * SY_FLOAT_BYTES);
  return sy_keep_product_plan(arena, &d->plan, sizeof job);
}
