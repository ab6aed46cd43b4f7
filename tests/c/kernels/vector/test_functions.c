// The accuracy of the elementary functions, over the whole range of f32.
#include "support.h"

enum { SAMPLES = 1 << 16 };

static double rsqrt(double x) { return 1 / sqrt(x); }
static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
static double negate(double x) { return -x; }
static double gelu(double x) { return x * erfc(-x / M_SQRT2) / 2; }
static double gelu_exponent(double x) { return 2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x); }
static double gelu_tanh(double x) { return x * logistic(gelu_exponent(x)); }

static float sample(int i) {
  static const float special[] = {0,         INFINITY,        NAN,    1,      0.5F,   1.5F,   2.5F,           0x1p-149F,
                                  0x1p-126F, 0x1.fffffep127F, 88.72F, 88.73F, 103.9F, 104.1F, 0x1.fffffep-1F, 0x1p-24F,
                                  0x1p23F};
  if (i < 2 * SY_COUNT(special)) return i % 2 ? -special[i / 2] : special[i / 2];
  if (i % 4) return (float)(random_value() * (double[]){0, 1, 7, 55}[i % 4]);
  float any;
  memcpy(&any, &(uint32_t){(uint32_t)random_bits()}, sizeof any);
  return any;
}

static double error_in_ulps(float actual, double exact) {
  const float rounded = (float)exact;
  if (isnan(rounded) || isnan(actual)) return isnan(rounded) && isnan(actual) ? 0 : INFINITY;
  if (signbit(actual) != signbit(rounded)) return INFINITY;
  if (actual == rounded) return 0;
  return fabs(actual - exact) / fmax(0x1p-149, ldexp(1, ilogb(fmax(fabs(exact), 0x1p-149)) - 23));
}

// A GELU multiplies a probability, which may be denormal, by x. The tanh form also has a rounded exponent.
static double allowance(double (*exact)(double), double x) {
  if ((exact != gelu && exact != gelu_tanh) || !(x < 0) || isinf(x)) return 0;
  return (fabs(exact(x) / x) < 0x1p-125 ? -x : 0) + (exact == gelu_tanh ? -3 * gelu_exponent(x) : 0);
}

static void check_function(const char *name, sy_op op, sy_special special, double (*exact)(double), double ulps) {
  static float in[SAMPLES], out[SAMPLES];
  static double wide[SAMPLES], expected[SAMPLES];
  for (int i = 0; i < SAMPLES; i++) expected[i] = exact(wide[i] = in[i] = sample(i));
  for (int t = 0; table(t); t++) {
    sy_vector_fn f =
        op == SY_OP_COMPOSITE ? sy_vector_special(table(t), special) : sy_vector_arithmetic(table(t), op, SY_F32);
    f(SAMPLES, out, in, NULL, NULL);
    double worst = 0, at = 0;
    for (int i = 0; i < SAMPLES; i++) {
      double error = error_in_ulps(out[i], expected[i]);
      if (error > worst && error - allowance(exact, in[i]) > worst) worst = error - allowance(exact, in[i]), at = in[i];
    }
    if (!CHECK(worst <= ulps)) fprintf(stderr, "  %s %s(%a): %.2f ulp\n", sy_kernels_name(table(t)), name, at, worst);
  }
  if (op == SY_OP_COMPOSITE) return;
  sy_vector_arithmetic(table(0), op, SY_F64)(SAMPLES, wide, wide, NULL, NULL);
  for (int i = 0; i < SAMPLES; i++) CHECK(is_close(wide[i], expected[i], 0x1p-50 * fabs(expected[i]), SY_F64));
}

#define CHECK_OP(op, exact, ulps) check_function(#exact, SY_OP_##op, SY_SPECIAL_ERF, exact, ulps)
#define CHECK_SPECIAL(special, exact, ulps) check_function(#exact, SY_OP_COMPOSITE, SY_SPECIAL_##special, exact, ulps)

static void exact_functions(void) {
  CHECK_OP(ABS, fabs, 0);
  CHECK_OP(NEGATE, negate, 0);
  CHECK_OP(SIGN, sign, 0);
  CHECK_OP(FLOOR, floor, 0);
  CHECK_OP(CEIL, ceil, 0);
  CHECK_OP(ROUND_EVEN, rint, 0);
  CHECK_OP(SQRT, sqrt, 0);
}

static void approximate_functions(void) {
  CHECK_OP(RSQRT, rsqrt, 1.5);
  CHECK_OP(EXP, exp, 1.5);
  CHECK_OP(EXPM1, expm1, 2);
  CHECK_OP(LOG, log, 1.5);
  CHECK_OP(LOG1P, log1p, 2);
  CHECK_OP(LOGISTIC, logistic, 3);
  CHECK_OP(TANH, tanh, 3);
  CHECK_OP(SIN, sin, 0.52);
  CHECK_OP(COS, cos, 0.52);
  CHECK_OP(TAN, tan, 0.52);
  CHECK_SPECIAL(ERF, erf, 3);
  CHECK_SPECIAL(ERFC, erfc, 8);
  CHECK_SPECIAL(GELU, gelu, 8);
  CHECK_SPECIAL(GELU_TANH, gelu_tanh, 4);
}

// The special values of `sample` meet each other, and a third of the exponents are whole.
static void check_pairs(sy_op op, double (*exact)(double, double), double ulps) {
  enum { SPECIAL = 40 };
  static float x[SAMPLES], y[SAMPLES], out[SAMPLES];
  for (int i = 0; i < SAMPLES; i++) {
    const bool special = i < SPECIAL * SPECIAL;
    x[i] = sample(special ? i / SPECIAL : i);
    y[i] = special ? sample(i % SPECIAL) : i % 3 ? sample(i / 4) : rintf(sample(i / 4));
  }
  for (int t = 0; table(t); t++) {
    sy_vector_arithmetic(table(t), op, SY_F32)(SAMPLES, out, x, y, NULL);
    for (int i = 0; i < SAMPLES; i++) {
      if (CHECK(error_in_ulps(out[i], exact(x[i], y[i])) <= ulps)) continue;
      fprintf(stderr, "  %s op %d(%a, %a) = %a\n", sy_kernels_name(table(t)), (int)op, x[i], y[i], out[i]);
      break;
    }
  }
}

static void functions_of_two_numbers(void) {
  check_pairs(SY_OP_POWER, pow, 0.52);
  check_pairs(SY_OP_ATAN2, atan2, 0.52);
  check_pairs(SY_OP_REMAINDER, fmod, 0);
}

int main(void) {
  RUN(exact_functions);
  RUN(approximate_functions);
  RUN(functions_of_two_numbers);
  return check_summary();
}
