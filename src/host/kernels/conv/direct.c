// Direct convolution, as a client of the product's driver: out[channel, position] = weight[channel, k] patches[k,
// position] for each group. It has a matmul's micro-kernels and error bounds, where a row is one filter's outputs.
//
// k runs over input channels and taps in the order that the weights are stored in, so they are read in place. The
// patches (im2col) exist only as the panels of one task: lines of the input are staged as f32 with their padding,
// whatever the layout, and each row of a panel is a window onto one of them.
#include "host/kernels/conv/conv.h"
#include "host/kernels/gemm/guarded.h"

enum {
  DIMS = SY_CONV_SPATIAL_DIMS,
  LAST = DIMS - 1,
  STAGED_ROWS = 288,     // rows of a panel that are staged at a time: 32 channels of a 3x3 window
  REACH = SY_MOST_LANES, // the taps along a line share a staged line if they reach no further than this
  PITCH = SY_WIDEST_PANEL + REACH + SY_MOST_LANES,
};

typedef struct conv_job {
  sy_driver driver;
  sy_conv conv;
  const sy_kernels *kernels;
  int64_t channels;    // input channels in a group
  int64_t shared_taps; // taps that read one staged line
  int64_t line_taps;   // staged lines for each channel
  bool channel_major;  // k is (channel, tap) rather than (tap, channel)
  bool repacked;       // the weights fit neither order, and are copied to the start of the scratch
  int64_t weight_row, weight_step;
  sy_conv_operands operands;
} conv_job;

// Output positions that are neighbours along the last dimension.
typedef struct run {
  int64_t image, at[DIMS], length;
} run;

static run run_at(const sy_conv *conv, int64_t position) {
  run r = {0};
  for (int d = LAST; d >= 0; position /= conv->out_sizes[d--]) r.at[d] = position % conv->out_sizes[d];
  r.image = position;
  return r;
}

static void advance(const sy_conv *conv, run *r) {
  r->at[LAST] += r->length;
  for (int d = LAST; d >= 0 && r->at[d] == conv->out_sizes[d]; d--) {
    r->at[d] = 0;
    ++*(d ? &r->at[d - 1] : &r->image);
  }
}

static void zero_columns(float *to, int64_t stride, int64_t rows, int64_t start, int64_t end) {
  for (int64_t column = start; column < end; column++) {
    for (int64_t row = 0; row < rows; row++) to[row * stride + column] = 0;
  }
}

// Stages what one tap of the window reads along a run, for a range of channels.
static void stage_lines(const conv_job *job, const run *r, const int64_t tap[DIMS], sy_interval channels, float *to,
                        int64_t stride) {
  const sy_conv *conv = &job->conv;
  const sy_routines *routines = job->kernels->routines;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), step = conv->steps[LAST];
  const int64_t span = r->length + (job->shared_taps - 1) * conv->window_dilations[LAST];
  int64_t offset = r->image * conv->in_strides[0] + channels.start * conv->in_strides[1];
  bool inside = true;
  for (int d = 0; d < LAST; d++) {
    int64_t source = sy_conv_source(conv, d, r->at[d], tap[d]);
    inside &= source >= 0;
    offset += (source >> (conv->doubled && d > 0)) * conv->in_strides[2 + d];
  }
  const int64_t origin = r->at[LAST] * step + tap[LAST] * conv->window_dilations[LAST] - conv->pad_low[LAST];
  const int64_t start = origin < 0 ? sy_ceil_div(-origin, step) : 0, column_stride = conv->in_strides[2 + LAST];
  const int64_t end = sy_min64(span, sy_ceil_div(sy_max64(0, conv->in_sizes[LAST] - origin), step));
  sy_block lines = {NULL, conv->dtype, channels.count, 1, conv->in_strides[1] * bytes, step * column_stride * bytes};

  const bool evenly = conv->in_dilations[LAST] == 1 && !conv->doubled;
  if (inside && start < end && evenly) {
    lines.data = job->operands.in + (offset + (origin + start * step) * column_stride) * bytes;
    lines.columns = end - start;
    routines->widen(to + start, stride, &lines, false);
    zero_columns(to, stride, channels.count, 0, start);
    zero_columns(to, stride, channels.count, start + sy_round_up(end - start, routines->lanes), span);
    return;
  }
  for (int64_t row = 0; row < channels.count; row++) memset(to + row * stride, 0, (size_t)span * sizeof *to);
  for (int64_t i = 0; inside && !evenly && i < span; i++) {
    int64_t source = sy_conv_source(conv, LAST, r->at[LAST] + i, tap[LAST]);
    if (source < 0) continue;
    lines.data = job->operands.in + (offset + (source >> conv->doubled) * column_stride) * bytes;
    routines->widen(to + i, stride, &lines, false); // the zeros that follow it are in order
  }
}

// Stages the lines `first` to `last`, where row k of the patches reads line k / shared_taps.
static void stage(const conv_job *job, int64_t group, const run *r, int64_t first, int64_t last, float *staged) {
  const sy_conv *conv = &job->conv;
  const int64_t gap = job->channel_major ? job->line_taps : 1; // from one channel's line to the next one's
  const int64_t across = conv->window[LAST] / job->shared_taps;
  for (int64_t line = first; line <= last && (!job->channel_major || line < first + gap);) {
    int64_t channel = job->channel_major ? line / gap : line % job->channels;
    int64_t index = job->channel_major ? line % gap : line / job->channels;
    int64_t count = sy_min64((last - line) / gap + 1, job->channels - channel);
    const int64_t tap[DIMS] = {index / across / conv->window[1], index / across % conv->window[1], index % across};
    sy_interval channels = {group * job->channels + channel, count};
    stage_lines(job, r, tap, channels, staged + (line - first) * PITCH, gap * PITCH);
    line += job->channel_major ? 1 : count;
  }
}

static void pack_patches(const sy_driver *driver, const sy_ukernel *ukernel, int64_t group, sy_interval k,
                         sy_interval n, float *panels, float *spare) {
  const conv_job *job = (const conv_job *)driver;
  float *staged = spare + SY_MOST_LANES;
  const sy_conv *conv = &job->conv;
  const int64_t width = ukernel->nr, steps = sy_ukernel_steps(ukernel, k.count);
  for (int64_t done = 0; done < k.count; done += STAGED_ROWS) {
    const int64_t rows = sy_min64(STAGED_ROWS, k.count - done), top = k.start + done;
    int32_t offsets[STAGED_ROWS];
    for (int64_t row = 0, line = 0, tap = top % job->shared_taps; row < rows; row++) {
      offsets[row] = (int32_t)(line * PITCH + tap * conv->window_dilations[LAST]);
      if (++tap == job->shared_taps) tap = 0, line++;
    }
    run r = run_at(conv, n.start);
    for (int64_t column = 0; column < n.count; column += r.length, advance(conv, &r)) {
      const int64_t within = column % width;
      r.length = sy_min64(sy_min64(n.count - column, width - within), conv->out_sizes[LAST] - r.at[LAST]);
      stage(job, group, &r, top / job->shared_taps, (top + rows - 1) / job->shared_taps, staged);
      float *panel = panels + (column - within) * steps + sy_ukernel_steps(ukernel, done) * width;
      ukernel->routines->gather_rows(panel, staged, offsets, rows, (sy_interval){within, r.length}, ukernel->kr == 2);
    }
  }
  for (int64_t column = 0; ukernel->interleave && column < n.count; column += width)
    ukernel->interleave(panels + column * steps, steps, sy_min64(width, n.count - column));
}

// The offset of the input that the first or last tap meets at a position, or of the nearest that exists.
static int64_t nearest_input(const sy_conv *conv, int64_t position, bool last_tap) {
  const run r = run_at(conv, position);
  int64_t offset = r.image * conv->in_strides[0];
  for (int d = 0; d < DIMS; d++) {
    int64_t index =
        r.at[d] * conv->steps[d] + last_tap * (conv->window[d] - 1) * conv->window_dilations[d] - conv->pad_low[d];
    offset += sy_max64(0, sy_min64(index / conv->in_dilations[d], conv->in_sizes[d] - 1)) * conv->in_strides[2 + d];
  }
  return offset;
}

// The part of the input from the first patch to the last, unless the patches read little of it.
static sy_block patch_source(const sy_driver *driver, int64_t group, sy_interval k, sy_interval n) {
  const conv_job *job = (const conv_job *)driver;
  const sy_conv *conv = &job->conv;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), step = conv->in_strides[2 + LAST],
                taps = job->line_taps * job->shared_taps;
  if (step <= 0 || k.count == 0 || conv->doubled || sy_product(DIMS, conv->in_sizes) == 0) return (sy_block){0};
  const int64_t first = nearest_input(conv, n.start, false), last = nearest_input(conv, n.start + n.count - 1, true);
  const sy_interval channels =
      job->channel_major ? (sy_interval){k.start / taps, k.count / taps} : (sy_interval){0, job->channels};
  const int64_t positions = (last - first) / step + 1,
                offset = first + (group * job->channels + channels.start) * conv->in_strides[1];
  if (positions * channels.count > n.count * k.count) return (sy_block){0};
  return (sy_block){job->operands.in + offset * bytes, conv->dtype, channels.count, positions,
                    conv->in_strides[1] * bytes,       step * bytes};
}

static sy_block weights(const sy_driver *driver, int64_t group) {
  const conv_job *job = (const conv_job *)driver;
  const int64_t bytes = sy_dtype_bytes(job->conv.dtype), row = job->weight_row * bytes;
  return (sy_block){job->operands.weight + group * driver->m * row,
                    job->conv.dtype,
                    driver->m,
                    driver->k,
                    row,
                    job->weight_step * bytes};
}

// How many positions from the start of a run lie at one stride in the output.
static int64_t even_positions(const sy_conv *conv, const run *r) {
  int64_t left = conv->out_sizes[LAST] - r->at[LAST], whole = conv->out_sizes[LAST];
  for (int d = LAST - 1; d >= -1; d--) {
    int64_t size = d < 0 ? conv->batch : conv->out_sizes[d], at = d < 0 ? r->image : r->at[d];
    if (size > 1 && conv->out_strides[d < 0 ? 0 : 2 + d] != whole * conv->out_strides[2 + LAST]) break;
    left += (size - at - 1) * whole;
    whole *= size;
  }
  return left;
}

static void finish(const sy_driver *driver, int64_t group, sy_interval m, sy_interval n, float *accumulators,
                   int worker) {
  const conv_job *job = (const conv_job *)driver;
  const sy_conv *conv = &job->conv;
  const int64_t channel = group * driver->m + m.start;
  if (conv->has_bias) {
    const int64_t bias_bytes = sy_dtype_bytes(conv->bias_dtype);
    const sy_block bias = {
        job->operands.bias + channel * bias_bytes, conv->bias_dtype, m.count, n.count, bias_bytes, 0};
    job->kernels->routines->widen(accumulators, driver->c_stride, &bias, true);
  }
  sy_accumulators part = {.lines = m.count, .stride = driver->c_stride, .out_stride = conv->out_strides[1]};
  for (int64_t column = 0; column < n.count; column += part.length) {
    const run r = run_at(conv, n.start + column);
    part.values = accumulators + column;
    part.length = sy_min64(n.count - column, even_positions(conv, &r));
    part.offset = r.image * conv->out_strides[0] + channel * conv->out_strides[1];
    for (int d = 0; d < DIMS; d++) part.offset += r.at[d] * conv->out_strides[2 + d];
    sy_deliver(job->kernels->routines, &job->operands.out, &part, conv->out_strides[2 + LAST], worker);
  }
}

// Whether the weights of one output channel lie at a single stride, with the input channel first or last.
static bool is_flat(const conv_job *job, bool channel_major, int64_t *step) {
  int64_t count = 1;
  *step = 1;
  for (int i = DIMS; i >= 0; i--) {
    int d = channel_major ? i - 1 : i < DIMS ? i : -1;
    int64_t size = d < 0 ? job->channels : job->conv.window[d], stride = job->conv.weight_strides[2 + d];
    if (size == 1) continue;
    if (count == 1) *step = stride;
    if (stride != count * *step) return false;
    count *= size;
  }
  return true;
}

static int64_t repacked_bytes(const conv_job *job) {
  int64_t bytes = job->conv.out_channels * job->driver.k * sy_dtype_bytes(job->conv.dtype);
  return job->repacked ? sy_round_up(bytes, SY_SCRATCH_ALIGNMENT) : 0;
}

static void divide(conv_job *job, int threads) {
  static const sy_driver_client client = {weights, pack_patches, patch_source, finish};
  const sy_conv *conv = &job->conv;
  const int64_t taps = sy_product(DIMS, conv->window);
  sy_driver *driver = &job->driver;
  job->channels = conv->in_channels / conv->groups;
  driver->k = job->channels * taps;
  job->channel_major = is_flat(job, true, &job->weight_step);
  job->repacked = !job->channel_major && !is_flat(job, false, &job->weight_step);
  job->weight_row = job->repacked ? driver->k : conv->weight_strides[0];
  if (job->repacked) job->channel_major = true, job->weight_step = 1;
  bool shares = job->channel_major && conv->steps[LAST] == 1 && conv->in_dilations[LAST] == 1 && taps > 0 &&
                (conv->window[LAST] - 1) * conv->window_dilations[LAST] <= REACH;
  job->shared_taps = shares ? conv->window[LAST] : 1;
  job->line_taps = taps / job->shared_taps;

  driver->client = &client;
  driver->ukernel = sy_float_ukernel(job->kernels, conv->precision, conv->dtype, driver->k, job->weight_step);
  driver->batches = conv->groups;
  driver->m = conv->out_channels / conv->groups;
  driver->n = conv->batch * sy_product(DIMS, conv->out_sizes);
  driver->tolerance = sy_int16_tolerance(conv->precision, conv->dtype);
  driver->k_unit = job->channel_major ? taps : 1;
  driver->guarded = sy_guarded_ukernel(job->kernels, driver);
  driver->band_rows = SY_LONG_BAND; // whole cache lines of channels-last output
  driver->spare_bytes = (sy_min64(driver->k, STAGED_ROWS) + 1) * PITCH * SY_FLOAT_BYTES;
  sy_driver_plan(driver, threads);
  driver->plan.scratch_bytes += (size_t)repacked_bytes(job);
}

static void repack(conv_job *job, char *to) {
  const sy_conv *conv = &job->conv;
  sy_copy copy = {
      .element_bytes = sy_dtype_bytes(conv->dtype), .rank = 2 + DIMS, .sizes = {conv->out_channels, job->channels}};
  memcpy(copy.sizes + 2, conv->window, sizeof conv->window);
  memcpy(copy.from_strides, conv->weight_strides, sizeof conv->weight_strides);
  for (int d = 0; d < copy.rank; d++) copy.to_strides[d] = sy_product(copy.rank - d - 1, copy.sizes + d + 1);
  sy_copy_simplify(&copy);
  sy_copy_run(&(sy_machine){job->kernels, job->driver.pool}, &copy, to, job->operands.weight);
  job->operands.weight = to;
}

static void run_job(conv_job *job, char *scratch) {
  if (job->repacked) repack(job, scratch);
  job->driver.scratch = scratch + repacked_bytes(job);
  sy_driver_run(&job->driver);
}

static void run_plan(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  conv_job job = *(const conv_job *)plan;
  job.operands = sy_conv_operands_of(&job.conv, operands);
  job.driver.pool = pool;
  if (plan->scratch_bytes) run_job(&job, operands->scratch);
}

const sy_product_plan *sy_direct_conv_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv) {
  const int64_t line = sy_conv_line(conv, conv->out_channels / conv->groups, sy_product(DIMS, conv->out_sizes));
  conv_job job = {{.plan = {.line = line, .run = run_plan}}, *conv, .kernels = machine->kernels};
  divide(&job, sy_pool_threads(machine->pool));
  return sy_keep_product_plan(arena, &job.driver.plan, sizeof job);
}

size_t sy_direct_conv_scratch(const sy_kernels *kernels, const sy_conv *conv) {
  conv_job job = {.conv = *conv, .kernels = kernels};
  divide(&job, 1);
  return job.driver.plan.scratch_bytes;
}

void sy_direct_conv_run(const sy_kernels *kernels, const sy_conv *conv, const sy_conv_operands *operands,
                        void *scratch) {
  conv_job job = {.conv = *conv, .kernels = kernels, .operands = *operands};
  divide(&job, 1);
  run_job(&job, scratch);
}
