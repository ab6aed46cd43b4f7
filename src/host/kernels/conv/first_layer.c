// The first layer of an image model, with a few channels and those last: out[position, filter] = patches[position, k]
// weight[k, filter]. The filters lie along the vector lanes, as they do in the output.
//
// The lines that a row of outputs reads are staged transposed, as [column][channel][line]. Each patch is then
// contiguous, and overlaps its neighbours, so the micro-kernel reads them in place.
#include "host/kernels/conv/conv.h"

enum { MOST_CHANNELS = 4, FEW_FILTERS = 64, MOST_FILTERS = 256, SHORT_SUM = 48, LONGEST_SUM = 1024 };
enum { RUN = 96, TASK_OUTPUTS = 1 << 15 }; // RUN is the number of neighbouring outputs that are staged together

typedef struct first_layer_job {
  sy_product_plan plan;
  sy_conv conv;
  const sy_ukernel *ukernel; // f32
  const sy_routines *routines;
  int64_t rows, task_rows; // of the output, over all images
  int64_t pitch, staged_bytes, worker_bytes;
  sy_conv_operands operands;
  char *scratch;
} first_layer_job;

static int64_t floats_per_column(const sy_conv *conv) { return conv->in_channels * conv->window[SY_Y]; }
static int64_t depth_of(const sy_conv *conv) { return conv->window[SY_X] * floats_per_column(conv); }

static int64_t columns_read(const sy_conv *conv, int64_t outputs) {
  return (outputs - 1) * conv->steps[SY_X] + conv->window[SY_X];
}

// A long sum for many filters is left to the methods that multiply faster than f32 does.
static bool suits(const sy_kernels *kernels, const sy_conv *conv) {
  const int64_t channels = conv->in_channels, filters = conv->out_channels, lanes = kernels->routines->lanes;
  const bool plain = conv->groups == 1 && !conv->doubled && conv->in_sizes[SY_Z] == 1 && conv->out_sizes[SY_Z] == 1 &&
                     conv->window[SY_Z] == 1 && conv->pad_low[SY_Z] == 0 && conv->window_dilations[SY_X] == 1 &&
                     sy_product(SY_CONV_SPATIAL_DIMS, conv->in_dilations) == 1 &&
                     conv->steps[SY_X] <= conv->window[SY_X] && conv->window[SY_Y] <= lanes;
  const bool last = (channels == 1 || conv->in_strides[1] == 1) && conv->in_strides[2 + SY_X] == channels &&
                    conv->out_strides[1] == 1;
  return plain && last && channels <= MOST_CHANNELS && depth_of(conv) > 0 && depth_of(conv) <= LONGEST_SUM &&
         filters >= lanes && filters <= (depth_of(conv) <= SHORT_SUM ? MOST_FILTERS : FEW_FILTERS) &&
         conv->out_sizes[SY_X] >= kernels->ukernels[SY_GEMM_F32]->mr;
}

// After the workers' scratch lie the bias, and then the panels of the weights.
static float *shared_floats(const first_layer_job *job) {
  return (float *)(job->scratch + job->plan.threads * job->worker_bytes);
}

static void pack_weights(const first_layer_job *job) {
  const sy_conv *conv = &job->conv;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->weight_strides;
  const int64_t width = job->routines->panel_width, channels = conv->in_channels;
  float *to = shared_floats(job);
  sy_stage_bias(job->routines, conv, job->operands.bias, (sy_interval){0, conv->out_channels}, to);
  to += MOST_FILTERS;
  for (int64_t filter = 0; filter < conv->out_channels; filter += width) {
    for (int64_t i = 0; i < conv->window[SY_X] * channels; i++, to += conv->window[SY_Y] * width) {
      const int64_t offset = filter * strides[0] + i % channels * strides[1] + i / channels * strides[2 + SY_X];
      const sy_block taps = {job->operands.weight + offset * bytes,
                             conv->dtype,
                             conv->window[SY_Y],
                             sy_min64(width, conv->out_channels - filter),
                             strides[2 + SY_Y] * bytes,
                             strides[0] * bytes};
      job->routines->widen(to, width, &taps, false);
    }
  }
}

// Widening writes zeros up to the end of a vector. The next column overwrites those, or they stand for the padding.
static void stage(const first_layer_job *job, const sy_pixels *run, float *to) {
  const sy_conv *conv = &job->conv;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->in_strides, gap = conv->window_dilations[SY_Y];
  const int64_t top = run->rows.start * conv->steps[SY_Y] - conv->pad_low[SY_Y];
  const int64_t left = run->columns.start * conv->steps[SY_X] - conv->pad_low[SY_X];
  const int64_t span = columns_read(conv, run->columns.count);
  const int64_t first = sy_ceil_div(sy_max64(0, -top), gap), start = sy_max64(0, -left);
  const int64_t last = sy_min64(conv->window[SY_Y], sy_ceil_div(sy_max64(0, conv->in_sizes[SY_Y] - top), gap));
  const int64_t end = sy_min64(span, conv->in_sizes[SY_X] - left);
  memset(to, 0, (size_t)(span * floats_per_column(conv)) * sizeof *to);
  if (first >= last || start >= end) return;
  const int64_t offset =
      run->image * strides[0] + (top + first * gap) * strides[2 + SY_Y] + (left + start) * strides[2 + SY_X];
  const sy_block lines = {
      job->operands.in + offset * bytes, conv->dtype, (end - start) * conv->in_channels, last - first, bytes,
      gap * strides[2 + SY_Y] * bytes};
  job->routines->widen(to + start * floats_per_column(conv) + first, conv->window[SY_Y], &lines, false);
}

static void run_rows(const void *context, int64_t task, int worker) {
  const first_layer_job *job = context;
  const sy_conv *conv = &job->conv;
  char *scratch = job->scratch + worker * job->worker_bytes;
  sy_tiles tiles = {.a = scratch,
                    .b = shared_floats(job) + MOST_FILTERS,
                    .c = (float *)(scratch + job->staged_bytes),
                    .a_stride = conv->steps[SY_X] * floats_per_column(conv) * SY_FLOAT_BYTES,
                    .c_stride = job->pitch,
                    .columns = conv->out_channels,
                    .steps = depth_of(conv)};
  sy_block bias = {(const char *)shared_floats(job), SY_F32, 0, job->pitch, 0, SY_FLOAT_BYTES};
  for (int64_t row = task * job->task_rows; row < sy_min64(job->rows, (task + 1) * job->task_rows); row++) {
    sy_pixels run = {row / conv->out_sizes[SY_Y], .rows = {row % conv->out_sizes[SY_Y], 1},
                     .channels = {0, conv->out_channels}};
    for (; run.columns.start < conv->out_sizes[SY_X]; run.columns.start += RUN) {
      bias.rows = tiles.rows = run.columns.count = sy_min64(RUN, conv->out_sizes[SY_X] - run.columns.start);
      stage(job, &run, (float *)scratch);
      job->ukernel->multiply(&tiles);
      if (conv->has_bias) job->routines->widen(tiles.c, job->pitch, &bias, true);
      sy_deliver_pixels(job->routines, conv, &job->operands.out, &run, (sy_pixel_grid){tiles.c, .column = job->pitch},
                        worker);
    }
  }
}

static void divide(first_layer_job *job, const sy_machine *machine) {
  const sy_conv *conv = &job->conv;
  job->routines = machine->kernels->routines;
  job->ukernel = machine->kernels->ukernels[SY_GEMM_F32];
  job->rows = conv->batch * conv->out_sizes[SY_Y];
  job->task_rows = sy_ceil_div(TASK_OUTPUTS, conv->out_sizes[SY_X] * conv->out_channels);
  job->plan.threads = job->rows > 2 * job->task_rows ? sy_pool_threads(machine->pool) : 1;
  job->pitch = sy_round_up(conv->out_channels, job->routines->lanes);
  sy_reserve(&job->worker_bytes, (columns_read(conv, RUN) * floats_per_column(conv) + SY_MOST_LANES) * SY_FLOAT_BYTES);
  job->staged_bytes = sy_reserve(&job->worker_bytes, RUN * job->pitch * SY_FLOAT_BYTES);
  const int64_t shared = MOST_FILTERS + depth_of(conv) * sy_round_up(conv->out_channels, job->routines->panel_width);
  job->plan.scratch_bytes = (size_t)(job->plan.threads * job->worker_bytes + shared * SY_FLOAT_BYTES);
}

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  first_layer_job job = *(const first_layer_job *)plan;
  job.operands = sy_conv_operands_of(&job.conv, operands);
  job.scratch = operands->scratch;
  pack_weights(&job);
  sy_pool_run(pool, run_rows, &job, sy_ceil_div(job.rows, job.task_rows));
}

static const sy_product_plan *prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv) {
  first_layer_job job = {{.line = conv->out_channels, .run = run}, .conv = *conv};
  divide(&job, machine);
  return sy_keep_product_plan(arena, &job.plan, sizeof job);
}

const sy_conv_method sy_first_layer_method = {suits, prepare};
