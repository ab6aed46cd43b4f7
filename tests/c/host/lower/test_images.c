// What the compiler makes of an image model's graph, with the values checked against XLA.
#include "check.h"
#include "ir/core/composites.h"
#include "trial.h"

static trial t;

static sy_node *input(sy_ints dims) { return trial_input(&t, SY_F32, dims, -8, 8, 1.0 / 16); }

static sy_node *convolve(sy_node *x, int64_t filters, int64_t window, sy_precision precision) {
  sy_conv_dims dims = {SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), 1};
  sy_window same = {.padding = SY_INTS(window / 2, window / 2, window / 2, window / 2)};
  return sy_convolution(x, input(SY_INTS(filters, x->type.dims[1], window, window)), &dims, &same, SY_F32, precision);
}

static sy_node *upsample(sy_node *x, int64_t down, int64_t across) {
  const int64_t *d = x->type.dims;
  x = sy_broadcast(x, SY_INTS(d[0], d[1], d[2], down, d[3], across), SY_INTS(0, 1, 2, 4));
  return sy_reshape(x, SY_INTS(d[0], d[1], d[2] * down, d[3] * across));
}

static sy_node *row_means(sy_node *x) {
  sy_node *zero = sy_splat(x->func, SY_F32, SY_NO_INTS, 0);
  sy_node *sums = sy_reduce(1, &x, &zero, SY_INTS(2), sy_combiner(t.module, SY_OP_ADD, SY_F32));
  return sy_mul(sums, sy_like(sums, 1 / (double)x->type.dims[2]));
}

// In four groups, with a weight. Returns the composite, whose first result has the positions in one dimension.
static sy_node *group_norm(sy_node *image) {
  const int64_t *d = image->type.dims;
  sy_node *args[] = {sy_reshape(image, SY_INTS(d[0], d[1], d[2] * d[3])), input(SY_INTS(d[1]))};
  sy_func *body = sy_func_create(t.module);
  sy_node *x = sy_reshape(sy_parameter(body, &args[0]->type), SY_INTS(d[0], 4, d[1] / 4 * d[2] * d[3]));
  sy_node *weight = sy_broadcast(sy_parameter(body, &args[1]->type), sy_dims(args[0]), SY_INTS(1));
  sy_node *mean = row_means(x), *centered = sy_sub(x, sy_broadcast(mean, sy_dims(x), SY_INTS(0, 1)));
  sy_node *rstd = sy_unary(SY_OP_RSQRT, sy_add(row_means(sy_mul(centered, centered)), sy_like(mean, 0.01)));
  sy_node *y = sy_reshape(sy_mul(centered, sy_broadcast(rstd, sy_dims(x), SY_INTS(0, 1))), sy_dims(args[0]));
  sy_func_return(body, 3, (sy_node *[]){sy_mul(y, weight), mean, rstd});
  sy_setting settings[] = {{"epsilon", 0.01}, {"groups", 4}, {"weight", 1}};
  return sy_composite(SY_COMPOSITE_GROUP_NORM, 2, args, 3, settings, body);
}

static sy_node *norm_and_silu(sy_node *image) {
  sy_node *x = sy_reshape(group_norm(image)->results[0], sy_dims(image));
  return sy_mul(x, sy_unary(SY_OP_LOGISTIC, x));
}

static int steps_of(sy_node *result) { return trial_measure(&t, result, NULL, 1e-3).steps; }

static void doubling_folds_into_the_convolution(void) {
  static const int64_t cases[][4] = {{2, 2, SY_PRECISION_DEFAULT, 1},
                                     {2, 2, SY_PRECISION_HIGHEST, 2},
                                     {2, 1, SY_PRECISION_DEFAULT, 2},
                                     {3, 3, SY_PRECISION_DEFAULT, 2},
                                     {4, 2, SY_PRECISION_DEFAULT, 2}};
  for (int i = 0; i < SY_COUNT(cases); i++) {
    trial_open(&t);
    sy_node *x = upsample(input(SY_INTS(1, 64, 11, 13)), cases[i][0], cases[i][1]);
    CHECK(steps_of(convolve(x, 64, 3, (sy_precision)cases[i][2])) == cases[i][3]);
  }
}

// Channels first and last, with planes or pixels that are shorter and longer than an epilogue's line.
static void activations_fold_into_group_norm(void) {
  static const int64_t sizes[][3] = {{24, 5, 7}, {8, 40, 41}, {1200, 3, 2}};
  for (int i = 0; i < 2 * SY_COUNT(sizes); i++) {
    const int64_t *s = sizes[i / 2];
    trial_open(&t);
    sy_node *x = i % 2 ? sy_transpose(input(SY_INTS(2, s[1], s[2], s[0])), SY_INTS(0, 3, 1, 2))
                       : input(SY_INTS(2, s[0], s[1], s[2]));
    x = norm_and_silu(x);
    CHECK(steps_of(i % 2 ? sy_transpose(x, SY_INTS(0, 2, 3, 1)) : x) == 1);
  }
}

static void a_norm_whose_statistics_are_read_stays_a_step(void) {
  trial_open(&t);
  sy_node *norm = group_norm(input(SY_INTS(2, 8, 5, 7)));
  trial_output(&t, norm->results[2], NULL);
  CHECK(steps_of(sy_unary(SY_OP_LOGISTIC, norm->results[0])) == 2);
}

// A copy would show as a step, and so would an epilogue whose operands lay in different orders.
static void channels_stay_last_through_a_decoder(void) {
  trial_open(&t);
  const sy_precision exact = SY_PRECISION_HIGHEST;
  sy_node *x = convolve(input(SY_INTS(2, 3, 3, 3)), 32, 3, exact);
  sy_node *h = sy_add(x, convolve(norm_and_silu(x), 32, 3, exact));
  h = sy_concatenate(2, (sy_node *[]){h, convolve(x, 16, 1, exact)}, 1);
  CHECK(steps_of(convolve(norm_and_silu(h), 3, 3, exact)) == 6);
}

int main(void) {
  RUN(doubling_folds_into_the_convolution);
  RUN(activations_fold_into_group_norm);
  RUN(a_norm_whose_statistics_are_read_stays_a_step);
  RUN(channels_stay_last_through_a_decoder);
  return check_summary();
}
