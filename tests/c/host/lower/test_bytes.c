// Products of 8-bit integers are exact, and read their operands where they lie.
#include "check.h"
#include "trial.h"

static trial t;

// The whole range of the type, or only its ends, whose products would saturate a 16-bit total.
static sy_node *bytes(sy_dtype dtype, sy_ints dims, bool extreme) {
  if (!extreme) return trial_input(&t, dtype, dims, dtype == SY_I8 ? -128 : 0, dtype == SY_I8 ? 127 : 255, 1);
  return dtype == SY_I8 ? trial_input(&t, dtype, dims, -128, -127, 1) : trial_input(&t, dtype, dims, 254, 255, 1);
}

static void every_sign_and_order_is_one_step(void) {
  for (int form = 0; form < 32; form++) {
    const bool left_by_columns = form & 4, right_by_rows = form & 8, extreme = form & 16;
    const int64_t m = random_in(1, 70), n = random_in(2, 90), k = random_in(2, 600);
    trial_open(&t);
    sy_node *a = bytes(form & 1 ? SY_U8 : SY_I8, left_by_columns ? SY_INTS(3, k, m) : SY_INTS(3, m, k), extreme);
    sy_node *b = bytes(form & 2 ? SY_U8 : SY_I8, right_by_rows ? SY_INTS(3, k, n) : SY_INTS(3, n, k), extreme);
    const sy_dot_dims dims = {SY_INTS(0), SY_INTS(0), SY_INTS(left_by_columns ? 1 : 2), SY_INTS(right_by_rows ? 1 : 2)};
    sy_node *y = sy_dot(sy_convert(a, SY_I32), sy_convert(b, SY_I32), &dims, SY_I32, SY_PRECISION_DEFAULT);
    CHECK(trial_measure(&t, y, NULL, 0).steps == 1);
  }
}

static void results_of_other_types_agree(void) {
  const sy_dot_dims dims = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(1)};
  trial_open(&t);
  sy_node *a = bytes(SY_I8, SY_INTS(9, 200), false), *b = bytes(SY_I8, SY_INTS(21, 200), false);
  static const sy_dtype results[] = {SY_I8, SY_I16, SY_I64, SY_F32};
  for (int i = 0; i < SY_COUNT(results); i++)
    trial_output(&t, sy_dot(a, b, &dims, results[i], SY_PRECISION_DEFAULT), NULL);
  // A negative byte is not the same number as an unsigned integer.
  sy_node *wrapped[] = {sy_convert(sy_convert(a, SY_U16), SY_I32), sy_convert(b, SY_I32)};
  trial_output(&t, sy_dot(wrapped[0], wrapped[1], &dims, SY_I32, SY_PRECISION_DEFAULT), NULL);
  trial_output(&t, sy_transpose(sy_dot(a, b, &dims, SY_I32, SY_PRECISION_DEFAULT), SY_INTS(1, 0)), NULL);
  CHECK(trial_agrees(&t, 0));
}

static void a_total_beyond_32_bits_wraps_only_in_32_bits(void) {
  const sy_dot_dims dims = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(1)};
  trial_open(&t);
  sy_node *a = bytes(SY_I8, SY_INTS(2, 140000), true), *b = bytes(SY_I8, SY_INTS(3, 140000), true);
  trial_output(&t, sy_dot(a, b, &dims, SY_I32, SY_PRECISION_DEFAULT), NULL);
  trial_output(&t, sy_dot(a, b, &dims, SY_I64, SY_PRECISION_DEFAULT), NULL);
  CHECK(trial_agrees(&t, 0));
}

int main(void) {
  RUN(every_sign_and_order_is_one_step);
  RUN(results_of_other_types_agree);
  RUN(a_total_beyond_32_bits_wraps_only_in_32_bits);
  return check_summary();
}
