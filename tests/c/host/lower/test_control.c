// Loops and branches against XLA, and what they cost in memory: a carried array that had to be copied would show as a
// spare in the slab.
#include <stdlib.h>

#include "check.h"

#include "ir/core/control.h"
#include "regions.h"
#include "trial.h"

enum { ROWS = 64, WIDTH = 256, STACK_BYTES = ROWS * WIDTH * 4 };

static trial t;

static sy_func *region_for(int count, sy_node *const *args) {
  sy_func *region = sy_func_create(t.module);
  for (int i = 0; i < count; i++) sy_parameter(region, &args[i]->type);
  return region;
}

static sy_node *number(sy_func *func, int64_t value) { return sy_splat_int(func, SY_I32, SY_NO_INTS, value); }

// Changes values[1...] for the turn values[0].
typedef void (*body_fn)(sy_node **values);

// Sets values[0] to a counter, and replaces the others by what they are after the loop.
static void repeat(int64_t turns, int count, sy_node **values, body_fn fill) {
  values[0] = number(values[1]->func, 0);
  sy_func *condition = region_for(count, values), *body = region_for(count, values);
  sy_func_return(condition, 1, (sy_node *[]){sy_compare(SY_LT, condition->params[0], number(condition, turns))});
  sy_node **next = sy_arena_copy(sy_module_arena(t.module), body->params, (size_t)count * sizeof(sy_node *));
  fill(next);
  next[0] = sy_add(next[0], number(body, 1));
  sy_func_return(body, count, next);
  sy_node *loop = sy_while(count, values, condition, body);
  for (int i = 0; i < count; i++) values[i] = loop->results[i];
}

static sy_node *row(sy_node *stack, sy_node *i) {
  return sy_dynamic_slice(stack, (sy_node *[]){i, number(i->func, 0)}, SY_INTS(1, stack->type.dims[1]));
}

static sy_node *with_row(sy_node *stack, sy_node *i, sy_node *x) {
  return sy_dynamic_update_slice(stack, x, (sy_node *[]){i, number(i->func, 0)});
}

static sy_node *any_stack(sy_dtype dtype) { return trial_input(&t, dtype, SY_INTS(ROWS, WIDTH), -9, 9, 1); }

// The inputs, the running sum, and the stack of sums.
static void scan_body(sy_node **v) {
  v[2] = sy_add(v[2], row(v[1], v[0]));
  v[3] = with_row(v[3], v[0], v[2]);
}

static void a_scan_copies_neither_its_inputs_nor_its_outputs(void) {
  trial_open(&t);
  sy_node *inputs = sy_transpose(trial_input(&t, SY_F32, SY_INTS(WIDTH, ROWS), -9, 9, 1), SY_INTS(1, 0));
  sy_node *v[] = {NULL, inputs, sy_splat(t.func, SY_F32, SY_INTS(1, WIDTH), 0), sy_like(inputs, 0)};
  repeat(ROWS, 4, v, scan_body);
  CHECK(trial_measure(&t, v[3], NULL, 0).slab < STACK_BYTES / 8);
}

static void swap_rows(sy_node **v) {
  sy_node *other = sy_sub(number(v[0]->func, ROWS - 1), v[0]);
  sy_node *a = row(v[1], v[0]);
  sy_node *b = row(v[1], other);
  v[1] = with_row(with_row(v[1], v[0], b), other, a);
}

static void inner_loop(sy_node **v) {
  sy_node *inner[] = {NULL, v[1]};
  repeat(3, 2, inner, swap_rows);
  v[1] = with_row(inner[1], v[0], sy_splat(v[0]->func, SY_F32, SY_INTS(1, WIDTH), 1));
}

static void swap_on_odd_turns(sy_node **v) {
  sy_func *even = region_for(2, v), *odd = region_for(2, v);
  sy_func_return(even, 1, &even->params[1]);
  sy_node *swapped[] = {odd->params[0], odd->params[1]};
  swap_rows(swapped);
  sy_func_return(odd, 1, &swapped[1]);
  sy_node *args[] = {sy_binary(SY_OP_AND, v[0], number(v[0]->func, 1)), v[0], v[1]};
  v[1] = sy_case(3, args, 2, (const sy_func *[]){even, odd});
}

// It reads the array between its two updates.
static void propagate(sy_node **v) {
  sy_node *half = with_row(v[1], v[0], sy_unary(SY_OP_NEGATE, row(v[1], v[0])));
  v[1] = with_row(half, sy_add(v[0], number(v[0]->func, 1)), row(half, number(v[0]->func, 2)));
}

static void a_donated_array_is_updated_in_place(void) {
  static const body_fn bodies[] = {swap_rows, inner_loop, swap_on_odd_turns, propagate};
  for (int i = 0; i < SY_COUNT(bodies); i++) {
    trial_open(&t);
    sy_node *stack = any_stack(SY_F32), *v[] = {NULL, stack};
    repeat(5, 2, v, bodies[i]);
    trial_cost cost = trial_measure(&t, v[1], stack, 0);
    if (!CHECK(cost.in_place && cost.slab < STACK_BYTES / 8)) fprintf(stderr, "with body %d\n", i);
  }
}

static void fibonacci(sy_node **v) {
  sy_node *sum = sy_add(sy_reverse(v[1], SY_INTS(0)), v[2]);
  v[1] = v[2];
  v[2] = sum;
}

static void values_change_places_for_any_number_of_turns(void) {
  trial_open(&t);
  for (int turns = 0; turns < 4; turns++) {
    sy_node *v[] = {NULL, any_stack(SY_I32), any_stack(SY_I32), trial_input(&t, SY_F32, SY_INTS(0, 3), 0, 0, 1)};
    repeat(turns, 4, v, fibonacci);
    for (int i = 0; i < 4; i++) trial_output(&t, v[i], NULL);
  }
  CHECK(trial_agrees(&t, 0));
}

static void scale_in_composite(sy_node **v) {
  sy_func *decomposition = region_for(3, v);
  sy_node *inner[] = {NULL, decomposition->params[1]};
  repeat(2, 2, inner, swap_rows);
  sy_node *i = decomposition->params[0];
  sy_node *product = sy_mul(row(inner[1], i), decomposition->params[2]);
  sy_func_return(decomposition, 1, (sy_node *[]){with_row(inner[1], i, product)});
  v[1] = sy_composite("test.scale_row", 3, v, 0, NULL, decomposition);
}

static void bodies_hold_complex_numbers_and_composites(void) {
  trial_open(&t);
  sy_node *v[] = {NULL, any_stack(SY_C64), trial_input(&t, SY_C64, SY_INTS(1, WIDTH), -3, 3, 1)};
  repeat(3, 3, v, scale_in_composite);
  trial_output(&t, v[1], NULL);
  CHECK(trial_agrees(&t, 0));
}

enum { MANY = 600 };

static void rotate(sy_node **v) {
  sy_node *first = v[1];
  for (int i = 1; i < MANY; i++) v[i] = i + 1 < MANY ? v[i + 1] : first;
}

static void a_loop_carries_more_values_than_a_step_has_operands(void) {
  trial_open(&t);
  sy_node *v[MANY];
  for (int i = 1; i < MANY; i++) v[i] = number(t.func, i);
  repeat(7, MANY, v, rotate);
  trial_output(&t, v[MANY - 3], NULL);
  sy_plan *plan;
  char *result;
  if (CHECK_OK(trial_plan(&t, test_machine(false), &plan))) {
    trial_run(&t, plan, test_machine(false), &result);
    CHECK(*(int32_t *)result == 5);
    free(result);
    sy_plan_destroy(plan);
  }
  trial_close(&t);
}

// a < b, by way of an array of both.
static const sy_func *roundabout_comparator(void) {
  sy_func *body = sy_func_create(t.module);
  sy_node *a = sy_reshape(scalar_parameter(body, SY_F32), SY_INTS(1));
  sy_node *b = sy_reshape(scalar_parameter(body, SY_F32), SY_INTS(1));
  sy_node *both = sy_concatenate(2, (sy_node *[]){a, sy_unary(SY_OP_NEGATE, b)}, 0);
  sy_node *zero = sy_splat(body, SY_F32, SY_NO_INTS, 0);
  sy_node *difference = sy_reduce(1, &both, &zero, SY_INTS(0), sy_combiner(t.module, SY_OP_ADD, SY_F32));
  sy_func_return(body, 1, (sy_node *[]){sy_compare(SY_LT, difference, zero)});
  return body;
}

static void regions_may_hold_anything(void) {
  trial_open(&t);
  sy_node *x = trial_input(&t, SY_F32, SY_INTS(5, 13), -99, 99, 1), *lowest = sy_splat(t.func, SY_F32, SY_NO_INTS, -99);
  const sy_func *larger = branching_larger_region(t.module, SY_F32);
  trial_output(&t, sy_reduce(1, &x, &lowest, SY_INTS(1), larger), NULL);
  trial_output(&t, sy_reduce_window(x, lowest, SY_INTS(2, 3), &(sy_window){0}, larger), NULL);
  trial_output(&t, sy_reduce_window(x, lowest, SY_INTS(1, 13), &(sy_window){.padding = SY_INTS(0, 0, 12, 0)}, larger),
               NULL);
  sy_node *indices = trial_input(&t, SY_I32, SY_INTS(9), 0, 4, 1);
  sy_node *updates = trial_input(&t, SY_F32, SY_INTS(9, 13), -99, 99, 1);
  trial_output(&t, sy_scatter(x, indices, updates, &(sy_indexing){SY_INTS(1), SY_INTS(0), SY_INTS(0), 1}, larger),
               NULL);
  trial_output(&t, sy_sort(1, &x, 1, roundabout_comparator()), NULL);
  CHECK(trial_agrees(&t, 0));
}

int main(void) {
  RUN(a_scan_copies_neither_its_inputs_nor_its_outputs);
  RUN(a_donated_array_is_updated_in_place);
  RUN(values_change_places_for_any_number_of_turns);
  RUN(bodies_hold_complex_numbers_and_composites);
  RUN(a_loop_carries_more_values_than_a_step_has_operands);
  RUN(regions_may_hold_anything);
  return check_summary();
}
