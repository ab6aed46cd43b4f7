// A convolution with few positions and a large window, which is what the gradient of a layer's weight is. Its batch is
// that layer's input channels, and the sum runs over the samples and their pixels:
// out[(position, image), filter] = in[(position, image), (channel, tap)] weight[(channel, tap), filter].
//
// The sum is cut into pieces, each a box of one channel's taps. The input is staged once for each horizontal position,
// and the vertical ones read that at an offset. As the output is small, tasks also share out the pieces, in chunks that
// depend only on the sizes, and their accumulators are added up at the end.
#include "host/kernels/conv/conv.h"

enum {
  MOST_POSITIONS = 256,
  PIECE_TAPS = 256,
  MOST_FILTERS = 64, // with more, copying the windows for one large product costs little
  TASK_ACCUMULATORS = 1 << 16,
  TASK_PRODUCTS = 1 << 23,
  AMPLE_TASKS = 32,
};

typedef struct correlation_job {
  sy_product_plan plan;
  sy_conv conv;
  const sy_ukernel *ukernel; // f32
  const sy_routines *routines;
  int64_t row_parts, column_parts, pieces; // of one plane of the window; of the whole sum
  int64_t image_parts, chunks;
  int64_t shared_rows; // vertical positions that read one staging
  int64_t pitch, c_stride, accumulator_bytes, staged_at, worker_bytes;
  sy_conv_operands operands;
  char *scratch;
} correlation_job;

typedef struct block {
  sy_interval images;
  float *accumulators; // [position][image][filter]
} block;

typedef struct piece {
  int64_t channel, z;
  sy_interval rows, columns;
} piece;

static block block_of(const correlation_job *job, int64_t task) {
  return (block){sy_part(job->conv.batch, 1, job->image_parts, task / job->chunks),
                 (float *)(job->scratch + job->plan.threads * job->worker_bytes + task * job->accumulator_bytes)};
}

static piece piece_of(const correlation_job *job, int64_t number) {
  const int64_t *window = job->conv.window, plane = number / (job->row_parts * job->column_parts);
  return (piece){plane / window[SY_Z], plane % window[SY_Z],
                 sy_part(window[SY_Y], 1, job->row_parts, number / job->column_parts % job->row_parts),
                 sy_part(window[SY_X], 1, job->column_parts, number % job->column_parts)};
}

static void pack_weights(const correlation_job *job, const piece *p, float *panels) {
  const sy_conv *conv = &job->conv;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->weight_strides;
  const int64_t width = job->routines->panel_width;
  const bool one_run = strides[2 + SY_Y] == p->columns.count * strides[2 + SY_X];
  const int64_t runs = one_run ? 1 : p->rows.count, length = p->rows.count * p->columns.count / runs;
  for (int64_t filter = 0; filter < conv->out_channels; filter += width) {
    for (int64_t run = 0; run < runs; run++, panels += length * width) {
      const int64_t offset = filter * strides[0] + p->channel * strides[1] + p->z * strides[2 + SY_Z] +
                             (p->rows.start + run) * strides[2 + SY_Y] + p->columns.start * strides[2 + SY_X];
      const sy_block taps = {job->operands.weight + offset * bytes,
                             conv->dtype,
                             length,
                             sy_min64(width, conv->out_channels - filter),
                             strides[2 + SY_X] * bytes,
                             strides[0] * bytes};
      job->routines->widen(panels, width, &taps, false);
    }
  }
}

static int64_t input_index(const sy_conv *conv, int d, int64_t position, int64_t tap) {
  return position * conv->steps[d] + tap * conv->window_dilations[d] - conv->pad_low[d];
}

static int64_t staged_rows(const correlation_job *job, int64_t taps) {
  return taps + (job->shared_rows - 1) * job->conv.steps[SY_Y];
}

// Stages what the piece reads at the positions (z, y, every x), as [x][image][row][column], with zeros for the padding.
static void stage(const correlation_job *job, const block *b, const piece *p, int64_t z, int64_t y, float *to) {
  const sy_conv *conv = &job->conv;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->in_strides, gap = conv->window_dilations[SY_X];
  memset(to, 0, (size_t)(conv->out_sizes[SY_X] * b->images.count * job->pitch) * sizeof *to);
  const int64_t plane = input_index(conv, SY_Z, z, p->z);
  if (plane < 0 || plane >= conv->in_sizes[SY_Z]) return;
  for (int64_t x = 0; x < conv->out_sizes[SY_X]; x++, to += b->images.count * job->pitch) {
    const int64_t origin = input_index(conv, SY_X, x, p->columns.start), start = sy_ceil_div(sy_max64(0, -origin), gap);
    const int64_t end = sy_min64(p->columns.count, sy_ceil_div(sy_max64(0, conv->in_sizes[SY_X] - origin), gap));
    for (int64_t row = 0; row < staged_rows(job, p->rows.count) && start < end; row++) {
      const int64_t line = input_index(conv, SY_Y, y, p->rows.start + row);
      if (line < 0 || line >= conv->in_sizes[SY_Y]) continue;
      const int64_t offset = b->images.start * strides[0] + p->channel * strides[1] + plane * strides[2 + SY_Z] +
                             line * strides[2 + SY_Y] + (origin + start * gap) * strides[2 + SY_X];
      const sy_block lines = {
          job->operands.in + offset * bytes, conv->dtype, b->images.count, end - start, strides[0] * bytes,
          gap * strides[2 + SY_X] * bytes};
      job->routines->widen(to + row * p->columns.count + start, job->pitch, &lines, false);
    }
  }
}

static void run_chunk(const void *context, int64_t task, int worker) {
  const correlation_job *job = context;
  const sy_conv *conv = &job->conv;
  const block b = block_of(job, task);
  const sy_interval pieces = sy_part(job->pieces, 1, job->chunks, task % job->chunks);
  float *panels = (float *)(job->scratch + worker * job->worker_bytes);
  float *staged = (float *)((char *)panels + job->staged_at);
  sy_tiles tiles = {.b = panels,
                    .a_stride = job->pitch * SY_FLOAT_BYTES,
                    .c_stride = job->c_stride,
                    .rows = conv->out_sizes[SY_X] * b.images.count,
                    .columns = conv->out_channels};
  for (int64_t number = 0; number < pieces.count; number++) {
    const piece p = piece_of(job, pieces.start + number);
    pack_weights(job, &p, panels);
    tiles.steps = p.rows.count * p.columns.count;
    tiles.add = number > 0;
    tiles.c = b.accumulators;
    for (int64_t line = 0; line < conv->out_sizes[SY_Z] * conv->out_sizes[SY_Y]; line++) {
      const int64_t y = line % conv->out_sizes[SY_Y], below = y % job->shared_rows;
      if (below == 0) stage(job, &b, &p, line / conv->out_sizes[SY_Y], y, staged);
      tiles.a = (const char *)(staged + below * conv->steps[SY_Y] * p.columns.count);
      job->ukernel->multiply(&tiles);
      tiles.c += tiles.rows * tiles.c_stride;
    }
  }
}

static void finish_position(const void *context, int64_t task, int worker) {
  const correlation_job *job = context;
  const sy_conv *conv = &job->conv;
  const int64_t positions = sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes), *strides = conv->out_strides;
  const block b = block_of(job, task / positions * job->chunks);
  int64_t position = task % positions;
  sy_accumulators accumulators = {b.accumulators + position * b.images.count * job->c_stride,
                                  b.images.count,
                                  conv->out_channels,
                                  job->c_stride,
                                  b.images.start * strides[0],
                                  strides[0]};
  for (int d = SY_X; d >= 0; position /= conv->out_sizes[d--])
    accumulators.offset += position % conv->out_sizes[d] * strides[2 + d];
  sy_block more = {(const char *)accumulators.values,    SY_F32,        accumulators.lines, accumulators.length,
                   accumulators.stride * SY_FLOAT_BYTES, SY_FLOAT_BYTES};
  for (int64_t chunk = 1; chunk < job->chunks; chunk++) {
    more.data += job->accumulator_bytes;
    job->routines->widen(accumulators.values, accumulators.stride, &more, true);
  }
  if (conv->has_bias) {
    const int64_t bytes = sy_dtype_bytes(conv->bias_dtype);
    more = (sy_block){job->operands.bias, conv->bias_dtype, accumulators.lines, accumulators.length, 0, bytes};
    job->routines->widen(accumulators.values, accumulators.stride, &more, true);
  }
  sy_deliver(job->routines, &job->operands.out, &accumulators, strides[1], worker);
}

// The scratch is each worker's, and then each task's accumulators.
static void divide(correlation_job *job, const sy_machine *machine) {
  const sy_conv *conv = &job->conv;
  const int64_t positions = sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes);
  job->routines = machine->kernels->routines;
  job->ukernel = machine->kernels->ukernels[SY_GEMM_F32];
  job->column_parts = sy_ceil_div(conv->window[SY_X], PIECE_TAPS);
  const int64_t columns = sy_ceil_div(conv->window[SY_X], job->column_parts);
  job->row_parts = sy_ceil_div(conv->window[SY_Y], PIECE_TAPS / columns);
  const int64_t rows = sy_ceil_div(conv->window[SY_Y], job->row_parts);
  job->pieces = conv->in_channels * conv->window[SY_Z] * job->row_parts * job->column_parts;
  job->shared_rows = conv->window_dilations[SY_Y] == 1 && conv->steps[SY_Y] < rows ? conv->out_sizes[SY_Y] : 1;
  job->pitch = sy_row_pitch(staged_rows(job, rows) * columns + SY_MOST_LANES);

  job->c_stride = sy_round_up(conv->out_channels, job->routines->lanes);
  const int64_t floats_per_image = sy_max64(positions * job->c_stride, conv->out_sizes[SY_X] * job->pitch);
  job->image_parts = sy_ceil_div(conv->batch, sy_max64(1, TASK_ACCUMULATORS / floats_per_image));
  const int64_t images = sy_ceil_div(conv->batch, job->image_parts), blocks = job->image_parts;
  const int64_t pieces_per_task = sy_ceil_div(TASK_PRODUCTS, positions * images * job->c_stride * rows * columns);
  job->chunks = sy_min64(sy_ceil_div(AMPLE_TASKS, blocks), sy_ceil_div(job->pieces, pieces_per_task));
  job->plan.threads = blocks * job->chunks > 1 ? sy_pool_threads(machine->pool) : 1;

  sy_reserve(&job->worker_bytes,
             rows * columns * sy_round_up(job->c_stride, job->routines->panel_width) * SY_FLOAT_BYTES);
  job->staged_at = sy_reserve(&job->worker_bytes, conv->out_sizes[SY_X] * images * job->pitch * SY_FLOAT_BYTES);
  sy_reserve(&job->accumulator_bytes, positions * images * job->c_stride * SY_FLOAT_BYTES);
  job->plan.scratch_bytes =
      (size_t)(job->plan.threads * job->worker_bytes + blocks * job->chunks * job->accumulator_bytes);
}

bool sy_conv_correlates(const sy_conv *conv) {
  enum { SMALLEST_WINDOW = 32 };
  const int64_t positions = sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes);
  const int64_t taps = sy_product(SY_CONV_SPATIAL_DIMS, conv->window);
  return sy_compute_dtype(conv->dtype) == SY_F32 && conv->groups == 1 && !conv->doubled &&
         sy_product(SY_CONV_SPATIAL_DIMS, conv->in_dilations) == 1 && positions > 0 && positions <= MOST_POSITIONS &&
         taps >= sy_max64(SMALLEST_WINDOW, 4 * positions) && conv->batch > 0 && conv->in_channels > 0 &&
         conv->out_channels > 0 && conv->out_channels <= MOST_FILTERS;
}

static bool suits(const sy_kernels *kernels, const sy_conv *conv) {
  (void)kernels;
  return sy_conv_correlates(conv);
}

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  correlation_job job = *(const correlation_job *)plan;
  job.operands = sy_conv_operands_of(&job.conv, operands);
  job.scratch = operands->scratch;
  sy_pool_run(pool, run_chunk, &job, job.image_parts * job.chunks);
  sy_pool_run(pool, finish_position, &job, job.image_parts * sy_product(SY_CONV_SPATIAL_DIMS, job.conv.out_sizes));
}

static const sy_product_plan *prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv) {
  const int64_t line = sy_conv_line(conv, conv->out_channels, conv->out_strides[0] == 1 ? conv->batch : 1);
  correlation_job job = {{.line = line, .run = run}, .conv = *conv};
  divide(&job, machine);
  return sy_keep_product_plan(arena, &job.plan, sizeof job);
}

const sy_conv_method sy_correlation_method = {suits, prepare};
