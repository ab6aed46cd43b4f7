// Staging the inputs and weights of Winograd's transforms, delivering their outputs, and the guard of winograd.h.
#include <math.h>

#include "host/kernels/conv/winograd.h"

enum { STAGED_CHANNELS = 2 * SY_MOST_LANES, STAGED_FLOATS = 8192, RUN_PIXELS = 96 };

// The outputs of at most `most` tiles that are neighbours in a row.
static sy_pixels run_at(const sy_winograd *job, int64_t tile, int64_t most) {
  const int64_t *sizes = job->conv.out_sizes, row = tile / job->across, plane = row / job->down;
  const int64_t y = row % job->down * job->side, x = tile % job->across * job->side;
  return (sy_pixels){plane / sizes[SY_Z], plane % sizes[SY_Z], .rows = {y, sy_min64(job->side, sizes[SY_Y] - y)},
                     .columns = {x, sy_min64(most * job->side, sizes[SY_X] - x)}};
}

// The input's channels from one of the job's on: at most `most`, and within one plane of the window.
static sy_interval channels_at(const sy_winograd *job, int64_t channel, int64_t most) {
  const int64_t start = channel % job->conv.in_channels;
  return (sy_interval){start, sy_min64(most, job->conv.in_channels - start)};
}

static sy_pixel_grid squares_of(const sy_winograd *job, sy_points points, int64_t row, int64_t column) {
  return (sy_pixel_grid){points.data + row * points.row + column, job->points * points.point, points.point, points.row};
}

// The stored pixels that `count` tiles read along an axis, from an output on. Some may be padding.
static sy_interval pixels_read(const sy_winograd *job, int axis, int64_t output, int64_t count) {
  const int doubled = job->conv.doubled;
  return (sy_interval){(output - job->conv.pad_low[axis]) >> doubled, ((count * job->side) >> doubled) + 2};
}

// Whether each window of a tile has enough of the tile's energy. `energies` are those of the stored pixels that the
// tile reads, in rows `pitch` apart. At the image's edge, the tile has fewer than side x side outputs.
static bool is_even(const sy_winograd *job, const float *energies, int64_t pitch, int64_t height, int64_t width) {
  const int doubled = job->conv.doubled, span = job->side + 2;
  float triples[SY_MOST_POINTS][SY_LARGEST_SIDE] = {0}, total = 0, least = INFINITY;
  for (int y = 0; y < span; y++) {
    float row[SY_MOST_POINTS] = {0}, sum = 0;
    for (int x = 0; x < span; x++)
      sum += row[x] = energies[((y + doubled) >> doubled) * pitch + ((x + doubled) >> doubled)];
    for (int x = 0; x < width; x++) triples[y][x] = row[x] + row[x + 1] + row[x + 2];
    total += sum;
  }
  for (int y = 0; y < height; y++) {
    for (int x = 0; x < width; x++) {
      const float window = triples[y][x] + triples[y + 1][x] + triples[y + 2][x];
      least = window < least ? window : least;
    }
  }
  return total < INFINITY && least / 9 >= job->least_window_share * total / (float)(span * span);
}

// A NaN among the inputs of an uneven tile reaches its results, and so sends it to the direct method.
static void spoil_uneven_tiles(const sy_winograd *job, const sy_pixels *run, const float *energies, int64_t pitch,
                               sy_pixel_grid inputs) {
  for (int64_t x = 0; x < run->columns.count; x += job->side, inputs.data += inputs.next) {
    const int64_t width = sy_min64(job->side, run->columns.count - x);
    if (!is_even(job, energies + (x >> job->conv.doubled), pitch, run->rows.count, width)) *inputs.data = NAN;
  }
}

// The box that is staged at once is long in the direction in which the input is contiguous.
void sy_winograd_inputs(const sy_winograd *job, sy_interval tiles, sy_interval channels, sy_points to, float *staged) {
  const sy_conv *conv = &job->conv;
  const int64_t width = conv->in_strides[1] == 1 ? SY_WINOGRAD_KC : SY_MOST_LANES;
  const int64_t step = job->side >> conv->doubled, most = (STAGED_FLOATS / width / (step + 2) - 2) / step;
  sy_transform t = {job->side, .doubled = conv->doubled};
  for (int64_t done = 0; done < tiles.count; done += t.count) {
    const sy_pixels out = run_at(job, tiles.start + done, sy_min64(most, tiles.count - done));
    t.count = sy_ceil_div(out.columns.count, job->side);
    sy_pixels in = {out.image, .rows = pixels_read(job, SY_Y, out.rows.start, 1),
                    .columns = pixels_read(job, SY_X, out.columns.start, t.count)};
    t.from = (sy_pixel_grid){staged, in.columns.count * width, width, step * width};
    const int64_t pixels = in.rows.count * in.columns.count;
    _Alignas(SY_CACHE_LINE) float energies[STAGED_FLOATS / SY_MOST_LANES];
    memset(energies, 0, (size_t)sy_round_up(pixels, SY_MOST_LANES) * sizeof *energies);
    for (int64_t channel = 0; channel < channels.count; channel += t.width) {
      in.z = sy_conv_source(conv, SY_Z, out.z, (channels.start + channel) / conv->in_channels);
      in.channels = channels_at(job, channels.start + channel, sy_min64(width, channels.count - channel));
      t.width = in.channels.count;
      t.to = squares_of(job, to, done, channel);
      sy_stage_pixels(job->kernels->routines, conv, job->operands.in, &in, t.from);
      job->kernels->routines->conv->inputs(&t);
      job->kernels->routines->conv->add_energies(energies, staged, width, pixels, t.width);
    }
    spoil_uneven_tiles(job, &out, energies, in.columns.count, squares_of(job, to, done, 0));
  }
}

static void transform_taps(const sy_winograd *job, int64_t z, sy_interval channels, sy_interval filters,
                           sy_pixel_grid to, float *staged) {
  enum { CELL = SY_MOST_LANES, TAP = STAGED_CHANNELS * CELL };
  const sy_conv *conv = &job->conv;
  const sy_routines *routines = job->kernels->routines;
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->weight_strides;
  const char *first =
      job->operands.weight + (filters.start * strides[0] + channels.start * strides[1] + z * strides[2 + SY_Z]) * bytes;
  sy_transform t = {job->side, conv->doubled, {staged, 3 * CELL, CELL, 9 * CELL}, to, channels.count, filters.count};
  sy_block taps = {
      first, conv->dtype, 9 * channels.count, filters.count, strides[2 + SY_X] * bytes, strides[0] * bytes};
  if (!sy_winograd_is_flat(conv)) {
    for (int64_t tap = 0; tap < 9; tap++) {
      taps = (sy_block){first + (tap / 3 * strides[2 + SY_Y] + tap % 3 * strides[2 + SY_X]) * bytes,
                        conv->dtype,
                        channels.count,
                        filters.count,
                        strides[1] * bytes,
                        strides[0] * bytes};
      routines->widen(staged + tap * TAP, CELL, &taps, false);
    }
    t.from = (sy_pixel_grid){staged, 3 * TAP, TAP, CELL};
    routines->conv->weights(&t);
  } else if (conv->dtype == SY_BF16 && strides[2 + SY_X] == 1 && channels.count % 2 == 0) { // half as much to transpose
    taps = (sy_block){first, SY_F32, taps.rows / 2, filters.count, SY_FLOAT_BYTES, taps.column_stride};
    routines->widen(staged, CELL, &taps, false);
    routines->conv->paired_weights(&t);
  } else {
    routines->widen(staged, CELL, &taps, false);
    routines->conv->weights(&t);
  }
}

void sy_winograd_weights(const sy_winograd *job, sy_interval channels, sy_interval panel, sy_points to, float *staged) {
  sy_interval own;
  for (int64_t channel = 0; channel < channels.count; channel += own.count) {
    const int64_t z = (channels.start + channel) / job->conv.in_channels;
    own = channels_at(job, channels.start + channel, sy_min64(STAGED_CHANNELS, channels.count - channel));
    for (int64_t filter = 0; filter < panel.count; filter += SY_MOST_LANES) {
      const sy_interval filters = {panel.start + filter, sy_min64(SY_MOST_LANES, panel.count - filter)};
      transform_taps(job, z, own, filters, squares_of(job, to, channel, filter), staged);
    }
  }
}

// An energy below 2^-80 may have underflowed while it was summed, so it is not trusted.
static bool is_accurate(const sy_winograd *job, const sy_pixels *tile, const sy_tile_energy *energy) {
  if (energy->blank) return true;
  bool accurate = energy->terms >= 0x1p-80F && energy->terms < INFINITY;
  for (int64_t y = 0; y < tile->rows.count; y++) {
    for (int64_t x = 0; x < tile->columns.count; x++)
      accurate &= energy->outputs[y][x] >= job->least_share * energy->terms;
  }
  return accurate;
}

// The convolution of just these outputs of an image, in plain f32.
static sy_conv direct_part(const sy_winograd *job, const sy_pixels *box) {
  sy_conv part = job->conv;
  part.batch = part.out_sizes[SY_Z] = 1;
  part.out_channels = box->channels.count;
  part.out_sizes[SY_Y] = box->rows.count;
  part.out_sizes[SY_X] = box->columns.count;
  part.pad_low[SY_Z] -= box->z * part.steps[SY_Z];
  part.pad_low[SY_Y] -= box->rows.start;
  part.pad_low[SY_X] -= box->columns.start;
  part.precision = SY_PRECISION_HIGHEST;
  return part;
}

// The context of the epilogue through which a tile that is computed again reaches the output.
typedef struct detour {
  const sy_winograd *job;
  int64_t offset;
  int worker;
} detour;

static void take_direct_results(const void *context, const sy_accumulators *accumulators, int only_worker) {
  (void)only_worker;
  const detour *d = context;
  sy_accumulators moved = *accumulators;
  moved.offset += d->offset;
  sy_deliver(d->job->kernels->routines, &d->job->operands.out, &moved, 1, d->worker);
}

static void convolve_directly(const sy_winograd *job, const sy_pixels *tile, void *scratch, int worker) {
  const sy_conv part = direct_part(job, tile);
  const int64_t bytes = sy_dtype_bytes(part.dtype);
  const detour d = {job, sy_output_offset(&job->conv, tile), worker};
  sy_conv_operands operands = job->operands;
  operands.in += tile->image * part.in_strides[0] * bytes;
  operands.weight += tile->channels.start * part.weight_strides[0] * bytes;
  if (part.has_bias) operands.bias += tile->channels.start * sy_dtype_bytes(part.bias_dtype);
  operands.out.epilogue = &(sy_epilogue){take_direct_results, &d};
  sy_direct_conv_run(job->kernels, &part, &operands, scratch);
}

// How many tiles of a row are delivered together. With the channels first, that makes the output's lines longer.
static int64_t delivered_tiles(const sy_winograd *job) {
  return job->conv.out_strides[1] == 1 ? 1 : sy_min64(job->across, RUN_PIXELS / job->side);
}

static void finish_run(const sy_winograd *job, const sy_pixels *run, sy_pixel_grid from, const float *bias,
                       float *staged, int worker) {
  const sy_routines *routines = job->kernels->routines;
  const int64_t pitch = sy_row_pitch(run->channels.count), end = run->columns.start + run->columns.count;
  const sy_pixel_grid accumulators = {staged, .row = delivered_tiles(job) * job->side * pitch, .column = pitch};
  sy_transform t = {job->side, job->conv.doubled, from, accumulators, 1, run->channels.count};
  sy_pixels tile = *run, waiting = *run;
  waiting.columns.count = 0;
  for (; tile.columns.start < end; tile.columns.start += job->side, t.from.data += from.next) {
    sy_tile_energy energy;
    tile.columns.count = sy_min64(job->side, end - tile.columns.start);
    t.to.data = staged + waiting.columns.count * pitch;
    routines->conv->outputs(&t, bias, &energy);
    if (is_accurate(job, &tile, &energy)) {
      waiting.columns.count += tile.columns.count;
      continue;
    }
    sy_deliver_pixels(routines, &job->conv, &job->operands.out, &waiting, accumulators, worker);
    convolve_directly(job, &tile, staged, worker);
    waiting.columns = (sy_interval){tile.columns.start + job->side, 0};
  }
  sy_deliver_pixels(routines, &job->conv, &job->operands.out, &waiting, accumulators, worker);
}

void sy_winograd_finish(const sy_winograd *job, sy_interval tiles, sy_interval filters, sy_points from, float *staged,
                        int worker) {
  for (int64_t filter = 0; filter < filters.count; filter += job->judged) {
    const sy_interval part = {filters.start + filter, sy_min64(job->judged, filters.count - filter)};
    _Alignas(SY_CACHE_LINE) float bias[SY_LONGEST_ACCUMULATORS];
    sy_stage_bias(job->kernels->routines, &job->conv, job->operands.bias, part, bias);
    sy_pixels run;
    for (int64_t done = 0; done < tiles.count; done += sy_ceil_div(run.columns.count, job->side)) {
      run = run_at(job, tiles.start + done, sy_min64(delivered_tiles(job), tiles.count - done));
      run.channels = part;
      finish_run(job, &run, squares_of(job, from, done, filter), bias, staged, worker);
    }
  }
}

int64_t sy_winograd_staging_bytes(const sy_winograd *job) {
  const int64_t area = (int64_t)job->side * job->side;
  int64_t bytes = sy_max64(STAGED_FLOATS, delivered_tiles(job) * area * sy_row_pitch(job->judged)) * SY_FLOAT_BYTES;
  for (int64_t outputs = 1; outputs <= area; outputs++) { // fewer outputs may get a longer kc
    const sy_conv part =
        direct_part(job, &(sy_pixels){.rows = {0, 1}, .columns = {0, outputs}, .channels = {0, job->judged}});
    bytes = sy_max64(bytes, (int64_t)sy_direct_conv_scratch(job->kernels, &part));
  }
  return bytes;
}
