// The quantised linear layer, and matmul on GGUF's blocks.
#include "support.h"

typedef struct layer {
  sy_quantized_linear linear;
  array x, weight, scales, bias, y;
} layer;

static size_t layer_scratch(const sy_machine *machine, const void *context) {
  return sy_quantized_linear_prepare(fresh_arena(), machine, &((const layer *)context)->linear)->scratch_bytes;
}

static void run_layer(const sy_machine *machine, const void *context, void *scratch) {
  const layer *l = context;
  const sy_epilogue epilogue = storing_epilogue(&l->y);
  const bool taken = sy_pool_threads(machine->pool) == MOST_THREADS; // for the same bits
  run_product(sy_quantized_linear_prepare(fresh_arena(), machine, &l->linear), machine->pool,
              (sy_product_operands){l->y.data, taken ? &epilogue : NULL, l->x.data, l->weight.data, l->bias.data,
                                    (const float *)l->scales.data, .scratch = scratch});
}

// The inputs are small whole numbers, so that rotating them is exact in any order.
static layer layer_new(int64_t m, int64_t n, int64_t k, int64_t rotation) {
  const layout how = (layout)random_between(DENSE, PADDED);
  layer l = {.x = array_new(random_float_type(), 2, (int64_t[]){m, k}, NULL, how),
             .weight = array_new(SY_I8, 2, (int64_t[]){n, k}, NULL, how),
             .scales = array_new(SY_F32, 1, &n, NULL, DENSE),
             .bias = array_new(random_float_type(), 1, &n, NULL, DENSE),
             .y = array_new(random_float_type(), 2, (int64_t[]){m, n}, NULL, how)};
  l.linear = (sy_quantized_linear){m,
                                   n,
                                   k,
                                   rotation,
                                   l.x.dtype,
                                   l.bias.dtype,
                                   l.y.dtype,
                                   l.x.strides[0],
                                   l.weight.strides[0],
                                   l.y.strides[0],
                                   random_between(0, 1)};
  for (int64_t i = 0; i < l.x.count; i++)
    sy_store_double(l.x.dtype, (double)random_between(-100, 100), array_at(&l.x, i));
  for (int64_t i = 0; i < l.weight.count; i++) *array_at(&l.weight, i) = (char)random_between(0, 255);
  array_fill(&l.scales, 0, 1e-4);
  return l;
}

// An entry of the Kronecker power, from the definition.
static double hadamard(int64_t order, int64_t i, int64_t j) {
  double entry = 1;
  for (; order > 1; order /= 4, i /= 4, j /= 4) entry *= i % 4 + j % 4 == 3 ? -0.5 : 0.5;
  return entry;
}

// Returns the row's scale.
static double quantize_row(double *q, const double *x, int64_t k, int64_t order) {
  float peak = 0;
  for (int64_t j = 0; j < k; j++) {
    q[j] = 0;
    for (int64_t i = 0; i < order; i++) q[j] += x[j - j % order + i] * hadamard(order, i, j % order);
    peak = !isfinite(q[j]) || isnan(peak) ? NAN : fmaxf(peak, fabsf((float)q[j]));
  }
  for (int64_t j = 0; j < k; j++) q[j] = peak > 0 ? rintf((float)q[j] * (127 / peak)) : 0;
  return peak / 127;
}

static void check_and_free(layer *l) {
  const sy_quantized_linear *d = &l->linear;
  double *x = array_values(&l->x), *weight = array_values(&l->weight), *scales = array_values(&l->scales);
  double *bias = array_random(&l->bias), *q = array_values(&l->x);
  expectation e = expect(&l->y);
  for (int64_t i = 0; i < d->m; i++) {
    const double scale = quantize_row(q, x + i * d->k, d->k, d->rotation);
    for (int64_t j = 0; j < d->n; j++) {
      double product = 0;
      for (int64_t k = 0; k < d->k; k++) product += q[k] * weight[j * d->k + k];
      product *= scale * scales[j];
      e.values[i * d->n + j] = product + (d->has_bias ? bias[j] : 0);
      e.slack[i * d->n + j] = 0x1p-22 * fabs(product);
    }
  }
  if (!check_kernel((kernel_call){l, layer_scratch, run_layer}, 1, &e))
    fprintf(stderr, "  %d x %d x %d, rotation %d\n", (int)d->m, (int)d->n, (int)d->k, (int)d->rotation);
  free(x), free(weight), free(scales), free(bias), free(q);
  array_free(&l->x), array_free(&l->weight), array_free(&l->scales), array_free(&l->bias), array_free(&l->y);
}

static void every_rotation_and_tail(void) {
  for (int i = 0; i < 120; i++) {
    const int64_t rotation = 1 << 2 * (i % 5), groups = random_between(i > 0, rotation < 64 ? 40 : 2);
    layer l = layer_new(random_between(0, rotation < 64 ? 70 : 18), random_between(0, 30), rotation * groups, rotation);
    check_and_free(&l);
  }
}

static void several_blocks_and_threads(void) {
  static const int64_t shapes[][4] = {{270, 31, 2704, 16}, {3, 2100, 192, 64}, {2, 120, 6144, 1024}, {17, 9, 11001, 1}};
  for (int i = 0; i < SY_COUNT(shapes); i++) {
    layer l = layer_new(shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3]);
    check_and_free(&l);
  }
}

static void a_row_of_zeros_or_not_finite_disturbs_no_other(void) {
  enum { K = 128 };
  for (int64_t rotation = 1; rotation <= 64; rotation *= 4) {
    layer l = layer_new(6, 20, K, rotation);
    for (int k = 0; k < K; k++) sy_store_double(l.x.dtype, 0, array_at(&l.x, k));
    sy_store_double(l.x.dtype, NAN, array_at(&l.x, 2 * K + 5));
    sy_store_double(l.x.dtype, -INFINITY, array_at(&l.x, 5 * K - 1));
    check_and_free(&l);
  }
}

typedef struct gguf_product {
  sy_gemm gemm;
  array a, blocks, c;
} gguf_product;

static size_t gguf_scratch(const sy_machine *machine, const void *context) {
  return sy_gemm_prepare(fresh_arena(), machine, &((const gguf_product *)context)->gemm)->scratch_bytes;
}

static void run_gguf(const sy_machine *machine, const void *context, void *scratch) {
  const gguf_product *p = context;
  run_product(sy_gemm_prepare(fresh_arena(), machine, &p->gemm), machine->pool,
              (sy_product_operands){p->c.data, NULL, p->a.data, p->blocks.data, .scratch = scratch});
}

// Value i of all the blocks, by the format's definition.
static double gguf_value(sy_encoding encoding, const uint8_t *blocks, int64_t i) {
  if (encoding == SY_ENCODING_Q8_0) {
    const uint8_t *block = blocks + i / 32 * 34;
    return sy_load_double(SY_F16, block) * sy_load_double(SY_I8, block + 2 + i % 32);
  }
  const uint8_t *block = blocks + i / 256 * 144, *six = block + 4;
  const int group = (int)(i % 256 / 32), nibble = block[16 + group / 2 * 32 + i % 32] >> group % 2 * 4 & 15;
  const int scale = group < 4 ? six[group] & 63 : (six[group + 4] & 15) | six[group - 4] >> 6 << 4;
  const int minimum = group < 4 ? six[group + 4] & 63 : six[group + 4] >> 4 | six[group] >> 6 << 4;
  return sy_load_double(SY_F16, block) * scale * nibble - sy_load_double(SY_F16, block + 2) * minimum;
}

// A weight may be rounded to the operands' type, and bf16 may take the integers, within four deviations of 2^-9.
static void check_gguf(sy_encoding encoding, sy_dtype dtype, int64_t m, int64_t n, int64_t k) {
  const bool q8 = encoding == SY_ENCODING_Q8_0;
  const int64_t block_bytes = q8 ? 34 : 144, bytes = n * k / (q8 ? 32 : 256) * block_bytes;
  gguf_product p = {{{1, 1},
                     m,
                     n,
                     k,
                     {dtype, {0}, k, 1},
                     {.dtype = dtype},
                     {SY_F32, {0}, n, 1},
                     .precision = dtype == SY_F32 ? SY_PRECISION_HIGHEST : SY_PRECISION_DEFAULT,
                     .b_encoding = encoding},
                    array_new(dtype, 2, (int64_t[]){m, k}, NULL, DENSE),
                    array_new(SY_U8, 1, &bytes, NULL, DENSE),
                    array_new(SY_F32, 2, (int64_t[]){m, n}, NULL, DENSE)};
  for (int64_t i = 0; i < bytes; i++) p.blocks.data[i] = (char)random_between(0, 255);
  for (int64_t at = 0; at < bytes; at += block_bytes) {
    for (int i = 0; i < (q8 ? 1 : 2); i++) sy_store_double(SY_F16, random_value() / 100, p.blocks.data + at + 2 * i);
  }
  double *a = array_random(&p.a);
  const double unit = dtype == SY_BF16 ? 0x1p-6 : dtype == SY_F16 ? 0x1p-9 : 0x1p-17;
  expectation e = expect(&p.c);
  for (int64_t i = 0; i < n * k; i++) {
    const double weight = gguf_value(encoding, (const uint8_t *)p.blocks.data, i);
    for (int64_t row = 0; row < m; row++) {
      const double term = a[row * k + i % k] * weight;
      e.values[row * n + i / k] += term;
      e.slack[row * n + i / k] += term * term;
    }
  }
  for (int64_t i = 0; i < m * n; i++) e.slack[i] = unit * sqrt(e.slack[i]);
  if (!check_kernel((kernel_call){&p, gguf_scratch, run_gguf}, 1, &e))
    fprintf(stderr, "  encoding %d, %s %d x %d x %d\n", encoding, sy_dtypes[dtype].name, (int)m, (int)n, (int)k);
  free(a);
  array_free(&p.a), array_free(&p.blocks), array_free(&p.c);
}

static void gguf_weights_are_decoded_as_they_are_packed(void) {
  static const int64_t shapes[][3] = {{1, 70, 2304}, {4, 3, 256},    {3, 9, 768},   {2, 5, 16640},
                                      {7, 1, 512},   {9, 131, 2816}, {50, 67, 1792}};
  for (int i = 0; i < SY_COUNT(shapes) * 3; i++) {
    const int64_t *s = shapes[i / 3];
    const sy_dtype dtype = (sy_dtype[]){SY_F32, SY_BF16, SY_F16}[i % 3];
    check_gguf(SY_ENCODING_Q8_0, dtype, s[0], s[1], s[2] - 32);
    check_gguf(SY_ENCODING_Q4_K, dtype, s[0], s[1], s[2]);
  }
}

int main(void) {
  RUN(every_rotation_and_tail);
  RUN(several_blocks_and_threads);
  RUN(a_row_of_zeros_or_not_finite_disturbs_no_other);
  RUN(gguf_weights_are_decoded_as_they_are_packed);
  return check_summary();
}
