// Times the host kernels on the shapes of image models: kernel_bench [ISA [THREADS [WORD [f32]]]]
//
// WORD picks the cases whose name has it, after the ceilings. Each call of a large case gets other memory, so weights
// come from DRAM as they do in a model. A figure is that of the median call.
//
// kernel_bench ceiling [ISA [THREADS]] prints the machine's ceilings as JSON, each from the best call.
// kernel_bench scaling [ISA [THREADS]] shows what the threads gain on FLUX's products.
// kernel_bench packing [ISA [THREADS]] times a linear layer of 16 to 1280 rows with each form of its weight.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "ceiling.h"
#include "host/kernels/vector/routines.h"

enum { ARENA_BYTES = 384 << 20, CODES_BYTES = 192 << 20, OUTPUT_BYTES = 64 << 20, SCRATCH_BYTES = 256 << 20 };
enum { MOST_CALLS = 1000 };

typedef struct bench {
  sy_machine machine;
  sy_dtype dtype;
  char *arena, *out, *scratch;
  int64_t used; // of the arena, by weights so far
  char *codes;  // quantised or packed weights, which a case's first call writes
  int64_t turn; // which of those the next call takes
  sy_arena plans;
  const void *plan; // NULL until a case's first call
} bench;

typedef struct work {
  double amount;
  const char *unit; // of a billion a second
} work;

// Activations are always at the start of the arena; weights go round the rest of it.
static const void *weights(bench *b, int64_t count) {
  const int64_t bytes = sy_round_up(count * sy_dtype_bytes(b->dtype), 4096);
  if (bytes < 1 << 18) return b->arena;
  if (b->used + bytes > ARENA_BYTES) b->used = 0;
  b->used += bytes;
  return b->arena + b->used - bytes;
}

static const void *planned(bench *b, const void *plan) {
  if (!plan) abort();
  return b->plan = plan;
}

static void run_product(bench *b, sy_product_operands operands) {
  operands.out = b->out;
  operands.left = operands.bias = b->arena;
  operands.scratch = b->scratch;
  sy_product_run(b->plan, b->machine.pool, &operands);
}

// Repeats the first `pattern` bytes of the memory to its end.
static void repeat(char *memory, int64_t bytes, int64_t pattern) {
  for (int64_t at = pattern; at < bytes; at += pattern)
    memcpy(memory + at, memory, (size_t)sy_min64(pattern, bytes - at));
}

static double bell_shaped(int64_t i) {
  const double x = (double)(i * i);
  return (sin(x) + sin(x * 1.37) + sin(x * 2.71)) / 2;
}

// Bytes with the deviation of quantised normal weights. Each block of `block_bytes` starts with this many scales in
// f16.
static void fill_codes(bench *b, int64_t block_bytes, int scales) {
  const int64_t pattern = 1021 * block_bytes;
  for (int64_t i = 0; i < pattern; i++) b->codes[i] = (char)lrint(54 * bell_shaped(i));
  for (int64_t at = 0; at < pattern; at += block_bytes) {
    for (int i = 0; i < scales; i++) sy_store_double(SY_F16, 0.01 + 0.001 * bell_shaped(at + i), b->codes + at + 2 * i);
  }
  repeat(b->codes, CODES_BYTES, pattern);
}

static const void *next_codes(bench *b, int64_t bytes) { return b->codes + b->turn++ % (CODES_BYTES / bytes) * bytes; }

static work moved(const bench *b, int64_t elements) {
  return (work){(double)(elements * sy_dtype_bytes(b->dtype)), "GB/s"};
}
static work multiplied(int64_t products) { return (work){2 * (double)products, "GFLOP/s"}; }

// As PyTorch's defaults have it.
static sy_precision precision_of(const bench *b) {
  return b->dtype == SY_F32 ? SY_PRECISION_HIGHEST : SY_PRECISION_DEFAULT;
}

static work ceiling(bench *b, const int64_t *s) {
  (void)s;
  return (work){multiply_ceiling(&b->machine, b->dtype, b->arena), "GFLOP/s"};
}

static work int8_ceiling(bench *b, const int64_t *s) {
  (void)s;
  return (work){multiply_ceiling(&b->machine, SY_I8, b->arena), "GFLOP/s"};
}

static work memory(bench *b, const int64_t *s) {
  (void)s;
  read_ceiling(&b->machine, b->arena, ARENA_BYTES);
  return (work){ARENA_BYTES, "GB/s"};
}

// m, n, k, and whether the weight is stored [k, n]
static sy_gemm linear_gemm(const bench *b, const int64_t *s) {
  const int64_t m = s[0], n = s[1], k = s[2];
  return (sy_gemm){{1, 1},
                   m,
                   n,
                   k,
                   {b->dtype, {0}, k, 1},
                   {b->dtype, {0}, s[3] ? n : 1, s[3] ? 1 : k},
                   {b->dtype, {0}, n, 1},
                   {b->dtype, {0}, 0, 1},
                   true,
                   .precision = precision_of(b)};
}

static work linear(bench *b, const int64_t *s) {
  const sy_gemm g = linear_gemm(b, s);
  if (!b->plan) planned(b, sy_gemm_prepare(&b->plans, &b->machine, &g));
  run_product(b, (sy_product_operands){.right = weights(b, g.n * g.k)});
  return g.m < 8 ? moved(b, g.n * g.k) : multiplied(g.m * g.n * g.k);
}

// As for linear, with the packed form of the weight if the plan offers one.
static work kept_linear(bench *b, const int64_t *s) {
  const sy_gemm g = linear_gemm(b, s);
  const bool first = !b->plan;
  const sy_product_plan *plan = first ? planned(b, sy_gemm_prepare(&b->plans, &b->machine, &g)) : b->plan;
  if (!plan->packed_bytes) return linear(b, s);
  if (first) {
    sy_product_pack(plan, b->machine.pool, &(sy_product_operands){.right = b->arena, .scratch = b->scratch}, b->codes);
    repeat(b->codes, CODES_BYTES, (int64_t)plan->packed_bytes);
  }
  run_product(b, (sy_product_operands){.right = b->arena, .packed = next_codes(b, (int64_t)plan->packed_bytes)});
  return multiplied(g.m * g.n * g.k);
}

// m, n, k, 0, and an sy_encoding
static work gguf_linear(bench *b, const int64_t *s) {
  sy_gemm g = linear_gemm(b, s);
  g.b_encoding = (sy_encoding)s[4];
  const int64_t block_bytes = sy_gguf_block_bytes(g.b_encoding);
  if (!b->plan) {
    planned(b, sy_gemm_prepare(&b->plans, &b->machine, &g));
    fill_codes(b, block_bytes, g.b_encoding == SY_ENCODING_Q8_0 ? 1 : 2);
  }
  run_product(
      b, (sy_product_operands){.right = next_codes(b, g.n * g.k / sy_gguf_block_values(g.b_encoding) * block_bytes)});
  return multiplied(g.m * g.n * g.k);
}

// m, n, k
static work int8_linear(bench *b, const int64_t *s) {
  const sy_quantized_linear layer = {s[0], s[1], s[2], s[2] % 256 ? 64 : 256, b->dtype, b->dtype, b->dtype, s[2],
                                     s[2], s[1], true};
  if (!b->plan) {
    planned(b, sy_quantized_linear_prepare(&b->plans, &b->machine, &layer));
    fill_codes(b, 64, 0);
  }
  run_product(b, (sy_product_operands){.right = next_codes(b, layer.n * layer.k), .scales = (const float *)b->arena});
  return multiplied(layer.m * layer.n * layer.k);
}

// As for linear. The operands are the bytes of the arena, which are nearly uniform.
static work int8_matmul(bench *b, const int64_t *s) {
  sy_gemm g = linear_gemm(b, s);
  g.a.dtype = g.b.dtype = SY_I8;
  g.c.dtype = SY_I32;
  g.has_bias = false;
  if (!b->plan) planned(b, sy_gemm_prepare(&b->plans, &b->machine, &g));
  run_product(b, (sy_product_operands){.right = weights(b, g.n * g.k)});
  return multiplied(g.m * g.n * g.k);
}

// heads, queries, keys, depth, and whether it is the backward pass
static work attention(bench *b, const int64_t *s) {
  const int64_t heads = s[0], depth = s[3], token = heads * depth, bytes = token * sy_dtype_bytes(b->dtype);
  const sy_attention at = {b->dtype,
                           b->dtype,
                           1,
                           s[1],
                           s[2],
                           heads,
                           heads,
                           depth,
                           depth,
                           {0, token, depth, 1},
                           {0, token, depth, 1},
                           {0, token, depth, 1},
                           .scale = 1 / sqrtf((float)depth),
                           .precision = precision_of(b)};
  const char *keys = b->arena + s[1] * bytes, *values = keys + s[2] * bytes;
  if (!s[4]) {
    if (!b->plan) planned(b, sy_attention_prepare(&b->plans, &b->machine, &at));
    sy_attention_run(b->plan, b->machine.pool,
                     &(sy_attention_operands){b->out, NULL, b->arena, keys, values, .scratch = b->scratch});
    return multiplied(2 * token * s[1] * s[2]);
  }
  const char *y = values + s[2] * bytes, *dy = y + s[1] * bytes;
  const sy_attention_backward backward = {at, {0, token, depth, 1}, {0, token, depth, 1}};
  const sy_attention_gradients operands = {b->out,
                                           b->out + s[1] * bytes,
                                           b->out + (s[1] + s[2]) * bytes,
                                           NULL,
                                           b->arena,
                                           keys,
                                           values,
                                           NULL,
                                           y,
                                           dy,
                                           (const float *)b->arena,
                                           b->scratch};
  if (!b->plan) planned(b, sy_attention_backward_prepare(&b->plans, &b->machine, &backward));
  sy_attention_backward_run(b->plan, b->machine.pool, &operands);
  return multiplied(5 * token * s[1] * s[2]);
}

static void image_strides(int64_t *strides, int64_t channels, int64_t side, bool last) {
  const int64_t step = last ? channels : 1;
  memcpy(strides, (int64_t[]){channels * side * side, last ? 1 : side * side, 0, side * step, step},
         5 * sizeof *strides);
}

// batch, channels in, channels out, side of the output, window, step, channels last (1: the images, 2: the weight too)
static sy_conv square_conv(const bench *b, const int64_t *s) {
  const int64_t side = s[3], window = s[4], step = s[5], pad = (window - step + 1) / 2;
  sy_conv c = {b->dtype,
               b->dtype,
               b->dtype,
               s[0],
               1,
               s[1],
               s[2],
               {1, side * step, side * step},
               {1, window, window},
               {1, side, side},
               {1, step, step},
               {0, pad, pad},
               {1, 1, 1},
               {1, 1, 1},
               .has_bias = true,
               .precision = precision_of(b)};
  image_strides(c.in_strides, s[1], side * step, s[6] > 0);
  image_strides(c.out_strides, s[2], side, s[6] > 0);
  image_strides(c.weight_strides, s[1], window, s[6] > 1);
  return c;
}

// The work is that of the direct method, where one tap in `spacing` meets an input.
static work convolved(bench *b, const sy_conv *c, int64_t spacing) {
  const int64_t count = c->in_channels * c->out_channels * c->window[1] * c->window[2];
  if (!b->plan) planned(b, sy_conv_prepare(&b->plans, &b->machine, c));
  run_product(b, (sy_product_operands){.right = weights(b, count)});
  return multiplied(c->batch * c->out_sizes[1] * c->out_sizes[2] * count / spacing);
}

static work conv(bench *b, const int64_t *s) {
  const sy_conv c = square_conv(b, s);
  return convolved(b, &c, 1);
}

// channels, side, window, channels last
static work depthwise(bench *b, const int64_t *s) {
  sy_conv c = square_conv(b, (int64_t[]){1, s[0], s[0], s[1], s[2], 1, s[3]});
  c.groups = s[0];
  image_strides(c.weight_strides, 1, s[2], false);
  if (!b->plan) planned(b, sy_conv_prepare(&b->plans, &b->machine, &c));
  run_product(b, (sy_product_operands){.right = b->arena});
  return moved(b, 2 * s[0] * s[1] * s[1]);
}

// As for conv, with an input of half the side: doubled if the window is 3, and otherwise dilated.
static work enlarging(bench *b, const int64_t *s) {
  sy_conv c = square_conv(b, s);
  c.doubled = s[4] == 3;
  for (int d = 1; d < SY_CONV_SPATIAL_DIMS && !c.doubled; d++) c.in_sizes[d] /= c.in_dilations[d] = 2;
  image_strides(c.in_strides, s[1], s[3] / 2, s[6] > 0);
  return convolved(b, &c, c.doubled ? 1 : 4);
}

// an sy_row_op, rows, length
static work rows(bench *b, const int64_t *s) {
  const sy_rowwise r = {(sy_row_op)s[0], b->dtype, b->dtype, b->dtype, b->dtype, 1, {s[1]}, {s[2]}, s[2], 1e-6F};
  sy_rowwise_run(&b->machine, &r, &(sy_norm_operands){.out = b->out, .in = b->arena, .weight = b->arena}, b->scratch);
  return moved(b, 2 * s[1] * s[2]);
}

// batch, channels, positions, channels last
static work group_norm(bench *b, const int64_t *s) {
  const sy_group_norm norm = {b->dtype, b->dtype, b->dtype, s[0], s[1], s[2], 32, s[3], 1e-6F};
  sy_group_norm_run(&b->machine, &norm, &(sy_norm_operands){b->out, NULL, NULL, b->arena, b->arena, b->arena},
                    b->scratch);
  return moved(b, 2 * s[0] * s[1] * s[2]);
}

// three sizes, and their strides in the source
static work copy(bench *b, const int64_t *s) {
  sy_copy c = {sy_dtype_bytes(b->dtype), 3, {s[0], s[1], s[2]}, {s[3], s[4], s[5]}, {s[1] * s[2], s[2], 1}};
  sy_copy_simplify(&c);
  sy_copy_run(&b->machine, &c, b->out, b->arena);
  return moved(b, 2 * s[0] * s[1] * s[2]);
}

// an sy_special, or 3 for logistic; on one thread, in the L1 cache
static work function(bench *b, const int64_t *s) {
  enum { COUNT = 2048 };
  const sy_kernels *kernels = b->machine.kernels;
  sy_vector_fn f =
      s[0] == 3 ? sy_vector_arithmetic(kernels, SY_OP_LOGISTIC, SY_F32) : sy_vector_special(kernels, (sy_special)s[0]);
  f(COUNT, b->out, b->arena, NULL, NULL);
  return (work){COUNT, "G elements/s"};
}

static const struct bench_case {
  const char *name;
  work (*call)(bench *b, const int64_t *settings);
  int64_t settings[7];
} cases[] = {
    {"ceiling", ceiling, {0}},
    {"memory", memory, {0}},
    {"linear 1280x3072x3072", linear, {1280, 3072, 3072}},
    {"linear 1280x3072x15360", linear, {1280, 3072, 15360}},
    {"linear 2048x1536x1536", linear, {2048, 1536, 1536}},
    {"linear 256x10240x4096", linear, {256, 10240, 4096}},
    {"linear 2048x320x320", linear, {2048, 320, 320}},
    {"linear 128x1280x1280", linear, {128, 1280, 1280}},
    {"linear 32x10240x1280", linear, {32, 10240, 1280}},
    {"linear 1x18432x3072", linear, {1, 18432, 3072}},
    {"linear 2x9216x1536", linear, {2, 9216, 1536}},
    {"linear 1x3072x768, weight [k, n]", linear, {1, 3072, 768, 1}},
    {"linear 24x64x64", linear, {24, 64, 64}},
    {"int8 ceiling", int8_ceiling, {0}},
    {"int8 layer 1280x3072x3072", int8_linear, {1280, 3072, 3072}},
    {"int8 layer 1280x12288x3072", int8_linear, {1280, 12288, 3072}},
    {"int8 layer 1280x3072x15360", int8_linear, {1280, 3072, 15360}},
    {"int8 layer 2048x1536x1536", int8_linear, {2048, 1536, 1536}},
    {"int8 layer 256x10240x4096", int8_linear, {256, 10240, 4096}},
    {"int8 layer 1x18432x3072", int8_linear, {1, 18432, 3072}},
    {"int8 matmul 1280x3072x3072", int8_matmul, {1280, 3072, 3072}},
    {"int8 matmul 256x3072x3072, weight [k, n]", int8_matmul, {256, 3072, 3072, 1}},
    {"attention 24 x 1280x1280x128", attention, {24, 1280, 1280, 128}},
    {"attention 24 x 1357x1357x64", attention, {24, 1357, 1357, 64}},
    {"attention 8 x 1024x1024x40", attention, {8, 1024, 1024, 40}},
    {"attention 8 x 1024x77x40", attention, {8, 1024, 77, 40}},
    {"attention 1 x 1024x1024x512", attention, {1, 1024, 1024, 512}},
    {"attention 2 x 24x24x32", attention, {2, 24, 24, 32}},
    {"attention 24 x 1280x1280x128, backward", attention, {24, 1280, 1280, 128, 1}},
    {"conv 3x3 512>512 at 64", conv, {1, 512, 512, 64, 3, 1}},
    {"conv 3x3 128>128 at 256", conv, {1, 128, 128, 256, 3, 1}},
    {"conv 3x3 128>128 at 256, NHWC", conv, {1, 128, 128, 256, 3, 1, 1}},
    {"conv 3x3 128>128 at 256, NHWC, OHWI", conv, {1, 128, 128, 256, 3, 1, 2}},
    {"conv 3x3 128>3 at 256", conv, {1, 128, 3, 256, 3, 1}},
    {"conv 3x3 320>320 at 32, batch 2", conv, {2, 320, 320, 32, 3, 1}},
    {"conv 3x3 1280>1280 at 8, batch 2", conv, {2, 1280, 1280, 8, 3, 1}},
    {"conv 3x3 2560>1280 at 4, batch 2", conv, {2, 2560, 1280, 4, 3, 1}},
    {"conv 3x3 320>320 at 16, batch 2, step 2", conv, {2, 320, 320, 16, 3, 2}},
    {"conv 1x1 640>640 at 16, batch 2", conv, {2, 640, 640, 16, 1, 1}},
    {"conv 1x1 1280>1280 at 8, batch 2", conv, {2, 1280, 1280, 8, 1, 1}},
    {"conv 3x3 256>256 at 128, NHWC, doubled", enlarging, {1, 256, 256, 128, 3, 1, 1}},
    {"conv 4x4 256>256 at 64, transposed", enlarging, {1, 256, 256, 64, 4, 1}},
    {"conv 4x4 256>256 at 64, transposed, NHWC", enlarging, {1, 256, 256, 64, 4, 1, 1}},
    {"conv 3x3 depthwise 1024 at 64", depthwise, {1024, 64, 3}},
    {"conv 3x3 depthwise 1024 at 64, NHWC", depthwise, {1024, 64, 3, 1}},
    {"conv 16x16 3>768 at 14, step 16", conv, {1, 3, 768, 14, 16, 16}},
    {"layer norm 1280x3072", rows, {SY_ROW_LAYER_NORM, 1280, 3072}},
    {"layer norm 24x64", rows, {SY_ROW_LAYER_NORM, 24, 64}},
    {"rms norm 30720x128", rows, {SY_ROW_RMS_NORM, 30720, 128}},
    {"softmax 16384x256", rows, {SY_ROW_SOFTMAX, 16384, 256}},
    {"group norm 128 at 256", group_norm, {1, 128, 65536}},
    {"group norm 128 at 256, NHWC", group_norm, {1, 128, 65536, 1}},
    {"group norm 1280 at 8, batch 2", group_norm, {2, 1280, 64}},
    {"copy, transposing 4096x512", copy, {1, 4096, 512, 0, 1, 4096}},
    {"copy, swapping tokens and heads", copy, {24, 1280, 128, 128, 3072, 1}},
    {"copy, every other element", copy, {1, 30720, 64, 0, 128, 2}},
    {"copy, each element twice", copy, {1, 1 << 21, 2, 0, 1, 0}},
    {"function gelu", function, {SY_SPECIAL_GELU}},
    {"function gelu, tanh", function, {SY_SPECIAL_GELU_TANH}},
    {"function logistic", function, {3}},
};

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

typedef struct timing {
  work done;
  double best, median; // seconds
} timing;

static timing measure(bench *b, const struct bench_case *c, double seconds) {
  double times[MOST_CALLS], total = 0;
  b->plan = NULL;
  const work done = c->call(b, c->settings);
  int calls = 0;
  while (calls < MOST_CALLS && (calls < 3 || total < seconds)) {
    const double start = now();
    c->call(b, c->settings);
    total += times[calls++] = now() - start;
  }
  qsort(times, (size_t)calls, sizeof *times, by_value);
  return (timing){done, times[0], times[calls / 2]};
}

static double best_rate(bench *b, work (*call)(bench *b, const int64_t *settings)) {
  const timing t = measure(b, &(struct bench_case){.call = call}, 0.3);
  return t.done.amount / t.best * 1e-9;
}

static void print_ceilings(bench *b) {
  const sy_kernels *kernels = b->machine.kernels;
  const double fastest = best_rate(b, ceiling), int8 = best_rate(b, int8_ceiling);
  b->dtype = SY_F32;
  const double f32 = best_rate(b, ceiling), bandwidth = best_rate(b, memory);
  printf(
      "{\"table\": \"%s\", \"threads\": %d, \"multiply\": \"%s\", \"multiply_gflops\": %.1f, \"f32_gflops\": %.1f, "
      "\"int8_gflops\": %.1f, \"read_gbs\": %.1f}\n",
      sy_kernels_name(kernels), sy_pool_threads(b->machine.pool), multiply_name(kernels, SY_BF16), fastest, f32, int8,
      bandwidth);
}

// The time on one thread over that on all. They take turns, so that both meet the same machine, and the best counts.
static double speed_up(bench *b, const struct bench_case *c) {
  sy_pool *pools[] = {NULL, b->machine.pool};
  double best[] = {INFINITY, INFINITY};
  const double end = now() + 1;
  for (int i = 0; i < 10 || i % 2 || now() < end; i++) {
    b->machine.pool = pools[i % 2];
    b->plan = NULL;
    const double start = now();
    c->call(b, c->settings);
    best[i % 2] = fmin(best[i % 2], now() - start);
  }
  return best[0] / best[1];
}

static void print_scaling(bench *b) {
  static const int64_t shapes[][3] = {
      {256, 3072, 3072}, {1024, 3072, 3072}, {1280, 12288, 3072}, {1280, 3072, 15360}, {1, 18432, 3072}};
  const int threads = sy_pool_threads(b->machine.pool);
  printf("%s: speed-up of %d threads\n", sy_kernels_name(b->machine.kernels), threads);
  printf("%-20s %5.2f\n", "bare loop", threads * speed_up(b, &(struct bench_case){.call = ceiling}));
  for (int i = 0; i < SY_COUNT(shapes); i++) {
    const struct bench_case c = {NULL, linear, {shapes[i][0], shapes[i][1], shapes[i][2]}};
    printf("%4d x %5d x %5d %5.2f\n", (int)shapes[i][0], (int)shapes[i][1], (int)shapes[i][2], speed_up(b, &c));
  }
}

static void print_packing(bench *b) {
  enum { SIDE = 3072 };
  static const int rows[] = {1, 16, 48, 64, 128, 256, 1280};
  printf("%s, %d threads: milliseconds for a weight of %d x %d\n", sy_kernels_name(b->machine.kernels),
         sy_pool_threads(b->machine.pool), SIDE, SIDE);
  printf("rows     bf16     kept     Q8_0     Q4_K     int8\n");
  for (int i = 0; i < SY_COUNT(rows); i++) {
    const struct bench_case forms[] = {{NULL, linear, {rows[i], SIDE, SIDE}},
                                       {NULL, kept_linear, {rows[i], SIDE, SIDE}},
                                       {NULL, gguf_linear, {rows[i], SIDE, SIDE, 0, SY_ENCODING_Q8_0}},
                                       {NULL, gguf_linear, {rows[i], SIDE, SIDE, 0, SY_ENCODING_Q4_K}},
                                       {NULL, int8_linear, {rows[i], SIDE, SIDE}}};
    printf("%4d", rows[i]);
    for (int j = 0; j < SY_COUNT(forms); j++) printf(" %8.2f", measure(b, &forms[j], 0.1).median * 1e3);
    printf("\n");
  }
}

static void print_cases(bench *b, const char *word) {
  printf("%s, %d threads, %s\n", sy_kernels_name(b->machine.kernels), sy_pool_threads(b->machine.pool),
         sy_dtypes[b->dtype].name);
  for (const struct bench_case *c = cases; c < cases + SY_COUNT(cases); c++) {
    if (c->call != ceiling && c->call != memory && !strstr(c->name, word)) continue;
    const timing t = measure(b, c, 0.1);
    printf("%-42s %11.2f us %8.1f %s\n", c->name, t.median * 1e6, t.done.amount / t.median * 1e-9, t.done.unit);
  }
}

static int report(sy_error *error) {
  fprintf(stderr, "%s\n", sy_error_message(error));
  sy_error_release(error);
  return 1;
}

int main(int argc, char **argv) {
  const bool only_ceilings = argc > 1 && strcmp(argv[1], "ceiling") == 0;
  const bool only_scaling = argc > 1 && strcmp(argv[1], "scaling") == 0;
  const bool only_packing = argc > 1 && strcmp(argv[1], "packing") == 0;
  if (only_ceilings || only_scaling || only_packing) argc--, argv++;
  bench b = {.dtype = argc > 4 && strcmp(argv[4], "f32") == 0 ? SY_F32 : SY_BF16};
  const size_t bytes = (size_t)ARENA_BYTES + CODES_BYTES + OUTPUT_BYTES + SCRATCH_BYTES;
  sy_error *error = sy_kernels_select(argc > 1 ? argv[1] : NULL, &b.machine.kernels);
  if (!error) error = sy_pool_create(argc > 2 ? (int)strtol(argv[2], NULL, 10) : sy_usable_cpus(), &b.machine.pool);
  if (!error && !(b.arena = aligned_alloc(2 << 20, bytes))) error = sy_out_of_memory();
  if (error) return report(error);
  madvise(b.arena, bytes, MADV_HUGEPAGE);
  b.codes = b.arena + ARENA_BYTES;
  b.out = b.codes + CODES_BYTES;
  b.scratch = b.out + OUTPUT_BYTES;
  const int64_t size = sy_dtype_bytes(b.dtype), pattern = 1021 << 6;
  for (int64_t i = 0; i < pattern / size; i++) sy_store_double(b.dtype, bell_shaped(i), b.arena + i * size);
  repeat(b.arena, ARENA_BYTES, pattern);

  if (only_ceilings) {
    print_ceilings(&b);
  } else if (only_scaling) {
    print_scaling(&b);
  } else if (only_packing) {
    print_packing(&b);
  } else {
    print_cases(&b, argc > 3 ? argv[3] : "");
  }
  sy_pool_destroy(b.machine.pool);
  sy_arena_destroy(&b.plans);
  free(b.arena);
  return 0;
}
