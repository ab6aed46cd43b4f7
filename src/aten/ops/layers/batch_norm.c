// Batch normalisation and its gradient: whole, and in the pieces between which SyncBatchNorm exchanges its statistics.
// Statistics are in the compute type.
#include "aten/ops/common/floats.h"
#include "aten/ops/common/tables.h"

// The input of a batch norm, in its compute type.
typedef struct batch {
  sy_node *x;
  const sy_arg *arg;
  sy_list others; // all dimensions but the channels'
  double count;   // of the elements of one channel
} batch;

typedef struct moments {
  sy_node *mean, *variance;
} moments;

// The sums over each channel of a gradient, and of its product with the centred input.
typedef struct reductions {
  sy_node *plain, *centred;
} reductions;

static bool read_batch(sy_lowering *l, const sy_arg *arg, batch *b) {
  sy_node *x = sy_widen(sy_read_floats(l, arg));
  if (x->type.rank < 2) sy_fail(l, SY_INVALID, "expected an input with a batch and channels");
  if (sy_failed(l)) return false;
  *b = (batch){x, arg, sy_all_but(x->type.rank, 1), (double)sy_type_count(&x->type) / (double)x->type.dims[1]};
  return true;
}

// Reads an optional argument that has a value for each channel.
static sy_node *read_channels(sy_lowering *l, const batch *b, const sy_arg *arg) {
  sy_node *vector = sy_read_parameter(l, arg, SY_INTS(b->x->type.dims[1]));
  return vector ? sy_convert(vector, b->x->type.dtype) : NULL;
}

static sy_node *read_statistic(sy_lowering *l, const batch *b, const sy_arg *arg) {
  return sy_given(arg) ? read_channels(l, b, arg) : sy_fail(l, SY_INVALID, "the statistics must be defined");
}

static sy_node *per_channel(const batch *b, sy_node *vector) { return sy_broadcast_along(vector, sy_dims(b->x), 1); }
static sy_node *centre(const batch *b, sy_node *mean) { return sy_sub(b->x, per_channel(b, mean)); }
static sy_node *weighted(sy_node *rstd, sy_node *weight) { return weight ? sy_mul(rstd, weight) : rstd; }

static sy_node *rstd_of(sy_node *variance, const sy_arg *epsilon) {
  return sy_unary(SY_OP_RSQRT, sy_plus(variance, sy_fixed_or(epsilon, 0)));
}

static moments moments_of(const batch *b) {
  sy_node *mean = sy_mean(b->x, SY_VIEW(b->others));
  return (moments){mean, sy_mean(sy_square(centre(b, mean)), SY_VIEW(b->others))};
}

static void yield_like_input(sy_lowering *l, const batch *b, sy_node *y) {
  sy_yield_formatted(l, y ? sy_convert(y, sy_dtype_of(b->arg)) : NULL, sy_is_channels_last(&b->arg->tensor));
}

// `affine` is the weight and the bias.
static void yield_normalised(sy_lowering *l, const batch *b, sy_node *mean, sy_node *rstd, const sy_arg *affine) {
  sy_node *weight = read_channels(l, b, &affine[0]), *bias = read_channels(l, b, &affine[1]);
  sy_node *y = sy_mul(centre(b, mean), per_channel(b, weighted(rstd, weight)));
  yield_like_input(l, b, bias ? sy_add(y, per_channel(b, bias)) : y);
}

// The momentum is an input, since it changes with every batch of a cumulative average.
static void update_running(sy_lowering *l, const batch *b, const sy_arg *running, sy_node *observed,
                           const sy_arg *momentum) {
  if (!sy_given(running)) return;
  sy_node *old = read_channels(l, b, running), *share = sy_read_as(l, momentum, observed->type.dtype);
  sy_write_arg(l, running, sy_add(sy_mul(old, sy_from(1, share)), sy_mul(observed, share)));
}

// The arguments are the input, weight, bias, running mean and variance, whether it is training, momentum and epsilon.
static void lower_batch_norm(sy_lowering *l, const sy_arg *a) {
  bool training = sy_flag(&a[5]);
  batch b;
  if (!read_batch(l, &a[0], &b)) return;
  SY_EXPECT(l, training || (sy_given(&a[3]) && sy_given(&a[4])),
            "the running statistics must be defined in evaluation mode");
  moments m = training ? moments_of(&b) : (moments){read_statistic(l, &b, &a[3]), NULL};
  if (training) {
    update_running(l, &b, &a[3], m.mean, &a[6]);
    update_running(l, &b, &a[4], sy_times(m.variance, b.count / (b.count - 1)), &a[6]);
  } else {
    m.variance = read_statistic(l, &b, &a[4]);
  }
  sy_node *rstd = rstd_of(m.variance, &a[7]);
  yield_normalised(l, &b, m.mean, rstd, &a[1]);
  sy_yield(l, training ? m.mean : sy_slice_along(m.mean, 0, 0, 0));
  sy_yield(l, training ? rstd : sy_slice_along(rstd, 0, 0, 0));
}

static void lower_without_statistics(sy_lowering *l, const sy_arg *a) {
  const sy_arg none = {.kind = SY_ARG_NONE};
  lower_batch_norm(l, (sy_arg[]){a[0], a[1], a[2], none, none, a[3], a[4], a[5]});
}

static void lower_statistics(sy_lowering *l, const sy_arg *a) {
  batch b;
  if (!read_batch(l, &a[0], &b)) return;
  moments m = moments_of(&b);
  sy_yield(l, m.mean);
  sy_yield(l, rstd_of(m.variance, &a[1]));
}

// The arguments are the input, each rank's mean and rstd, the running mean and variance, momentum, epsilon, and each
// rank's count.
static void lower_gather_statistics(sy_lowering *l, const sy_arg *a) {
  batch b;
  if (!read_batch(l, &a[0], &b)) return;
  sy_dtype wide = b.x->type.dtype;
  sy_node *counts = sy_flatten(sy_read_as(l, &a[7], wide));
  sy_ints sizes = SY_INTS(sy_type_count(&counts->type), b.x->type.dims[1]), ranks = SY_INTS(0);
  SY_EXPECT(l, sy_ints_equal(sy_sizes_of(&a[1]), sizes) && sy_ints_equal(sy_sizes_of(&a[2]), sizes),
            "expected statistics of shape %s, but got %s and %s", sy_show(sizes).text, sy_show(sy_sizes_of(&a[1])).text,
            sy_show(sy_sizes_of(&a[2])).text);
  counts = sy_broadcast_along(counts, sizes, 0);
  sy_node *means = sy_read_as(l, &a[1], wide), *total = sy_reduce_by(SY_OP_ADD, counts, ranks);
  sy_node *mean = sy_div(sy_reduce_by(SY_OP_ADD, sy_mul(means, counts), ranks), total);
  sy_node *within = sy_plus(sy_reciprocal(sy_square(sy_read_as(l, &a[2], wide))), -sy_fixed_or(&a[6], 0));
  sy_node *between = sy_square(sy_sub(means, sy_broadcast_along(mean, sizes, 1)));
  sy_node *squares = sy_reduce_by(SY_OP_ADD, sy_mul(sy_add(within, between), counts), ranks);
  update_running(l, &b, &a[3], mean, &a[5]);
  update_running(l, &b, &a[4], sy_div(squares, sy_plus(total, -1)), &a[5]);
  sy_yield(l, mean);
  sy_yield(l, rstd_of(sy_div(squares, total), &a[6]));
}

// The arguments are the input, weight, bias, mean and rstd.
static void lower_normalise(sy_lowering *l, const sy_arg *a) {
  batch b;
  if (!read_batch(l, &a[0], &b)) return;
  sy_node *mean = read_statistic(l, &b, &a[3]);
  yield_normalised(l, &b, mean, read_statistic(l, &b, &a[4]), &a[1]);
}

// Gradients

static sy_node *read_gradient(sy_lowering *l, const batch *b, const sy_arg *arg) {
  return sy_convert(sy_read_gradient(l, arg, sy_dims(b->x)), b->x->type.dtype);
}

static reductions reductions_of(const batch *b, sy_node *gradient, sy_node *centred) {
  sy_node *plain = sy_reduce_by(SY_OP_ADD, gradient, SY_VIEW(b->others));
  return (reductions){plain, sy_reduce_by(SY_OP_ADD, sy_mul(gradient, centred), SY_VIEW(b->others))};
}

// Subtracts from a gradient the part that reaches the input through the batch's own mean and variance.
static sy_node *project(const batch *b, sy_node *gradient, sy_node *centred, sy_node *rstd, reductions s,
                        sy_node *count) {
  sy_node *tilt = per_channel(b, sy_div(sy_mul(sy_mul(s.centred, rstd), rstd), count));
  return sy_sub(gradient, sy_add(sy_mul(centred, tilt), per_channel(b, sy_div(s.plain, count))));
}

static void yield_affine_gradients(sy_lowering *l, const batch *b, reductions s, sy_node *rstd, const sy_arg *weight,
                                   bool to_weight, bool to_bias) {
  sy_dtype own = sy_dtype_of(sy_given(weight) ? weight : b->arg);
  sy_yield(l, to_weight ? sy_convert(sy_mul(s.centred, rstd), own) : NULL);
  sy_yield(l, to_bias ? sy_convert(s.plain, own) : NULL);
}

// The arguments are the gradient, input, weight, running mean and variance, saved mean and rstd, whether it was
// training, epsilon, and which results are wanted.
static void lower_backward(sy_lowering *l, const sy_arg *a) {
  bool training = sy_flag(&a[7]);
  const int64_t *wanted = a[9].ints;
  batch b;
  if (!read_batch(l, &a[1], &b)) return;
  sy_node *weight = read_channels(l, &b, &a[2]), *gradient = read_gradient(l, &b, &a[0]);
  sy_node *centred = centre(&b, read_statistic(l, &b, &a[training ? 5 : 3]));
  sy_node *rstd = training ? read_statistic(l, &b, &a[6]) : rstd_of(read_statistic(l, &b, &a[4]), &a[8]);
  reductions s = reductions_of(&b, gradient, centred);
  if (training) gradient = project(&b, gradient, centred, rstd, s, sy_like(rstd, b.count));
  yield_like_input(l, &b, wanted[0] ? sy_mul(gradient, per_channel(&b, weighted(rstd, weight))) : NULL);
  yield_affine_gradients(l, &b, s, rstd, &a[2], wanted[1], wanted[2]);
}

// The arguments are the gradient, input, mean, rstd, weight, and whether each of the three gradients is wanted.
static void lower_backward_sums(sy_lowering *l, const sy_arg *a) {
  batch b;
  if (!read_batch(l, &a[1], &b)) return;
  sy_node *gradient = read_gradient(l, &b, &a[0]);
  reductions s = reductions_of(&b, gradient, centre(&b, read_statistic(l, &b, &a[2])));
  sy_yield(l, sy_flag(&a[5]) ? s.plain : NULL);
  sy_yield(l, sy_flag(&a[5]) ? s.centred : NULL);
  yield_affine_gradients(l, &b, s, read_statistic(l, &b, &a[3]), &a[4], sy_flag(&a[6]), sy_flag(&a[7]));
}

// The arguments are the gradient, input, mean, rstd, weight, the two sums over all ranks, and each rank's count.
static void lower_backward_from_sums(sy_lowering *l, const sy_arg *a) {
  batch b;
  if (!read_batch(l, &a[1], &b)) return;
  sy_node *gradient = read_gradient(l, &b, &a[0]), *centred = centre(&b, read_statistic(l, &b, &a[2]));
  sy_node *rstd = read_statistic(l, &b, &a[3]), *weight = read_channels(l, &b, &a[4]);
  sy_node *plain = read_statistic(l, &b, &a[5]);
  reductions s = {plain, read_statistic(l, &b, &a[6])};
  sy_node *count = sy_expand(sy_reduce_all(SY_OP_ADD, sy_read_as(l, &a[7], b.x->type.dtype)), sy_dims(rstd));
  yield_like_input(l, &b,
                   sy_mul(project(&b, gradient, centred, rstd, s, count), per_channel(&b, weighted(rstd, weight))));
}

const sy_aten_op sy_batch_norm_ops[] = {
    {"native_batch_norm _native_batch_norm_legit",
     "Tensor input, Tensor? weight, Tensor? bias, written Tensor? running_mean, written Tensor? running_var, "
     "bool training, coefficient float momentum, float eps -> (Tensor, Tensor, Tensor)",
     .lower = lower_batch_norm},
    {"_native_batch_norm_legit.no_stats",
     "Tensor input, Tensor? weight, Tensor? bias, bool training, float momentum, float eps "
     "-> (Tensor, Tensor, Tensor)",
     .lower = lower_without_statistics},
    {"native_batch_norm_backward",
     "Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, Tensor? running_var, Tensor? save_mean, "
     "Tensor? save_invstd, bool train, float eps, bool[] output_mask -> (Tensor, Tensor, Tensor)",
     .lower = lower_backward},
    {"batch_norm_stats", "Tensor input, float eps -> (Tensor, Tensor)", .lower = lower_statistics},
    {"batch_norm_gather_stats_with_counts",
     "Tensor input, Tensor mean, Tensor invstd, written Tensor? running_mean, written Tensor? running_var, "
     "coefficient float momentum, float eps, Tensor counts -> (Tensor, Tensor)",
     .lower = lower_gather_statistics},
    {"batch_norm_elemt", "Tensor input, Tensor? weight, Tensor? bias, Tensor mean, Tensor invstd, float eps",
     .lower = lower_normalise},
    {"batch_norm_backward_reduce",
     "Tensor grad_out, Tensor input, Tensor mean, Tensor invstd, Tensor? weight, bool input_g, bool weight_g, "
     "bool bias_g -> (Tensor, Tensor, Tensor, Tensor)",
     .lower = lower_backward_sums},
    {"batch_norm_backward_elemt",
     "Tensor grad_out, Tensor input, Tensor mean, Tensor invstd, Tensor? weight, Tensor sum_dy, Tensor sum_dy_xmu, "
     "Tensor count",
     .lower = lower_backward_from_sums},
    {0},
};
