// The passes over whole graphs: what they leave of the steps and the scratch, with the values checked against XLA.
#include "check.h"
#include "ir/core/composites.h"
#include "trial.h"

static trial t;

// Small integers, so that sums are exact even in bf16.
static sy_node *input(sy_dtype dtype, sy_ints dims) { return trial_input(&t, dtype, dims, -2, 2, 1); }

static sy_node *wide(sy_node *x) { return sy_convert(x, SY_F32); }

static sy_node *along(sy_node *x, int64_t dim, sy_dtype dtype) {
  return sy_broadcast(wide(input(dtype, SY_INTS(x->type.dims[dim]))), sy_dims(x), SY_INTS(dim));
}

static sy_node *linear(sy_node *x, int64_t features) {
  sy_dtype dtype = x->type.dtype;
  int last = x->type.rank - 1;
  sy_dot_dims dims = {.lhs_contract = SY_INTS(last), .rhs_contract = SY_INTS(1)};
  sy_node *y = sy_dot(x, input(dtype, SY_INTS(features, x->type.dims[last])), &dims, SY_F32, SY_PRECISION_HIGHEST);
  return sy_convert(sy_add(y, along(y, last, dtype)), dtype);
}

static sy_node *convolve(sy_node *x, int64_t channels) {
  sy_conv_dims dims = {SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), 1};
  sy_window same = {.padding = SY_INTS(1, 1, 1, 1)};
  sy_node *weight = input(x->type.dtype, SY_INTS(channels, x->type.dims[1], 3, 3));
  sy_node *y = sy_convolution(x, weight, &dims, &same, SY_F32, SY_PRECISION_HIGHEST);
  return sy_convert(sy_add(y, along(y, 1, x->type.dtype)), x->type.dtype);
}

static sy_node *relu(sy_node *x) { return sy_binary(SY_OP_MAXIMUM, x, sy_like(x, 0)); }

static sy_node *silu(sy_node *x) { return sy_mul(x, sy_unary(SY_OP_LOGISTIC, x)); }

static sy_node *composite_of(const char *name, sy_node *x, sy_node *(*decomposition)(sy_node *), sy_setting setting) {
  sy_func *body = sy_func_create(t.module);
  sy_func_return(body, 1, (sy_node *[]){decomposition(sy_parameter(body, &x->type))});
  return sy_composite(name, 1, &x, 1, &setting, body);
}

static sy_node *tanh_gelu(sy_node *x) {
  sy_node *inner = sy_add(x, sy_mul(sy_like(x, 0.044715), sy_binary(SY_OP_POWER, x, sy_like(x, 3))));
  sy_node *gate = sy_unary(SY_OP_TANH, sy_mul(inner, sy_like(x, 0.7978845608028654)));
  return sy_mul(sy_mul(x, sy_like(x, 0.5)), sy_add(gate, sy_like(x, 1)));
}

static sy_node *gelu(sy_node *x) { return composite_of(SY_COMPOSITE_GELU, x, tanh_gelu, (sy_setting){"tanh", 1}); }

static sy_node *row_sums(sy_node *x) {
  sy_node *zero = sy_splat(x->func, SY_F32, SY_NO_INTS, 0);
  return sy_reduce(1, &x, &zero, SY_INTS(x->type.rank - 1), sy_combiner(t.module, SY_OP_ADD, SY_F32));
}

static trial_cost cost_of(sy_node *result) { return trial_measure(&t, result, NULL, 1e-5); }

static void activations_fold_into_matmul(void) {
  sy_node *(*const activations[])(sy_node *) = {relu, silu, gelu, tanh_gelu};
  for (int i = 0; i < SY_COUNT(activations); i++) {
    trial_open(&t);
    trial_cost found = cost_of(activations[i](linear(input(SY_F32, SY_INTS(700, 12)), 300)));
    CHECK(found.steps == 1 && found.slab < 700 * 300);
  }
}

// The kernel's ways: few rows, the turned product, and the plain one.
static void gates_and_residuals_fold_into_matmul(void) {
  static const int64_t sizes[][3] = {{1, 2100, 12}, {16, 130, 256}, {75, 333, 12}};
  for (int i = 0; i < SY_COUNT(sizes); i++) {
    sy_dtype dtype = sizes[i][2] < 64 ? SY_BF16 : SY_F32;
    trial_open(&t);
    sy_node *y = wide(linear(input(dtype, SY_INTS(2, sizes[i][0], sizes[i][2])), sizes[i][1]));
    sy_node *gate = sy_broadcast(wide(input(dtype, SY_INTS(2, sizes[i][1]))), sy_dims(y), SY_INTS(0, 2));
    CHECK(cost_of(sy_convert(sy_add(wide(input(dtype, sy_dims(y))), sy_mul(gate, y)), dtype)).steps == 1);
  }
}

static void the_later_of_two_products_takes_the_gating(void) {
  trial_open(&t);
  sy_node *x = input(SY_F32, SY_INTS(40, 8)), *gate = silu(linear(x, 50));
  CHECK(cost_of(sy_mul(gate, linear(x, 50))).steps == 2);
}

static void folding_keeps_a_rounding_that_was_asked_for(void) {
  trial_open(&t);
  sy_node *y = linear(trial_input(&t, SY_BF16, SY_INTS(9, 30), -99, 99, 1), 40);
  CHECK(trial_measure(&t, relu(wide(sy_reduce_precision(y, 8, 7))), NULL, 0).steps == 1);
}

static void sums_that_others_read_are_written(void) {
  trial_open(&t);
  sy_node *y = linear(input(SY_F32, SY_INTS(40, 8)), 50);
  trial_output(&t, row_sums(y), NULL);
  CHECK(cost_of(relu(y)).steps == 3);
}

// The product would be put off until its donated operand had been overwritten.
static void folding_leaves_donations_in_place(void) {
  trial_open(&t);
  sy_node *x = input(SY_F32, SY_INTS(40, 8)), *y = linear(x, 50);
  trial_output(&t, sy_add(x, x), x);
  trial_cost found = cost_of(relu(y));
  CHECK(found.in_place && found.steps == 3);
}

static sy_node *image(bool channels_last, int64_t channels) {
  if (!channels_last) return input(SY_F32, SY_INTS(2, channels, 9, 11));
  return sy_transpose(input(SY_F32, SY_INTS(2, 9, 11, channels)), SY_INTS(0, 3, 1, 2));
}

// A ResNet block with a time embedding.
static void convolutions_take_their_epilogues_in_either_order(void) {
  for (int last = 0; last < 2; last++) {
    trial_open(&t);
    sy_node *x = image(last, 20), *h = convolve(relu(x), 24);
    h = relu(sy_add(h, sy_broadcast(input(SY_F32, SY_INTS(2, 24)), sy_dims(h), SY_INTS(0, 1))));
    h = sy_add(x, convolve(h, 20));
    CHECK(cost_of(last ? sy_transpose(h, SY_INTS(0, 2, 3, 1)) : h).steps == 3);
  }
}

static void a_product_writes_the_order_that_its_reader_wants(void) {
  trial_open(&t);
  sy_node *h = relu(convolve(image(false, 3), 24));
  sy_node *tokens = sy_transpose(sy_reshape(h, SY_INTS(2, 24, 99)), SY_INTS(0, 2, 1));
  CHECK(cost_of(sy_add(tokens, linear(tokens, 24))).steps == 2);
}

static void products_write_into_a_concatenation(void) {
  trial_open(&t);
  sy_node *x = input(SY_F32, SY_INTS(2, 30, 8));
  sy_node *joined = sy_concatenate(2, (sy_node *[]){linear(x, 20), relu(linear(x, 40))}, 2);
  CHECK(cost_of(linear(joined, 5)).steps == 3);
}

static void rejoined_parts_are_not_copied(void) {
  for (int swapped = 0; swapped < 2; swapped++) {
    trial_open(&t);
    sy_node *x = input(SY_F32, SY_INTS(30, 8)), *parts[2];
    parts[swapped] = sy_slice(x, SY_INTS(0, 0), SY_INTS(10, 8), SY_NO_INTS);
    parts[!swapped] = sy_slice(x, SY_INTS(10, 0), SY_INTS(30, 8), SY_NO_INTS);
    CHECK(cost_of(linear(sy_concatenate(2, parts, 0), 5)).steps == (swapped ? 3 : 1));
  }
}

static void common_subexpressions_are_computed_once(void) {
  trial_open(&t);
  sy_node *x = input(SY_F32, SY_INTS(30, 8)), *weight = input(SY_F32, SY_INTS(8, 40)), *twins[2];
  sy_dot_dims dims = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(0)};
  for (int i = 0; i < 2; i++) twins[i] = sy_dot(relu(x), weight, &dims, SY_F32, SY_PRECISION_HIGHEST);
  CHECK(cost_of(sy_mul(twins[0], twins[1])).steps == 2);
}

static void only_cheap_values_are_recomputed(void) {
  for (int costly = 0; costly < 2; costly++) {
    trial_open(&t);
    sy_node *x = sy_unary(costly ? SY_OP_EXP : SY_OP_ABS, input(SY_F32, SY_INTS(32, 64)));
    trial_output(&t, row_sums(x), NULL);
    trial_cost found = cost_of(sy_add(x, x));
    CHECK(found.steps == 2 + costly && found.slab == costly * 32 * 64 * 4);

    trial_open(&t);
    x = sy_unary(costly ? SY_OP_EXP : SY_OP_ABS, input(SY_F32, SY_INTS(32)));
    found = cost_of(sy_broadcast(x, SY_INTS(32, 64), SY_INTS(0)));
    CHECK(found.steps == 1 + costly && found.slab == costly * 32 * 4);
  }
}

// Each round is a reduction and a loop, and the loop writes over the array that it is the last to read.
static trial_cost cost_of_rounds(int rounds) {
  trial_open(&t);
  sy_node *x = input(SY_F32, SY_INTS(16, 64));
  for (int i = 0; i < rounds; i++) {
    x = sy_unary(SY_OP_TANH, sy_div(sy_add(x, sy_broadcast(row_sums(x), sy_dims(x), SY_INTS(0))), sy_like(x, 128)));
  }
  return cost_of(x);
}

static void loops_overwrite_what_they_have_used_up(void) {
  trial_cost found = cost_of_rounds(6);
  CHECK(found.steps == 12 && found.slab == 16 * 64 * 4 + 16 * 4);
}

static void plans_are_small_and_repeated_blocks_share_their_parts(void) {
  trial_cost one = cost_of_rounds(1), many = cost_of_rounds(40);
  CHECK(one.own_bytes < 3000);
  CHECK(many.own_bytes < one.own_bytes + many.steps * 150);
}

int main(void) {
  RUN(activations_fold_into_matmul);
  RUN(gates_and_residuals_fold_into_matmul);
  RUN(the_later_of_two_products_takes_the_gating);
  RUN(folding_keeps_a_rounding_that_was_asked_for);
  RUN(sums_that_others_read_are_written);
  RUN(folding_leaves_donations_in_place);
  RUN(convolutions_take_their_epilogues_in_either_order);
  RUN(a_product_writes_the_order_that_its_reader_wants);
  RUN(products_write_into_a_concatenation);
  RUN(rejoined_parts_are_not_copied);
  RUN(common_subexpressions_are_computed_once);
  RUN(only_cheap_values_are_recomputed);
  RUN(loops_overwrite_what_they_have_used_up);
  RUN(plans_are_small_and_repeated_blocks_share_their_parts);
  return check_summary();
}
