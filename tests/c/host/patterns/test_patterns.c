// Attention, softmax and norms written as plain ops: which are recognised, and that the values stay XLA's.
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "trial.h"

static trial t;

enum { IMAGES = 2, HEADS = 3, TOKENS = 150, DEPTH = 8 };

static sy_node *input(sy_dtype dtype, sy_ints dims) { return trial_input(&t, dtype, dims, -8, 8, 0.125); }

static void set_element(const sy_node *parameter, int64_t index, double value) {
  const sy_dtype dtype = parameter->type.dtype;
  sy_store_double(dtype, value, t.inputs[sy_attr(parameter, SY_INDEX)] + index * sy_dtype_bytes(dtype));
}

// The reduction over one dimension, broadcast along another.
static sy_node *reduced_along(sy_op op, sy_node *x, int dim, int along) {
  sy_node *start = sy_splat(t.func, x->type.dtype, SY_NO_INTS, op == SY_OP_ADD ? 0 : -INFINITY);
  sy_node *rows = sy_reduce(1, &x, &start, SY_INTS(dim), sy_combiner(t.module, op, x->type.dtype));
  int64_t dims[SY_MAX_RANK];
  for (int d = 0; d < rows->type.rank; d++) dims[d] = d + (d >= along);
  return sy_broadcast(rows, sy_dims(x), (sy_ints){rows->type.rank, dims});
}

static sy_node *reduced(sy_op op, sy_node *x, int dim) { return reduced_along(op, x, dim, dim); }

static sy_node *powers(sy_node *x, int dim) { return sy_unary(SY_OP_EXP, sy_sub(x, reduced(SY_OP_MAXIMUM, x, dim))); }

static sy_node *normalised(sy_node *x, int dim) {
  return sy_div(x, sy_convert(reduced(SY_OP_ADD, sy_convert(x, SY_F32), dim), x->type.dtype));
}

static sy_node *softmax(sy_node *x, int dim) { return normalised(powers(x, dim), dim); }

// Whether the plan has a step of that name. The values must be XLA's either way.
static bool runs_as(const char *name, sy_node *result, double tolerance) {
  trial_output(&t, result, NULL);
  sy_plan *plan;
  if (!CHECK_OK(trial_plan(&t, test_machine(false), &plan))) abort();
  bool found = false;
  for (int i = 0; i < plan->nsteps; i++) found |= strstr(sy_plan_step_name(plan, i), name) != NULL;
  sy_plan_destroy(plan);
  CHECK(trial_agrees(&t, tolerance));
  return found;
}

typedef struct heads {
  sy_node *q, *k, *v; // [images, tokens, heads, depth]
  sy_node *scores;    // [images, heads, queries, keys]
} heads;

static heads open_heads(sy_dtype dtype, int64_t tokens) {
  trial_open(&t);
  heads h = {0};
  h.q = input(dtype, SY_INTS(IMAGES, tokens, HEADS, DEPTH));
  h.k = input(dtype, sy_dims(h.q));
  h.v = input(dtype, sy_dims(h.q));
  const sy_dot_dims dims = {SY_INTS(0, 2), SY_INTS(0, 2), SY_INTS(3), SY_INTS(3)};
  h.scores = sy_dot(h.q, h.k, &dims, SY_F32, SY_PRECISION_HIGHEST);
  h.scores = sy_div(h.scores, sy_unary(SY_OP_SQRT, sy_like(h.scores, DEPTH)));
  return h;
}

static sy_node *mixed(const heads *h, sy_node *weights) {
  const sy_dot_dims dims = {SY_INTS(0, 2), SY_INTS(0, 1), SY_INTS(1), SY_INTS(3)};
  const sy_dtype dtype = h->v->type.dtype;
  return sy_transpose(sy_dot(h->v, sy_convert(weights, dtype), &dims, dtype, SY_PRECISION_HIGHEST),
                      SY_INTS(0, 3, 1, 2));
}

static bool attends(const heads *h, sy_node *scores) {
  return runs_as("attention", mixed(h, softmax(scores, 3)), h->v->type.dtype == SY_F32 ? 1e-5 : 1e-2);
}

static sy_node *below(const heads *h, sy_direction direction, int offset) {
  sy_node *queries = sy_iota(t.func, SY_I32, sy_dims(h->scores), 2);
  return sy_compare(direction, sy_add(queries, sy_like(queries, offset)),
                    sy_iota(t.func, SY_I32, sy_dims(h->scores), 3));
}

static sy_node *hidden(sy_node *shown, sy_node *scores, double fill) {
  return sy_select(shown, scores, sy_like(scores, fill));
}

// Each image has a length. Where `outer`, the queries beyond it see nothing.
static sy_node *padding(const heads *h, bool outer) {
  const int64_t tokens = h->q->type.dims[1];
  sy_node *real = trial_input(&t, SY_BOOL, SY_INTS(IMAGES, tokens), 1, 1, 1);
  for (int64_t i = 0; i < tokens / 2; i++) set_element(real, tokens - 1 - i, 0);
  sy_node *keys = sy_broadcast(real, sy_dims(h->scores), SY_INTS(0, 3));
  return outer ? sy_binary(SY_OP_AND, keys, sy_broadcast(real, sy_dims(h->scores), SY_INTS(0, 2))) : keys;
}

static void attention_holds_no_scores(void) {
  enum { LONG = 1024 };
  for (int masks = 0; masks < 3; masks++) {
    heads h = open_heads(SY_BF16, LONG);
    sy_node *scores = masks > 0 ? hidden(below(&h, SY_GE, 0), h.scores, -1e9) : h.scores;
    if (masks > 1) scores = hidden(padding(&h, false), scores, -1e9);
    trial_output(&t, mixed(&h, softmax(scores, 3)), NULL);
    sy_plan *plan;
    if (!CHECK_OK(trial_plan(&t, test_machine(false), &plan))) abort();
    CHECK(plan->nsteps == 1 && plan->slab_bytes < LONG * LONG / 4);
    sy_plan_destroy(plan);
    trial_close(&t);
  }
}

static void masks_keep_their_meaning(void) {
  // The last of these is no lower than a score, so hidden keys count.
  static const double fills[] = {-INFINITY, -3e38, -1};
  for (int i = 0; i < SY_COUNT(fills); i++) {
    heads h = open_heads(i == 1 ? SY_BF16 : SY_F32, TOKENS);
    CHECK(attends(&h, hidden(padding(&h, true), h.scores, fills[i])));
    h = open_heads(SY_F32, TOKENS);
    CHECK(attends(&h, sy_select(below(&h, SY_LT, 0), sy_like(h.scores, fills[i]), h.scores)));
  }
  heads h = open_heads(SY_F32, TOKENS);
  CHECK(attends(&h, hidden(below(&h, SY_GT, 0), h.scores, -1e9)));
  h = open_heads(SY_F32, TOKENS);
  CHECK(attends(&h, hidden(below(&h, SY_GE, 1), h.scores, -1e9)));
}

static void a_mask_hides_keys_but_not_values(void) {
  for (int causal = 0; causal < 2; causal++) {
    heads h = open_heads(SY_F32, TOKENS);
    const int64_t last = (int64_t)(TOKENS - 1) * HEADS * DEPTH;
    set_element(h.k, last, NAN);
    set_element(h.v, last + DEPTH, INFINITY);
    CHECK(attends(&h, hidden(causal ? below(&h, SY_GE, 0) : padding(&h, false), h.scores, -INFINITY)));
  }
}

static void biases_are_added(void) {
  heads h = open_heads(SY_F32, TOKENS);
  sy_node *slopes = sy_broadcast(input(SY_F32, SY_INTS(TOKENS, HEADS)), sy_dims(h.scores), SY_INTS(3, 1));
  sy_node *scores = sy_add(hidden(padding(&h, true), sy_like(h.scores, 0), -INFINITY), sy_sub(h.scores, slopes));
  CHECK(attends(&h, sy_mul(scores, sy_like(scores, 3))));
}

// Tokens first, keys before queries, and two query heads for each key head.
static void axes_come_in_any_order(void) {
  trial_open(&t);
  sy_node *q = input(SY_F32, SY_INTS(20, 2, HEADS, DEPTH)), *k = input(SY_F32, SY_INTS(DEPTH, 33, HEADS));
  sy_node *v = input(SY_F32, SY_INTS(HEADS, 5, 33));
  sy_node *scores =
      sy_dot(k, q, &(sy_dot_dims){SY_INTS(2), SY_INTS(2), SY_INTS(0), SY_INTS(3)}, SY_F32, SY_PRECISION_HIGHEST);
  scores = sy_add(scores, input(SY_F32, sy_dims(scores)));
  sy_node *y = sy_dot(softmax(scores, 1), v, &(sy_dot_dims){SY_INTS(0), SY_INTS(0), SY_INTS(1), SY_INTS(2)}, SY_F32,
                      SY_PRECISION_HIGHEST);
  CHECK(runs_as("attention", y, 1e-5));
}

// An iota along queries and keys together is no causal mask, though it has their axes.
static void reshapes_may_merge_axes(void) {
  heads h = open_heads(SY_F32, 12);
  sy_node *flat = sy_reshape(h.scores, SY_INTS(IMAGES * HEADS, 144));
  sy_node *keys = sy_reshape(sy_iota(t.func, SY_I32, sy_dims(h.scores), 3), sy_dims(flat));
  flat = hidden(sy_compare(SY_GE, sy_iota(t.func, SY_I32, sy_dims(flat), 1), keys), flat, -1e9);
  sy_node *weights = softmax(sy_reshape(flat, SY_INTS(IMAGES * HEADS * 12, 12)), 1);
  CHECK(runs_as("attention", mixed(&h, sy_reshape(weights, sy_dims(h.scores))), 1e-5));
}

static void near_misses_are_not_attention(void) {
  for (int miss = 0; miss < 6; miss++) {
    heads h = open_heads(SY_F32, 12);
    sy_node *e = powers(h.scores, 3), *weights = normalised(e, 3);
    if (miss == 0) weights = softmax(h.scores, 2);
    if (miss == 1) weights = sy_div(e, reduced_along(SY_OP_ADD, e, 3, 2));
    if (miss == 2) weights = normalised(sy_unary(SY_OP_EXP, h.scores), 3);
    if (miss == 3) weights = softmax(sy_unary(SY_OP_TANH, h.scores), 3);
    if (miss == 4) weights = softmax(hidden(padding(&h, false), hidden(below(&h, SY_GE, 0), h.scores, -1), -2), 3);
    if (miss == 5) trial_output(&t, e, NULL);
    CHECK(!runs_as("attention", mixed(&h, weights), 1e-5));
  }
}

static void softmax_is_one_step(void) {
  trial_open(&t);
  sy_node *x = input(SY_F32, SY_INTS(5, 3));
  for (int i = 0; i < 4; i++) set_element(x, i, -INFINITY);
  set_element(x, 6, INFINITY);
  set_element(x, 9, NAN);
  CHECK(trial_measure(&t, softmax(x, 1), NULL, 1e-6).steps == 1);
}

enum { WIDTH = 24 };

static sy_node *mean(sy_node *x) { return sy_div(reduced(SY_OP_ADD, x, 1), sy_like(x, WIDTH)); }
static sy_node *square(sy_node *x) { return sy_mul(x, x); }
static sy_node *centered(sy_node *x) { return sy_sub(x, mean(x)); }
static sy_node *rstd(sy_node *variance) { return sy_unary(SY_OP_RSQRT, sy_add(variance, sy_like(variance, 0.01))); }

static sy_node *along(sy_node *x, int64_t dim) {
  return sy_broadcast(input(SY_F32, SY_INTS(x->type.dims[dim])), sy_dims(x), SY_INTS(dim));
}

static sy_node *open_rows(sy_dtype dtype) {
  trial_open(&t);
  sy_node *x = input(dtype, SY_INTS(WIDTH, WIDTH));
  return sy_convert(x, SY_F32);
}

static void norms_are_one_step(void) {
  for (int form = 0; form < 4; form++) {
    sy_node *x = open_rows(SY_BF16), *y = NULL;
    set_element(x->args[0], 3, INFINITY);
    set_element(x->args[0], WIDTH, NAN);
    sy_node *fast = sy_binary(SY_OP_MAXIMUM, sy_like(x, 0), sy_sub(mean(square(x)), square(mean(x))));
    sy_node *deviation = sy_unary(SY_OP_SQRT, sy_add(sy_like(x, 0.01), mean(square(centered(x)))));
    sy_node *weight = along(x, 1), *bias = along(x, 1);
    if (form == 0) y = sy_add(sy_mul(centered(x), sy_mul(rstd(fast), weight)), bias);
    if (form == 1) y = sy_add(bias, sy_div(sy_mul(weight, centered(x)), deviation));
    if (form == 2) y = sy_mul(weight, sy_mul(rstd(mean(square(x))), x));
    if (form == 3) y = sy_mul(sy_sub(x, sy_like(x, 0)), rstd(mean(sy_binary(SY_OP_POWER, x, sy_like(x, 2)))));
    CHECK(trial_measure(&t, sy_convert(y, SY_BF16), NULL, 1e-2).steps == 1);
  }
}

static void near_misses_are_not_norms(void) {
  for (int miss = 0; miss < 6; miss++) {
    sy_node *x = open_rows(SY_F32), *squares = square(centered(x)), *variance = mean(squares), *numerator = centered(x);
    if (miss == 0) variance = sy_div(reduced(SY_OP_ADD, squares, 1), sy_like(x, WIDTH - 1));
    if (miss == 1) variance = sy_div(reduced_along(SY_OP_ADD, squares, 1, 0), sy_like(x, WIDTH));
    if (miss == 2) variance = mean(square(x));
    if (miss == 3) numerator = x;
    if (miss == 4) numerator = sy_transpose(numerator, SY_INTS(1, 0));
    if (miss == 5) trial_output(&t, rstd(variance), NULL);
    CHECK(!runs_as("norm", sy_mul(numerator, rstd(variance)), 1e-5));
  }
  // Values for each row are no weight and no bias.
  sy_node *x = open_rows(SY_F32), *y = sy_mul(sy_mul(centered(x), rstd(mean(square(centered(x))))), along(x, 0));
  CHECK(runs_as("layer_norm", sy_add(y, along(x, 0)), 1e-5));
}

// One with other constants, or with a square for the cube, must keep its values.
static void gelu_is_one_function(void) {
  for (int form = 0; form < 4; form++) {
    sy_node *x = open_rows(SY_F32), *power = form == 3 ? square(x) : sy_mul(square(x), x), *half = sy_like(x, 0.5);
    set_element(x, 0, -INFINITY), set_element(x, 1, 1e30), set_element(x, 2, -1e30);
    sy_node *sum = sy_add(x, sy_mul(sy_like(x, 0.05), power));
    sy_node *gate = sy_add(sy_like(x, 1), sy_unary(SY_OP_TANH, sy_mul(sy_like(x, 0.75), sum)));
    sy_node *y = form == 0   ? sy_mul(x, sy_mul(half, gate))
                 : form == 1 ? sy_mul(sy_mul(gate, x), half)
                             : sy_mul(sy_mul(half, x), gate);
    CHECK(runs_as("(3 in", y, 1e-6) == (form < 3));
  }
}

static void pooling_gradients_only_repeat(void) {
  static const int64_t cases[][4] = {{2, 1, 1, 1}, {3, 2, 1, 4}, {3, 1, 2, 2}}; // window, gaps, low, high
  for (int i = 0; i < SY_COUNT(cases); i++) {
    const int64_t *is = cases[i];
    trial_open(&t);
    sy_node *zero = sy_splat(t.func, SY_F32, SY_NO_INTS, 0);
    sy_node *spread = sy_pad(input(SY_F32, SY_INTS(4, 5, 3)), zero, SY_INTS(is[2], is[2], 0), SY_INTS(is[3], is[3], 0),
                             SY_INTS(is[1], is[1], 0));
    sy_node *y = sy_reduce_window(spread, zero, SY_INTS(is[0], is[0], 1), &(sy_window){0},
                                  sy_combiner(t.module, SY_OP_ADD, SY_F32));
    const trial_cost cost = trial_measure(&t, y, NULL, 0);
    CHECK(i > 0 || cost.slab <= 256); // only the input is held
  }
}

int main(void) {
  RUN(attention_holds_no_scores);
  RUN(masks_keep_their_meaning);
  RUN(a_mask_hides_keys_but_not_values);
  RUN(biases_are_added);
  RUN(axes_come_in_any_order);
  RUN(reshapes_may_merge_axes);
  RUN(near_misses_are_not_attention);
  RUN(softmax_is_one_step);
  RUN(norms_are_one_step);
  RUN(near_misses_are_not_norms);
  RUN(gelu_is_one_function);
  RUN(pooling_gradients_only_repeat);
  return check_summary();
}
