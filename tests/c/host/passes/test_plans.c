// What plans cost: the programs that eager ops send take one step and no memory for their moves.
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "trial.h"

static trial t;

static sy_node *input(sy_dtype dtype, sy_ints dims) { return trial_input(&t, dtype, dims, -9, 9, 1); }

static sy_node *wide(sy_node *x) { return sy_convert(x, SY_F32); }

static trial_cost cost_of(sy_node *result, sy_node *donor) { return trial_measure(&t, result, donor, 0); }

static bool is_one_pass(sy_node *result) {
  trial_cost found = cost_of(result, NULL);
  return found.steps == 1 && found.slab == 0;
}

static void views_cost_nothing(void) {
  trial_open(&t);
  sy_node *storage = input(SY_BF16, SY_INTS(4000));
  sy_node *start = trial_input(&t, SY_I32, SY_NO_INTS, 7, 7, 1);
  sy_node *x = sy_reshape(sy_dynamic_slice(storage, &start, SY_INTS(3840)), SY_INTS(2, 8, 6, 40));
  x = sy_transpose(sy_slice(x, SY_INTS(0, 0, 0, 1), SY_INTS(2, 8, 6, 40), SY_INTS(1, 1, 1, 2)), SY_INTS(0, 3, 1, 2));
  sy_node *y = sy_mul(wide(x), wide(input(SY_F32, SY_NO_INTS)));
  y = sy_add(sy_reverse(y, SY_INTS(2)), wide(input(SY_BF16, sy_dims(x))));
  CHECK(is_one_pass(sy_reshape(sy_transpose(sy_convert(y, SY_BF16), SY_INTS(0, 2, 3, 1)), SY_INTS(1920))));
}

static void upsampling_is_one_copy(void) {
  trial_open(&t);
  sy_node *x = sy_broadcast(input(SY_BF16, SY_INTS(3, 5, 7)), SY_INTS(3, 5, 2, 7, 2), SY_INTS(0, 1, 3));
  CHECK(is_one_pass(sy_transpose(sy_reshape(x, SY_INTS(3, 10, 14)), SY_INTS(1, 2, 0))));
}

static void linear_is_one_kernel(void) {
  trial_open(&t);
  sy_dot_dims dims = {.lhs_contract = SY_INTS(2), .rhs_contract = SY_INTS(1)};
  sy_node *x = sy_slice(input(SY_BF16, SY_INTS(2, 80, 24)), SY_INTS(0, 10, 0), SY_INTS(2, 80, 24), SY_NO_INTS);
  sy_node *y = sy_dot(x, input(SY_BF16, SY_INTS(40, 24)), &dims, SY_F32, SY_PRECISION_HIGHEST);
  y = sy_reshape(y, SY_INTS(140, 40));
  y = sy_add(sy_broadcast(wide(input(SY_BF16, SY_INTS(40))), sy_dims(y), SY_INTS(1)), y);
  CHECK(cost_of(sy_reshape(sy_convert(y, SY_BF16), SY_INTS(5600)), NULL).steps == 1);
}

static void convolution_is_one_kernel(void) {
  trial_open(&t);
  sy_conv_dims dims = {SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), 1};
  sy_node *x = sy_transpose(input(SY_BF16, SY_INTS(2, 9, 9, 5)), SY_INTS(0, 3, 1, 2));
  sy_node *y =
      sy_convolution(x, input(SY_BF16, SY_INTS(6, 5, 3, 3)), &dims, &(sy_window){0}, SY_F32, SY_PRECISION_HIGHEST);
  y = sy_add(y, sy_broadcast(wide(input(SY_BF16, SY_INTS(6))), sy_dims(y), SY_INTS(1)));
  CHECK(cost_of(sy_transpose(sy_convert(y, SY_BF16), SY_INTS(0, 2, 3, 1)), NULL).steps == 1);
}

static void parts_go_straight_into_the_result(void) {
  trial_open(&t);
  sy_node *parts[] = {wide(input(SY_BF16, SY_INTS(2, 3, 50))), input(SY_F32, SY_INTS(2, 4, 50))};
  trial_cost found = cost_of(sy_transpose(sy_convert(sy_concatenate(2, parts, 1), SY_BF16), SY_INTS(0, 2, 1)), NULL);
  CHECK(found.steps == 2 && found.slab == 0);
}

static void rotary_pairs_are_one_pass(void) {
  trial_open(&t);
  sy_node *pairs = input(SY_BF16, SY_INTS(70, 41, 2)), *halves[2];
  for (int i = 0; i < 2; i++) halves[1 - i] = sy_slice(pairs, SY_INTS(0, 0, i), SY_INTS(70, 41, i + 1), SY_NO_INTS);
  halves[0] = sy_unary(SY_OP_NEGATE, halves[0]);
  CHECK(is_one_pass(sy_concatenate(2, halves, 2)));
}

// Blocks are cut short on two axes. Only an operand that is too large for the cache is transposed beforehand.
static void mixed_layouts_are_tiled(void) {
  for (int large = 0; large < 2; large++) {
    trial_open(&t);
    sy_node *x = sy_transpose(input(SY_F32, SY_INTS(2 + 2 * large, 1001, 75)), SY_INTS(0, 2, 1));
    CHECK(cost_of(sy_add(x, wide(input(SY_BF16, sy_dims(x)))), NULL).steps == 1 + large);
  }
}

// base[10:30] = f(base[from:from + 20]), between reshapes.
static trial_cost update(int64_t from) {
  trial_open(&t);
  sy_node *storage = input(SY_BF16, SY_INTS(6400));
  sy_node *base = sy_reshape(storage, SY_INTS(64, 100));
  sy_node *old = wide(sy_slice(base, SY_INTS(from, 0), SY_INTS(from + 20, 100), SY_NO_INTS));
  sy_node *starts[] = {sy_splat(t.func, SY_I32, SY_NO_INTS, 10), sy_splat(t.func, SY_I32, SY_NO_INTS, 0)};
  base = sy_dynamic_update_slice(base, sy_convert(sy_add(old, sy_like(old, 1)), SY_BF16), starts);
  return cost_of(sy_reshape(base, SY_INTS(6400)), storage);
}

static void donated_arrays_are_updated_in_place(void) {
  trial_cost same = update(10), overlapping = update(5);
  CHECK(same.in_place && same.slab == 0);
  CHECK(overlapping.in_place && overlapping.slab == 20 * 100 * 2);
  for (int transposed = 0; transposed < 2; transposed++) {
    trial_open(&t);
    sy_node *x = input(SY_F32, SY_INTS(50, 50));
    CHECK(cost_of(sy_add(x, transposed ? sy_transpose(x, SY_INTS(1, 0)) : x), x).in_place == !transposed);
  }
}

static void temporaries_share_the_slab(void) {
  trial_open(&t);
  sy_node *x = input(SY_I32, SY_INTS(64, 64));
  for (int i = 0; i < 40; i++) {
    x = sy_pad(sy_unary(SY_OP_NOT, x), sy_splat(t.func, SY_I32, SY_NO_INTS, i), SY_INTS(1, 0), SY_INTS(-1, 0),
               SY_NO_INTS);
  }
  CHECK(cost_of(x, NULL).slab == 2 * 64 * 64 * 4);
}

static float *run_alone(sy_node *result, double *nanoseconds) {
  trial_output(&t, result, NULL);
  sy_plan *plan;
  if (!CHECK_OK(trial_plan(&t, test_machine(true), &plan))) abort();
  char *out;
  trial_run(&t, plan, test_machine(true), &out);
  *nanoseconds = plan->nanoseconds;
  sy_plan_destroy(plan);
  trial_close(&t);
  return (float *)out;
}

// Added one by one in f32, these sums would be off by about a percent.
static void long_sums_are_accurate(void) {
  const int64_t length = 1 << 20;
  for (int form = 0; form < 3; form++) {
    trial_open(&t);
    sy_node *x = trial_input(&t, SY_F32, form == 1 ? SY_INTS(length, 2) : SY_INTS(length), 1, 1, 0.1);
    sy_node *zero = sy_splat(t.func, SY_F32, SY_NO_INTS, 0);
    const sy_func *add = sy_combiner(t.module, SY_OP_ADD, SY_F32);
    sy_window prefixes = {.padding = SY_INTS(length - 1, 0)};
    double nanoseconds;
    float *sums = run_alone(form < 2 ? sy_reduce(1, &x, &zero, SY_INTS(0), add)
                                     : sy_reduce_window(x, zero, SY_INTS(length), &prefixes, add),
                            &nanoseconds);
    CHECK(fabs(sums[form < 2 ? 0 : length - 1] / ((double)0.1F * (double)length) - 1) < 2e-6);
    CHECK(nanoseconds < 10 * (double)length);
    free(sums);
  }
}

int main(void) {
  RUN(views_cost_nothing);
  RUN(upsampling_is_one_copy);
  RUN(linear_is_one_kernel);
  RUN(convolution_is_one_kernel);
  RUN(parts_go_straight_into_the_result);
  RUN(rotary_pairs_are_one_pass);
  RUN(mixed_layouts_are_tiled);
  RUN(donated_arrays_are_updated_in_place);
  RUN(temporaries_share_the_slab);
  RUN(long_sums_are_accurate);
  return check_summary();
}
