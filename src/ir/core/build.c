#include "ir/core/build.h"

#include <math.h>

#include "ir/core/module.h"

#define ARGS(...) \
  .nargs = SY_COUNT(((sy_node *[]){__VA_ARGS__})), .args = (sy_node *[]) { __VA_ARGS__ }

static sy_node *make(const sy_node *key) { return sy_intern(key->args[0]->func, key); }

// A list that is too long is cut short but keeps its rank, so that the shape rule refuses it.
static sy_type type_of(sy_dtype dtype, sy_ints dims) {
  sy_type type = {.dtype = dtype, .rank = dims.n};
  for (int i = 0; i < dims.n && i < SY_MAX_RANK; i++) type.dims[i] = dims.v[i];
  return type;
}

static bool has_sizes(const sy_node *x, sy_ints sizes) {
  bool same = sizes.n == x->type.rank;
  for (int i = 0; same && i < sizes.n; i++) same = sizes.v[i] == x->type.dims[i];
  return same;
}

// Whether the list is first, first + step, ... with an entry for each dimension of x.
static bool is_series(const sy_node *x, sy_ints list, int64_t first, int64_t step) {
  bool same = list.n == x->type.rank;
  for (int i = 0; same && i < list.n; i++) same = list.v[i] == first + i * step;
  return same;
}

static bool is_default(const sy_node *x, sy_ints list, int64_t fill) { return !list.n || is_series(x, list, fill, 0); }

sy_node *sy_constant(sy_func *func, const sy_type *type, const void *elements) {
  return sy_intern(func, &(sy_node){.op = SY_OP_CONSTANT, .type = *type, .data = elements});
}

static sy_node *splat(sy_func *func, sy_dtype dtype, sy_ints dims, const void *element) {
  return sy_intern(func,
                   &(sy_node){.op = SY_OP_CONSTANT, .type = type_of(dtype, dims), .data = element, .splat = true});
}

sy_node *sy_splat(sy_func *func, sy_dtype dtype, sy_ints dims, double value) {
  char element[SY_LARGEST_ELEMENT] = {0};
  if ((unsigned)dtype < SY_DTYPE_COUNT) sy_store_double(dtype, value, element);
  return splat(func, dtype, dims, element);
}

sy_node *sy_splat_int(sy_func *func, sy_dtype dtype, sy_ints dims, int64_t value) {
  char element[SY_LARGEST_ELEMENT] = {0};
  if ((unsigned)dtype < SY_DTYPE_COUNT) sy_store_int(dtype, value, element);
  return splat(func, dtype, dims, element);
}

sy_node *sy_iota(sy_func *func, sy_dtype dtype, sy_ints dims, int dim) {
  return sy_intern(func, &(sy_node){.op = SY_OP_IOTA, .type = type_of(dtype, dims), .attrs = {SY_INTS(dim)}});
}

static sy_node *pointwise(sy_op op, int count, sy_node **args, sy_ints attr) {
  const sy_node *widest = args[0];
  for (int i = 1; i < count; i++) widest = widest->type.rank ? widest : args[i];
  for (int i = 0; i < count; i++) {
    if (!args[i]->type.rank) args[i] = sy_broadcast(args[i], sy_dims(widest), SY_NO_INTS);
  }
  return make(&(sy_node){.op = op, .nargs = count, .args = args, .attrs = {attr}});
}

sy_node *sy_unary(sy_op op, sy_node *x) { return make(&(sy_node){.op = op, ARGS(x)}); }

sy_node *sy_binary(sy_op op, sy_node *a, sy_node *b) { return pointwise(op, 2, (sy_node *[]){a, b}, SY_NO_INTS); }

sy_node *sy_compare(sy_direction direction, sy_node *a, sy_node *b) {
  return pointwise(SY_OP_COMPARE, 2, (sy_node *[]){a, b}, SY_INTS(direction));
}

sy_node *sy_select(sy_node *condition, sy_node *yes, sy_node *no) {
  return pointwise(SY_OP_SELECT, 3, (sy_node *[]){condition, yes, no}, SY_NO_INTS);
}

static sy_node *retype(sy_op op, sy_node *x, sy_dtype dtype) {
  return x->type.dtype == dtype ? x : make(&(sy_node){.op = op, ARGS(x), .type = {.dtype = dtype}});
}

sy_node *sy_convert(sy_node *x, sy_dtype dtype) { return retype(SY_OP_CONVERT, x, dtype); }
sy_node *sy_bitcast(sy_node *x, sy_dtype dtype) { return retype(SY_OP_BITCAST, x, dtype); }

// The op is kept even if x's type is no wider, because a plugin may hold x with more precision than its type has.
sy_node *sy_reduce_precision(sy_node *x, int exponent_bits, int mantissa_bits) {
  return make(
      &(sy_node){.op = SY_OP_REDUCE_PRECISION, ARGS(x), .attrs = {SY_INTS(exponent_bits), SY_INTS(mantissa_bits)}});
}

sy_node *sy_complex(sy_node *real, sy_node *imaginary) {
  bool rejoins = real->op == SY_OP_REAL && imaginary->op == SY_OP_IMAG && real->args[0] == imaginary->args[0];
  return rejoins && sy_is_complex(real->args[0]->type.dtype) ? real->args[0]
                                                             : sy_binary(SY_OP_COMPLEX, real, imaginary);
}

sy_node *sy_real(sy_node *x) {
  if (!sy_is_complex(x->type.dtype)) return x;
  return x->op == SY_OP_COMPLEX ? x->args[0] : sy_unary(SY_OP_REAL, x);
}

sy_node *sy_imag(sy_node *x) {
  if (!sy_is_complex(x->type.dtype)) return sy_like(x, 0);
  return x->op == SY_OP_COMPLEX ? x->args[1] : sy_unary(SY_OP_IMAG, x);
}

sy_node *sy_sign_bit(sy_node *x) {
  sy_node *bits = sy_bitcast(x, x->type.dtype == SY_F64 ? SY_I64 : SY_I32);
  return sy_compare(SY_LT, bits, sy_like(bits, 0));
}

sy_node *sy_copy_sign(sy_node *size, sy_node *sign) {
  size = sy_unary(SY_OP_ABS, size);
  return sy_select(sy_sign_bit(sign), sy_unary(SY_OP_NEGATE, size), size);
}

sy_node *sy_hypot(sy_node *a, sy_node *b) {
  a = sy_unary(SY_OP_ABS, a);
  b = sy_unary(SY_OP_ABS, b);
  sy_node *large = sy_binary(SY_OP_MAXIMUM, a, b), *ratio = sy_div(sy_binary(SY_OP_MINIMUM, a, b), large);
  sy_node *y = sy_mul(large, sy_unary(SY_OP_SQRT, sy_add(sy_mul(ratio, ratio), sy_like(a, 1))));
  y = sy_select(sy_compare(SY_EQ, large, sy_like(a, 0)), large, y);
  sy_node *infinity = sy_like(a, INFINITY);
  return sy_select(sy_binary(SY_OP_OR, sy_compare(SY_EQ, a, infinity), sy_compare(SY_EQ, b, infinity)), infinity, y);
}

sy_node *sy_broadcast(sy_node *x, sy_ints sizes, sy_ints dims) {
  if (has_sizes(x, sizes) && is_series(x, dims, 0, 1)) return x;
  return make(&(sy_node){.op = SY_OP_BROADCAST, ARGS(x), .type = type_of(x->type.dtype, sizes), .attrs = {dims}});
}

sy_node *sy_reshape(sy_node *x, sy_ints sizes) {
  while (!has_sizes(x, sizes) && x->op == SY_OP_RESHAPE) x = x->args[0];
  if (has_sizes(x, sizes)) return x;
  return make(&(sy_node){.op = SY_OP_RESHAPE, ARGS(x), .type = type_of(x->type.dtype, sizes)});
}

sy_node *sy_transpose(sy_node *x, sy_ints permutation) {
  if (is_series(x, permutation, 0, 1)) return x;
  return make(&(sy_node){.op = SY_OP_TRANSPOSE, ARGS(x), .attrs = {permutation}});
}

sy_node *sy_slice(sy_node *x, sy_ints start, sy_ints limit, sy_ints strides) {
  if (is_series(x, start, 0, 0) && has_sizes(x, limit) && is_default(x, strides, 1)) return x;
  return make(&(sy_node){.op = SY_OP_SLICE, ARGS(x), .attrs = {start, limit, strides}});
}

sy_node *sy_reverse(sy_node *x, sy_ints dims) {
  return dims.n ? make(&(sy_node){.op = SY_OP_REVERSE, ARGS(x), .attrs = {dims}}) : x;
}

sy_node *sy_pad(sy_node *x, sy_node *value, sy_ints low, sy_ints high, sy_ints interior) {
  if (is_default(x, low, 0) && is_default(x, high, 0) && is_default(x, interior, 0)) return x;
  return make(&(sy_node){.op = SY_OP_PAD, ARGS(x, value), .attrs = {low, high, interior}});
}

sy_node *sy_concatenate(int count, sy_node *const *parts, int dim) {
  if (count == 1 && dim >= 0 && dim < parts[0]->type.rank) return parts[0];
  return make(&(sy_node){.op = SY_OP_CONCATENATE, .nargs = count, .args = parts, .attrs = {SY_INTS(dim)}});
}

// Makes the node whose operands are the key's, followed by `count` more.
static sy_node *make_with(const sy_node *key, int count, sy_node *const *more) {
  sy_node *args[2 * SY_MAX_RESULTS];
  if (key->nargs + count > SY_COUNT(args)) {
    return sy_func_fail(key->args[0]->func, sy_errorf(SY_INVALID, "%s has too many operands", sy_ops[key->op].name));
  }
  sy_node whole = *key;
  args[0] = key->args[0];
  for (int i = 1; i < key->nargs; i++) args[i] = key->args[i];
  for (int i = 0; i < count; i++) args[whole.nargs++] = more[i];
  whole.args = args;
  return make(&whole);
}

sy_node *sy_dynamic_slice(sy_node *x, sy_node *const *starts, sy_ints sizes) {
  if (has_sizes(x, sizes)) return x;
  return make_with(&(sy_node){.op = SY_OP_DYNAMIC_SLICE, ARGS(x), .attrs = {sizes}}, x->type.rank, starts);
}

sy_node *sy_dynamic_update_slice(sy_node *x, sy_node *update, sy_node *const *starts) {
  if (sy_type_equal(&x->type, &update->type)) return update;
  return make_with(&(sy_node){.op = SY_OP_DYNAMIC_UPDATE_SLICE, ARGS(x, update)}, x->type.rank, starts);
}

static sy_node *make_indexed(sy_node key, const sy_indexing *indexing) {
  int64_t vector_dim = indexing->index_vector_dim;
  key.attrs[SY_GATHER_OFFSET_DIMS] = indexing->window_dims;
  key.attrs[SY_GATHER_COLLAPSED_DIMS] = indexing->collapsed_dims;
  key.attrs[SY_GATHER_INDEX_MAP] = indexing->index_map;
  key.attrs[SY_GATHER_INDEX_VECTOR_DIM] = (sy_ints){1, &vector_dim};
  return make(&key);
}

sy_node *sy_gather(sy_node *x, sy_node *indices, const sy_indexing *indexing, sy_ints slice_sizes) {
  return make_indexed((sy_node){.op = SY_OP_GATHER, ARGS(x, indices), .attrs[SY_GATHER_SLICE_SIZES] = slice_sizes},
                      indexing);
}

sy_node *sy_scatter(sy_node *x, sy_node *indices, sy_node *updates, const sy_indexing *indexing, const sy_func *body) {
  return make_indexed((sy_node){.op = SY_OP_SCATTER, ARGS(x, indices, updates), .body = body}, indexing);
}

const sy_func *sy_combiner(sy_module *module, sy_op op, sy_dtype dtype) {
  int key[] = {op, dtype};
  sy_func *func = sy_map_find(&module->combiners, key, sizeof key);
  if (func) return func;
  func = sy_func_create(module);
  sy_node *a = sy_parameter(func, &(sy_type){.dtype = dtype}), *b = sy_parameter(func, &(sy_type){.dtype = dtype});
  sy_node *result = op == SY_OP_PARAMETER ? b : sy_binary(op, a, b);
  sy_func_return(func, 1, &result);
  sy_module_fail(module, sy_map_put(&module->combiners, key, sizeof key, func));
  return func;
}

sy_node *sy_reduce(int count, sy_node *const *operands, sy_node *const *initial, sy_ints dims, const sy_func *body) {
  return make_with(&(sy_node){.op = SY_OP_REDUCE, .nargs = count, .args = operands, .attrs = {dims}, .body = body},
                   count, initial);
}

sy_node *sy_sort(int count, sy_node *const *operands, int dim, const sy_func *comparator) {
  return make(&(sy_node){
      .op = SY_OP_SORT, .nargs = count, .args = operands, .attrs = {SY_INTS(dim), SY_INTS(1)}, .body = comparator});
}

static sy_node *make_windowed(sy_node key, const sy_window *window) {
  if (window) {
    key.attrs[SY_WINDOW_STRIDES] = window->strides;
    key.attrs[SY_WINDOW_PADDING] = window->padding;
    key.attrs[SY_WINDOW_BASE_DILATIONS] = window->base_dilations;
    key.attrs[SY_WINDOW_DILATIONS] = window->dilations;
  }
  return make(&key);
}

sy_node *sy_reduce_window(sy_node *x, sy_node *initial, sy_ints sizes, const sy_window *window, const sy_func *body) {
  return make_windowed(
      (sy_node){.op = SY_OP_REDUCE_WINDOW, ARGS(x, initial), .attrs[SY_WINDOW_SIZES] = sizes, .body = body}, window);
}

sy_node *sy_dot(sy_node *lhs, sy_node *rhs, const sy_dot_dims *dims, sy_dtype result, sy_precision precision) {
  return make(&(sy_node){
      .op = SY_OP_DOT,
      ARGS(lhs, rhs),
      .type = {.dtype = result},
      .attrs = {dims->lhs_batch, dims->rhs_batch, dims->lhs_contract, dims->rhs_contract, SY_INTS(precision)},
  });
}

sy_node *sy_convolution(sy_node *x, sy_node *kernel, const sy_conv_dims *dims, const sy_window *window, sy_dtype result,
                        sy_precision precision) {
  sy_node key = {.op = SY_OP_CONVOLUTION, ARGS(x, kernel), .type = {.dtype = result}};
  key.attrs[SY_CONV_INPUT_DIMS] = dims->input;
  key.attrs[SY_CONV_KERNEL_DIMS] = dims->kernel;
  key.attrs[SY_CONV_OUTPUT_DIMS] = dims->output;
  key.attrs[SY_CONV_FEATURE_GROUPS] = (sy_ints){1, &dims->groups};
  key.attrs[SY_CONV_PRECISION] = SY_INTS(precision);
  return make_windowed(key, window);
}

sy_node *sy_fft(sy_node *x, sy_fft_type type, sy_ints lengths) {
  return make(&(sy_node){.op = SY_OP_FFT, ARGS(x), .attrs = {SY_INTS(type), lengths}});
}

sy_node *sy_cholesky(sy_node *a, bool lower) {
  return make(&(sy_node){.op = SY_OP_CHOLESKY, ARGS(a), .attrs = {SY_INTS(lower)}});
}

sy_node *sy_triangular_solve(sy_node *a, sy_node *b, bool left, sy_triangle triangle) {
  return make(&(sy_node){
      .op = SY_OP_TRIANGULAR_SOLVE,
      ARGS(a, b),
      .attrs = {SY_INTS(triangle.lower), SY_INTS(left), SY_INTS(triangle.unit_diagonal),
                SY_INTS(triangle.transposition)},
  });
}

sy_node *sy_composite(const char *name, int nargs, sy_node *const *args, int nsettings, const sy_setting *settings,
                      const sy_func *decomposition) {
  return make(&(sy_node){.op = SY_OP_COMPOSITE,
                         .nargs = nargs,
                         .args = args,
                         .name = name,
                         .nsettings = nsettings,
                         .settings = settings,
                         .body = decomposition});
}

sy_node *sy_optimization_barrier(int count, sy_node *const *operands) {
  return make(&(sy_node){.op = SY_OP_OPTIMIZATION_BARRIER, .nargs = count, .args = operands});
}
