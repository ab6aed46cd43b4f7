#include "attention_problem.h"

typedef struct checked_call {
  kernel_call call;
  const array *out;
  const double *exact, *bounds; // a bound on the norm of each row's error, or NULL
} checked_call;

static size_t scratch_bytes(const sy_machine *machine, const void *context) {
  const kernel_call *call = context;
  return call->scratch(machine, call->context);
}

static void run_and_check_rows(const sy_machine *machine, const void *context, void *scratch) {
  const checked_call *c = context;
  c->call.run(machine, c->call.context, scratch);
  if (!c->bounds || machine->pool) return;
  double *out = array_values(c->out);
  const int64_t depth = c->out->sizes[3];
  const double rounding = ldexp(1, -1 - sy_dtypes[c->out->dtype].mantissa_bits);
  for (int64_t row = 0; row < c->out->count / depth; row++) {
    double error = 0, size = 0;
    for (int64_t i = row * depth; i < (row + 1) * depth; i++) {
      if (!isfinite(c->exact[i])) continue;
      error += (out[i] - c->exact[i]) * (out[i] - c->exact[i]);
      size += c->exact[i] * c->exact[i];
    }
    const double bound = c->bounds[row] + rounding * sqrt(size);
    if (error == 0 || CHECK(sqrt(error) <= bound)) continue;
    fprintf(stderr, "%s: row %d is off by %g, not %g\n", sy_kernels_name(machine->kernels), (int)row, sqrt(error),
            bound);
    break;
  }
  free(out);
}

// What the contract lets the latest query's scores be off by, at the level of bf16. Keys that it does not see do not
// count.
static double score_bound(const reference *r) {
  const sy_attention *at = r->attention;
  double squares = 0, seen = 0;
  for (int64_t s = 0; s < r->keys; s++) {
    if (r->weights[s] == 0) continue;
    seen++;
    for (int64_t d = 0; d < at->depth; d++) {
      const double term = r->q[r->row * at->depth + d] * r->k[key_row(r, s) * at->depth + d];
      squares += term * term;
    }
  }
  return seen ? 0x1p-10 * fabs((double)at->scale) * sqrt(squares / seen) : 0;
}

// The second product's own bound, and what the scores' errors add. Sums in f32 lose a little more, and denormals are
// coarse.
static double row_bound(const reference *r, const double *y, double score_error) {
  const int64_t depth = r->attention->value_depth;
  double terms = 0, spread = 0, size = 0;
  for (int64_t j = 0; j < depth; j++) {
    if (!isfinite(y[j])) continue;
    size += y[j] * y[j];
    for (int64_t s = 0; s < r->keys; s++) {
      const double term = r->weights[s] * r->v[key_row(r, s) * depth + j], centred = term - r->weights[s] * y[j];
      terms += term * term;
      spread += centred * centred;
    }
  }
  return 0x1p-10 * sqrt(terms) + score_error * sqrt(spread) + 0x1p-19 * sqrt(size) + 0x1p-128;
}

// The same for one output by itself, four deviations out. A score's deviation is 2^-9, unless the score is large.
static double output_bound(const reference *r, int64_t j, double y, double score_error) {
  double terms = 0, spread = 0, largest = 0;
  for (int64_t s = 0; s < r->keys; s++) {
    const double v = r->v[key_row(r, s) * r->attention->value_depth + j], weight = r->weights[s];
    terms += weight * v * weight * v;
    spread += weight * (v - y) * weight * (v - y);
    largest = fmax(largest, fabs(v));
  }
  return 4 * (0x1p-9 * sqrt(terms) + fmax(0x1p-9, score_error) * sqrt(spread)) + 0x1p-56 * largest + 0x1p-128;
}

// Few queries, or any precision but the default, get the slack of f32 scores: weights that were rounded to bf16 would
// miss it a hundredfold. The rest are held to the contract for bf16 even in f32, whose output hides no error by its
// rounding.
static bool check_and_free(problem *p) {
  const sy_attention *at = &p->attention;
  const bool rough =
      at->precision == SY_PRECISION_DEFAULT && at->dtype != SY_F16 && at->queries * at->heads / at->key_heads >= 96;
  const double slack = 0x1p-19 * (1 + fabs((double)at->scale) * sqrt((double)at->depth));
  reference r = reference_new(p);
  expectation e[] = {expect(&p->out), expect(&p->logs)};
  double *bounds = calloc((size_t)p->logs.count + 1, sizeof *bounds);
  for (int64_t i = 0; i < p->logs.count; i++) {
    reference_weigh(&r, i);
    double *y = e[0].values + r.row * at->value_depth;
    for (int64_t s = 0; s < r.keys; s++) {
      for (int64_t j = 0; j < at->value_depth; j++) y[j] += r.weights[s] * r.v[key_row(&r, s) * at->value_depth + j];
    }
    const double score_error = rough ? score_bound(&r) : 0;
    bounds[r.row] = rough ? row_bound(&r, y, score_error) : slack;
    for (int64_t j = 0; j < at->value_depth; j++) {
      e[0].slack[r.row * at->value_depth + j] =
          rough ? fmin(bounds[r.row], output_bound(&r, j, y[j], score_error)) : slack;
    }
    e[1].values[i] = p->wants_logs ? r.logsumexp : NAN;
    e[1].slack[i] = slack + (rough ? score_error + 0x1p-16 : 0); // a block's 128 roundings may all go one way
  }
  const checked_call call = {forward_call(p), &p->out, e[0].values, rough ? bounds : NULL};
  const bool passed = check_kernel((kernel_call){&call, scratch_bytes, run_and_check_rows}, 2, e);
  if (!passed) fprintf(stderr, "  %d queries, %d keys, depth %d\n", (int)at->queries, (int)at->keys, (int)at->depth);
  free(bounds);
  reference_free(&r);
  problem_free(p);
  return passed;
}

static void check(sy_attention at, layout how) {
  problem p = problem_new(at, how);
  check_and_free(&p);
}

static sy_attention one_head(sy_dtype dtype, int64_t queries, int64_t keys, int64_t depth) {
  sy_attention at = attention_shape(dtype, queries, keys, depth);
  at.heads = at.key_heads = 1;
  return at;
}

static void every_tail(void) {
  for (int size = 1; size <= 70; size++) {
    check(attention_shape(SY_BF16, size, 5, 8), DENSE);
    check(attention_shape(SY_BF16, 3, size, 8), DENSE);
    check(attention_shape(random_float_type(), 7, 9, size), DENSE);
  }
}

static void the_tails_of_integers(void) {
  for (int i = 0; i < 18; i++) {
    sy_attention at = attention_shape(i % 2 ? SY_BF16 : SY_F32, 48 + i * 5, 128 + i, 16 + i);
    at.key_heads = 1;
    at.value_depth = 33 - i;
    at.causal = i % 3 == 0;
    at.has_bias = i % 5 == 0;
    check(at, (layout)(i % 4));
  }
}

static void one_token_with_shared_key_heads(void) {
  for (int i = 0; i < 8; i++) {
    sy_attention at = attention_shape(random_float_type(), 1, 30 * i + 1, 12);
    at.batch = 2;
    at.heads = at.key_heads * (2 + i);
    at.has_bias = i % 3;
    at.causal = i == 5;
    check(at, (layout)(i % 4));
  }
}

static void the_heads_of_image_models(void) {
  static const int64_t heads[][3] = {{270, 77, 40},  {100, 333, 64}, {96, 130, 80},
                                     {97, 200, 128}, {96, 129, 160}, {96, 128, 512}};
  for (int i = 0; i < SY_COUNT(heads); i++)
    check(one_head(i == 2 || i == 4 ? SY_F32 : SY_BF16, heads[i][0], heads[i][1], heads[i][2]), DENSE);
}

static void any_layout_and_setting(void) {
  for (int i = 0; i < 200; i++) check(any_attention(i), (layout)random_between(DENSE, REPEATING));
}

// Query 0 sees nothing, query 1 nothing until the last block of keys, and query 2 nothing after the first.
static void masks(void) {
  enum { KEYS = 400 };
  for (int i = 0; i < 4; i++) {
    sy_attention at = one_head(i % 2 ? SY_F32 : SY_BF16, i < 2 ? 5 : 96, KEYS, 16);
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

enum { Q, K, V, BIAS };

// Each of these gives an element of an operand, from a random x. For the bias the "token" is the key.
typedef double (*hostile)(int operand, int64_t token, int64_t channel, double x);

static double outlier_channels(int operand, int64_t token, int64_t channel, double x) {
  (void)token;
  if (channel % 13 > 1) return x;
  return (operand == Q) == (channel % 13 == 0) ? x / 1000 : x * 1000;
}

static double heavy_tails(int operand, int64_t token, int64_t channel, double x) {
  (void)token, (void)channel;
  return operand == V ? 1 / (x * x * x) : 0.1 * x / sqrt(fabs(random_value()));
}

static double large_scores(int operand, int64_t token, int64_t channel, double x) {
  (void)channel;
  return operand == Q ? x * (double)token : x;
}

static double zeros(int operand, int64_t token, int64_t channel, double x) {
  if (channel == 3) return operand == Q ? 1e6 : 0;
  return token % 7 == 0 || x < 0 || (operand == V && token < 128) ? 0 : x;
}

static double denormals(int operand, int64_t token, int64_t channel, double x) {
  return operand == V || token % 3 == 0 || channel == 1 ? x * 0x1p-128 : x;
}

static double wide_range(int operand, int64_t token, int64_t channel, double x) {
  (void)channel;
  return ldexp(x, operand == Q ? 70 : operand == K ? -70 : token < 128 ? (int)(token % 37) - 18 : -30);
}

static double huge_values(int operand, int64_t token, int64_t channel, double x) {
  (void)token, (void)channel;
  return operand == V ? x * 0x1p110 : x;
}

static double special_queries_and_values(int operand, int64_t token, int64_t channel, double x) {
  if (operand == K || channel > 2 || token != (operand == Q ? 20 : 140) + channel) return x;
  return (double[]){INFINITY, -INFINITY, NAN}[channel];
}

static double an_infinite_key(int operand, int64_t token, int64_t channel, double x) {
  return operand == K && token == 150 && channel == 5 ? INFINITY : x;
}

// Equal errors would add up, where all keys and values are alike.
static double constants(int operand, int64_t token, int64_t channel, double x) {
  (void)token;
  return operand == Q ? x : 0.3 / (double)(1 + channel * channel);
}

// The first key takes nearly all of the weight, and the others less than half a unit of a 16-bit integer each.
static double a_sink(int operand, int64_t token, int64_t channel, double x) {
  (void)channel;
  if (operand == BIAS) return token ? -11.125 : 0;
  return operand == V ? (token ? 1 : x) : 0;
}

static double hidden_garbage(int operand, int64_t token, int64_t channel, double x) {
  if (token % 4 == 0 || operand == Q) return operand == BIAS ? 0 : x;
  return operand == BIAS ? -INFINITY : channel == 0 ? x * 1e5 : x;
}

// Every query gives most of its weight to a key that has one massive value. Its other values must not be lost.
static double a_massive_value(int operand, int64_t token, int64_t channel, double x) {
  if (operand == BIAS) return token == 5 ? 6 : 0;
  return operand == V && token == 5 && channel == 7 ? 3000 : x;
}

// Every query copies one key's values, which are far smaller in some channels than the other keys'.
static double one_hot_weights(int operand, int64_t token, int64_t channel, double x) {
  if (operand == BIAS) return token == 200 ? 30 : 0;
  return operand == V && token == 200 ? ldexp(x, -(int)channel / 2) : x;
}

// The keys that matter are small in half of the channels.
static double blocks_of_values(int operand, int64_t token, int64_t channel, double x) {
  if (operand == BIAS) return token % 2 ? -12 : 0;
  return operand == V && token % 2 == channel % 2 ? x * 0x1p-11 : x;
}

static void hostile_data(void) {
  static const hostile kinds[] = {a_sink,
                                  hidden_garbage,
                                  a_massive_value,
                                  one_hot_weights,
                                  blocks_of_values,
                                  outlier_channels,
                                  heavy_tails,
                                  large_scores,
                                  zeros,
                                  denormals,
                                  wide_range,
                                  huge_values,
                                  special_queries_and_values,
                                  an_infinite_key,
                                  constants};
  for (int i = 0; i < 2 * SY_COUNT(kinds); i++) {
    sy_attention at = one_head(i % 2 ? SY_BF16 : SY_F32, 96, 260, 40);
    at.has_bias = i / 2 < 5;
    problem p = problem_new(at, DENSE);
    const array *operands[] = {&p.q, &p.k, &p.v, &p.bias};
    for (int o = Q; o <= BIAS; o++) {
      for (int64_t j = 0; j < operands[o]->count; j++) {
        const double x = kinds[i / 2](o, o == BIAS ? j % at.keys : j / at.depth, j % at.depth, random_value());
        sy_store_double(at.dtype, x, array_at(operands[o], j));
      }
    }
    if (!check_and_free(&p)) fprintf(stderr, "  kind %d\n", i / 2);
  }
}

// One thread packs these heads in two rounds, and more threads in one.
static void many_heads(void) {
  sy_attention at = attention_shape(SY_F32, 32, 32, 1);
  at.batch = 5;
  at.key_heads = 7;
  at.heads = 21;
  at.value_depth = 512;
  check(at, DENSE);
}

static void long_sequences_need_little_scratch(void) {
  sy_attention_backward both = {attention_shape(SY_BF16, 1 << 14, 1 << 14, 128), {0}, {0}};
  both.forward.heads = both.forward.key_heads = 24;
  both.forward.k_strides[3] = both.forward.v_strides[3] = 1;
  sy_pool *many = NULL;
  if (!CHECK_OK(sy_pool_create(64, &many))) return;
  for (int t = 0; table(t); t++) {
    for (int p = 0; p <= POOLS; p++) {
      const sy_machine machine = {table(t), p < POOLS ? pool(p) : many};
      CHECK(sy_attention_prepare(fresh_arena(), &machine, &both.forward)->scratch_bytes < 100000000);
      CHECK(sy_attention_backward_prepare(fresh_arena(), &machine, &both)->scratch_bytes < 100000000);
    }
  }
  sy_pool_destroy(many);
}

int main(void) {
  RUN(every_tail);
  RUN(the_tails_of_integers);
  RUN(one_token_with_shared_key_heads);
  RUN(the_heads_of_image_models);
  RUN(any_layout_and_setting);
  RUN(masks);
  RUN(hostile_data);
  RUN(many_heads);
  RUN(long_sequences_need_little_scratch);
  return check_summary();
}
