// Against XLA: complex arithmetic, regions on complex numbers, Fourier transforms and triangular matrices.
#include <math.h>

#include "check.h"
#include "regions.h"
#include "trial.h"

static trial t;

static sy_node *numbers(sy_dtype dtype, sy_ints dims) { return trial_input(&t, dtype, dims, -200, 200, 0.0131); }

static double roundings(sy_dtype dtype, double count) { return ldexp(count, -sy_dtypes[dtype].mantissa_bits); }

static void arithmetic_agrees(void) {
  static const sy_op ops[] = {SY_OP_NEGATE,   SY_OP_SIGN,   SY_OP_SQRT,  SY_OP_RSQRT,    SY_OP_EXP,
                              SY_OP_EXPM1,    SY_OP_LOG,    SY_OP_LOG1P, SY_OP_LOGISTIC, SY_OP_TANH,
                              SY_OP_SIN,      SY_OP_COS,    SY_OP_TAN,   SY_OP_ADD,      SY_OP_SUBTRACT,
                              SY_OP_MULTIPLY, SY_OP_DIVIDE, SY_OP_POWER, SY_OP_ATAN2};
  for (sy_dtype dtype = SY_C64; dtype <= SY_C128; dtype++) {
    trial_open(&t);
    sy_node *z = numbers(dtype, SY_INTS(37)), *w = numbers(dtype, SY_INTS(37)), *parts[SY_COUNT(ops)];
    for (int i = 0; i < SY_COUNT(ops); i++) {
      parts[i] = sy_ops[ops[i]].arity == 1 ? sy_unary(ops[i], z) : sy_binary(ops[i], z, w);
    }
    trial_output(&t, sy_concatenate(SY_COUNT(ops), parts, 0), NULL);
    trial_output(&t, sy_convert(sy_unary(SY_OP_ABS, z), dtype), NULL);
    trial_output(&t, sy_select(sy_compare(SY_NE, z, sy_complex(sy_real(z), sy_imag(w))), w, z), NULL);
    trial_output(&t, sy_mul(z, w), z);
    CHECK(trial_agrees(&t, roundings(dtype, 256)));
  }
}

static void regions_and_products_agree(void) {
  trial_open(&t);
  sy_node *z = numbers(SY_C128, SY_INTS(5, 3)), *one = sy_splat(t.func, SY_C128, SY_NO_INTS, 1);
  sy_node *zero = sy_like(one, 0), *rows = trial_input(&t, SY_I32, SY_INTS(5), 0, 4, 1);
  const sy_func *sum = sy_combiner(t.module, SY_OP_ADD, SY_C128),
                *product = sy_combiner(t.module, SY_OP_MULTIPLY, SY_C128);
  trial_output(&t, sy_reduce(1, &z, &zero, SY_INTS(0), sum), NULL);
  trial_output(&t, sy_reduce(1, &z, &one, SY_INTS(1), product), NULL);
  trial_output(&t, sy_scatter(z, rows, z, &(sy_indexing){SY_INTS(1), SY_INTS(0), SY_INTS(0), 1}, product), NULL);
  sy_dot_dims dims = {.lhs_contract = SY_INTS(0), .rhs_contract = SY_INTS(0)};
  trial_output(&t, sy_dot(z, sy_mul(z, z), &dims, SY_C128, SY_PRECISION_HIGHEST), NULL);
  sy_func *by_size = sy_func_create(t.module);
  sy_node *a = scalar_parameter(by_size, SY_C128), *b = scalar_parameter(by_size, SY_C128);
  sy_func_return(by_size, 1, (sy_node *[]){sy_compare(SY_LT, sy_unary(SY_OP_ABS, a), sy_unary(SY_OP_ABS, b))});
  trial_output(&t, sy_sort(1, &z, 0, by_size), NULL);
  CHECK(trial_agrees(&t, 1e-12));
}

static void transforms_agree(void) {
  trial_open(&t);
  sy_node *z = numbers(SY_C128, SY_INTS(2, 37, 6, 31));
  trial_output(&t, sy_fft(z, SY_FFT, SY_INTS(37, 6, 31)), NULL);
  trial_output(&t, sy_fft(sy_transpose(z, SY_INTS(0, 2, 3, 1)), SY_IFFT, SY_INTS(37)), NULL);
  for (int64_t length = 60; length <= 61; length++) {
    sy_node *spectrum = sy_fft(numbers(SY_F64, SY_INTS(3, 16, length)), SY_RFFT, SY_INTS(16, length));
    trial_output(&t, spectrum, NULL);
    trial_output(&t, sy_fft(sy_mul(spectrum, spectrum), SY_IRFFT, SY_INTS(16, length)), NULL);
  }
  CHECK(trial_agrees(&t, 1e-11));
}

// Near enough to the identity to be well conditioned.
static sy_node *matrices(sy_dtype dtype, int64_t order) {
  sy_ints sizes = SY_INTS(2, order, order);
  sy_node *diagonal = sy_compare(SY_EQ, sy_iota(t.func, SY_I32, sizes, 1), sy_iota(t.func, SY_I32, sizes, 2));
  return sy_add(trial_input(&t, dtype, sizes, -100, 100, 0.001), sy_convert(diagonal, dtype));
}

static void triangular_systems_agree(void) {
  trial_open(&t);
  sy_node *a = matrices(SY_C128, 11),
          *sides[] = {numbers(SY_C128, SY_INTS(2, 3, 11)), numbers(SY_C128, SY_INTS(2, 11, 3))};
  for (int form = 0; form < 12; form++) {
    bool left = form & 1;
    sy_triangle triangle = {form & 2, form % 5 == 0, (sy_transposition)(form / 4)};
    trial_output(&t, sy_triangular_solve(a, sides[left], left, triangle), NULL);
  }
  CHECK(trial_agrees(&t, 1e-12));
}

static void cholesky_agrees(void) {
  trial_open(&t);
  sy_node *a = matrices(SY_F32, 11);
  sy_node *row = sy_iota(t.func, SY_I32, sy_dims(a), 1), *column = sy_iota(t.func, SY_I32, sy_dims(a), 2);
  trial_output(&t, sy_select(sy_compare(SY_GE, row, column), sy_cholesky(a, true), a), NULL);
  trial_output(&t, sy_select(sy_compare(SY_LE, row, column), sy_cholesky(a, false), a), NULL);
  CHECK(trial_agrees(&t, roundings(SY_F32, 16)));
}

int main(void) {
  RUN(arithmetic_agrees);
  RUN(regions_and_products_agree);
  RUN(transforms_agree);
  RUN(triangular_systems_agree);
  RUN(cholesky_agrees);
  return check_summary();
}
