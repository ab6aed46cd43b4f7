#include "support.h"

typedef struct problem {
  sy_attention attention;
  array q, k, v, bias, out, logs;
  bool wants_logs;
} problem;

static size_t scratch_bytes(const sy_machine *machine, const void *context) {
  return sy_attention_scratch(machine, &((const problem *)context)->attention);
}

static void run(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  sy_attention_run(machine, &p->attention, p->out.data, p->wants_logs ? (float *)p->logs.data : NULL, p->q.data,
                   p->k.data, p->v.data, p->attention.has_bias ? p->bias.data : NULL, scratch);
}

static array operand(sy_dtype dtype, const int64_t sizes[4], layout how, int64_t strides[4]) {
  int order[4] = {0, 1, 2, 3};
  random_order(how == DENSE ? 3 : 4, order);
  array a = array_new(dtype, 4, sizes, order, how);
  memcpy(strides, a.strides, 4 * sizeof *strides);
  array_fill(&a, 0, 1);
  return a;
}

static sy_attention shape(sy_dtype dtype, int64_t queries, int64_t keys, int64_t depth) {
  return (sy_attention){dtype, dtype, 1, queries, keys, 2, 2, depth, depth, .scale = 1 / sqrtf((float)depth)};
}

static problem problem_new(sy_attention at, layout how) {
  problem p = {.attention = at, .wants_logs = random_between(0, 3)};
  sy_attention *a = &p.attention;
  p.q = operand(at.dtype, (int64_t[]){at.batch, at.queries, at.heads, at.depth}, how, a->q_strides);
  p.k = operand(at.dtype, (int64_t[]){at.batch, at.keys, at.key_heads, at.depth}, how, a->k_strides);
  p.v = operand(at.dtype, (int64_t[]){at.batch, at.keys, at.key_heads, at.value_depth}, how, a->v_strides);
  p.bias = operand(at.bias_dtype, (int64_t[]){at.batch, at.heads, at.queries, at.has_bias ? at.keys : 0}, how,
                   a->bias_strides);
  p.out = array_new(at.dtype, 4, (int64_t[]){at.batch, at.queries, at.heads, at.value_depth}, NULL, DENSE);
  p.logs = array_new(SY_F32, 3, (int64_t[]){at.batch, at.heads, at.queries}, NULL, DENSE);
  return p;
}

// One query, against keys and values that start at its head. Returns the logsumexp.
static double attend(const sy_attention *at, int64_t keys, const double *q, const double *k, const double *v,
                     const double *bias, double *out) {
  double *scores = calloc((size_t)keys + 1, sizeof *scores), top = -INFINITY, sum = 0;
  for (int64_t s = 0; s < keys; s++) {
    for (int64_t d = 0; d < at->depth; d++) scores[s] += q[d] * k[s * at->key_heads * at->depth + d];
    scores[s] = scores[s] * at->scale + (bias ? bias[s] : 0);
    top = fmax(top, scores[s]);
  }
  for (int64_t s = 0; s < keys && top > -INFINITY; s++) sum += scores[s] = exp(scores[s] - top);
  for (int64_t s = 0; s < keys && top > -INFINITY; s++) {
    for (int64_t e = 0; e < at->value_depth; e++)
      out[e] += scores[s] / sum * v[s * at->key_heads * at->value_depth + e];
  }
  free(scores);
  return top + log(sum);
}

// The slack is that of f32 scores: weights that were rounded to bf16 would miss it a hundredfold.
static void check_and_free(problem *p) {
  const sy_attention *at = &p->attention;
  double *q = array_values(&p->q), *k = array_values(&p->k), *v = array_values(&p->v), *bias = array_values(&p->bias);
  const double slack = 0x1p-19 * (1 + fabs((double)at->scale) * sqrt((double)at->depth));
  expectation e[] = {expect(&p->out), expect(&p->logs)};
  for (int64_t i = 0; i < p->logs.count; i++) {
    const int64_t query = i % at->queries, head = i / at->queries % at->heads, image = i / at->queries / at->heads;
    const int64_t row = (image * at->queries + query) * at->heads + head;
    const int64_t first = image * at->keys * at->key_heads + head / (at->heads / at->key_heads);
    double log_sum = attend(at, at->causal ? sy_min64(at->keys, query + 1) : at->keys, q + row * at->depth,
                            k + first * at->depth, v + first * at->value_depth,
                            at->has_bias ? bias + i * at->keys : NULL, e[0].values + row * at->value_depth);
    e[1].values[i] = p->wants_logs ? log_sum : NAN;
    e[1].slack[i] = slack;
  }
  for (int64_t i = 0; i < p->out.count; i++) e[0].slack[i] = slack;
  if (!check_kernel((kernel_call){p, scratch_bytes, run}, 2, e)) {
    fprintf(stderr, "  %d queries, %d keys, depth %d\n", (int)at->queries, (int)at->keys, (int)at->depth);
  }
  free(q), free(k), free(v), free(bias);
  array_free(&p->q), array_free(&p->k), array_free(&p->v), array_free(&p->bias), array_free(&p->out),
      array_free(&p->logs);
}

static void check(sy_attention at, layout how) {
  problem p = problem_new(at, how);
  check_and_free(&p);
}

static void every_tail(void) {
  for (int size = 1; size <= 70; size++) {
    check(shape(SY_BF16, size, 5, 8), DENSE);
    check(shape(SY_BF16, 3, size, 8), DENSE);
    check(shape(random_float_type(), 7, 9, size), DENSE);
  }
}

static void the_heads_of_image_models(void) {
  static const int64_t heads[][3] = {{270, 77, 40},  {66, 333, 64}, {64, 64, 80},
                                     {20, 200, 128}, {16, 77, 160}, {18, 100, 512}};
  for (int i = 0; i < SY_COUNT(heads); i++)
    check(shape(i == 2 ? SY_F32 : SY_BF16, heads[i][0], heads[i][1], heads[i][2]), DENSE);
}

static void any_layout_and_setting(void) {
  for (int i = 0; i < 200; i++) {
    const int64_t longest = i % 20 > 2 ? 24 : 280;
    sy_attention at =
        shape(random_float_type(), random_between(0, longest), random_between(0, longest), random_between(1, 12));
    at.batch = random_between(1, 2);
    at.key_heads = random_between(1, 2);
    at.heads = at.key_heads * random_between(1, 2);
    at.value_depth = random_between(1, 20);
    at.bias_dtype = random_float_type();
    at.has_bias = random_between(0, 1);
    at.causal = random_between(0, 1);
    at.scale = (float[]){at.scale, 3, -0.5F, 0}[i % 7 % 4];
    at.precision = i % 3 ? SY_PRECISION_DEFAULT : SY_PRECISION_HIGHEST;
    check(at, (layout)random_between(DENSE, REPEATING));
  }
}

// Query 0 sees nothing, query 1 nothing until the last block of keys, and query 2 nothing after the first.
static void masks(void) {
  enum { KEYS = 400 };
  for (int i = 0; i < 2; i++) {
    sy_attention at = shape(i ? SY_F32 : SY_BF16, 5, KEYS, 16);
    at.has_bias = true;
    problem p = problem_new(at, DENSE);
    for (int key = 0; key < KEYS; key++) {
      sy_store_double(at.dtype, -INFINITY, array_at(&p.bias, key));
      if (key < KEYS - 3) sy_store_double(at.dtype, -INFINITY, array_at(&p.bias, KEYS + key));
      if (key > 3) sy_store_double(at.dtype, -0x1.fep127, array_at(&p.bias, 2 * KEYS + key));
    }
    sy_store_double(at.dtype, NAN, array_at(&p.bias, 3 * KEYS + 7));
    check_and_free(&p);
  }
}

static void scratch_does_not_grow_with_length(void) {
  sy_attention at = shape(SY_BF16, 1 << 16, 1 << 16, 128);
  for (int t = 0; table(t); t++) CHECK(sy_attention_scratch(&(sy_machine){table(t), NULL}, &at) < 1 << 20);
}

int main(void) {
  RUN(every_tail);
  RUN(the_heads_of_image_models);
  RUN(any_layout_and_setting);
  RUN(masks);
  RUN(scratch_does_not_grow_with_length);
  return check_summary();
}
