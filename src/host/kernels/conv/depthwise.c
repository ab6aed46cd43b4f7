// Depthwise convolution in one or two dimensions. A task stages a box of the input, and filters it with the channels
// along the vector lanes.
#include "host/kernels/conv/conv.h"

enum { MOST_TAPS = 1024, MOST_STAGED_FLOATS = 1 << 18, BOX_ROWS = 8, ROW_FLOATS = 2048 };

typedef struct depthwise_job {
  sy_product_plan plan;
  sy_conv conv;
  const sy_routines *routines;
  int64_t width, rows, columns; // the channels and outputs of a whole box
  int64_t pitch, taps;          // floats in a staged row
  int64_t weights_at, accumulators_at, worker_bytes;
  sy_conv_operands operands;
  char *scratch;
} depthwise_job;

static sy_interval pixels_read(const sy_conv *conv, int axis, sy_interval outputs) {
  return (sy_interval){
      outputs.start * conv->steps[axis] - conv->pad_low[axis],
      (outputs.count - 1) * conv->steps[axis] + (conv->window[axis] - 1) * conv->window_dilations[axis] + 1};
}

// Chooses a box that is long in the direction in which the input is contiguous. Returns false if it is too large to
// stage.
static bool choose_box(depthwise_job *job, const sy_conv *conv) {
  job->width = conv->in_strides[1] == 1 ? SY_WIDEST_PANEL : SY_MOST_LANES;
  job->rows = sy_min64(BOX_ROWS, conv->out_sizes[SY_Y]);
  job->columns = sy_min64(ROW_FLOATS / job->width, conv->out_sizes[SY_X]);
  job->taps = conv->window[SY_Y] * conv->window[SY_X];
  const int64_t rows = pixels_read(conv, SY_Y, (sy_interval){0, job->rows}).count;
  const int64_t columns = pixels_read(conv, SY_X, (sy_interval){0, job->columns}).count;
  if (job->taps > MOST_TAPS || columns > MOST_STAGED_FLOATS / job->width / rows) return false;
  job->pitch = columns * job->width;
  sy_reserve(&job->worker_bytes, rows * job->pitch * SY_FLOAT_BYTES);
  job->weights_at = sy_reserve(&job->worker_bytes, (job->taps + 1) * job->width * SY_FLOAT_BYTES);
  job->accumulators_at = sy_reserve(&job->worker_bytes, job->columns * job->width * SY_FLOAT_BYTES);
  return true;
}

static bool suits(const sy_kernels *kernels, const sy_conv *conv) {
  (void)kernels;
  bool plain = conv->groups > 1 && conv->groups == conv->in_channels && conv->groups == conv->out_channels &&
               !conv->doubled && conv->window[SY_Z] == 1 && conv->in_sizes[SY_Z] == 1 && conv->out_sizes[SY_Z] == 1 &&
               conv->pad_low[SY_Z] == 0;
  for (int d = SY_Y; d <= SY_X; d++)
    plain &= conv->in_dilations[d] == 1 && conv->window[d] > 0 && conv->out_sizes[d] > 0;
  return plain && choose_box(&(depthwise_job){0}, conv);
}

// Takes one digit off a task's number, and returns the part of this axis that it stands for.
static sy_interval take_part(int64_t *task, int64_t size, int64_t most) {
  const int64_t parts = sy_ceil_div(size, most), start = *task % parts * most;
  *task /= parts;
  return (sy_interval){start, sy_min64(most, size - start)};
}

static void stage_taps(const depthwise_job *job, sy_interval channels, float *weights, int32_t *offsets) {
  const sy_conv *conv = &job->conv;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->weight_strides, across = conv->window[SY_X];
  for (int64_t y = 0; y < conv->window[SY_Y]; y++) {
    const sy_block line = {job->operands.weight + (channels.start * strides[0] + y * strides[2 + SY_Y]) * bytes,
                           conv->dtype,
                           across,
                           channels.count,
                           strides[2 + SY_X] * bytes,
                           strides[0] * bytes};
    job->routines->widen(weights + y * across * job->width, job->width, &line, false);
    for (int64_t x = 0; x < across; x++) {
      *offsets++ =
          (int32_t)(y * conv->window_dilations[SY_Y] * job->pitch + x * conv->window_dilations[SY_X] * job->width);
    }
  }
}

static void filter_box(const void *context, int64_t task, int worker) {
  const depthwise_job *job = context;
  const sy_conv *conv = &job->conv;
  sy_pixels out = {.columns = take_part(&task, conv->out_sizes[SY_X], job->columns)};
  out.rows = take_part(&task, conv->out_sizes[SY_Y], job->rows);
  out.channels = take_part(&task, conv->groups, job->width);
  out.image = task;
  const sy_pixels in = {out.image, 0, pixels_read(conv, SY_Y, out.rows), pixels_read(conv, SY_X, out.columns),
                        out.channels};
  char *scratch = job->scratch + worker * job->worker_bytes;
  float *weights = (float *)(scratch + job->weights_at), *bias = weights + job->taps * job->width;
  int32_t offsets[MOST_TAPS];
  sy_filter filter = {{(float *)scratch, job->pitch, job->width, conv->steps[SY_X] * job->width},
                      {(float *)(scratch + job->accumulators_at), .column = job->width},
                      weights,
                      bias,
                      offsets,
                      job->taps,
                      out.columns.count,
                      out.channels.count};
  stage_taps(job, out.channels, weights, offsets);
  sy_stage_bias(job->routines, conv, job->operands.bias, out.channels, bias);
  sy_stage_pixels(job->routines, conv, job->operands.in, &in, filter.from);
  const int64_t rows = out.rows.count;
  out.rows.count = 1;
  for (int64_t row = 0; row < rows; row++, out.rows.start++) {
    filter.from.data = (float *)scratch + row * conv->steps[SY_Y] * job->pitch;
    job->routines->conv->filter(&filter);
    sy_deliver_pixels(job->routines, conv, &job->operands.out, &out, filter.to, worker);
  }
}

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  depthwise_job job = *(const depthwise_job *)plan;
  job.operands = sy_conv_operands_of(&job.conv, operands);
  job.scratch = operands->scratch;
  const sy_conv *conv = &job.conv;
  const int64_t boxes = sy_ceil_div(conv->out_sizes[SY_Y], job.rows) * sy_ceil_div(conv->out_sizes[SY_X], job.columns);
  sy_pool_run(pool, filter_box, &job, conv->batch * boxes * sy_ceil_div(conv->groups, job.width));
}

static const sy_product_plan *prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv) {
  const int64_t width = conv->out_sizes[SY_X];
  const bool small = conv->batch * conv->groups * conv->out_sizes[SY_Y] * width < SY_SMALL_PASS;
  depthwise_job job = {{.line = sy_conv_line(conv, conv->out_channels, width), .run = run},
                       *conv,
                       .routines = machine->kernels->routines};
  choose_box(&job, conv);
  job.plan.threads = small ? 1 : sy_pool_threads(machine->pool);
  job.plan.scratch_bytes = (size_t)(job.worker_bytes * job.plan.threads);
  return sy_keep_product_plan(arena, &job.plan, sizeof job);
}

const sy_conv_method sy_depthwise_method = {suits, prepare};
