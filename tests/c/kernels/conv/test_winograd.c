// Winograd's method against float64: each size of tile and way of sharing, and the precision contract on hostile data.
#include "host/kernels/conv/winograd.h"
#include "support.h"

static const int FIRST[] = {0, 1, 2, 3}, LAST[] = {0, 2, 3, 1}, WINDOW_FIRST[] = {2, 3, 1, 0};

typedef enum kind {
  GAUSSIAN,
  HEAVY_TAILS,
  POSITIVE,
  TINY_WEIGHTS,  // some channels are 1000 times the rest, and their weights a thousandth
  HUGE_WEIGHTS,  // the other way round
  SPIKES,        // a few values are 30000 times the rest
  MASKED_SPIKES, // and lie beside a channel that is larger still, with tiny weights
  ONE_TAP,       // spikes, under weights that only shift the image
  SAME_SIGNS,    // spikes, where the outputs are far larger than the norm of their products
  ZEROS,         // in regions, channels and filters
  NOT_FINITE,
  NOT_FINITE_WEIGHTS,
  NEAR_UNDERFLOW, // spikes, whose squares underflow. The rest do not fit f16
  DENORMALS,
  NEAR_OVERFLOW, // the transforms overflow
  KINDS
} kind;

static double gaussian(void) { return (random_value() + random_value() + random_value()) / 2; }

static double pixel_of(kind data, int64_t channel, int64_t y, int64_t x) {
  const double v = gaussian(), spiked = y % 9 == 4 && x % 7 == 2 && channel == 5 ? 30000 : v;
  const bool odd = channel % 17 == 3;
  switch (data) {
  case HEAVY_TAILS: return v / (fabs(gaussian()) + 0.001);
  case POSITIVE: return 10 + v;
  case SAME_SIGNS: return fabs(spiked > 10 ? spiked / (double)(y + x - 5) : v);
  case TINY_WEIGHTS: return odd ? v * 1000 : v;
  case HUGE_WEIGHTS: return odd ? v / 1000 : v;
  case SPIKES:
  case ONE_TAP: return spiked;
  case MASKED_SPIKES: return odd ? v * 10000 : spiked;
  case ZEROS: return odd || y > 4 || x % 8 > 3 ? 0 : v;
  case NOT_FINITE: return channel != 2 || y != 5 ? v : x == 3 ? NAN : x == 9 ? INFINITY : v;
  case NEAR_UNDERFLOW: return spiked * 0x1p-100;
  case DENORMALS: return v * 0x1p-130;
  case NEAR_OVERFLOW: return v * 0x1p125;
  default: return v;
  }
}

static double weight_of(kind data, int64_t filter, int64_t channel, int64_t tap) {
  const double v = gaussian();
  const bool odd = channel % 17 == 3;
  switch (data) {
  case POSITIVE:
  case SAME_SIGNS: return fabs(v);
  case TINY_WEIGHTS: return odd ? v / 1000 : v;
  case HUGE_WEIGHTS: return odd ? v * 1000 : v;
  case MASKED_SPIKES: return odd ? v / 10000 : v;
  case ONE_TAP: return tap == 8 ? v : 0;
  case ZEROS: return filter % 5 ? v : 0;
  case NOT_FINITE_WEIGHTS: return channel != 2 || tap != 4 ? v : filter == 3 ? NAN : filter == 7 ? -INFINITY : v;
  case DENORMALS: return v * 0x1p35;
  case NEAR_OVERFLOW: return v * 0x1p-100;
  default: return v;
  }
}

typedef struct problem {
  sy_conv conv;
  array in, weight, bias, out;
  double *exact, *squares; // of each output: the sum of its products, and of their squares
} problem;

static array operand(sy_dtype dtype, const int64_t sizes[4], const int *order, layout how, int64_t *strides) {
  const array a = array_new(dtype, 4, sizes, order, how);
  memcpy(strides, (int64_t[]){a.strides[0], a.strides[1], 0, a.strides[2], a.strides[3]}, 5 * sizeof *strides);
  return a;
}

static void add_tap(problem *p, int64_t i, int64_t tap, const double *in, const double *weight) {
  const sy_conv *c = &p->conv;
  const int64_t width = c->out_sizes[2], area = c->out_sizes[1] * width, filter = i / area % c->out_channels;
  const int64_t y = i % area / width + tap / 3 - c->pad_low[1], x = i % width + tap % 3 - c->pad_low[2];
  if (y < 0 || y >= c->in_sizes[1] || x < 0 || x >= c->in_sizes[2]) return;
  const int64_t plane = p->in.sizes[2] * p->in.sizes[3];
  in += i / area / c->out_channels * c->in_channels * plane + (y >> c->doubled) * p->in.sizes[3] + (x >> c->doubled);
  for (int64_t channel = 0; channel < c->in_channels; channel++) {
    const double product = in[channel * plane] * weight[(filter * c->in_channels + channel) * 9 + tap];
    p->exact[i] += product;
    p->squares[i] += product * product;
  }
}

static sy_conv conv_of(sy_dtype dtype, int64_t batch, int64_t in, int64_t out, int64_t height, int64_t width) {
  return (sy_conv){dtype,
                   dtype,
                   SY_F32,
                   batch,
                   1,
                   in,
                   out,
                   {1, height, width},
                   {1, 3, 3},
                   {1, height, width},
                   {1, 1, 1},
                   {0, 1, 1},
                   {1, 1, 1},
                   {1, 1, 1},
                   .precision = SY_PRECISION_DEFAULT};
}

static problem problem_new(sy_conv c, kind data, layout how) {
  const int64_t height = c.in_sizes[1] >> c.doubled, width = c.in_sizes[2] >> c.doubled;
  const int *const orders[] = {FIRST, LAST, WINDOW_FIRST};
  problem p = {.conv = c, .bias = array_new(c.bias_dtype, 1, &c.out_channels, NULL, DENSE)};
  p.in = operand(c.dtype, (int64_t[]){c.batch, c.in_channels, height, width}, orders[random_between(0, 1)], how,
                 p.conv.in_strides);
  p.weight = operand(c.dtype, (int64_t[]){c.out_channels, c.in_channels, 3, 3}, orders[random_between(0, 3) % 3], how,
                     p.conv.weight_strides);
  p.out = operand(SY_F32, (int64_t[]){c.batch, c.out_channels, c.out_sizes[1], c.out_sizes[2]},
                  orders[random_between(0, 1)], how == DENSE ? DENSE : PADDED, p.conv.out_strides);
  for (int64_t i = 0; i < p.in.count; i++) {
    const double value = pixel_of(data, i / width / height % c.in_channels, i / width % height, i % width);
    sy_store_double(c.dtype, value, array_at(&p.in, i));
  }
  for (int64_t i = 0; i < p.weight.count; i++) {
    sy_store_double(c.dtype, weight_of(data, i / 9 / c.in_channels, i / 9 % c.in_channels, i % 9),
                    array_at(&p.weight, i));
  }
  double *in = array_values(&p.in), *weight = array_values(&p.weight), *bias = array_random(&p.bias);
  const expectation e = expect(&p.out);
  p.exact = e.values, p.squares = e.slack;
  for (int64_t i = 0; i < p.out.count; i++) {
    const double lift = c.has_bias ? bias[i / c.out_sizes[1] / c.out_sizes[2] % c.out_channels] : 0;
    p.exact[i] = lift, p.squares[i] = lift * lift;
    for (int64_t tap = 0; tap < 9; tap++) add_tap(&p, i, tap, in, weight);
  }
  free(in), free(weight), free(bias);
  return p;
}

// A side of 0 leaves the method to the kernel. The most threads go through an epilogue, which must give the same bits.
static double *results_of(const problem *p, const sy_machine *machine, int side, bool shares_weights) {
  const sy_epilogue epilogue = storing_epilogue(&p->out);
  const bool taken = sy_pool_threads(machine->pool) == MOST_THREADS;
  const sy_product_plan *plan = side ? sy_winograd_prepare(fresh_arena(), machine, &p->conv, side, shares_weights)
                                     : sy_conv_prepare(fresh_arena(), machine, &p->conv);
  array scratch = array_new(SY_U8, 1, (int64_t[]){(int64_t)plan->scratch_bytes}, NULL, DENSE);
  run_product(plan, machine->pool,
              (sy_product_operands){p->out.data, taken ? &epilogue : NULL, p->in.data, p->weight.data, p->bias.data,
                                    .scratch = scratch.data});
  array_free(&scratch);
  double *results = array_values(&p->out);
  for (int64_t i = 0; i < p->out.count; i++) memset(array_at(&p->out, i), 0xff, sizeof(float));
  CHECK(array_is_blank(&p->out));
  return results;
}

// The largest RMS error of a row, relative to the RMS of the norms of its products. A row is a pixel or a channel.
static double worst_row(const problem *p, const double *results, bool pixels) {
  const int64_t area = p->out.sizes[2] * p->out.sizes[3], filters = p->out.sizes[1], length = pixels ? filters : area;
  double worst = 0;
  for (int64_t row = 0; row < p->out.count / length; row++) {
    double error = 0, squares = 0;
    for (int64_t j = 0; j < length; j++) {
      const int64_t i = pixels ? (row / area * filters + j) * area + row % area : row * area + j;
      if (isfinite(results[i]) && isfinite(p->exact[i])) {
        error += (results[i] - p->exact[i]) * (results[i] - p->exact[i]);
        squares += p->squares[i];
      } else if (!is_close(results[i], p->exact[i], 0, SY_F32)) {
        return INFINITY;
      }
    }
    if (error > 0) worst = fmax(worst, sqrt(error / squares));
  }
  return worst;
}

static double bound_of(const sy_conv *c) {
  if (c->precision != SY_PRECISION_DEFAULT) return 0x1p-15;
  return c->dtype == SY_F32 ? 0x1p-8 : c->dtype == SY_BF16 ? 0x1p-10 : 0x1p-13;
}

// On every table and with any number of threads. Returns the smallest error of a table.
static double check_way(const problem *p, int side, bool shares_weights) {
  double least = INFINITY;
  for (int t = 0; table(t); t++) {
    if (side && t > 0 && table(t)->routines == table(t - 1)->routines) continue;
    double *first = results_of(p, &(sy_machine){table(t), NULL}, side, shares_weights);
    const double error = fmax(worst_row(p, first, true), worst_row(p, first, false));
    if (!CHECK(error <= bound_of(&p->conv))) {
      fprintf(stderr, "  %s, %s, side %d: %g\n", sy_kernels_name(table(t)), sy_dtypes[p->conv.dtype].name, side, error);
    }
    double *again = results_of(p, &(sy_machine){table(t), pool((int)random_between(1, 2))}, side, shares_weights);
    CHECK(memcmp(first, again, (size_t)p->out.count * sizeof *first) == 0);
    free(first), free(again);
    least = fmin(least, error);
  }
  return least;
}

static void problem_free(problem *p) {
  array_free(&p->in), array_free(&p->weight), array_free(&p->bias), array_free(&p->out);
  free(p->exact), free(p->squares);
}

static void any_size_padding_and_layout(void) {
  for (int i = 0; i < 96; i++) {
    const int64_t height = random_between(1, 4), width = random_between(1, i % 8 ? 7 : 60);
    sy_conv c = conv_of(random_float_type(), random_between(1, 2), random_between(1, i % 8 == 1 ? 150 : 20),
                        random_between(1, i % 8 == 2 ? 150 : 20), 2 * height, 2 * width);
    c.doubled = i % 5 < 2;
    c.has_bias = i % 7;
    c.bias_dtype = random_float_type();
    for (int d = 1; d < 3; d++) {
      c.pad_low[d] = random_between(-1, 3) | c.doubled;
      c.out_sizes[d] = sy_max64(1, c.in_sizes[d] + random_between(-2, 3));
    }
    problem p = problem_new(c, i % 4 ? GAUSSIAN : SPIKES, (layout)random_between(DENSE, SCATTERED));
    check_way(&p, 2 + i % 3 * 2, i / 3 % 2);
    problem_free(&p);
  }
}

static void several_blocks_rounds_and_spans(void) {
  static const int64_t sizes[][4] = {{3, 5, 70, 72}, {2, 530, 4, 6}, {3100, 2, 16, 18}};
  for (int i = 0; i < SY_COUNT(sizes); i++) {
    problem p = problem_new(conv_of(SY_BF16, 1, sizes[i][0], sizes[i][1], sizes[i][2], sizes[i][3]), GAUSSIAN, DENSE);
    check_way(&p, 2, false), check_way(&p, 2, true);
    problem_free(&p);
  }
}

static void hostile_data_keeps_the_bound(void) {
  for (kind data = 0; data < KINDS; data++) {
    for (int i = 0; i < 4; i++) {
      sy_conv c = conv_of((sy_dtype[]){SY_BF16, SY_F32, SY_F16, SY_F32}[i], 1, 80, 20, 14, 16);
      if (c.dtype == SY_F16 && data >= NEAR_UNDERFLOW) continue;
      c.precision = i == 3 ? SY_PRECISION_HIGH : SY_PRECISION_DEFAULT;
      c.doubled = i == 1;
      problem p = problem_new(c, data, DENSE);
      for (int side = 2; side <= SY_LARGEST_SIDE; side += 2) check_way(&p, side, (i + side / 2) % 2);
      problem_free(&p);
    }
  }
}

// Large tiles leave an error that the direct method does not, so the error shows which of them ran. Beside its
// huge weights, a filter is sparse.
static void only_hostile_data_takes_the_direct_method(void) {
  static const kind kinds[] = {GAUSSIAN, TINY_WEIGHTS, HUGE_WEIGHTS, NEAR_OVERFLOW};
  for (int i = 0; i < SY_COUNT(kinds); i++) {
    problem p = problem_new(conv_of(SY_BF16, 1, 64, 16, 12, 12), kinds[i], DENSE);
    CHECK((check_way(&p, 6, true) > 0x1p-19) == (kinds[i] == GAUSSIAN || kinds[i] == TINY_WEIGHTS));
    problem_free(&p);
  }
}

static void the_kernel_chooses_by_shape_and_precision(void) {
  for (int t = 0; table(t); t++) {
    sy_conv c = conv_of(SY_BF16, 1, 256, 256, 64, 64);
    const bool amx = strcmp(sy_kernels_name(table(t)), "amx") == 0; // its direct product of bf16 is cheaper still
    CHECK(sy_winograd_method.suits(table(t), &c) != amx);
    c = conv_of(SY_F32, 1, 256, 256, 64, 64);
    CHECK(sy_winograd_method.suits(table(t), &c));
    c.precision = SY_PRECISION_HIGHEST;
    CHECK(!sy_winograd_method.suits(table(t), &c));
    c = conv_of(SY_BF16, 1, 3, 4, 8, 8);
    CHECK(!sy_winograd_method.suits(table(t), &c));
  }
  for (kind data = GAUSSIAN; data <= NOT_FINITE; data++) {
    problem p = problem_new(conv_of(SY_BF16, 1, 64, 64, 18, 18), data, DENSE);
    check_way(&p, 0, false);
    problem_free(&p);
  }
}

int main(void) {
  RUN(any_size_padding_and_layout);
  RUN(several_blocks_rounds_and_spans);
  RUN(hostile_data_keeps_the_bound);
  RUN(only_hostile_data_takes_the_direct_method);
  RUN(the_kernel_chooses_by_shape_and_precision);
  return check_summary();
}
