// The Bessel functions of orders 0 and 1. Each is fitted once near zero, with its singular part taken out, and once
// beyond, as a function of 1 / x with its growth or its oscillation taken out.
#include <math.h>

#include "aten/ops/common/series.h"
#include "aten/ops/pointwise/pointwise.h"

// A row's `variant` is the order, with SCALED for the function divided by its exponential trend.
enum { ORDER = 1, SCALED = 2 };
enum { BORDER = 8, K_BORDER = 2 };

#define PI acosl(-1)

// Returns x^order f.
static sy_node *raised(sy_node *f, sy_node *x, int order) { return order ? sy_mul(f, x) : f; }

// Returns I(x) / x^order as a function of x^2.
static long double i_series(long double square, int order) {
  long double sum = 0, term = order ? 0.5L : 1;
  for (int k = 1; sum + term != sum; k++) {
    sum += term;
    term *= square / (4 * k * (k + order));
  }
  return sum;
}

// The factor x + 1 keeps the function's values close to each other, which keeps the relative error of the fit small.
static long double i_near(long double x, int order) { return i_series(x * x, order) * expl(-x) * (x + 1); }

static long double i_far(long double t, int order) {
  long double x = 1 / t, sum = 0, term = 1 / sqrtl(2 * PI);
  if (x < 30) return i_series(x * x, order) * (order ? x : 1) * expl(-x) * sqrtl(x);
  for (int k = 1; k < 40; k++) { // the asymptotic series
    sum += term;
    term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) * t / (8 * k);
  }
  return sum;
}

static sy_node *bessel_i(const sy_operands *o) {
  int order = o->variant & ORDER;
  sy_node *size = sy_abs(o->x[0]);
  sy_node *near = raised(sy_div(sy_approximate(size, i_near, order, 0, BORDER), sy_plus(size, 1)), size, order);
  sy_node *far = sy_div(sy_approximate(sy_reciprocal(size), i_far, order, 0, 1.0 / BORDER), sy_sqrt(size));
  sy_node *y = sy_select(sy_is(size, SY_LE, BORDER), near, far);
  if (!(o->variant & SCALED)) y = sy_mul(y, sy_exp(size));
  return order ? sy_copy_sign(y, o->x[0]) : y;
}

// K(x) exp(x) is the integral of exp(x (1 - cosh t)) cosh(order t), on which the trapezoidal rule is all but exact.
static long double k_scaled(long double x, int order) {
  long double step = 0.2L / sqrtl(1 + x), sum = 0.5L, term = 1;
  for (int k = 1; sum + term != sum; k++) {
    long double half = sinhl(k * step / 2), rise = 2 * half * half;
    term = expl(-x * rise) * (1 + order * rise);
    sum += term;
  }
  return sum * step;
}

static long double k_near(long double square, int order) {
  long double x = sqrtl(square), k = k_scaled(x, order) * expl(-x), singular = logl(x / 2) * i_series(square, order);
  return order ? k * x - singular * square : k + singular;
}

static long double k_far(long double t, int order) { return k_scaled(1 / t, order) / sqrtl(t); }

static sy_node *bessel_k(const sy_operands *o) {
  int order = o->variant & ORDER;
  sy_node *x = o->x[0], *square = sy_square(x);
  sy_node *regular = sy_approximate(square, k_near, order, 0, K_BORDER * K_BORDER);
  sy_node *singular = sy_mul(sy_log(sy_times(x, 0.5)), sy_approximate(square, i_series, order, 0, K_BORDER * K_BORDER));
  sy_node *near = order ? sy_add(sy_div(regular, x), sy_mul(singular, x)) : sy_sub(regular, singular);
  sy_node *far = sy_div(sy_approximate(sy_reciprocal(x), k_far, order, 0, 1.0 / K_BORDER), sy_sqrt(x));
  if (o->variant & SCALED) {
    near = sy_mul(near, sy_exp(x));
  } else {
    far = sy_mul(far, sy_exp(sy_negate(x)));
  }
  return sy_select(sy_is(x, SY_EQ, 0), sy_like(x, INFINITY), sy_select(sy_is(x, SY_LE, K_BORDER), near, far));
}

static long double j_near(long double square, int order) {
  return jnl(order, sqrtl(square)) / (order ? sqrtl(square) : 1);
}

static long double y_near(long double square, int order) {
  long double x = sqrtl(square);
  return (ynl(order, x) - 2 / PI * logl(x / 2) * jnl(order, x)) * (order ? x : 1);
}

// Beyond the border, sqrt(x) J = A cos x + B sin x and sqrt(x) Y = A sin x - B cos x.
static long double amplitude_a(long double t, int order) {
  long double x = 1 / t;
  return sqrtl(x) * (jnl(order, x) * cosl(x) + ynl(order, x) * sinl(x));
}

static long double amplitude_b(long double t, int order) {
  long double x = 1 / t;
  return sqrtl(x) * (jnl(order, x) * sinl(x) - ynl(order, x) * cosl(x));
}

static sy_node *oscillation(sy_node *x, int order, sy_node *with_a, sy_node *with_b) {
  sy_node *a = sy_approximate(sy_reciprocal(x), amplitude_a, order, 0, 1.0 / BORDER);
  sy_node *b = sy_approximate(sy_reciprocal(x), amplitude_b, order, 0, 1.0 / BORDER);
  return sy_div(sy_add(sy_mul(a, with_a), sy_mul(b, with_b)), sy_sqrt(x));
}

static sy_node *near_j(sy_node *x, int order) {
  return raised(sy_approximate(sy_square(x), j_near, order, 0, BORDER * BORDER), x, order);
}

static sy_node *bessel_j(const sy_operands *o) {
  sy_node *size = sy_abs(o->x[0]);
  sy_node *far = oscillation(size, o->variant, sy_unary(SY_OP_COS, size), sy_unary(SY_OP_SIN, size));
  sy_node *y = sy_select(sy_is(size, SY_LE, BORDER), near_j(size, o->variant), far);
  return o->variant ? sy_select(sy_is(o->x[0], SY_LT, 0), sy_negate(y), y) : y;
}

static sy_node *bessel_y(const sy_operands *o) {
  sy_node *x = o->x[0], *regular = sy_approximate(sy_square(x), y_near, o->variant, 0, BORDER * BORDER);
  sy_node *singular = sy_mul(sy_times(sy_log(sy_times(x, 0.5)), M_2_PI), near_j(x, o->variant));
  sy_node *near = sy_add(o->variant ? sy_div(regular, x) : regular, singular);
  sy_node *far = oscillation(x, o->variant, sy_unary(SY_OP_SIN, x), sy_negate(sy_unary(SY_OP_COS, x)));
  return sy_select(sy_is(x, SY_EQ, 0), sy_like(x, -INFINITY), sy_select(sy_is(x, SY_LE, BORDER), near, far));
}

static sy_node *spherical_j0(const sy_operands *o) {
  sy_node *x = o->x[0], *y = sy_select(sy_is(x, SY_EQ, 0), sy_like(x, 1), sy_div(sy_unary(SY_OP_SIN, x), x));
  return sy_select(sy_is(sy_abs(x), SY_EQ, INFINITY), sy_like(x, 0), y);
}

// I0(beta sqrt(1 - t^2)) / I0(beta), for t from -1 to 1. A periodic window leaves out the last point.
// The variant says how many of the length, `periodic` and beta the overload has.
static void lower_kaiser_window(sy_lowering *l, const sy_arg *a) {
  int given = sy_current_op(l)->variant;
  int64_t count = a[0].integer, span = count - (given > 1 && !sy_flag(&a[1]));
  sy_dtype dtype = sy_dtype_or(&a[given], sy_default_float(l)), wide = sy_compute_dtype(dtype);
  SY_EXPECT(l, count >= 0, "window_length must not be negative, but is %" PRId64, count);
  SY_EXPECT(l, sy_is_float(dtype), "expected a floating point dtype");
  if (count <= 1) {
    sy_yield(l, sy_splat(sy_main(l), dtype, SY_INTS(count), 1));
    return;
  }
  sy_node *index = sy_convert(sy_iota(sy_main(l), sy_index_dtype(count), SY_INTS(count), 0), wide);
  sy_node *beta = sy_splat(index->func, wide, SY_NO_INTS, given > 2 ? sy_fixed_or(&a[2], 0) : 12);
  sy_node *x = sy_mul(sy_over(sy_sqrt(sy_mul(index, sy_from((double)span, index))), (double)span / 2), beta);
  sy_yield(l, sy_cast(sy_div(bessel_i(&(sy_operands){.x = {x}}), bessel_i(&(sy_operands){.x = {beta}})), dtype));
}

const sy_aten_op sy_bessel_ops[] = {
    {"i0 special_modified_bessel_i0", "Tensor self", sy_pointwise_to_float, .formula = bessel_i},
    {"special_i1 special_modified_bessel_i1", "Tensor self", sy_pointwise_to_float, 1, .formula = bessel_i},
    {"special_i0e", "Tensor self", sy_pointwise_to_float, SCALED, .formula = bessel_i},
    {"special_i1e", "Tensor self", sy_pointwise_to_float, SCALED | 1, .formula = bessel_i},
    {"special_modified_bessel_k0", "Tensor self", sy_pointwise_to_float, .formula = bessel_k},
    {"special_modified_bessel_k1", "Tensor self", sy_pointwise_to_float, 1, .formula = bessel_k},
    {"special_scaled_modified_bessel_k0", "Tensor x", sy_pointwise_to_float, SCALED, .formula = bessel_k},
    {"special_scaled_modified_bessel_k1", "Tensor x", sy_pointwise_to_float, SCALED | 1, .formula = bessel_k},
    {"special_bessel_j0", "Tensor self", sy_pointwise_to_float, .formula = bessel_j},
    {"special_bessel_j1", "Tensor self", sy_pointwise_to_float, 1, .formula = bessel_j},
    {"special_bessel_y0", "Tensor self", sy_pointwise_to_float, .formula = bessel_y},
    {"special_bessel_y1", "Tensor self", sy_pointwise_to_float, 1, .formula = bessel_y},
    {"special_spherical_bessel_j0", "Tensor x", sy_pointwise_to_float, .formula = spherical_j0},
    {"kaiser_window", "int window_length, ScalarType? dtype, Layout? layout, Device? device, bool? pin_memory",
     lower_kaiser_window, .variant = 1},
    {"kaiser_window.periodic",
     "int window_length, bool periodic, ScalarType? dtype, Layout? layout, Device? device, bool? pin_memory",
     lower_kaiser_window, .variant = 2},
    {"kaiser_window.beta",
     "int window_length, bool periodic, float beta, ScalarType? dtype, Layout? layout, Device? device, "
     "bool? pin_memory",
     lower_kaiser_window, .variant = 3},
    {0},
};
