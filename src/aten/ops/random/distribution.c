// Distributions that are made from uniform or exponential noise.
#include <math.h>

#include "aten/ops/common/indices.h"
#include "aten/ops/common/search.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/random/random.h"
#include "aten/program/promote.h"
#include "base/util.h"
#include "ir/algorithms/loop.h"

static sy_node *read_floats(sy_lowering *l, const sy_arg *arg) {
  if (sy_is_float(sy_dtype_of(arg))) return sy_read_wide(l, arg);
  return sy_fail(l, SY_INVALID, "not implemented for '%s'", sy_dtype_name(sy_dtype_of(arg)));
}

// Draws from (0, 1), symmetrically about 0.5.
static sy_node *open_uniform(sy_lowering *l, sy_ints sizes, sy_dtype wide) {
  double cells = ldexp(1, sy_dtypes[wide].mantissa_bits);
  return sy_over(sy_plus(sy_unary(SY_OP_FLOOR, sy_times(sy_uniform(l, sizes, wide), cells)), 0.5), cells);
}

static void lower_multinomial(sy_lowering *l, const sy_arg *a) {
  sy_node *p = read_floats(l, &a[0]);
  int rank = p->type.rank;
  SY_EXPECT(l, rank == 1 || rank == 2, "prob_dist must be 1 or 2 dim");
  int64_t count = a[1].integer, rows = rank == 2 ? p->type.dims[0] : 1, kinds = p->type.dims[rank - 1];
  SY_EXPECT(l, count > 0 && kinds > 0, "cannot sample n_sample <= 0 samples, or from no categories");
  SY_EXPECT(l, sy_flag(&a[2]) || count <= kinds,
            "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  SY_EXPECT(l, !sy_destination(l) || sy_destination(l)->dtype == SY_I64, "multinomial expects Long tensor out");
  p = sy_reshape(p, SY_INTS(rows, kinds));
  sy_node *largest = sy_reduce_by(SY_OP_MAXIMUM, p, SY_INTS(1)), *least = sy_reduce_by(SY_OP_MINIMUM, p, SY_INTS(1)),
          *y;
  sy_fail_if(l,
             sy_not(sy_and(sy_and(sy_is(least, SY_GE, 0), sy_is(largest, SY_GT, 0)), sy_is(largest, SY_LT, INFINITY))),
             SY_INVALID, "the probabilities contain inf, nan or an element < 0, or their sum is 0");
  p = sy_div(p, sy_broadcast_along(largest, sy_dims(p), 0));
  if (sy_flag(&a[2]) && count > 1) {
    // A plugin may add in any order, so the cumulative sum could fall, or rise by a rounding where p is 0. The running
    // maximum prevents both.
    sy_node *cumulative = sy_scan_by(SY_OP_MAXIMUM, sy_select(sy_is(p, SY_GT, 0), sy_scan_by(SY_OP_ADD, p, 1), p), 1);
    sy_node *levels = open_uniform(l, SY_INTS(rows, count), p->type.dtype);
    y = sy_bisect(cumulative, sy_mul(levels, sy_expand(sy_slice_along(cumulative, 1, kinds - 1, 1), sy_dims(levels))),
                  false);
  } else { // the largest p / Exp(1) are a sample without replacement
    sy_node *speeds = sy_div(p, sy_exponential(l, sy_dims(p), p->type.dtype));
    y = count == 1 ? sy_arg_extreme(SY_OP_MAXIMUM, speeds, 1).indices : sy_top_k(speeds, 1, true, count).indices;
  }
  sy_yield(l, sy_reshape(sy_convert(y, SY_I64), rank == 2 ? SY_INTS(rows, count) : SY_INTS(count)));
}

// A rejection sampler has many temporaries, and repeats until its last element is accepted. A loop gives it one block
// of elements at a time, so that neither cost grows with the tensor.
enum { SAMPLES_PER_BLOCK = 1 << 15 };

typedef sy_node *distribution(sy_node *parameter, sy_node *const seed[2]);

static sy_node *draw_in_blocks(sy_lowering *l, distribution *draw, sy_node *parameter) {
  sy_node *seed[2];
  sy_read_seed(l, seed);
  int64_t count = sy_type_count(&parameter->type);
  if (count <= SAMPLES_PER_BLOCK || count > INT32_MAX) return draw(parameter, seed);
  sy_blocks blocks = sy_blocks_begin(sy_main(l), count, sy_ceil_div(count, sy_ceil_div(count, SAMPLES_PER_BLOCK)));
  for (int i = 0; i < 2; i++) seed[i] = sy_loop_carry(&blocks.loop, seed[i]);
  seed[1] = sy_add(seed[1], sy_convert(blocks.loop.counter, SY_U32));
  sy_node *y = sy_blocks_put(&blocks, draw(sy_blocks_take(&blocks, sy_flatten(parameter), 0), seed), 0);
  sy_loop_end(&blocks.loop);
  return sy_reshape(sy_loop_result(&blocks.loop, y), sy_dims(parameter));
}

// One try of a rejection sampler for each element. It draws from the streams 2 * round and 2 * round + 1.
typedef struct attempt {
  sy_node *value, *accepted;
} attempt;

typedef attempt sampler(sy_node *parameter, sy_node *const seed[2], sy_node *round);

// A try fails at most one time in four, so an element runs out of them less than once in 10^19.
enum { MOST_TRIES = 32 };

// Tries until every pending element is accepted. The others keep their value in `otherwise`.
static sy_node *sample_by_rejection(sampler *try_once, sy_node *parameter, sy_node *const key[2], sy_node *pending,
                                    sy_node *otherwise) {
  sy_loop loop = sy_loop_begin(pending, MOST_TRIES);
  sy_node *seed[2];
  for (int i = 0; i < 2; i++) seed[i] = sy_loop_carry(&loop, key[i]);
  pending = sy_loop_carry(&loop, pending);
  sy_node *y = sy_loop_carry(&loop, otherwise);
  attempt tried = try_once(sy_loop_carry(&loop, parameter), seed, loop.counter);
  sy_node *rejected = sy_and(pending, sy_not(tried.accepted));
  sy_loop_set(&loop, y, sy_select(sy_xor(pending, rejected), tried.value, y));
  sy_loop_set(&loop, pending, rejected);
  sy_loop_continue(&loop, rejected);
  sy_loop_end(&loop);
  return sy_loop_result(&loop, y);
}

// Marsaglia and Tsang's method (2000), for d = shape - 1/3. The value is the logarithm of the draw divided by d.
static attempt try_gamma(sy_node *d, sy_node *const seed[2], sy_node *round) {
  sy_node *u[4];
  sy_uniform_pair(seed, sy_times(round, 2), sy_dims(d), d->type.dtype, u);
  sy_uniform_pair(seed, sy_plus(sy_times(round, 2), 1), sy_dims(d), d->type.dtype, u + 2);
  sy_node *x = sy_mul(sy_sqrt(sy_times(sy_log(u[0]), -2)), sy_unary(SY_OP_COS, sy_times(u[1], 2 * M_PI)));
  sy_node *log_cube = sy_times(sy_unary(SY_OP_LOG1P, sy_div(x, sy_sqrt(sy_times(d, 9)))), 3); // NaN is not accepted
  sy_node *level = sy_add(sy_times(sy_square(x), 0.5), sy_mul(d, sy_sub(log_cube, sy_unary(SY_OP_EXPM1, log_cube))));
  return (attempt){log_cube, sy_compare(SY_LT, sy_log(u[2]), level)};
}

static sy_node *is_finite_from(sy_node *x, double least) {
  return sy_and(sy_is(x, SY_GE, least), sy_is(x, SY_LT, INFINITY));
}

static sy_node *draw_gamma(sy_node *d, sy_node *const seed[2]) {
  return sy_add(sy_log(d), sample_by_rejection(try_gamma, d, seed, is_finite_from(d, 0), sy_like(d, 0)));
}

// A shape below 1 is raised by 1, and the draw is then multiplied by u^(1 / shape) to correct for that.
static sy_node *log_of_gamma_draw(sy_lowering *l, sy_node *shape) {
  sy_node *small = sy_is(shape, SY_LT, 1);
  sy_node *d = sy_plus(sy_add(shape, sy_convert(small, shape->type.dtype)), -1.0 / 3);
  sy_node *y = draw_in_blocks(l, draw_gamma, d);
  return sy_select(small, sy_add(y, sy_div(sy_log(open_uniform(l, sy_dims(d), d->type.dtype)), shape)), y);
}

static double least_normal(sy_dtype dtype) { return ldexp(1, 2 - (1 << (sy_dtypes[dtype].exponent_bits - 1))); }

static void lower_gamma(sy_lowering *l, const sy_arg *a) {
  sy_node *y = sy_exp(log_of_gamma_draw(l, read_floats(l, &a[0])));
  if (!sy_failed(l))
    sy_yield(l, sy_convert(sy_max(y, sy_like(y, least_normal(sy_dtype_of(&a[0])))), sy_dtype_of(&a[0])));
}

static void lower_dirichlet(sy_lowering *l, const sy_arg *a) {
  sy_node *y = sy_at_least_1d(log_of_gamma_draw(l, read_floats(l, &a[0])));
  if (sy_failed(l)) return;
  sy_dtype dtype = sy_dtype_of(&a[0]);
  sy_ints last = SY_INTS(y->type.rank - 1);
  y = sy_exp(sy_sub(y, sy_broadcast_like(sy_reduce_by(SY_OP_MAXIMUM, y, last), y, last)));
  y = sy_div(y, sy_broadcast_like(sy_reduce_by(SY_OP_ADD, y, last), y, last));
  y = sy_clip(y, least_normal(dtype), 1 - ldexp(1, -sy_dtypes[dtype].mantissa_bits - 1));
  sy_yield(l, sy_reshape(sy_convert(y, dtype), sy_sizes_of(&a[0])));
}

// At a rate below LOW_RATE, a count past MOST_EVENTS is rarer than one in 10^17.
enum { LOW_RATE = 10, MOST_EVENTS = 48, EVENTS_PER_ROUND = 8 };

// Samples by inversion: the draw is at least k if u is below the probability of k or more events. That probability is
// found by subtraction, so far out in the tail it is mostly rounding error, and a geometric series bounds it there.
static sy_node *poisson_of_low_rate(sy_node *rates, sy_node *levels) {
  sy_loop loop = sy_loop_begin(sy_is(rates, SY_GT, 0), MOST_EVENTS / EVENTS_PER_ROUND);
  sy_node *rate = sy_loop_carry(&loop, rates), *u = sy_loop_carry(&loop, levels);
  sy_node *carried[] = {sy_loop_carry(&loop, sy_like(rates, 0)), sy_loop_carry(&loop, sy_exp(sy_negate(rates))),
                        sy_loop_carry(&loop, sy_negate(sy_unary(SY_OP_EXPM1, sy_negate(rates))))};
  sy_node *count = carried[0], *chance = carried[1], *tail = carried[2];
  sy_node *rounds_left = sy_convert(sy_plus(loop.counter, 1), rate->type.dtype);
  for (int step = 1; step <= EVENTS_PER_ROUND; step++) {
    sy_node *k = sy_from(MOST_EVENTS + step, sy_times(rounds_left, EVENTS_PER_ROUND)), *next = sy_plus(k, 1);
    chance = sy_mul(chance, sy_div(rate, k));
    sy_node *reached =
        sy_and(sy_compare(SY_LT, u, tail), sy_compare(SY_LT, sy_mul(u, sy_sub(next, rate)), sy_mul(chance, next)));
    count = sy_add(count, sy_convert(reached, rate->type.dtype));
    tail = sy_sub(tail, chance);
  }
  sy_node *updated[] = {count, chance, tail};
  for (int i = 0; i < 3; i++) sy_loop_set(&loop, carried[i], updated[i]);
  sy_loop_continue(
      &loop, sy_compare(SY_GE, count, sy_from(MOST_EVENTS, sy_times(sy_plus(rounds_left, -1), EVENTS_PER_ROUND))));
  sy_loop_end(&loop);
  return sy_loop_result(&loop, carried[0]);
}

// Returns the log probability of k events by Stirling's series, in a form whose large terms do not cancel.
static sy_node *log_poisson_chance(sy_node *k, sy_node *rate) {
  sy_node *excess = sy_sub(k, rate), *deviance = sy_sub(sy_mul(k, sy_unary(SY_OP_LOG1P, sy_div(excess, rate))), excess);
  sy_node *correction = sy_div(sy_from(1.0 / 12, sy_over(sy_reciprocal(sy_square(k)), 360)), k);
  sy_node *sum = sy_add(sy_add(deviance, correction), sy_times(sy_log(sy_times(k, 2 * M_PI)), 0.5));
  return sy_negate(sy_select(sy_is(k, SY_EQ, 0), rate, sum));
}

// Hormann's transformed rejection (1993), with the constants of that paper.
static attempt try_poisson(sy_node *rate, sy_node *const seed[2], sy_node *round) {
  sy_node *noise[2];
  sy_uniform_pair(seed, sy_times(round, 2), sy_dims(rate), rate->type.dtype, noise);
  sy_node *u = noise[0], *v = noise[1], *b = sy_plus(sy_times(sy_sqrt(rate), 2.53), 0.931);
  sy_node *a = sy_plus(sy_times(b, 0.02483), -0.059), *centred = sy_plus(u, -0.5),
          *margin = sy_from(0.5, sy_abs(centred));
  sy_node *offset = sy_plus(sy_mul(sy_add(sy_div(sy_times(a, 2), margin), b), centred), 0.43);
  sy_node *k = sy_unary(SY_OP_FLOOR, sy_add(offset, rate));
  sy_node *height = sy_mul(v, sy_plus(sy_times(sy_reciprocal(sy_plus(b, -3.4)), 1.1328), 1.1239));
  height = sy_log(sy_div(height, sy_add(sy_div(a, sy_square(margin)), b)));
  sy_node *accepted = sy_and(sy_is(k, SY_GE, 0), sy_compare(SY_LE, height, log_poisson_chance(k, rate)));
  return (attempt){k, accepted};
}

static sy_node *draw_poisson(sy_node *rate, sy_node *const seed[2]) {
  sy_node *is_low = sy_is(rate, SY_LT, LOW_RATE), *noise[2];
  sy_uniform_pair(seed, sy_splat_int(rate->func, SY_I32, SY_NO_INTS, -1), sy_dims(rate), rate->type.dtype, noise);
  sy_node *y = poisson_of_low_rate(sy_select(is_low, rate, sy_like(rate, 0)), noise[0]);
  y = sy_select(is_low, y, sy_unary(SY_OP_FLOOR, rate));
  return sample_by_rejection(try_poisson, rate, seed, is_finite_from(rate, LOW_RATE), y);
}

static void lower_poisson(sy_lowering *l, const sy_arg *a) {
  sy_node *rate = read_floats(l, &a[0]);
  sy_fail_if(l, sy_not(sy_is(rate, SY_GE, 0)), SY_INVALID, "invalid Poisson rate, expected rate to be non-negative");
  if (!sy_failed(l)) sy_yield(l, sy_convert(draw_in_blocks(l, draw_poisson, rate), sy_dtype_of(&a[0])));
}

const sy_aten_op sy_distribution_ops[] = {
    {"multinomial", "Tensor self, int num_samples, bool replacement, Generator? generator", lower_multinomial,
     .random = true},
    {"_standard_gamma", "Tensor self, Generator? generator", lower_gamma, .random = true},
    {"_sample_dirichlet", "Tensor self, Generator? generator", lower_dirichlet, .random = true},
    {"poisson", "Tensor self, Generator? generator", lower_poisson, .random = true},
    {0},
};
