// Weights in a smaller stored form: the dot has them widened a few rows at a time, and no whole copy is made.
#include "check.h"
#include "trial.h"

static trial t;

static sy_node *input(sy_dtype dtype, sy_ints dims) { return trial_input(&t, dtype, dims, -3, 3, 1); }
static sy_node *bytes(sy_ints dims) { return trial_input(&t, SY_U8, dims, 0, 255, 1); }
static sy_node *wide(sy_node *x) { return sy_convert(x, SY_F32); }

static sy_node *columns(sy_node *x, int64_t start, int64_t limit) {
  return sy_slice(x, SY_INTS(0, start), SY_INTS(x->type.dims[0], limit), SY_NO_INTS);
}

static sy_node *linear(sy_node *x, sy_node *weight) {
  sy_dot_dims dims = {.lhs_contract = SY_INTS(x->type.rank - 1), .rhs_contract = SY_INTS(1)};
  return sy_dot(x, sy_convert(weight, x->type.dtype), &dims, SY_F32, SY_PRECISION_DEFAULT);
}

static sy_node *from_fp8(int64_t n, int64_t k) { return wide(input(SY_F8E4M3FN, SY_INTS(n, k))); }

// Blocks of 32 nibbles after two bytes, whose low bits scale the halves of the block.
static sy_node *from_blocks(int64_t n, int64_t k) {
  const int64_t count = n * k / 32;
  sy_node *blocks = sy_reshape(bytes(SY_INTS(n, k / 32 * 18)), SY_INTS(count, 18));
  sy_node *scales = sy_concatenate(2, (sy_node *[]){columns(blocks, 1, 2), columns(blocks, 0, 1)}, 1);
  scales = sy_binary(SY_OP_AND, scales, sy_splat_int(t.func, SY_U8, sy_dims(scales), 3));
  sy_node *shifts = sy_broadcast(trial_input(&t, SY_U8, SY_INTS(2), 0, 9, 1), SY_INTS(count, 2, 16), SY_INTS(1));
  sy_node *q = sy_broadcast(columns(blocks, 2, 18), sy_dims(shifts), SY_INTS(0, 2));
  q = sy_binary(SY_OP_AND, sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, q, shifts),
                sy_splat_int(t.func, SY_U8, sy_dims(q), 15));
  return sy_reshape(sy_mul(wide(q), sy_broadcast(wide(scales), sy_dims(q), SY_INTS(0, 1))), SY_INTS(n, k));
}

static sy_node *from_scaled_rows(int64_t n, int64_t k) {
  sy_node *scales = sy_broadcast(input(SY_F32, SY_INTS(n)), SY_INTS(n, k), SY_INTS(0));
  return sy_mul(wide(input(SY_I8, SY_INTS(n, k))), scales);
}

// All sums are whole numbers that f32 holds, so they equal XLA's.
static void no_whole_copy_is_made(void) {
  sy_node *(*const forms[])(int64_t, int64_t) = {from_fp8, from_blocks, from_scaled_rows};
  static const int64_t shapes[][3] = {{1, 1604, 1344}, {7, 1603, 1344}, {50, 1600, 1344}};
  for (int form = 0; form < SY_COUNT(forms); form++) {
    for (int i = 0; i < SY_COUNT(shapes); i++) {
      const int64_t m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
      const sy_dtype dtype = (sy_dtype[]){SY_BF16, SY_F32, SY_F16}[(form + i) % 3];
      trial_open(&t);
      trial_cost found = trial_measure(&t, linear(input(dtype, SY_INTS(m, k)), forms[form](n, k)), NULL, 0);
      CHECK(found.steps == 1 && found.slab < n * k * sy_dtype_bytes(dtype) / 2);
    }
  }
}

static void bias_and_epilogue_still_fold(void) {
  trial_open(&t);
  sy_node *y = linear(input(SY_BF16, SY_INTS(2, 5, 256)), from_blocks(328, 256));
  y = sy_add(y, sy_broadcast(input(SY_F32, SY_INTS(328)), sy_dims(y), SY_INTS(2)));
  CHECK(trial_measure(&t, sy_mul(y, input(SY_F32, sy_dims(y))), NULL, 0).steps == 1);
}

static void transposed_weights_and_results_agree(void) {
  trial_open(&t);
  sy_dot_dims dims = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(0)};
  sy_node *weight = from_fp8(264, 256), *x = input(SY_F32, SY_INTS(9, 256));
  sy_node *y = sy_dot(x, sy_transpose(weight, SY_INTS(1, 0)), &dims, SY_F32, SY_PRECISION_HIGHEST);
  trial_output(&t, sy_transpose(y, SY_INTS(1, 0)), NULL);
  trial_output(&t, linear(x, sy_add(weight, sy_iota(t.func, SY_F32, sy_dims(weight), 1))), NULL);
  trial_output(&t, weight, NULL);
  CHECK(trial_agrees(&t, 0));
}

static void a_slice_may_start_at_an_argument(void) {
  trial_open(&t);
  sy_node *starts[] = {trial_input(&t, SY_I32, SY_NO_INTS, 5, 5, 1), trial_input(&t, SY_I32, SY_NO_INTS, 3, 3, 1)};
  sy_node *weight = sy_dynamic_slice(input(SY_I8, SY_INTS(1024, 264)), starts, SY_INTS(1024, 256));
  CHECK(trial_measure(&t, linear(input(SY_F32, SY_INTS(1, 256)), weight), NULL, 0).steps == 1);
}

static void rows_that_depend_on_others_are_copied(void) {
  trial_open(&t);
  sy_node *weight = from_fp8(256, 256), *x = input(SY_F32, SY_INTS(3, 256));
  sy_node *halves[] = {from_fp8(128, 256), from_fp8(128, 256)};
  trial_output(&t, linear(x, sy_transpose(weight, SY_INTS(1, 0))), NULL);
  trial_output(&t, linear(x, sy_concatenate(2, halves, 0)), NULL);
  trial_output(&t, linear(x, sy_slice(from_fp8(264, 256), SY_INTS(8, 0), SY_INTS(264, 256), SY_NO_INTS)), NULL);
  trial_output(&t, linear(x, sy_add(weight, sy_iota(t.func, SY_F32, sy_dims(weight), 0))), NULL);
  CHECK(trial_agrees(&t, 0));
}

int main(void) {
  RUN(no_whole_copy_is_made);
  RUN(bias_and_epilogue_still_fold);
  RUN(transposed_weights_and_results_agree);
  RUN(a_slice_may_start_at_an_argument);
  RUN(rows_that_depend_on_others_are_copied);
  return check_summary();
}
