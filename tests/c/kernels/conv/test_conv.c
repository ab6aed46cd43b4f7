#include "host/kernels/conv/conv.h"
#include "support.h"

enum { DIMS = SY_CONV_SPATIAL_DIMS };

static const int FIRST[] = {0, 1, 2, 3, 4}, LAST[] = {0, 2, 3, 4, 1}, WINDOW_FIRST[] = {2, 3, 4, 1, 0};

typedef struct problem {
  sy_conv conv;
  array in, weight, bias, out;
} problem;

static size_t scratch_bytes(const sy_machine *machine, const void *context) {
  return sy_conv_prepare(fresh_arena(), machine, &((const problem *)context)->conv)->scratch_bytes;
}

static void run(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  const void *bias = p->conv.has_bias ? p->bias.data : NULL;
  const sy_epilogue epilogue = storing_epilogue(&p->out);
  const bool taken = p->conv.dtype != SY_F64 && sy_pool_threads(machine->pool) == MOST_THREADS; // for the same bits
  run_product(sy_conv_prepare(fresh_arena(), machine, &p->conv), machine->pool,
              (sy_product_operands){p->out.data, taken ? &epilogue : NULL, p->in.data, p->weight.data, bias,
                                    .scratch = scratch});
}

static array operand(sy_dtype dtype, int64_t outer, int64_t channels, const int64_t *spatial, const int *order,
                     layout how, int64_t *strides) {
  array a = array_new(dtype, 5, (int64_t[]){outer, channels, spatial[0], spatial[1], spatial[2]}, order, how);
  memcpy(strides, a.strides, sizeof a.strides);
  return a;
}

// The row-major position in the input that a tap meets at a position in the output, or -1.
static int64_t source_of(const sy_conv *c, int64_t position, int64_t tap) {
  int64_t source = 0, stride = 1;
  for (int d = DIMS - 1; d >= 0; position /= c->out_sizes[d], tap /= c->window[d], stride *= c->in_sizes[d], d--) {
    int64_t at = position % c->out_sizes[d] * c->steps[d] + tap % c->window[d] * c->window_dilations[d] - c->pad_low[d];
    if (at < 0 || at % c->in_dilations[d] || at / c->in_dilations[d] >= c->in_sizes[d]) return -1;
    source += at / c->in_dilations[d] * stride;
  }
  return source;
}

static void check(sy_conv c, const int *in_order, const int *weight_order, const int *out_order, layout how) {
  const int64_t channels = c.in_channels / c.groups, taps = sy_product(DIMS, c.window);
  const int64_t area = sy_product(DIMS, c.in_sizes), positions = sy_product(DIMS, c.out_sizes);
  problem p = {.conv = c};
  p.in = operand(c.dtype, c.batch, c.in_channels, c.in_sizes, in_order, how, p.conv.in_strides);
  p.weight = operand(c.dtype, c.out_channels, channels, c.window, weight_order, random_between(0, 1) ? how : DENSE,
                     p.conv.weight_strides);
  p.out = operand(c.out_dtype, c.batch, c.out_channels, c.out_sizes, out_order, how == DENSE ? DENSE : PADDED,
                  p.conv.out_strides);
  p.bias = array_new(c.bias_dtype, 1, &c.out_channels, NULL, DENSE);
  double *in = array_random(&p.in), *weight = array_random(&p.weight), *bias = array_random(&p.bias);
  expectation e = expect(&p.out);
  for (int64_t i = 0; i < p.out.count; i++) {
    const int64_t channel = i / positions % c.out_channels, group = channel / (c.out_channels / c.groups);
    const double *image = in + (i / positions / c.out_channels * c.in_channels + group * channels) * area;
    double sum = c.has_bias ? bias[channel] : 0, size = fabs(sum), squares = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
      const int64_t source = source_of(&c, i % positions, tap);
      for (int64_t j = 0; source >= 0 && j < channels; j++) {
        double product = image[j * area + source] * weight[(channel * channels + j) * taps + tap];
        sum += product;
        size += fabs(product);
        squares += product * product;
      }
    }
    e.values[i] = sum;
    e.slack[i] = size * (c.dtype == SY_F64 ? 0x1p-50 : 0x1p-21);
    // Integers and Winograd's method need this many filters. Their errors are normal, and well within the contract.
    if (c.precision == SY_PRECISION_DEFAULT && c.out_channels / c.groups > 7) e.slack[i] += sqrt(squares) * 0x1p-10;
  }
  if (!check_kernel((kernel_call){&p, scratch_bytes, run}, 1, &e)) {
    fprintf(stderr, "  %d to %d channels, %d taps, %d positions\n", (int)c.in_channels, (int)c.out_channels, (int)taps,
            (int)positions);
  }
  free(in), free(weight), free(bias);
  array_free(&p.in), array_free(&p.weight), array_free(&p.bias), array_free(&p.out);
}

static sy_conv image_conv(sy_dtype dtype, int64_t in, int64_t out, int64_t height, int64_t width, int64_t window,
                          int64_t step) {
  const int64_t pad = window == step ? 0 : window / 2;
  return (sy_conv){dtype,
                   dtype,
                   dtype,
                   2,
                   1,
                   in,
                   out,
                   {1, height, width},
                   {1, window, window},
                   {1, (height + 2 * pad - window) / step + 1, (width + 2 * pad - window) / step + 1},
                   {1, step, step},
                   {0, pad, pad},
                   {1, 1, 1},
                   {1, 1, 1},
                   .has_bias = true};
}

static void every_width(void) {
  for (int width = 1; width <= 70; width++) {
    const int *order = width % 3 ? FIRST : LAST;
    check(image_conv(SY_BF16, 4, 3, 3, width, 3, 1), order, FIRST, order, DENSE);
    check(image_conv(random_float_type(), 3, 7, 3, width, 3, 2), order, order, order, DENSE);
  }
}

static void the_layers_of_image_models(void) {
  static const int64_t layers[][6] = {
      {160, 14, 4, 4, 3, 1},   {290, 7, 2, 3, 3, 1},    {34, 20, 9, 20, 3, 1},  {18, 100, 8, 8, 3, 2},
      {1300, 7, 3, 4, 1, 1},   {20, 110, 12, 13, 1, 1}, {50, 49, 9, 12, 3, 2},  {70, 50, 5, 6, 1, 1},
      {3, 20, 32, 48, 16, 16}, {16, 20, 8, 36, 2, 2},   {2, 5, 40, 80, 40, 40},
  };
  for (int i = 0; i < SY_COUNT(layers); i++) {
    const int64_t *l = layers[i];
    for (int j = 0; j < 4; j++) {
      const int *order = j % 2 ? LAST : FIRST;
      check(image_conv((i + j) % 4 ? SY_BF16 : SY_F32, l[0], l[1], l[2], l[3], l[4], l[5]), order, j / 2 ? LAST : FIRST,
            order, DENSE);
    }
  }
}

static sy_conv random_conv(sy_dtype dtype, int spatial_dims) {
  sy_conv c = {dtype, dtype, dtype, random_between(1, 2), random_between(1, 3), .has_bias = random_between(0, 1)};
  if (dtype != SY_F64) c.bias_dtype = random_float_type(), c.out_dtype = random_float_type();
  c.in_channels = c.groups * random_between(1, spatial_dims == 1 ? 20 : 4);
  c.out_channels = c.groups * random_between(1, 7);
  for (int d = 0; d < DIMS; d++) {
    const bool used = d >= DIMS - spatial_dims;
    const int64_t longest = spatial_dims == 1 ? 80 : 12 / spatial_dims;
    c.in_sizes[d] = used ? random_between(1, longest) : 1;
    c.out_sizes[d] = used ? random_between(1, longest) : 1; // the high padding is whatever this needs
    c.window[d] = used ? random_between(1, 3) : 1;
    c.steps[d] = used && random_between(0, 1) ? random_between(2, 3) : 1;
    c.pad_low[d] = used ? random_between(-1, 3) : 0;
    c.in_dilations[d] = used && random_between(0, 3) == 0 ? random_between(2, 3) : 1;
    c.window_dilations[d] = used && random_between(0, 2) == 0 ? random_between(2, 1 + longest / 4) : 1;
  }
  return c;
}

static void any_window_and_layout(void) {
  for (int i = 0; i < 450; i++) {
    int in[5], weight[5], out[5];
    random_order(5, in), random_order(5, weight), random_order(5, out);
    const int *weight_orders[] = {FIRST, LAST, WINDOW_FIRST, weight};
    check(random_conv(i % 10 ? random_float_type() : SY_F64, i % 3 + 1), in, weight_orders[i % 4], out,
          (layout)random_between(DENSE, REPEATING));
  }
}

static void depthwise_in_any_layout(void) {
  for (int i = 0; i < 60; i++) {
    sy_conv c = random_conv(random_float_type(), i % 2 + 1);
    c.groups = c.in_channels = c.out_channels = random_between(2, i % 4 < 2 ? 20 : 70);
    if (i % 10 == 1)
      c.in_sizes[1] = c.out_sizes[1] = 11, c.in_sizes[2] = c.out_sizes[2] = 140 / (1 + i / 20),
      c.groups = c.in_channels = c.out_channels = 5;
    const int *order = i % 3 ? FIRST : LAST;
    check(c, order, i % 5 ? FIRST : WINDOW_FIRST, i % 7 ? order : FIRST, (layout)random_between(DENSE, REPEATING));
  }
}

static void transposed_layers(void) {
  for (int window = 1; window <= 6; window++) {
    for (int gap = 2; gap <= 3; gap++) {
      sy_conv c = image_conv(SY_BF16, 6, 5, 4, 9, window, 1);
      for (int d = 1; d < DIMS; d++) {
        c.in_dilations[d] = gap;
        c.pad_low[d] = window - d;
        c.out_sizes[d] = (c.in_sizes[d] - 1) * gap + window;
      }
      check(c, window % 2 ? FIRST : LAST, FIRST, window % 2 ? FIRST : LAST, DENSE);
    }
  }
}

// Enough of each for Winograd's method, with planes that straddle its blocks of channels.
static void the_layers_of_video_models(void) {
  for (int i = 0; i < 2; i++) {
    sy_conv c = image_conv(i ? SY_F32 : SY_BF16, 48, 32, 12, 12, 3, 1);
    c.window[0] = c.in_sizes[0] = 3, c.out_sizes[0] = 2, c.pad_low[0] = 1, c.steps[0] = 1 + i;
    for (int t = 0; table(t); t++) CHECK(table(t)->ukernels[SY_GEMM_BF16] || sy_winograd_method.suits(table(t), &c));
    check(c, i ? LAST : FIRST, FIRST, i ? LAST : FIRST, DENSE);
  }
}

static void first_layers(void) {
  for (int i = 0; i < 40; i++) {
    sy_conv c = random_conv(random_float_type(), 2);
    c.groups = 1, c.in_channels = 1 + i % 4, c.out_channels = random_between(16, i % 3 ? 40 : 70);
    c.in_dilations[1] = c.in_dilations[2] = c.window_dilations[2] = 1;
    c.window[1] = i % 8 ? c.window[1] : 7, c.window[2] = sy_max64(c.window[2], c.steps[2]);
    c.out_sizes[2] = i % 10 ? random_between(6, 20) : 110;
    c.in_sizes[2] = c.out_sizes[2] * c.steps[2] - random_between(0, 5);
    check(c, LAST, i % 2 ? FIRST : WINDOW_FIRST, LAST, DENSE);
  }
}

// The batch is a layer's input channels, and the window its output.
static void gradients_of_weights(void) {
  static const int64_t layers[][5] = {{1, 40, 32, 28, 28}, {33, 5, 50, 7, 6}, {200, 2, 64, 6, 7}, {2, 2, 3, 1, 600}};
  for (int i = 0; i < 24; i++) {
    const int64_t *l = layers[i < 3 ? i : 3];
    sy_conv c = random_conv(random_float_type(), i < 4 ? 2 : i % 3 + 1);
    c.groups = 1, c.batch = l[0], c.in_channels = l[1], c.out_channels = l[2];
    c.window[1] = i < 4 ? l[3] : random_between(5, 20), c.window[2] = i < 4 ? l[4] : random_between(22, 30);
    for (int d = 0; d < DIMS; d++) {
      c.in_dilations[d] = 1, c.out_sizes[d] = sy_min64(c.out_sizes[d], 3);
      c.in_sizes[d] = c.window[d] * c.window_dilations[d] + i % 2;
    }
    int orders[3][5];
    for (int k = 0; k < 3; k++) random_order(5, orders[k]);
    CHECK(sy_conv_correlates(&c));
    check(c, orders[0], orders[1], orders[2], (layout)random_between(DENSE, REPEATING));
  }
}

static void empty_operands(void) {
  for (int i = 0; i < 8; i++) {
    sy_conv c = image_conv(i < 4 ? SY_BF16 : SY_F64, 4, 4, 3, 3, 3, 1);
    *(int64_t *[]){&c.batch, &c.in_channels, &c.out_channels, &c.in_sizes[2]}[i % 4] = 0;
    check(c, FIRST, FIRST, FIRST, DENSE);
  }
}

int main(void) {
  RUN(every_width);
  RUN(the_layers_of_image_models);
  RUN(any_window_and_layout);
  RUN(depthwise_in_any_layout);
  RUN(transposed_layers);
  RUN(the_layers_of_video_models);
  RUN(first_layers);
  RUN(gradients_of_weights);
  RUN(empty_operands);
  return check_summary();
}
