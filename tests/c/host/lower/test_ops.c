// Against XLA: each pointwise op in each type, and the forms of other ops that the random programs do not reach.
#include <math.h>

#include "check.h"
#include "regions.h"
#include "trial.h"

static trial t;

static bool accepts(sy_op op, sy_dtype dtype) {
  sy_module *module;
  if (!CHECK_OK(sy_module_create(&module))) return false;
  sy_node *x = scalar_parameter(sy_module_main(module), dtype);
  sy_ops[op].arity == 1 ? sy_unary(op, x) : sy_binary(op, x, x);
  bool accepted = !sy_module_failed(module);
  sy_module_destroy(module);
  return accepted;
}

// The results go into one array, because XLA takes its time over each of a program's results.
static void output_joined(int count, sy_node **parts) { trial_output(&t, sy_concatenate(count, parts, 0), NULL); }

// A float may be off by one unit in the last place of a narrow type, and by a few of a wide one.
static void arithmetic_agrees(void) {
  for (sy_dtype dtype = 0; dtype < SY_C64; dtype++) {
    trial_open(&t);
    sy_node *a = trial_input(&t, dtype, SY_INTS(67), -20, 20, 0.125);
    sy_node *b = trial_input(&t, dtype, SY_INTS(67), sy_is_float(dtype) ? 1 : 0, 9, 0.25);
    sy_node *parts[SY_OP_COUNT];
    int count = 0;
    for (sy_op op = SY_OP_ABS; op < SY_OP_COMPARE; op++) {
      if (accepts(op, dtype)) parts[count++] = sy_ops[op].arity == 1 ? sy_unary(op, a) : sy_binary(op, a, b);
    }
    for (sy_direction direction = SY_EQ; direction <= SY_GE; direction++) {
      parts[count++] = sy_select(sy_compare(direction, a, b), a, b);
    }
    output_joined(count, parts);
    double tolerance = ldexp(sy_dtype_bytes(dtype) < 4 ? 1 : 16, -sy_dtypes[dtype].mantissa_bits);
    if (!CHECK(trial_agrees(&t, tolerance))) fprintf(stderr, "in %s\n", sy_dtypes[dtype].name);
  }
}

static void conversions_agree(void) {
  trial_open(&t);
  sy_node *inputs[SY_C64], *parts[SY_C64];
  for (sy_dtype from = 0; from < SY_C64; from++) inputs[from] = trial_input(&t, from, SY_INTS(33), -300, 300, 0.37);
  for (sy_dtype to = 0; to < SY_C64; to++) {
    for (sy_dtype from = 0; from < SY_C64; from++) parts[from] = sy_convert(inputs[from], to);
    output_joined(SY_C64, parts);
  }
  CHECK(trial_agrees(&t, 0));
}

static void bits_and_roundings_agree(void) {
  trial_open(&t);
  sy_node *x = trial_input(&t, SY_F32, SY_INTS(6, 8), -100000, 100000, 0.0137);
  sy_node *half = trial_input(&t, SY_BF16, SY_INTS(6, 8), -100, 100, 0.37);
  trial_output(&t, sy_bitcast(sy_add(x, x), SY_U32), NULL);
  trial_output(&t, sy_bitcast(sy_transpose(x, SY_INTS(1, 0)), SY_U8), NULL);
  trial_output(&t, sy_bitcast(sy_reshape(sy_bitcast(half, SY_U16), SY_INTS(12, 4)), SY_I64), NULL);
  trial_output(&t, sy_bitcast(sy_convert(half, SY_F32), SY_I32), NULL);
  trial_output(&t, sy_bitcast(sy_convert(x, SY_F16), SY_I16), NULL);
  sy_node *rounded = sy_convert(sy_reduce_precision(x, 8, 7), SY_BF16);
  trial_output(&t, rounded, NULL);
  trial_output(&t, sy_sub(sy_convert(sy_reduce_precision(x, 5, 10), SY_F64), sy_convert(x, SY_F64)), NULL);
  trial_output(&t, sy_reduce_precision(half, 4, 2), NULL);
  sy_node *zeros = sy_mul(x, sy_like(x, 0));
  sy_node key = {.op = SY_OP_COMPARE, .nargs = 2, .args = (sy_node *[]){zeros, sy_unary(SY_OP_NEGATE, zeros)}};
  key.attrs[SY_COMPARE_DIRECTION] = SY_INTS(SY_LT);
  key.attrs[SY_COMPARE_TOTAL] = SY_INTS(1);
  trial_output(&t, sy_intern(t.func, &key), NULL);
  CHECK(trial_agrees(&t, 0));
}

static void complex_numbers_move(void) {
  trial_open(&t);
  for (sy_dtype dtype = SY_C64; dtype <= SY_C128; dtype++) {
    sy_node *x = trial_input(&t, dtype, SY_INTS(5, 7), -100, 100, 1);
    sy_node *padded = sy_pad(x, sy_splat(t.func, dtype, SY_NO_INTS, 3), SY_INTS(1, 0), SY_INTS(1, 0), SY_NO_INTS);
    sy_node *joined =
        sy_concatenate(2, (sy_node *[]){sy_transpose(padded, SY_INTS(1, 0)), sy_reverse(x, SY_INTS(1))}, 0);
    sy_node *rows = trial_input(&t, SY_U8, SY_INTS(4), 0, 20, 1);
    trial_output(&t, sy_gather(joined, rows, &(sy_indexing){SY_INTS(1), SY_INTS(0), SY_INTS(0), 1}, SY_INTS(1, 7)),
                 NULL);
  }
  CHECK(trial_agrees(&t, 0));
}

// The builders have no batching dimensions, so these are set on a copy of the node.
static sy_node *with_attr(const sy_node *node, sy_node *const *args, int place, sy_ints first, sy_ints second) {
  sy_node key = *node;
  key.args = args;
  key.attrs[place] = first;
  key.attrs[place + 1] = second;
  return sy_intern(t.func, &key);
}

static void batched_and_paired_indexing_agrees(void) {
  trial_open(&t);
  sy_node *x = trial_input(&t, SY_F32, SY_INTS(3, 9), -50, 50, 1);
  sy_node *indices = trial_input(&t, SY_I64, SY_INTS(3, 4), -1, 9, 1);
  sy_node *updates = trial_input(&t, SY_F32, SY_INTS(3, 4), -50, 50, 1);
  sy_node gather = {.op = SY_OP_GATHER, .nargs = 2};
  gather.attrs[SY_GATHER_COLLAPSED_DIMS] = gather.attrs[SY_GATHER_INDEX_MAP] = SY_INTS(1);
  gather.attrs[SY_GATHER_INDEX_VECTOR_DIM] = SY_INTS(2);
  sy_node scatter = gather;
  gather.attrs[SY_GATHER_SLICE_SIZES] = SY_INTS(1, 1);
  trial_output(&t, with_attr(&gather, (sy_node *[]){x, indices}, SY_GATHER_OPERAND_BATCHING, SY_INTS(0), SY_INTS(0)),
               NULL);
  scatter.op = SY_OP_SCATTER;
  scatter.nargs = 5;
  scatter.body = argmax_region(t.module, SY_F32);
  sy_node *args[] = {x, sy_iota(t.func, SY_I32, sy_dims(x), 1), indices, updates,
                     sy_iota(t.func, SY_I32, sy_dims(updates), 1)};
  sy_node *both = with_attr(&scatter, args, SY_SCATTER_OPERAND_BATCHING, SY_INTS(0), SY_INTS(0));
  trial_output(&t, both->results[0], NULL);
  trial_output(&t, both->results[both->nresults - 1], NULL);
  sy_node *table = trial_input(&t, SY_BF16, SY_INTS(9, 3000), -50, 50, 1);
  sy_node *rows = sy_mul(sy_iota(t.func, SY_I32, SY_INTS(4), 0), sy_splat(t.func, SY_I32, SY_NO_INTS, 3));
  sy_indexing by_row = {SY_INTS(1), SY_INTS(0), SY_INTS(0), 1};
  sy_node *fresh = trial_input(&t, SY_BF16, SY_INTS(4, 3000), -50, 50, 1);
  trial_output(&t, sy_scatter(table, rows, fresh, &by_row, sy_combiner(t.module, SY_OP_PARAMETER, SY_BF16)), table);
  trial_output(&t, sy_scatter(table, rows, fresh, &by_row, sy_combiner(t.module, SY_OP_ADD, SY_BF16)), NULL);
  CHECK(trial_agrees(&t, 0));
}

static void rare_products_agree(void) {
  trial_open(&t);
  static const sy_dtype dtypes[] = {SY_BOOL, SY_U8, SY_I16, SY_U64, SY_F8E5M2, SY_F16};
  sy_dot_dims plain = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(0)};
  for (int i = 0; i < SY_COUNT(dtypes); i++) {
    sy_node *a = trial_input(&t, dtypes[i], SY_INTS(5, 3), -200, 200, 0.25);
    sy_node *b = trial_input(&t, dtypes[i], SY_INTS(3, 4), -2, 2, 1);
    trial_output(&t, sy_dot(a, b, &plain, dtypes[i], SY_PRECISION_HIGHEST), NULL);
  }
  sy_node *x = trial_input(&t, SY_F32, SY_INTS(4, 3, 6, 5), -9, 9, 1);
  sy_node *weight = trial_input(&t, SY_F32, SY_INTS(6, 3, 2, 2), -9, 9, 1);
  sy_conv_dims dims = {SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), SY_INTS(0, 1, 2, 3), 1};
  sy_node *y = sy_convolution(x, weight, &dims, &(sy_window){0}, SY_F32, SY_PRECISION_HIGHEST);
  trial_output(&t, with_attr(y, y->args, SY_CONV_FEATURE_GROUPS, SY_INTS(1), SY_INTS(2)), NULL);
  CHECK(trial_agrees(&t, 0));
}

// Zeros of both signs are equal, and NaN is the greatest.
static void sorts_place_nan(void) {
  trial_open(&t);
  sy_node *x =
      sy_div(trial_input(&t, SY_F32, SY_INTS(3, 200), -2, 2, 1), trial_input(&t, SY_F32, SY_INTS(3, 200), -2, 2, 1));
  for (int falling = 0; falling < 2; falling++) {
    sy_func *body = sy_func_create(t.module);
    for (int i = 0; i < 4; i++) scalar_parameter(body, i < 2 ? SY_F32 : SY_I32);
    sy_node *a = body->params[falling], *b = body->params[!falling];
    sy_node *only_b_is_nan =
        sy_binary(SY_OP_AND, sy_compare(SY_NE, b, b), sy_unary(SY_OP_NOT, sy_compare(SY_NE, a, a)));
    sy_func_return(body, 1, (sy_node *[]){sy_binary(SY_OP_OR, sy_compare(SY_LT, a, b), only_b_is_nan)});
    sy_node *both = sy_sort(2, (sy_node *[]){x, sy_iota(t.func, SY_I32, sy_dims(x), 1)}, 1, body);
    trial_output(&t, both->results[both->nresults - 1], NULL);
  }
  CHECK(trial_agrees(&t, 0));
}

// The inputs have many ties, which must stay in order.
static void sorts_whose_start_is_used(void) {
  static const int64_t counts[] = {1, 7, 40, 99};
  trial_open(&t);
  for (int i = 0; i < SY_COUNT(counts); i++) {
    int dim = i % 2;
    sy_node *x = trial_input(&t, SY_F32, SY_INTS(100, 100), -9, 9, 1);
    sy_node *both = sy_sort(2, (sy_node *[]){x, sy_iota(t.func, SY_I32, sy_dims(x), dim)}, dim,
                            order_region(t.module, SY_F32, SY_GT, false));
    for (int k = i == 0; k < 2; k++) {
      int64_t limit[] = {100, 100};
      limit[dim] = counts[i] + k;
      trial_output(&t, sy_slice(both->results[k], SY_INTS(0, 0), (sy_ints){2, limit}, SY_NO_INTS), NULL);
    }
  }
  CHECK(trial_agrees(&t, 0));
}

// Longer than one fused expression may be, with every value used twice.
static void long_chains_agree(void) {
  trial_open(&t);
  sy_node *a = sy_iota(t.func, SY_U32, SY_INTS(5000), 0);
  sy_node *b = sy_add(a, trial_input(&t, SY_U32, SY_NO_INTS, 0, 1 << 30, 1));
  for (int round = 0; round < 150; round++) {
    a = sy_add(a, b);
    sy_node *left = sy_binary(SY_OP_SHIFT_LEFT, b, sy_like(b, 1 + round % 30));
    sy_node *right = sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, b, sy_like(b, 31 - round % 30));
    b = sy_binary(SY_OP_XOR, a, sy_binary(SY_OP_OR, left, right));
  }
  trial_output(&t, sy_concatenate(2, (sy_node *[]){a, b}, 0), NULL);
  CHECK(trial_agrees(&t, 0));
}

static void results_may_be_anything(void) {
  trial_open(&t);
  sy_node *x = trial_input(&t, SY_F32, SY_INTS(4, 4), -9, 9, 1);
  sy_node *y = trial_input(&t, SY_F32, SY_INTS(4, 4), -9, 9, 1);
  sy_node *sum = sy_add(x, y);
  sy_node *empty = trial_input(&t, SY_F32, SY_INTS(4, 0), 0, 0, 1);
  sy_dot_dims over_nothing = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(1)};
  trial_output(&t, y, x);
  trial_output(&t, x, y);
  trial_output(&t, sum, NULL);
  trial_output(&t, sum, NULL);
  trial_output(&t, sy_like(x, 2), NULL);
  trial_output(&t, sy_constant(t.func, &(sy_type){SY_I32, 1, {3}}, (int32_t[]){1, 2, 3}), NULL);
  trial_output(&t, sy_add(empty, empty), empty);
  trial_output(&t, sy_concatenate(3, (sy_node *[]){empty, sum, x}, 1), NULL);
  trial_output(&t, sy_add(sy_dot(empty, empty, &over_nothing, SY_F32, SY_PRECISION_DEFAULT), x), NULL);
  CHECK(trial_agrees(&t, 0));
}

int main(void) {
  RUN(arithmetic_agrees);
  RUN(conversions_agree);
  RUN(bits_and_roundings_agree);
  RUN(complex_numbers_move);
  RUN(batched_and_paired_indexing_agrees);
  RUN(rare_products_agree);
  RUN(sorts_place_nan);
  RUN(sorts_whose_start_is_used);
  RUN(long_chains_agree);
  RUN(results_may_be_anything);
  return check_summary();
}
