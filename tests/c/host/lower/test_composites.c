// Composites: a kernel gives what XLA makes of the decomposition, and anything else is inlined.
#include "check.h"
#include "ir/core/composites.h"
#include "trial.h"

static trial t;

static const int64_t counting[] = {0, 1, 2, 3};

static sy_node *input(sy_dtype dtype, sy_ints dims) { return trial_input(&t, dtype, dims, -64, 64, 1.0 / 32); }

static sy_func *open_body(int nargs, sy_node *const *args) {
  sy_func *body = sy_func_create(t.module);
  for (int i = 0; i < nargs; i++) sy_parameter(body, &args[i]->type);
  return body;
}

static sy_node *row_sums(sy_node *x) {
  sy_node *zero = sy_splat(x->func, x->type.dtype, SY_NO_INTS, 0);
  return sy_reduce(1, &x, &zero, SY_INTS(x->type.rank - 1), sy_combiner(t.module, SY_OP_ADD, x->type.dtype));
}

static sy_node *row_means(sy_node *x) {
  sy_node *sums = row_sums(x);
  return sy_div(sums, sy_like(sums, (double)x->type.dims[x->type.rank - 1]));
}

static sy_node *along_rows(sy_node *statistic, const sy_node *x) {
  return sy_broadcast(statistic, sy_dims(x), (sy_ints){statistic->type.rank, counting});
}

// Sets results to y, mean and rstd.
static void normalize(sy_node *x, bool centred, sy_node **results) {
  results[1] = row_means(x);
  if (centred) x = sy_sub(x, along_rows(results[1], x));
  sy_node *variance = row_means(sy_mul(x, x));
  results[2] = sy_unary(SY_OP_RSQRT, sy_add(variance, sy_like(variance, 0.01)));
  results[0] = sy_mul(x, along_rows(results[2], x));
}

static sy_node *softmax(sy_node *x) {
  x = sy_unary(SY_OP_EXP, x);
  return sy_div(x, along_rows(row_sums(x), x));
}

// Returns the results that `wanted` has bits for. Gives the number of steps, having compared the results.
static int steps_of(const sy_node *composite, unsigned wanted) {
  for (int i = 0; i < composite->nresults; i++) {
    if (wanted >> i & 1) trial_output(&t, composite->results[i], NULL);
  }
  sy_plan *plan = NULL;
  int steps = CHECK_OK(trial_plan(&t, test_machine(false), &plan)) ? plan->nsteps : -1;
  sy_plan_destroy(plan);
  CHECK(trial_agrees(&t, 1e-5));
  return steps;
}

// On rows that are a slice of longer ones, with a bias but no weight, or the other way round.
static int row_norm(const char *name, sy_dtype dtype, bool centred, unsigned wanted) {
  trial_open(&t);
  sy_node *x = sy_slice(input(dtype, SY_INTS(3, 5, 50)), SY_INTS(0, 1, 2), SY_INTS(3, 5, 39), SY_NO_INTS);
  sy_node *args[] = {x, input(SY_BF16, SY_INTS(37))}, *results[3];
  sy_func *body = open_body(2, args);
  normalize(body->params[0], centred, results);
  sy_node *affine = sy_broadcast(sy_convert(body->params[1], dtype), sy_dims(x), SY_INTS(2));
  results[0] = centred ? sy_add(results[0], affine) : sy_mul(results[0], affine);
  if (!centred) results[1] = results[2];
  sy_func_return(body, 2 + centred, results);
  sy_setting settings[] = {{"epsilon", 0.01}, {"weight", !centred}, {"bias", centred}};
  return steps_of(sy_composite(name, 2, args, 3, settings, body), wanted);
}

static void row_norms_are_one_step(void) {
  CHECK(row_norm(SY_COMPOSITE_LAYER_NORM, SY_F32, true, 7) == 1);
  CHECK(row_norm(SY_COMPOSITE_LAYER_NORM, SY_F32, true, 4) == 1);
  CHECK(row_norm(SY_COMPOSITE_RMS_NORM, SY_F32, false, 3) == 1);
}

static void others_are_inlined(void) {
  CHECK(row_norm("someone.else", SY_F32, true, 7) > 1);
  CHECK(row_norm(SY_COMPOSITE_LAYER_NORM, SY_F64, true, 7) > 1);
  CHECK(row_norm(SY_COMPOSITE_RMS_NORM, SY_F32, true, 7) > 1);
  CHECK(row_norm(SY_COMPOSITE_ATTENTION, SY_F32, true, 7) > 1);
}

static void softmax_widens_and_takes_columns(void) {
  for (int columns = 0; columns < 2; columns++) {
    trial_open(&t);
    sy_node *x = sy_transpose(input(SY_BF16, SY_INTS(9, 41)), SY_INTS(columns, !columns));
    sy_func *body = open_body(1, &x);
    sy_func_return(body, 1, (sy_node *[]){softmax(sy_convert(body->params[0], SY_F32))});
    CHECK(steps_of(sy_composite(SY_COMPOSITE_SOFTMAX, 1, &x, 0, NULL, body), 1) == 1 + columns);
  }
}

static void group_norm_is_one_step(void) {
  trial_open(&t);
  sy_node *x = input(SY_F32, SY_INTS(2, 6, 21)), *results[3];
  sy_func *body = open_body(1, &x);
  normalize(sy_reshape(body->params[0], SY_INTS(2, 3, 42)), true, results);
  results[0] = sy_reshape(results[0], sy_dims(x));
  sy_func_return(body, 3, results);
  sy_setting settings[] = {{"epsilon", 0.01}, {"groups", 3}};
  CHECK(steps_of(sy_composite(SY_COMPOSITE_GROUP_NORM, 1, &x, 2, settings, body), 7) == 1);
}

static void attention_reads_views(void) {
  trial_open(&t);
  sy_node *args[] = {sy_transpose(input(SY_F32, SY_INTS(2, 3, 5, 8)), SY_INTS(0, 2, 1, 3)),
                     input(SY_F32, SY_INTS(2, 7, 3, 8)), input(SY_F32, SY_INTS(2, 7, 3, 4)),
                     sy_broadcast(input(SY_F32, SY_INTS(5, 7)), SY_INTS(2, 3, 5, 7), SY_INTS(2, 3))};
  sy_func *body = open_body(4, args);
  sy_dot_dims with_keys = {SY_INTS(0, 2), SY_INTS(0, 2), SY_INTS(3), SY_INTS(3)};
  sy_dot_dims with_values = {SY_INTS(0, 1), SY_INTS(0, 2), SY_INTS(3), SY_INTS(1)};
  sy_node *scores = sy_dot(body->params[0], body->params[1], &with_keys, SY_F32, SY_PRECISION_HIGHEST);
  scores = sy_add(sy_mul(scores, sy_like(scores, 0.25)), body->params[3]);
  sy_node *y = sy_dot(softmax(scores), body->params[2], &with_values, SY_F32, SY_PRECISION_HIGHEST);
  sy_node *logsumexp = sy_unary(SY_OP_LOG, row_sums(sy_unary(SY_OP_EXP, scores)));
  sy_func_return(body, 2, (sy_node *[]){sy_transpose(y, SY_INTS(0, 2, 1, 3)), logsumexp});
  sy_setting settings[] = {{"scale", 0.25}, {"precision", SY_PRECISION_HIGHEST}};
  CHECK(steps_of(sy_composite(SY_COMPOSITE_ATTENTION, 4, args, 2, settings, body), 3) == 1);
}

static void gelu_fuses_with_its_neighbours(void) {
  trial_open(&t);
  sy_node *x = sy_unary(SY_OP_NEGATE, input(SY_F32, SY_INTS(100)));
  sy_func *body = open_body(1, &x);
  sy_node *v = body->params[0];
  sy_node *inner = sy_mul(sy_add(v, sy_mul(sy_mul(v, v), sy_mul(v, sy_like(v, 0.044715)))), sy_like(v, 0.7978845608));
  sy_node *y = sy_mul(sy_mul(v, sy_like(v, 0.5)), sy_add(sy_unary(SY_OP_TANH, inner), sy_like(v, 1)));
  sy_func_return(body, 1, &y);
  CHECK(steps_of(sy_mul(sy_composite(SY_COMPOSITE_GELU, 1, &x, 1, &(sy_setting){"tanh", 1}, body), x), 1) == 1);
}

int main(void) {
  RUN(row_norms_are_one_step);
  RUN(others_are_inlined);
  RUN(softmax_widens_and_takes_columns);
  RUN(group_norm_is_one_step);
  RUN(attention_reads_views);
  RUN(gelu_fuses_with_its_neighbours);
  return check_summary();
}
