// Choosing the tiles of Winograd's method, and its two ways of sharing the work among threads.
#include "host/kernels/conv/winograd.h"

#include <math.h>

#include "host/kernels/gemm/guarded.h"

enum {
  NC = SY_WINOGRAD_NC,
  KC = SY_WINOGRAD_KC,
  MOST_SHARED_BYTES = 48 << 20,
  MOST_BLOCK_BYTES = 12 << 20, // of transformed inputs
  MOST_JUDGED = 512,
  BLOCK_TILES = 66,     // in a task that transforms weights: enough to pay for that, and few enough for the L2 cache
  STREAMING_TILES = 96, // in a task that reads shared weights: enough to pay for reading them
};

static int64_t all_points(const sy_winograd *job) { return (int64_t)job->points * job->points; }
static int64_t panel_width(const sy_winograd *job) { return job->kernels->routines->panel_width; }

static int64_t depth_of(const sy_conv *conv) { return conv->in_channels * conv->window[SY_Z]; }

static bool applies(const sy_conv *conv) {
  bool fits = conv->groups == 1 && conv->batch > 0 && depth_of(conv) > 0 && conv->out_channels > 0 &&
              conv->out_sizes[SY_Z] > 0 && (conv->window[SY_Z] == 1 || conv->in_channels % SY_MOST_LANES == 0);
  for (int d = SY_Y; d <= SY_X; d++) {
    fits &= conv->window[d] == 3 && conv->steps[d] == 1 && conv->in_dilations[d] == 1 &&
            conv->window_dilations[d] == 1 && conv->out_sizes[d] > 0 && (!conv->doubled || conv->pad_low[d] % 2);
  }
  return fits && conv->precision != SY_PRECISION_HIGHEST && conv->dtype != SY_F64;
}

// The model of the rounding errors gives their mean energy. That of one row may be this many times larger.
enum { ENERGY_MARGIN = 2 };

// The energy that an output needs, as a share of that of its terms, for their rounding errors to be within the bound.
static float least_share(const sy_conv *conv) {
  const float bound = conv->precision == SY_PRECISION_HIGH ? 0x1p-15F
                      : conv->dtype == SY_F16              ? 0x1p-13F
                      : conv->dtype == SY_BF16             ? 0x1p-10F
                                                           : 0x1p-8F;
  const float rounding = 0x1p-24F * (0.3F * sqrtf((float)depth_of(conv)) + 3); // of the sum, and of the transforms
  return ENERGY_MARGIN * rounding * rounding / (bound * bound);
}

// The energy of an output's terms, over its own, in white noise.
static float gain_of(int side) { return side == 6 ? 7800 : side == 4 ? 1050 : 5.5F; }

// Whether an ordinary tile is well within the bound.
static bool is_promising(const sy_winograd *job) { return job->least_window_share <= ENERGY_MARGIN / 36.0F; }

// Costs are in the time of one multiply-add of f32 in the micro-kernel. Work that is bound by moving data costs more of
// those as vectors widen, which is why it is counted in lanes.

static double direct_cost(const sy_conv *conv, const sy_kernels *kernels) {
  const int lanes = kernels->routines->lanes;
  const int64_t positions = sy_round_up(conv->batch * sy_product(3, conv->out_sizes), lanes),
                depth = 9 * depth_of(conv);
  const double filters = (double)conv->out_channels;
  const sy_driver direct = {.ukernel = sy_float_ukernel(kernels, conv->precision, conv->dtype, depth, 1),
                            .tolerance = sy_int16_tolerance(conv->precision, conv->dtype),
                            .m = conv->out_channels,
                            .n = positions,
                            .k = depth};
  const sy_ukernel *guarded = sy_guarded_ukernel(kernels, &direct);
  const double product = (guarded ? guarded : direct.ukernel)->cost;
  return (double)depth * ((double)positions * (filters * product + lanes) + filters * lanes * 0.7);
}

static int64_t shared_weight_floats(const sy_winograd *job) {
  return sy_row_pitch(job->channels * sy_round_up(job->conv.out_channels, panel_width(job)));
}

static double cost_of(const sy_winograd *job) {
  enum { OVERHEAD = 1 << 18 };
  if (job->shares_weights && all_points(job) * shared_weight_floats(job) * SY_FLOAT_BYTES > MOST_SHARED_BYTES)
    return INFINITY;
  const int lanes = job->kernels->routines->lanes;
  const double tiles = (double)job->tiles, points = (double)all_points(job), rows = tiles < 4 ? 4 : tiles;
  const double channels = (double)job->channels, filters = (double)sy_round_up(job->conv.out_channels, lanes);
  const double per_tile = lanes * (3 * (double)sy_round_up(job->channels, lanes) + 1.5 * filters);
  const double per_weight = job->shares_weights
                                ? points * (rows * 1.08 + lanes * 4)
                                : points * rows * 1.12 + lanes * (points / 2 + 6) * ceil(tiles / BLOCK_TILES);
  return points * tiles * per_tile + channels * filters * per_weight + OVERHEAD;
}

static void cut_into_tiles(sy_winograd *job, const sy_kernels *kernels, int side, bool shares_weights) {
  const sy_conv *conv = &job->conv;
  job->kernels = kernels;
  job->ukernel = kernels->ukernels[SY_GEMM_F32];
  job->channels = depth_of(conv);
  job->side = side;
  job->points = side + 2 - conv->doubled;
  job->down = sy_ceil_div(conv->out_sizes[SY_Y], side);
  job->across = sy_ceil_div(conv->out_sizes[SY_X], side);
  job->tiles = conv->batch * conv->out_sizes[SY_Z] * job->down * job->across;
  job->shares_weights = shares_weights;
  job->judged = sy_min64(conv->out_channels, shares_weights && conv->out_strides[1] == 1 ? MOST_JUDGED : NC);
  job->least_share = least_share(conv);
  job->least_window_share = job->least_share * gain_of(side);
}

// Cuts the image into tiles in the cheapest way. Returns false if the method does not apply, is not accurate enough, or
// would be slower.
static bool choose(sy_winograd *job, const sy_kernels *kernels) {
  if (!applies(&job->conv)) return false;
  const double direct = direct_cost(&job->conv, kernels);
  double best = direct;
  for (int side = 2; side <= SY_LARGEST_SIDE; side += 2) {
    for (int shares_weights = 0; shares_weights < 2; shares_weights++) {
      sy_winograd way = *job;
      cut_into_tiles(&way, kernels, side, shares_weights);
      double cost = is_promising(&way) ? cost_of(&way) : INFINITY;
      if (cost < best) best = cost, *job = way;
    }
  }
  return best < direct;
}

static sy_interval span_at(int64_t start, int64_t most, int64_t end) {
  return (sy_interval){start, sy_min64(most, end - start)};
}

static float *worker_floats(const sy_winograd *job, int worker, int64_t offset) {
  return (float *)(job->scratch + job->shared_bytes + worker * job->worker_bytes + offset);
}

static sy_prefetch prefetch_of(const float *start, int64_t floats) {
  return sy_prefetch_of_bytes(start, floats * SY_FLOAT_BYTES);
}

// A last strip of two rows has too few accumulators to hide the latency of a multiply-add. So the last eight rows are
// multiplied as two strips of four.
static void multiply(const sy_winograd *job, sy_tiles tiles) {
  if (tiles.rows % job->ukernel->mr == 2 && tiles.rows > 2) {
    tiles.rows -= 4;
    job->ukernel->multiply(&tiles);
    tiles.a += tiles.rows * tiles.a_stride;
    tiles.c += tiles.rows * tiles.c_stride;
    tiles.rows = 4;
    tiles.prefetch[0] = tiles.prefetch[1] = (sy_prefetch){0};
  }
  job->ukernel->multiply(&tiles);
}

// With many tiles the weights are shared, as [point][panel][channel][filter], and a task takes a block of tiles from
// the input to the output. Each point's products replace the inputs of the point before it.

static sy_points shared_weights(const sy_winograd *job, int64_t filter, int64_t channel) {
  float *first = (float *)job->scratch + filter * job->channels + channel * panel_width(job);
  return (sy_points){first, shared_weight_floats(job), panel_width(job)};
}

static int64_t block_floats(const sy_winograd *job) {
  return sy_row_pitch(job->block * sy_row_pitch(sy_max64(job->channels, job->conv.out_channels)));
}

static void share_weights(const void *context, int64_t task, int worker) {
  const sy_winograd *job = context;
  const int64_t k_blocks = sy_ceil_div(job->channels, KC);
  const sy_interval channels = span_at(task % k_blocks * KC, KC, job->channels);
  const sy_interval panel = span_at(task / k_blocks * panel_width(job), panel_width(job), job->conv.out_channels);
  sy_winograd_weights(job, channels, panel, shared_weights(job, panel.start, channels.start),
                      worker_floats(job, worker, job->staged_at));
}

static void convolve_block(const void *context, int64_t task, int worker) {
  const sy_winograd *job = context;
  const int64_t channels = job->channels, filters = job->conv.out_channels, width = panel_width(job);
  const sy_interval tiles = sy_part(job->tiles, job->ukernel->mr, sy_ceil_div(job->tiles, job->block), task);
  const sy_points products = {worker_floats(job, worker, 0), block_floats(job), sy_row_pitch(filters)};
  const sy_points inputs = {products.data + products.point, products.point, sy_row_pitch(channels)};
  float *staged = worker_floats(job, worker, job->staged_at);
  const int64_t share = sy_ceil_div(tiles.count, sy_ceil_div(filters, width)) * inputs.row;
  sy_winograd_inputs(job, tiles, (sy_interval){0, channels}, inputs, staged);
  for (int64_t point = 0; point < all_points(job); point++) {
    const float *a = inputs.data + point * inputs.point;
    for (int64_t filter = 0; filter < filters; filter += width) {
      const sy_points weights = shared_weights(job, filter, 0);
      const float *b = weights.data + point * weights.point;
      multiply(job, (sy_tiles){(const char *)a, b, products.data + point * products.point + filter,
                               inputs.row * SY_FLOAT_BYTES, products.row, tiles.count,
                               sy_min64(width, filters - filter), channels,
                               .prefetch = {prefetch_of(b + channels * width, channels * width),
                                            prefetch_of(a + inputs.point + filter / width * share, share)}});
    }
  }
  sy_winograd_finish(job, tiles, (sy_interval){0, filters}, products, staged, worker);
}

// With few tiles the inputs are shared, as [block of channels][point][tile][channel], a round of tiles at a time. A
// task takes NC filters, and transforms each block of their weights just before it uses them.

typedef struct round {
  const sy_winograd *job;
  sy_interval tiles;
  int64_t blocks;
} round_of_tiles;

static sy_points shared_inputs(const sy_winograd *job, int64_t tile, int64_t channel) {
  const int64_t point = sy_row_pitch(job->round * KC);
  return (sy_points){(float *)job->scratch + channel / KC * all_points(job) * point + tile * KC, point, KC};
}

static void share_inputs(const void *context, int64_t task, int worker) {
  const round_of_tiles *r = context;
  const sy_winograd *job = r->job;
  const sy_interval tiles = sy_part(r->tiles.count, job->ukernel->mr, r->blocks, task % r->blocks);
  const sy_interval channels = span_at(task / r->blocks * KC, KC, job->channels);
  sy_winograd_inputs(job, (sy_interval){r->tiles.start + tiles.start, tiles.count}, channels,
                     shared_inputs(job, tiles.start, channels.start), worker_floats(job, worker, job->staged_at));
}

// The stored weights of the block of channels that follows, in this panel or the next.
static sy_prefetch next_weights(const sy_winograd *job, sy_interval channels, sy_interval panel) {
  const sy_conv *conv = &job->conv;
  const bool last = channels.start + channels.count == job->channels;
  channels = span_at(last ? 0 : channels.start + KC, KC, job->channels);
  if (last) panel = span_at(panel.start + panel.count, panel.count, conv->out_channels);
  if (!sy_winograd_is_flat(conv) || conv->window[SY_Z] > 1 || panel.count == 0) return (sy_prefetch){0};
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->weight_strides;
  return sy_prefetch_of(
      (sy_block){job->operands.weight + (panel.start * strides[0] + channels.start * strides[1]) * bytes, conv->dtype,
                 panel.count, 9 * channels.count, strides[0] * bytes, strides[4] * bytes});
}

static void multiply_block(const sy_winograd *job, sy_interval tiles, sy_interval channels, sy_interval panel,
                           sy_points weights, sy_points products) {
  const sy_points inputs = shared_inputs(job, tiles.start, channels.start);
  const sy_prefetch next = next_weights(job, channels, panel);
  sy_tiles t = {.a_stride = inputs.row * SY_FLOAT_BYTES,
                products.row,
                tiles.count,
                panel.count,
                channels.count,
                .add = channels.start > 0};
  for (int64_t point = 0; point < all_points(job); point++) {
    const float *a = inputs.data + point * inputs.point;
    const sy_interval runs = sy_part(next.runs, 1, all_points(job), point);
    t.a = (const char *)a;
    t.b = weights.data + point * weights.point;
    t.c = products.data + point * products.point;
    t.prefetch[0] =
        (sy_prefetch){runs.count ? next.start + runs.start * next.stride : NULL, runs.count, next.lines, next.stride};
    t.prefetch[1] = prefetch_of(a + inputs.point, tiles.count * inputs.row);
    multiply(job, t);
  }
}

static sy_points own_products(const sy_winograd *job, float *data) {
  return (sy_points){data, sy_row_pitch(job->block * sy_row_pitch(NC)), sy_row_pitch(NC)};
}

static sy_points own_weights(const sy_winograd *job, float *data) {
  return (sy_points){data, sy_row_pitch(KC * panel_width(job)), panel_width(job)};
}

static void convolve_filters(const void *context, int64_t task, int worker) {
  const round_of_tiles *r = context;
  const sy_winograd *job = r->job;
  const sy_conv *conv = &job->conv;
  const int64_t parts = sy_ceil_div(conv->out_channels, NC);
  const sy_interval tiles = sy_part(r->tiles.count, job->ukernel->mr, r->blocks, task / parts);
  const sy_interval filters = span_at(task % parts * NC, NC, conv->out_channels);
  const sy_points products = own_products(job, worker_floats(job, worker, 0));
  const sy_points weights = own_weights(job, worker_floats(job, worker, job->own_at));
  float *staged = worker_floats(job, worker, job->staged_at);
  for (int64_t filter = 0; filter < filters.count; filter += panel_width(job)) {
    const sy_interval panel = span_at(filters.start + filter, panel_width(job), conv->out_channels);
    for (int64_t channel = 0; channel < job->channels; channel += KC) {
      const sy_interval channels = span_at(channel, KC, job->channels);
      sy_winograd_weights(job, channels, panel, weights, staged);
      multiply_block(job, tiles, channels, panel, weights,
                     (sy_points){products.data + filter, products.point, products.row});
    }
  }
  sy_winograd_finish(job, (sy_interval){r->tiles.start + tiles.start, tiles.count}, filters, products, staged, worker);
}

// Cuts the tiles into the fewest blocks of at most `most` that give every thread a task, and returns the size of one.
static int64_t block_of(const sy_winograd *job, int64_t tiles, int64_t most, int64_t tasks_in_block, int threads) {
  int64_t blocks = sy_max64(sy_ceil_div(tiles, most), sy_ceil_div(threads, tasks_in_block));
  if (tasks_in_block == 1) blocks = sy_round_up(blocks, threads);
  return sy_largest_part(tiles, job->ukernel->mr, blocks);
}

static void divide(sy_winograd *job, int threads) {
  const sy_conv *conv = &job->conv;
  const int64_t cell = all_points(job) * SY_FLOAT_BYTES; // the bytes of one float at every point
  job->plan.threads = threads;
  if (job->shares_weights) {
    const int64_t strip_bytes = cell * job->ukernel->mr * sy_max64(job->channels, conv->out_channels);
    const int64_t fitting = sy_ceil_div(MOST_BLOCK_BYTES, sy_max64(1, strip_bytes)) * job->ukernel->mr;
    job->block = block_of(job, job->tiles, sy_min64(STREAMING_TILES, fitting), 1, threads);
    job->shared_bytes = cell * shared_weight_floats(job);
    sy_reserve(&job->worker_bytes, (cell + SY_FLOAT_BYTES) * block_floats(job));
  } else {
    const int64_t k_blocks = sy_ceil_div(job->channels, KC), block_bytes = cell * k_blocks * KC * BLOCK_TILES;
    job->round = sy_min64(job->tiles, sy_max64(1, MOST_BLOCK_BYTES / sy_max64(1, block_bytes)) * BLOCK_TILES);
    job->block = block_of(job, job->round, BLOCK_TILES, sy_ceil_div(conv->out_channels, NC), threads);
    job->shared_bytes = cell * k_blocks * sy_row_pitch(job->round * KC);
    sy_reserve(&job->worker_bytes, cell * own_products(job, NULL).point);
    job->own_at = sy_reserve(&job->worker_bytes, cell * own_weights(job, NULL).point);
  }
  job->staged_at = sy_reserve(&job->worker_bytes, sy_winograd_staging_bytes(job));
  job->plan.scratch_bytes = (size_t)(job->shared_bytes + job->worker_bytes * threads);
}

static void run_job(const sy_winograd *job, sy_pool *pool) {
  const int64_t k_blocks = sy_ceil_div(job->channels, KC), filters = job->conv.out_channels;
  if (job->shares_weights) {
    sy_pool_run(pool, share_weights, job, k_blocks * sy_ceil_div(filters, panel_width(job)));
    sy_pool_run(pool, convolve_block, job, sy_ceil_div(job->tiles, job->block));
    return;
  }
  for (int64_t tile = 0; tile < job->tiles; tile += job->round) {
    round_of_tiles r = {job, .tiles = span_at(tile, job->round, job->tiles)};
    r.blocks = sy_ceil_div(r.tiles.count, job->block);
    sy_pool_run(pool, share_inputs, &r, r.blocks * k_blocks);
    sy_pool_run(pool, convolve_filters, &r, r.blocks * sy_ceil_div(filters, NC));
  }
}

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  sy_winograd job = *(const sy_winograd *)plan;
  job.operands = sy_conv_operands_of(&job.conv, operands);
  job.scratch = operands->scratch;
  run_job(&job, pool);
}

const sy_product_plan *sy_winograd_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv, int side,
                                           bool shares_weights) {
  sy_winograd job = {{.line = sy_conv_line(conv, conv->out_channels, conv->out_sizes[SY_X]), .run = run},
                     .conv = *conv};
  cut_into_tiles(&job, machine->kernels, side, shares_weights);
  divide(&job, sy_pool_threads(machine->pool));
  return sy_keep_product_plan(arena, &job.plan, sizeof job);
}

static bool suits(const sy_kernels *kernels, const sy_conv *conv) {
  return choose(&(sy_winograd){.conv = *conv}, kernels);
}

static const sy_product_plan *prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv) {
  sy_winograd best = {.conv = *conv, .side = 2};
  choose(&best, machine->kernels);
  return sy_winograd_prepare(arena, machine, conv, best.side, best.shares_weights);
}

const sy_conv_method sy_winograd_method = {suits, prepare};
