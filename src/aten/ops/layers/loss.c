// The usual losses and their gradients.
#include "aten/ops/common/floats.h"
#include "aten/ops/common/indices.h"
#include "aten/ops/common/sorting.h"
#include "aten/ops/common/tables.h"
#include "ir/algorithms/nodes.h"

enum { NONE, MEAN, SUM }; // at::Reduction

static int read_reduction(sy_lowering *l, const sy_arg *arg) {
  if (arg->integer < NONE || arg->integer > SUM) sy_fail(l, SY_INVALID, "the reduction must be none, mean or sum");
  return (int)arg->integer;
}

static sy_node *reduced(sy_node *losses, int reduction) {
  if (reduction == NONE) return losses;
  sy_node *sum = sy_reduce_all(SY_OP_ADD, losses);
  return reduction == MEAN ? sy_over(sum, (double)sy_type_count(&losses->type)) : sum;
}

// Returns the gradient of each element's loss, given the gradient of their reduction.
static sy_node *unreduced(sy_lowering *l, const sy_arg *gradient, sy_dtype wide, sy_ints sizes, int reduction) {
  sy_node *each = sy_read_as(l, gradient, wide);
  if (reduction == MEAN) each = sy_over(each, (double)sy_product(sizes.n, sizes.v));
  return sy_expand_checked(l, each, sizes);
}

// An input and its target, broadcast and in the compute type of `dtype`.
typedef struct pair {
  sy_node *x, *target;
  sy_dtype dtype;
} pair;

static pair read_pair(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_result_dtype(l, 2, (const sy_arg *[]){&a[0], &a[1]}), wide = sy_compute_dtype(dtype);
  if (!sy_is_float(dtype)) sy_fail(l, SY_INVALID, "not implemented for '%s'", sy_dtype_name(dtype));
  sy_list sizes = sy_broadcast_sizes(l, sy_sizes_of(&a[0]), sy_sizes_of(&a[1]));
  return (pair){sy_expand(sy_read_as(l, &a[0], wide), SY_VIEW(sizes)),
                sy_expand(sy_read_as(l, &a[1], wide), SY_VIEW(sizes)), dtype};
}

enum { SQUARED, SMOOTH_L1, HUBER };

// Reads the distance from the target at which the loss stops being quadratic.
static double read_knee(sy_lowering *l, const sy_arg *arg) {
  double knee = sy_fixed_or(arg, 1);
  if (knee < 0 || (knee == 0 && sy_current_op(l)->variant == HUBER)) {
    sy_fail(l, SY_INVALID, "beta must not be negative, and delta must be positive, but got %g", knee);
  }
  return knee;
}

static void lower_distance(sy_lowering *l, const sy_arg *a) {
  int kind = sy_current_op(l)->variant;
  pair p = read_pair(l, a);
  double knee = read_knee(l, &a[3]);
  sy_node *error = sy_sub(p.x, p.target), *losses = sy_square(error);
  if (kind != SQUARED) {
    sy_node *size = sy_abs(error);
    losses = sy_select(sy_is(size, SY_LT, knee), sy_over(losses, 2 * knee), sy_plus(size, -knee / 2));
  }
  if (kind == HUBER) losses = sy_times(losses, knee);
  sy_yield(l, sy_convert(reduced(losses, read_reduction(l, &a[2])), p.dtype));
}

static void lower_distance_backward(sy_lowering *l, const sy_arg *a) {
  int kind = sy_current_op(l)->variant;
  pair p = read_pair(l, &a[1]);
  double knee = read_knee(l, &a[4]);
  sy_node *error = sy_sub(p.x, p.target), *slope = sy_times(error, 2);
  if (kind == HUBER) slope = sy_clip(error, -knee, knee);
  if (kind == SMOOTH_L1) slope = sy_clip(sy_over(error, knee), -1, 1);
  sy_node *gradient = unreduced(l, &a[0], error->type.dtype, sy_dims(error), read_reduction(l, &a[3]));
  sy_yield(l, sy_convert(sy_mul(slope, gradient), p.dtype));
}

static sy_node *weighted(sy_lowering *l, sy_node *x, const sy_arg *weight) {
  return sy_given(weight) ? sy_mul(x, sy_expand_checked(l, sy_read_as(l, weight, x->type.dtype), sy_dims(x))) : x;
}

static void expect_chances(sy_lowering *l, sy_node *x, const char *what) {
  sy_fail_if(l, sy_not(sy_and(sy_is(x, SY_GE, 0), sy_is(x, SY_LE, 1))), SY_INVALID,
             "all elements of %s should be between 0 and 1", what);
}

// The bounds on the logarithms and on the gradient's divisor are PyTorch's.
static void lower_binary_entropy(sy_lowering *l, const sy_arg *a) {
  pair p = read_pair(l, a);
  expect_chances(l, p.x, "input");
  expect_chances(l, p.target, "target");
  sy_node *least = sy_like(p.x, -100), *yes = sy_max(sy_log(p.x), least);
  sy_node *no = sy_max(sy_unary(SY_OP_LOG1P, sy_negate(p.x)), least);
  sy_node *losses = sy_sub(sy_mul(sy_plus(p.target, -1), no), sy_mul(p.target, yes));
  sy_yield(l, sy_convert(reduced(weighted(l, losses, &a[2]), read_reduction(l, &a[3])), p.dtype));
}

static void lower_binary_entropy_backward(sy_lowering *l, const sy_arg *a) {
  pair p = read_pair(l, &a[1]);
  sy_node *variance = sy_max(sy_mul(sy_from(1, p.x), p.x), sy_like(p.x, 1e-12));
  sy_node *gradient = unreduced(l, &a[0], p.x->type.dtype, sy_dims(p.x), read_reduction(l, &a[4]));
  sy_yield(l, sy_convert(weighted(l, sy_div(sy_mul(gradient, sy_sub(p.x, p.target)), variance), &a[3]), p.dtype));
}

// The arguments input, target, weight, reduction and ignore_index of the negative log likelihood.
typedef struct labels {
  sy_node *x;       // in the compute type
  sy_node *chosen;  // for each element of x, whether it is that of a target which counts
  sy_node *picked;  // for each target, its element of x; 0 if it is ignored
  sy_node *weights; // the same for its weight
  int64_t dim;      // of the classes
  int reduction;
} labels;

static void read_labels(sy_lowering *l, const sy_arg *a, labels *out) {
  sy_node *x = sy_at_least_1d(sy_widen(sy_read_floats(l, &a[0]))), *target = sy_read(l, &a[1]);
  SY_EXPECT(l, target->type.dtype == SY_I64 || target->type.dtype == SY_U8,
            "expected target dtype to be Long or Byte, but got %s", sy_dtype_name(target->type.dtype));
  int dim = x->type.rank > 1;
  int64_t classes = x->type.dims[dim];
  sy_list others = sy_all_but(x->type.rank, dim), sizes = {0};
  for (int i = 0; i < others.n; i++) sy_push(&sizes, x->type.dims[others.v[i]]);
  if (sy_type_count(&target->type) == 1 && sy_product(sizes.n, sizes.v) == 1)
    target = sy_reshape(target, SY_VIEW(sizes));
  SY_EXPECT(l, sy_ints_equal(sy_dims(target), SY_VIEW(sizes)), "size mismatch (got input: %s, target: %s)",
            sy_show(sy_dims(x)).text, sy_show(sy_dims(target)).text);
  SY_EXPECT(l, !sy_given(&a[2]) || sy_ints_equal(sy_sizes_of(&a[2]), SY_INTS(classes)),
            "weight tensor should be defined either for all %" PRId64 " classes or no classes", classes);
  if (target->type.dtype == SY_U8) target = sy_convert(target, SY_I32);
  sy_node *counts = sy_compare(SY_NE, target, sy_like_int(target, a[4].integer));
  sy_node *outside = sy_or(sy_is(target, SY_LT, 0), sy_is(target, SY_GE, (double)classes));
  sy_fail_if(l, sy_and(counts, outside), SY_OUT_OF_RANGE, "a target is out of bounds for %" PRId64 " classes", classes);
  target = sy_convert(sy_select(counts, target, sy_like(target, -1)), sy_index_dtype(classes));
  sy_node *each = sy_iota(x->func, target->type.dtype, sy_dims(x), dim);
  sy_node *weights = sy_convert(counts, x->type.dtype);
  sy_node *place = sy_max(sy_min(target, sy_like_int(target, classes - 1)), sy_like(target, 0));
  if (sy_given(&a[2])) weights = sy_select(counts, sy_take(sy_read_as(l, &a[2], x->type.dtype), 0, place), weights);
  // Widening after the gather keeps it from reading the whole input.
  sy_node *picked = sy_take_along(sy_at_least_1d(sy_read(l, &a[0])), dim, sy_unsqueeze(place, dim));
  picked = sy_select(counts, sy_widen(sy_reshape(picked, sy_dims(place))), sy_like(weights, 0));
  sy_node *chosen = sy_compare(SY_EQ, each, sy_broadcast_like(target, x, SY_INTS(dim)));
  *out = (labels){x, chosen, picked, weights, dim, read_reduction(l, &a[3])};
}

static void lower_likelihood(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, sy_sizes_of(&a[0]).n > 0, "input tensor should be 1D or 2D");
  labels t = {0};
  read_labels(l, a, &t);
  if (!t.x || sy_failed(l)) return;
  sy_node *loss = sy_negate(sy_mul(t.picked, t.weights)), *total = sy_reduce_all(SY_OP_ADD, t.weights);
  if (t.reduction != NONE) loss = sy_reduce_all(SY_OP_ADD, loss);
  sy_yield(l, sy_convert(t.reduction == MEAN ? sy_div(loss, total) : loss, sy_dtype_of(&a[0])));
  sy_yield(l, sy_convert(t.reduction == NONE && t.dim ? sy_like(total, 0) : total, sy_dtype_of(&a[0])));
}

static void lower_likelihood_backward(sy_lowering *l, const sy_arg *a) {
  labels t = {0};
  read_labels(l, &a[1], &t);
  if (!t.x || sy_failed(l)) return;
  sy_node *gradient = sy_read_as(l, &a[0], t.x->type.dtype);
  if (t.reduction == MEAN) gradient = sy_div(gradient, sy_read_as(l, &a[6], t.x->type.dtype));
  gradient = sy_negate(sy_mul(sy_expand_checked(l, gradient, sy_dims(t.weights)), t.weights));
  sy_node *to_x = sy_select(t.chosen, sy_broadcast_like(gradient, t.x, SY_INTS(t.dim)), sy_like(t.x, 0));
  sy_yield(l, sy_convert(to_x, sy_dtype_of(&a[1])));
}

// The arguments are the gradient, input, target, power, margin, weight and reduction.
static void lower_margin_backward(sy_lowering *l, const sy_arg *a) {
  labels t = {0};
  read_labels(l, (sy_arg[]){a[1], a[2], a[5], a[6], {.kind = SY_ARG_INT, .integer = INT64_MIN}}, &t);
  if (!t.x || sy_failed(l)) return;
  sy_ints classes = SY_INTS(t.dim);
  sy_node *zeros = sy_like(t.x, 0);
  sy_node *excess =
      sy_add(sy_sub(t.x, sy_broadcast_like(t.picked, t.x, classes)), sy_read_as(l, &a[4], t.x->type.dtype));
  sy_node *slope = sy_is_fixed_at(&a[3], 1) ? sy_like(t.x, 1) : sy_times(excess, 2);
  slope = sy_select(sy_and(sy_not(t.chosen), sy_is(excess, SY_GT, 0)), slope, zeros);
  slope =
      sy_select(t.chosen, sy_broadcast_like(sy_negate(sy_reduce_by(SY_OP_ADD, slope, classes)), t.x, classes), slope);
  sy_node *scale = sy_mul(t.weights, unreduced(l, &a[0], t.x->type.dtype, sy_dims(t.weights), t.reduction));
  sy_node *to_x = sy_mul(slope, sy_broadcast_like(sy_over(scale, (double)t.x->type.dims[t.dim]), t.x, classes));
  sy_yield(l, sy_reshape(sy_convert(to_x, sy_dtype_of(&a[1])), sy_sizes_of(&a[1])));
}

// In the multilabel margin loss, a row of the target lists classes up to its first -1, perhaps more than once. Each
// listed class should score at least 1 above each unlisted one. To avoid visiting every pair, each class marks a point
// on a line: an unlisted one its score, and a listed one its score minus 1. The loss is then the sum of the distances
// from each listed point to each unlisted point above it. All these arrays are [rows, classes].
typedef struct rivals {
  sy_node *listed;         // how often each class is listed
  sy_node *points, *order; // rising, and the class of each
  sy_node *weights;        // of the listed points in that order, and 0 for the others
  sy_node *unlisted;       // 1 or 0, in that order
  sy_node *below, *above;  // the sum of the weights up to each point, and how many unlisted points follow it
} rivals;

static void read_rivals(sy_lowering *l, const sy_arg *a, rivals *out) {
  sy_ints sizes = sy_sizes_of(&a[0]);
  int64_t rows = sizes.n == 2 ? sizes.v[0] : 1, classes = sizes.n ? sizes.v[sizes.n - 1] : 1;
  SY_EXPECT(l, sizes.n <= 2 && classes > 0,
            "Expected non-empty vector or matrix with optional 0-dim batch size, but got: %s", sy_show(sizes).text);
  sy_node *x = sy_widen(sy_read_floats(l, &a[0])), *target = sy_read(l, &a[1]);
  SY_EXPECT(l,
            target->type.dtype == SY_I64 && sy_ints_equal(sy_dims(sy_at_least_1d(target)), sy_dims(sy_at_least_1d(x))),
            "inconsistent target size: %s for input of size: %s, or a type other than Long",
            sy_show(sy_dims(target)).text, sy_show(sizes).text);
  sy_fail_if(l, sy_or(sy_is(target, SY_LT, -1), sy_is(target, SY_GE, (double)classes)), SY_INVALID,
             "target is out of range");
  x = sy_reshape(x, SY_INTS(rows, classes));
  target = sy_reshape(sy_convert(target, SY_I32), sy_dims(x));
  sy_node *counts = sy_convert(sy_is(sy_scan_by(SY_OP_MINIMUM, target, 1), SY_GE, 0), SY_I32);
  sy_node *listed = sy_put_along(sy_like(counts, 0), 1, sy_max(target, sy_like(target, 0)), counts, SY_OP_ADD);
  // Of equal points the unlisted come first, since a lead of exactly 1 has no gradient.
  sy_indexed_values kinds = sy_sorted(listed, 1, false);
  sy_node *points = sy_select(sy_is(listed, SY_GT, 0), sy_plus(x, -1), x);
  sy_indexed_values line = sy_sorted(sy_take_along(points, 1, kinds.indices), 1, false);
  // A NaN is above nothing and below nothing.
  sy_node *is_number = sy_not(sy_is_nan(line.values)), *times = sy_take_along(kinds.values, 1, line.indices);
  sy_node *weights = sy_select(is_number, times, sy_like(times, 0));
  sy_node *unlisted = sy_convert(sy_and(is_number, sy_is(times, SY_EQ, 0)), SY_I32);
  sy_node *all = sy_broadcast_like(sy_reduce_by(SY_OP_ADD, unlisted, SY_INTS(1)), unlisted, SY_INTS(1));
  sy_node *above = sy_sub(all, sy_scan_by(SY_OP_ADD, unlisted, 1));
  *out = (rivals){listed,  line.values, sy_take_along(kinds.indices, 1, line.indices),
                  weights, unlisted,    sy_scan_by(SY_OP_ADD, weights, 1),
                  above};
}

// Each gap between neighbouring points counts once for every pair that spans it, so nothing cancels.
static void lower_multilabel_margin(sy_lowering *l, const sy_arg *a) {
  rivals r = {0};
  read_rivals(l, a, &r);
  if (!r.listed || sy_failed(l)) return;
  sy_dtype wide = r.points->type.dtype;
  sy_node *next = sy_pad_along(r.points, 1, -1, 1, 0);
  sy_node *pairs = sy_mul(sy_convert(r.below, wide), sy_convert(r.above, wide));
  sy_node *spanned = sy_and(sy_is(pairs, SY_GT, 0), sy_compare(SY_GT, next, r.points));
  sy_node *terms = sy_mul(sy_over(pairs, (double)pairs->type.dims[1]), sy_sub(next, r.points));
  terms = sy_select(spanned, terms, sy_like(terms, 0));
  int reduction = read_reduction(l, &a[2]);
  sy_node *loss = reduced(sy_reduce_by(SY_OP_ADD, terms, SY_INTS(1)), sy_sizes_of(&a[0]).n == 2 ? reduction : SUM);
  sy_yield(l, sy_convert(loss, sy_dtype_of(&a[0])));
  sy_yield(l, sy_reshape(sy_convert(sy_is(r.listed, SY_GT, 0), sy_dtype_of(&a[0])), sy_sizes_of(&a[1])));
}

static void lower_multilabel_margin_backward(sy_lowering *l, const sy_arg *a) {
  rivals r = {0};
  read_rivals(l, &a[1], &r);
  if (!r.listed || sy_failed(l)) return;
  sy_dtype wide = r.points->type.dtype;
  sy_node *slope = sy_sub(sy_convert(sy_mul(r.unlisted, r.below), wide),
                          sy_mul(sy_convert(r.weights, wide), sy_convert(r.above, wide)));
  slope = sy_over(sy_put_along(slope, 1, r.order, slope, SY_OP_PARAMETER), (double)slope->type.dims[1]);
  sy_node *gradient = unreduced(l, &a[0], slope->type.dtype, SY_INTS(slope->type.dims[0]), read_reduction(l, &a[3]));
  sy_node *to_x = sy_mul(slope, sy_broadcast_along(gradient, sy_dims(slope), 0));
  sy_yield(l, sy_reshape(sy_convert(to_x, sy_dtype_of(&a[1])), sy_sizes_of(&a[1])));
}

const sy_aten_op sy_loss_ops[] = {
    {"mse_loss", "Tensor self, Tensor target, int reduction", lower_distance, .variant = SQUARED},
    {"mse_loss_backward", "Tensor grad_output, Tensor self, Tensor target, int reduction", lower_distance_backward,
     .variant = SQUARED},
    {"smooth_l1_loss", "Tensor self, Tensor target, int reduction, float beta", lower_distance, .variant = SMOOTH_L1},
    {"smooth_l1_loss_backward", "Tensor grad_output, Tensor self, Tensor target, int reduction, float beta",
     lower_distance_backward, .variant = SMOOTH_L1},
    {"huber_loss", "Tensor self, Tensor target, int reduction, float delta", lower_distance, .variant = HUBER},
    {"huber_loss_backward", "Tensor grad_output, Tensor self, Tensor target, int reduction, float delta",
     lower_distance_backward, .variant = HUBER},
    {"binary_cross_entropy", "Tensor self, Tensor target, Tensor? weight, int reduction",
     .lower = lower_binary_entropy},
    {"binary_cross_entropy_backward", "Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction",
     .lower = lower_binary_entropy_backward},
    {"nll_loss_forward nll_loss2d_forward",
     "Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index -> (Tensor, Tensor)",
     .lower = lower_likelihood},
    {"nll_loss_backward nll_loss2d_backward",
     "Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index, "
     "Tensor total_weight",
     .lower = lower_likelihood_backward},
    {"multi_margin_loss_backward",
     "Tensor grad_output, Tensor self, Tensor target, fixed Scalar p, Scalar margin, Tensor? weight, int reduction",
     .lower = lower_margin_backward},
    {"multilabel_margin_loss_forward", "Tensor self, Tensor target, int reduction -> (Tensor, Tensor)",
     .lower = lower_multilabel_margin},
    {"multilabel_margin_loss_backward",
     "Tensor grad_output, Tensor self, Tensor target, int reduction, Tensor is_target",
     .lower = lower_multilabel_margin_backward},
    {0},
};
