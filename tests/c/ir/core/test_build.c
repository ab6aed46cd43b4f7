// What the builders work out, simplify and refuse.
#include "check.h"
#include "samples.h"

static sy_func *f;

static void restart(void) {
  if (f) sy_module_destroy(f->module);
  f = new_main();
}

static bool has_type(const sy_node *node, sy_dtype dtype, sy_ints dims) {
  return CHECK_OK(sy_module_check(f->module)) && sy_type_equal(&node->type, &input(f, dtype, dims)->type);
}

#define GIVES(node, dtype, ...) CHECK(has_type((node), (dtype), SY_INTS(__VA_ARGS__)))
#define REFUSES(build, words) (restart(), (void)(build), CHECK_ERROR(sy_module_check(f->module), SY_INVALID, words))
#define ZERO sy_splat(f, SY_F32, SY_NO_INTS, 0)
#define SUM sy_combiner(f->module, SY_OP_ADD, SY_F32)
#define HUGE (INT64_C(1) << 47)

static sy_node *matmul(sy_node *a, sy_node *b) {
  return sy_dot(a, b, &(sy_dot_dims){.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(0)}, SY_F32, 0);
}

static sy_node *conv1d(sy_node *x, sy_node *kernel, int64_t groups, const sy_window *window) {
  sy_ints plain = SY_INTS(0, 1, 2);
  return sy_convolution(x, kernel, &(sy_conv_dims){plain, plain, plain, groups}, window, SY_F32, 0);
}

#define BY_ROW (&(sy_indexing){SY_INTS(1), SY_INTS(0), SY_INTS(0), 1})

static void works_out_types(void) {
  restart();
  GIVES(sy_compare(SY_LT, ZERO, F32(f, 2, 3)), SY_BOOL, 2, 3);
  GIVES(sy_bitcast(F32(f, 3), SY_U8), SY_U8, 3, 4);
  GIVES(sy_slice(F32(f, 10), SY_INTS(1), SY_INTS(8), SY_INTS(3)), SY_F32, 3);
  GIVES(sy_pad(F32(f, 3, 0), ZERO, SY_INTS(-1, 1), SY_INTS(2, 1), SY_INTS(2, 5)), SY_F32, 8, 2);
  GIVES(sy_gather(F32(f, 9, 4), I32(f, 5), BY_ROW, SY_INTS(1, 3)), SY_F32, 5, 3);
  GIVES(matmul(F32(f, 2, 3), F32(f, 3, 4, 5)), SY_F32, 2, 4, 5);
  GIVES(conv1d(F32(f, 2, 4, 9), F32(f, 6, 2, 3), 2, &(sy_window){SY_INTS(2), SY_INTS(1, 1), SY_NO_INTS, SY_INTS(2)}),
        SY_F32, 2, 6, 4);
  GIVES(conv1d(F32(f, 1, 1, 2), F32(f, 1, 1, 3), 1, NULL), SY_F32, 1, 1, 0);
  sy_node *sorted = sy_sort(2, NODES(F32(f, 4), I32(f, 4)), 0, less_than(f->module, 2, (sy_dtype[]){SY_F32, SY_I32}));
  GIVES(sorted->results[1], SY_I32, 4);
  CHECK(sorted->results[0]->id == sorted->id + 1 && sorted->results[1]->id == sorted->id + 2);
}

static void equal_nodes_are_one(void) {
  restart();
  sy_node *x = F32(f, 2, 3), *first = sy_add(x, sy_like(x, 0));
  for (int i = 1; i < 1000; i++) CHECK(sy_add(x, sy_like(x, i))->id == first->id + 2 * i);
  CHECK(sy_add(x, sy_like(x, 0)) == first && sy_like(x, -0.0) != sy_like(x, 0));
  CHECK(sy_constant(f, &x->type, (float[]){5, 5, 5, 5, 5, 5}) == sy_like(x, 5));
  CHECK(sy_compare(SY_LT, x, x) != sy_compare(SY_GT, x, x) && SUM == sy_combiner(f->module, SY_OP_ADD, SY_F32));
  CHECK(sy_slice(x, SY_INTS(0, 1), SY_INTS(1, 3), SY_NO_INTS) ==
        sy_slice(x, SY_INTS(0, 1), SY_INTS(1, 3), SY_INTS(9, 1)));
}

static void idle_moves_vanish(void) {
  restart();
  sy_node *x = F32(f, 2, 3);
  CHECK(sy_convert(x, SY_F32) == x && sy_transpose(x, SY_INTS(0, 1)) == x && sy_reverse(x, SY_NO_INTS) == x);
  CHECK(sy_broadcast(x, sy_dims(x), SY_INTS(0, 1)) == x && sy_slice(x, SY_INTS(0, 0), sy_dims(x), SY_NO_INTS) == x);
  CHECK(sy_pad(x, ZERO, SY_INTS(0, 0), SY_INTS(0, 0), SY_NO_INTS) == x && sy_concatenate(1, &x, 1) == x);
  CHECK(sy_reshape(sy_reshape(x, SY_INTS(6)), SY_INTS(3, 2))->args[0] == x);
  CHECK(sy_reshape(sy_reshape(x, SY_INTS(6)), sy_dims(x)) == x && sy_reduce_precision(x, 8, 23) != x);
}

static void the_first_error_sticks(void) {
  restart();
  sy_node *x = F32(f, 2), *bad = sy_add(x, F32(f, 3));
  sy_node *pair = sy_reduce(2, NODES(bad, x), NODES(ZERO, ZERO), SY_INTS(7), SUM);
  sy_func_return(f, 1, NODES(sy_mul(pair->results[1], sy_like(bad, 1))));
  sy_func_donate(x, 0);
  CHECK_ERROR(sy_module_check(f->module), SY_INVALID, "add(tensor<2xf32>, tensor<3xf32>): the operands differ");
}

static void refuses_bad_types_and_arithmetic(void) {
  REFUSES(F32(f, 2, -1), "negative");
  REFUSES(F32(f, HUGE, 0, HUGE), "too large");
  REFUSES(sy_splat(f, SY_F32, ((sy_ints){17, (int64_t[17]){0}}), 0), "rank 17");
  REFUSES(sy_convert(F32(f, 1), SY_DTYPE_COUNT), "unknown element type");
  REFUSES(sy_constant(f, &(sy_type){SY_BOOL, 1, {2}}, "\1\2"), "0 or 1");
  REFUSES(sy_iota(f, SY_I32, SY_INTS(3), 1), "out of range");
  REFUSES(sy_unary(SY_OP_ADD, ZERO), "cannot take 1");
  REFUSES(sy_unary(SY_OP_EXP, I32(f, 2)), "floats");
  REFUSES(sy_unary(SY_OP_ABS, SCALAR(f, SY_U8)), "signed");
  REFUSES(sy_unary(SY_OP_NEGATE, SCALAR(f, SY_BOOL)), "numbers");
  REFUSES(sy_binary(SY_OP_XOR, ZERO, ZERO), "integers or bools");
  REFUSES(sy_binary(SY_OP_SHIFT_LEFT, ZERO, ZERO), "integers");
  REFUSES(sy_intern(f, &(sy_node){.op = SY_OP_COMPARE, .nargs = 2, .args = NODES(ZERO, ZERO), .attrs = {SY_INTS(6)}}),
          "comparison_direction");
  REFUSES(sy_select(ZERO, ZERO, ZERO), "condition");
  REFUSES(sy_bitcast(F32(f, 3), SY_F64), "last size must be 2");
  REFUSES(sy_bitcast(SCALAR(f, SY_U8), SY_BOOL), "bool");
  REFUSES(sy_reduce_precision(ZERO, 0, 3), "exponent");
}

static void refuses_bad_moves(void) {
  REFUSES(sy_broadcast(F32(f, 2), SY_INTS(3), SY_INTS(0)), "size 2 cannot become 3");
  REFUSES(sy_broadcast(F32(f, 2), SY_INTS(2), SY_INTS(1)), "out of range");
  REFUSES(sy_reshape(F32(f, 6), SY_INTS(4)), "6 elements");
  REFUSES(sy_transpose(F32(f, 2, 2), SY_INTS(1, 1)), "twice");
  REFUSES(sy_slice(F32(f, 4), SY_INTS(1), SY_INTS(5), SY_NO_INTS), "does not lie within");
  REFUSES(sy_slice(F32(f, 4), SY_INTS(1), SY_INTS(3), SY_INTS(0)), "positive");
  REFUSES(sy_reverse(F32(f, 4), SY_INTS(-1)), "out of range");
  REFUSES(sy_pad(F32(f, 4), ZERO, SY_INTS(-3), SY_INTS(-2), SY_NO_INTS), "negative");
  REFUSES(sy_pad(F32(f, HUGE), ZERO, SY_INTS(-HUGE), SY_INTS(0), SY_INTS(HUGE)), "too large");
  REFUSES(sy_pad(F32(f, 4), ZERO, SY_INTS(INT64_MAX), SY_INTS(INT64_MAX), SY_NO_INTS), "out of range");
  REFUSES(sy_concatenate(2, NODES(F32(f, 2, 2), F32(f, 3, 3)), 0), "differs");
  REFUSES(sy_dynamic_slice(F32(f, 4), NODES(ZERO), SY_INTS(2)), "integer scalars");
  REFUSES(sy_dynamic_update_slice(F32(f, 4), F32(f, 5), NODES(SCALAR(f, SY_I32))), "does not fit");
}

static void refuses_bad_indexing(void) {
  REFUSES(sy_gather(F32(f, 9, 4), F32(f, 5), BY_ROW, SY_INTS(1, 4)), "integers");
  REFUSES(sy_gather(F32(f, 9, 4), I32(f, 5, 2), BY_ROW, SY_INTS(1, 4)), "index map");
  REFUSES(sy_gather(F32(f, 9, 4), I32(f, 5), BY_ROW, SY_INTS(2, 4)), "slice size 2");
  REFUSES(sy_gather(F32(f, 9, 4), I32(f, 5), BY_ROW, SY_INTS(1, 5)), "slice size 5");
  REFUSES(sy_gather(F32(f, 0, 4), I32(f, 5), BY_ROW, SY_INTS(0, 4)), "empty slices");
  REFUSES(sy_gather(F32(f, 9, 4), SCALAR(f, SY_I32), BY_ROW, SY_INTS(1, 4)), "index_vector_dim");
  REFUSES(sy_scatter(F32(f, 9, 4), I32(f, 5), F32(f, 6, 4), BY_ROW, SUM), "does not match");
  REFUSES(sy_scatter(F32(f, 9, 4), I32(f, 5), F32(f, 5, 5), BY_ROW, SUM), "does not fit");
  REFUSES(sy_scatter(I32(f, 9, 4), I32(f, 5), I32(f, 5, 4), BY_ROW, SUM), "scalars of i32");
}

static void refuses_bad_reductions(void) {
  REFUSES(sy_reduce(1, NODES(F32(f, 3)), NODES(F32(f, 1)), SY_INTS(0), SUM), "initial value");
  REFUSES(sy_reduce(2, NODES(ZERO, ZERO), NODES(ZERO, ZERO), SY_NO_INTS, SUM), "4 scalars");
  REFUSES(sy_reduce(1, NODES(ZERO), NODES(ZERO), SY_NO_INTS, sy_func_create(f->module)), "has returned");
  REFUSES(sy_reduce_window(F32(f, 3), ZERO, SY_INTS(0), NULL, SUM), "empty");
  REFUSES(sy_sort(1, NODES(F32(f, 3)), 0, SUM), "one bool");
  REFUSES(matmul(F32(f, 2, 3), F32(f, 4, 5)), "sizes 3 and 4");
  REFUSES(matmul(F32(f, HUGE, 1), F32(f, 1, HUGE)), "too large");
  REFUSES(conv1d(F32(f, 1, 4, 9), F32(f, 6, 4, 3), 2, NULL), "a group has 2");
  REFUSES(conv1d(F32(f, 1, 4, 9), F32(f, 6, 4, 3), 0, NULL), "positive");
  REFUSES(conv1d(F32(f, 1, 1, 9), F32(f, 1, 1, 9), 1, &(sy_window){.dilations = SY_INTS(HUGE)}), "too large");
}

// Each level uses the one below `uses` times.
static void nest(int levels, int uses) {
  const sy_func *inner = SUM;
  for (int level = 0; level < levels; level++) {
    sy_func *outer = sy_func_create(f->module);
    sy_node *args[] = {SCALAR(outer, SY_F32), SCALAR(outer, SY_F32)};
    for (int i = 0; i < uses; i++) args[0] = sy_composite("a.b", 2, args, 0, NULL, inner);
    sy_func_return(outer, 1, args);
    inner = outer;
  }
}

static void use_itself(void) {
  sy_func_return(f, 1, NODES(SCALAR(f, SY_F32)));
  sy_composite("a.b", 1, f->params, 0, NULL, f);
}

static void donate_both(sy_node *a, sy_node *b) {
  sy_func_return(f, 1, &a);
  sy_func_donate(a, 0);
  sy_func_donate(b, 0);
}

static void refuses_bad_functions(void) {
  REFUSES(sy_add(ZERO, SUM->params[0]), "of this function");
  REFUSES(sy_func_return(f, 1, SUM->params), "of its own");
  REFUSES(sy_composite("a.b\"", 2, NODES(ZERO, ZERO), 0, NULL, SUM), "namespace.op");
  REFUSES(sy_composite("a.b", 2, NODES(ZERO, F32(f, 1)), 0, NULL, SUM), "operand 1");
  REFUSES(sy_composite("a.b", 2, NODES(ZERO, ZERO), 2, ((sy_setting[]){{"k", 1}, {"k", 2}}), SUM), "twice");
  REFUSES(use_itself(), "body of its own");
  REFUSES(nest(SY_MAX_NESTING + 1, 1), "nest more than");
  REFUSES(nest(5, 30), "ops");
  REFUSES(donate_both(F32(f, 2), F32(f, 2)), "two parameters");
  REFUSES(donate_both(F32(f, 2), I32(f, 2)), "differ in type");
}

int main(void) {
  RUN(works_out_types);
  RUN(equal_nodes_are_one);
  RUN(idle_moves_vanish);
  RUN(the_first_error_sticks);
  RUN(refuses_bad_types_and_arithmetic);
  RUN(refuses_bad_moves);
  RUN(refuses_bad_indexing);
  RUN(refuses_bad_reductions);
  RUN(refuses_bad_functions);
  sy_module_destroy(f->module);
  return check_summary();
}
