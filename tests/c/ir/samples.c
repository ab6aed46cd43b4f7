#include "samples.h"

#include <math.h>
#include <stdlib.h>

#include "ir/core/collective.h"
#include "ir/core/control.h"

sy_func *new_main(void) {
  sy_module *module = NULL;
  if (sy_module_create(&module)) abort();
  return sy_module_main(module);
}

sy_node *input(sy_func *func, sy_dtype dtype, sy_ints dims) {
  sy_type type = {.dtype = dtype, .rank = dims.n};
  for (int i = 0; i < dims.n; i++) type.dims[i] = dims.v[i];
  return sy_parameter(func, &type);
}

const sy_func *less_than(sy_module *module, int count, const sy_dtype *dtypes) {
  sy_func *body = sy_func_create(module);
  for (int i = 0; i < 2 * count; i++) SCALAR(body, dtypes[i / 2]);
  sy_node key = {.op = SY_OP_COMPARE,
                 .nargs = 2,
                 .args = body->params,
                 .attrs = {SY_INTS(SY_LT), SY_INTS(sy_is_float(dtypes[0]))}};
  sy_func_return(body, 1, NODES(sy_intern(body, &key)));
  return body;
}

static void arithmetic(sy_func *f) {
  sy_node *x = F32(f, 2, 3), *y = F32(f, 2, 3), *i = I32(f, 5), *j = I32(f, 5);
  for (sy_op op = SY_OP_ABS; op < SY_OP_ADD; op++) sy_unary(op, op == SY_OP_NOT ? i : x);
  for (sy_op op = SY_OP_ADD; op < SY_OP_AND; op++) sy_binary(op, x, y);
  for (sy_op op = SY_OP_AND; op < SY_OP_COMPARE; op++) sy_binary(op, i, j);
  for (sy_direction direction = SY_EQ; direction <= SY_GE; direction++) sy_select(sy_compare(direction, x, y), x, y);
  sy_select(SCALAR(f, SY_BOOL), x, SCALAR(f, SY_F32));
}

static void conversions(sy_func *f) {
  sy_node *x = F32(f, 3, 2);
  for (sy_dtype dtype = 0; dtype < SY_DTYPE_COUNT; dtype++) sy_convert(x, dtype);
  sy_bitcast(x, SY_U32);
  sy_bitcast(x, SY_U8);
  sy_bitcast(x, SY_I64);
  sy_reduce_precision(x, 5, 10);
  sy_unary(SY_OP_ABS, input(f, SY_C64, SY_INTS(2)));
}

static void constants(sy_func *f) {
  for (sy_dtype dtype = 0; dtype < SY_DTYPE_COUNT; dtype++) {
    char elements[6 * SY_LARGEST_ELEMENT];
    for (int i = 0; i < 6; i++) sy_store_int(dtype, i - 2, &elements[(size_t)i * (size_t)sy_dtype_bytes(dtype)]);
    sy_constant(f, &(sy_type){dtype, 2, {2, 3}}, elements);
    sy_splat_int(f, dtype, SY_INTS(2), -1);
    sy_splat(f, dtype, SY_NO_INTS, -INFINITY);
    sy_splat(f, dtype, SY_INTS(2, 0), 1);
  }
  sy_splat(f, SY_F32, SY_NO_INTS, NAN);
  sy_splat(f, SY_F64, SY_NO_INTS, 0.1);
  sy_iota(f, SY_I32, SY_INTS(2, 3), 1);
  sy_iota(f, SY_F32, SY_INTS(2, 3), 0);
}

static void moves(sy_func *f) {
  sy_node *x = F32(f, 4, 1, 6), *value = SCALAR(f, SY_F32), *at = SCALAR(f, SY_I32);
  sy_broadcast(x, SY_INTS(6, 2, 4, 3), SY_INTS(2, 3, 0));
  sy_broadcast(value, SY_INTS(3), SY_NO_INTS);
  sy_reshape(x, SY_INTS(3, 8));
  sy_transpose(x, SY_INTS(2, 0, 1));
  sy_slice(x, SY_INTS(1, 0, 1), SY_INTS(4, 1, 6), SY_INTS(1, 5, 2));
  sy_slice(x, SY_INTS(2, 0, 0), SY_INTS(2, 1, 6), SY_NO_INTS);
  sy_slice(x, SY_INTS(0, 0, 1), SY_INTS(2, 1, 6), SY_INTS(2, 1, 9));
  sy_reverse(x, SY_INTS(2, 0));
  sy_pad(x, value, SY_INTS(1, 0, -2), SY_INTS(-1, 2, 3), SY_INTS(0, 4, 2));
  sy_concatenate(3, NODES(x, F32(f, 4, 2, 6), x), 1);
  sy_dynamic_slice(x, NODES(at, at, at), SY_INTS(2, 1, 3));
  sy_dynamic_update_slice(x, F32(f, 2, 1, 2), NODES(at, at, at));
}

static void indexing(sy_func *f) {
  sy_node *table = F32(f, 7, 4), *rows = I32(f, 5), *points = I32(f, 2, 3);
  sy_indexing by_row = {SY_INTS(1), SY_INTS(0), SY_INTS(0), 1},
              by_point = {SY_NO_INTS, SY_INTS(0, 1), SY_INTS(1, 0), 0};
  sy_gather(table, rows, &by_row, SY_INTS(1, 4));
  sy_gather(table, points, &by_point, SY_INTS(1, 1));
  sy_gather(table, points, &(sy_indexing){SY_INTS(0, 2), SY_NO_INTS, SY_INTS(0, 1), 0}, SY_INTS(2, 3));
  sy_scatter(table, rows, F32(f, 5, 4), &by_row, sy_combiner(f->module, SY_OP_ADD, SY_F32));
  sy_scatter(table, points, F32(f, 3), &by_point, sy_combiner(f->module, SY_OP_PARAMETER, SY_F32));

  sy_node *batched = I32(f, 7, 2);
  sy_node key = {.op = SY_OP_GATHER,
                 .nargs = 2,
                 .args = NODES(table, batched, F32(f, 7, 2)),
                 .attrs = {SY_NO_INTS, SY_INTS(1), SY_INTS(0), SY_INTS(0), SY_INTS(1), SY_INTS(2), SY_INTS(1, 1)}};
  sy_intern(f, &key);
  key.op = SY_OP_SCATTER;
  key.nargs = 3;
  key.body = sy_combiner(f->module, SY_OP_MAXIMUM, SY_F32);
  sy_intern(f, &key);
}

static const sy_func *argmax_body(sy_module *module) {
  sy_func *body = sy_func_create(module);
  sy_node *a = SCALAR(body, SY_F32), *i = SCALAR(body, SY_I32), *b = SCALAR(body, SY_F32), *j = SCALAR(body, SY_I32);
  sy_node *first = sy_compare(SY_GE, a, b), *value = sy_select(first, a, b);
  sy_func_return(body, 2, NODES(value, sy_select(first, i, j)));
  return body;
}

static void reductions(sy_func *f) {
  sy_node *x = F32(f, 4, 6), *places = I32(f, 4, 6), *zero = sy_splat(f, SY_F32, SY_NO_INTS, 0);
  const sy_func *sum = sy_combiner(f->module, SY_OP_ADD, SY_F32);
  sy_reduce(1, &x, &zero, SY_INTS(1, 0), sum);
  sy_reduce(1, &x, &zero, SY_NO_INTS, sum);
  sy_node *best = sy_reduce(2, NODES(x, places), NODES(zero, SCALAR(f, SY_I32)), SY_INTS(1), argmax_body(f->module));
  sy_unary(SY_OP_NEGATE, best->results[1]);
  sy_reduce_window(x, zero, SY_INTS(2, 2), &(sy_window){0}, sum);
  sy_reduce_window(x, zero, SY_INTS(2, 3),
                   &(sy_window){SY_INTS(1, 2), SY_INTS(1, 0, 2, 1), SY_INTS(2, 1), SY_INTS(1, 2)}, sum);
  sy_sort(2, NODES(x, places), 1, less_than(f->module, 2, (sy_dtype[]){SY_F32, SY_I32}));
  sy_sort(1, &places, -2, less_than(f->module, 1, (sy_dtype[]){SY_I32}));
}

static void products(sy_func *f) {
  sy_node *a = F32(f, 2, 3, 4), *b = F32(f, 4, 2, 5), *half = input(f, SY_BF16, SY_INTS(3));
  sy_dot(a, b, &(sy_dot_dims){SY_INTS(0), SY_INTS(1), SY_INTS(2), SY_INTS(0)}, SY_F32, SY_PRECISION_HIGHEST);
  sy_dot(half, half, &(sy_dot_dims){0}, SY_F32, SY_PRECISION_DEFAULT);
  sy_ints plain = SY_INTS(0, 1, 2, 3), last = SY_INTS(0, 3, 1, 2);
  sy_node *image = F32(f, 1, 4, 6, 7);
  sy_convolution(image, F32(f, 6, 2, 3, 2), &(sy_conv_dims){plain, plain, last, 2},
                 &(sy_window){SY_INTS(2, 1), SY_INTS(1, 1, -1, 2), SY_INTS(1, 2), SY_INTS(2, 1)}, SY_F32,
                 SY_PRECISION_HIGH);
  sy_convolution(image, F32(f, 2, 2, 7, 3), &(sy_conv_dims){last, SY_INTS(3, 2, 0, 1), last, 1}, &(sy_window){0},
                 SY_F32, SY_PRECISION_HIGHEST);
}

static void transforms(sy_func *f) {
  sy_node *z = sy_complex(F32(f, 3, 6), F32(f, 3, 6)), *a = F32(f, 2, 3, 3);
  sy_real(sy_fft(z, SY_FFT, SY_INTS(3, 6)));
  sy_imag(sy_fft(z, SY_IFFT, SY_INTS(6)));
  sy_fft(sy_fft(a, SY_RFFT, SY_INTS(3, 3)), SY_IRFFT, SY_INTS(2));
  sy_triangular_solve(sy_cholesky(a, true), F32(f, 2, 3, 5), true, (sy_triangle){.lower = true});
  sy_triangular_solve(a, F32(f, 2, 5, 3), false, (sy_triangle){.unit_diagonal = true, .transposition = SY_ADJOINT});
}

static sy_node *spread(sy_node *x, double scale) {
  sy_func *body = sy_func_create(x->func->module);
  sy_node *in = sy_parameter(body, &x->type), *scaled = sy_mul(in, sy_like(in, scale));
  sy_node *zero = sy_splat(body, SY_F32, SY_NO_INTS, 0);
  sy_func_return(body, 2,
                 NODES(scaled, sy_reduce(1, &in, &zero, SY_INTS(0), sy_combiner(body->module, SY_OP_ADD, SY_F32))));
  return sy_composite("sample.spread", 1, &x, 2, (sy_setting[]){{"scale", scale}, {"flag", 1}}, body);
}

static void composites(sy_func *f) {
  sy_node *x = F32(f, 3);
  spread(spread(x, 0.1)->results[0], 0.1);
  sy_func *outer = sy_func_create(f->module);
  sy_func_return(outer, 1, spread(F32(outer, 3), -2)->results + 1);
  sy_composite("sample.outer", 1, &x, 0, NULL, outer);
}

// For one replica, so that any plugin compiles it as it stands.
static void collectives(sy_func *f) {
  sy_node *x = F32(f, 2, 3);
  sy_rows_of_replicas alone = {1, 1, (int64_t[]){0}};
  const sy_func *add = sy_combiner(f->module, SY_OP_ADD, SY_F32);
  sy_replica_id(f);
  sy_all_to_all(sy_all_gather(sy_reduce_scatter(sy_all_reduce(x, alone, add), alone, 1, add), alone, 0), alone, 0, 1);
  sy_collective_permute(x, (sy_rows_of_replicas){1, 2, (int64_t[]){0, 0}});
  sy_collective_permute(x, (sy_rows_of_replicas){0, 2, NULL});
  sy_intern(f, &(sy_node){.op = SY_OP_PARTITION_ID});
  sy_node key = {.op = SY_OP_ALL_REDUCE,
                 .nargs = 1,
                 .args = &x,
                 .body = add,
                 .attrs = {[SY_REPLICAS] = SY_INTS(1, 0), [SY_CHANNEL] = SY_INTS(1), [SY_GLOBAL_IDS] = SY_INTS(true)}};
  sy_intern(f, &key);
}

static void collective_broadcast(sy_func *f) {
  sy_node key = {.op = SY_OP_COLLECTIVE_BROADCAST,
                 .nargs = 1,
                 .args = NODES(F32(f, 2, 3)),
                 .attrs = {[SY_REPLICAS] = SY_INTS(1, 0), [SY_CHANNEL] = SY_INTS(1)}};
  sy_intern(f, &key);
}

// (x, y) -> op(x, y)
static const sy_func *branch(sy_module *module, sy_op op) {
  sy_func *body = sy_func_create(module);
  sy_node *x = F32(body, 3), *y = F32(body, 3);
  sy_func_return(body, 1, NODES(sy_binary(op, x, y)));
  return body;
}

static void control(sy_func *f) {
  sy_func *condition = sy_func_create(f->module), *body = sy_func_create(f->module), *funcs[] = {f, condition, body};
  for (int i = 0; i < SY_COUNT(funcs); i++) SCALAR(funcs[i], SY_I32), F32(funcs[i], 3), F32(funcs[i], 3);
  sy_func_return(condition, 1, NODES(sy_compare(SY_LT, condition->params[0], sy_like(condition->params[0], 4))));
  const sy_func *branches[] = {branch(f->module, SY_OP_SUBTRACT), branch(f->module, SY_OP_MULTIPLY)};
  sy_node *next = sy_add(body->params[0], sy_like(body->params[0], 1));
  sy_func_return(body, 3, NODES(next, sy_case(3, body->params, 2, branches), body->params[1]));
  sy_case(3, sy_while(3, f->params, condition, body)->results, 2, branches);
}

static void donation(sy_func *f) {
  sy_node *kept = F32(f, 8), *given = F32(f, 8);
  I32(f, 2); // unused
  sy_func_return(f, 3, NODES(kept, sy_add(kept, given), kept));
  sy_func_donate(given, 1);
}

#define SAMPLE(build) {#build, build}
static const struct {
  const char *name;
  void (*build)(sy_func *f);
} samples[] = {
    SAMPLE(arithmetic),  SAMPLE(conversions), SAMPLE(constants),           SAMPLE(moves),      SAMPLE(indexing),
    SAMPLE(reductions),  SAMPLE(products),    SAMPLE(transforms),          SAMPLE(composites), SAMPLE(donation),
    SAMPLE(collectives), SAMPLE(control),     SAMPLE(collective_broadcast)};

int sample_count(void) { return SY_COUNT(samples); }
const char *sample_name(int index) { return samples[index].name; }

sy_module *sample_module(int index) {
  sy_func *f = new_main();
  samples[index].build(f);
  if (f->nresults) return f->module;
  bool used[256] = {0};
  sy_node *results[256];
  int count = 0;
  for (int id = f->nnodes - 1; id >= 0; id--) {
    sy_node *node = f->nodes[id];
    for (int i = 0; i < node->nargs; i++) used[node->args[i]->id] = true;
    if (!used[id]) results[count++] = node;
  }
  sy_func_return(f, count, results);
  return f->module;
}
