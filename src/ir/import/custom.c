// The custom calls that JAX makes on a platform for which it has no library of its own.
#include "ir/core/control.h"
#include "ir/core/shape.h"
#include "ir/import/import.h"

// ---- The largest elements

// Sorts the first two operands, and keeps as much of each as the results have.
static void return_first(sy_site *site, sy_node *const pair[2], int64_t dim, const sy_func *comparator) {
  static const int64_t zeros[SY_MAX_RANK];
  sy_module_fail(site->im->module, sy_need_dim(dim, pair[0]->type.rank));
  sy_node *sorted = sy_sort(2, pair, (int)dim, comparator);
  for (int i = 0; i < 2; i++) {
    site->results[i] =
        sy_slice(sorted->results[i], (sy_ints){pair[0]->type.rank, zeros}, sy_site_dims(site, i), SY_NO_INTS);
  }
}

static void import_top_k(sy_site *site) {
  const sy_source_attr *settings = sy_site_attr(site, "mhlo.attributes", SY_ATTR_DICTIONARY);
  bool searches = settings && sy_import_charge(site->im, settings->entries.count / 8);
  const sy_source_attr *largest = searches ? sy_source_find(settings->entries, "largest") : NULL;
  sy_node *x = site->args[0], *p[4];
  sy_func *comparator = sy_func_create(site->im->module);
  for (int i = 0; i < 4; i++) p[i] = sy_parameter(comparator, &(sy_type){.dtype = i < 2 ? x->type.dtype : SY_I32});
  sy_node key = {.op = SY_OP_COMPARE,
                 .nargs = 2,
                 .args = p,
                 .attrs = {SY_INTS(!largest || largest->integer ? SY_GT : SY_LT), SY_INTS(sy_is_float(x->type.dtype))}};
  sy_func_return(comparator, 1, (sy_node *[]){sy_intern(comparator, &key)});
  int last = x->type.rank - 1;
  return_first(site, (sy_node *[]){x, sy_iota(site->func, SY_I32, sy_dims(x), last)}, last, comparator);
}

// The exact answer meets any target of recall.
static void import_approximate_top_k(sy_site *site) {
  const sy_source_attr *callees = sy_site_attr(site, "called_computations", SY_ATTR_LIST);
  const sy_source_attr *config = sy_source_find(site->op->attrs, "mhlo.backend_config");
  if (!config) config = sy_source_find(site->op->attrs, "backend_config");
  const sy_source_attr *dim =
      config && config->kind == SY_ATTR_DICTIONARY ? sy_source_find(config->entries, "reduction_dim") : NULL;
  if (SY_SITE_NEED(site, dim && dim->kind == SY_ATTR_INTEGER && callees && callees->entries.count == 1,
                   "the call needs a reduction_dim and a comparator")) {
    sy_import_charge(site->im, config->entries.count / 8);
    return_first(site, site->args, dim->integer, sy_import_function(site->im, callees->entries.at[0].value->text));
  }
}

// ---- QR by Householder reflections, as LAPACK's geqrf and orgqr define it. Matrices are [batch, rows, columns].

static sy_node *conjugate(sy_node *x) {
  return sy_is_complex(x->type.dtype) ? sy_complex(sy_real(x), sy_unary(SY_OP_NEGATE, sy_imag(x))) : x;
}

static sy_node *along(sy_node *per_matrix, const sy_node *like) {
  return sy_broadcast(per_matrix, sy_dims(like), SY_INTS(0));
}

// How each element's place along `dim` compares with a scalar.
static sy_node *place_is(sy_direction direction, const sy_node *like, int dim, sy_node *index) {
  return sy_compare(direction, sy_iota(like->func, SY_I32, sy_dims(like), dim), index);
}

// Drops the last dimension, by taking one place of it.
static sy_node *pick(sy_node *x, sy_node *index) {
  sy_type part = x->type;
  int last = part.rank > 0 ? part.rank - 1 : 0;
  sy_node *starts[SY_MAX_RANK];
  for (int i = 0; i <= last; i++) starts[i] = i == last ? index : sy_like(index, 0);
  part.dims[last] = 1;
  return sy_reshape(sy_dynamic_slice(x, starts, (sy_ints){part.rank, part.dims}), (sy_ints){last, part.dims});
}

static sy_node *over_rows(sy_op op, sy_node *x) {
  sy_node *zero = sy_splat(x->func, x->type.dtype, SY_NO_INTS, 0);
  return sy_reduce(1, &x, &zero, SY_INTS(1), sy_combiner(x->func->module, op, x->type.dtype));
}

static sy_node *length_of(sy_node *x) {
  sy_node *size = sy_unary(SY_OP_ABS, x), *scale = over_rows(SY_OP_MAXIMUM, size);
  scale = sy_select(sy_compare(SY_GT, scale, sy_like(scale, 0)), scale, sy_like(scale, 1));
  size = sy_div(size, along(scale, size));
  return sy_mul(scale, sy_unary(SY_OP_SQRT, over_rows(SY_OP_ADD, sy_mul(size, size))));
}

// (1 - tau v v') a, where v is 0 above row j, 1 in it, and `below` under it.
static sy_node *reflect(sy_node *a, sy_node *below, sy_node *tau, sy_node *j) {
  sy_node *v = sy_select(place_is(SY_GT, below, 1, j), below, sy_convert(place_is(SY_EQ, below, 1, j), a->type.dtype));
  v = sy_broadcast(v, sy_dims(a), SY_INTS(0, 1));
  sy_node *weights = over_rows(SY_OP_ADD, sy_mul(conjugate(v), a));
  weights = sy_mul(weights, along(tau, weights));
  return sy_sub(a, sy_mul(v, sy_broadcast(weights, sy_dims(a), SY_INTS(0, 2))));
}

// (j, a, taus): clears column j under the diagonal, and keeps the reflection there.
static void factor_column(sy_node **values) {
  sy_node *j = values[0], *a = values[1], *x = pick(a, j), *alpha = pick(x, j), *zeros = sy_like(x, 0);
  sy_dtype dtype = a->type.dtype;
  sy_node *rest = length_of(sy_select(place_is(SY_GT, x, 1, j), x, zeros)), *zero = sy_like(rest, 0);
  sy_node *idle = sy_binary(SY_OP_AND, sy_compare(SY_EQ, rest, zero), sy_compare(SY_EQ, sy_imag(alpha), zero));
  sy_node *length = sy_hypot(sy_unary(SY_OP_ABS, alpha), rest);
  sy_node *beta =
      sy_select(idle, alpha, sy_convert(sy_unary(SY_OP_NEGATE, sy_copy_sign(length, sy_real(alpha))), dtype));
  sy_node *tau = sy_select(idle, sy_like(alpha, 0), sy_div(sy_sub(beta, alpha), beta));
  sy_node *below = sy_div(x, along(sy_select(idle, sy_like(alpha, 1), sy_sub(alpha, beta)), x));
  sy_node *column = sy_select(place_is(SY_GT, x, 1, j), below, sy_select(place_is(SY_EQ, x, 1, j), along(beta, x), x));
  sy_node *done = sy_select(place_is(SY_EQ, a, 2, j), sy_broadcast(column, sy_dims(a), SY_INTS(0, 1)), a);
  values[1] = sy_select(place_is(SY_GT, a, 2, j), reflect(a, below, conjugate(tau), j), done);
  values[2] = sy_select(place_is(SY_EQ, values[2], 1, j), along(tau, values[2]), values[2]);
}

// (step, q, taus, a): applies the reflections from the last to the first.
static void apply_reflection(sy_node **values) {
  sy_node *j = sy_sub(sy_like(values[0], (double)(values[2]->type.dims[1] - 1)), values[0]);
  values[1] = reflect(values[1], pick(values[3], j), pick(values[2], j), j);
}

enum { MOST_CARRIED = 4 };

// Repeats a step that changes the values. The first of them, which is set here, counts the trips.
static void repeat(int64_t trips, int count, sy_node **values, void (*step)(sy_node **values)) {
  sy_func *func = values[1]->func;
  if (!trips || sy_module_failed(func->module)) return;
  sy_func *condition = sy_func_create(func->module), *body = sy_func_create(func->module);
  sy_node *tested[MOST_CARRIED], *next[MOST_CARRIED];
  values[0] = sy_splat(func, SY_I32, SY_NO_INTS, 0);
  for (int i = 0; i < count; i++) {
    tested[i] = sy_parameter(condition, &values[i]->type);
    next[i] = sy_parameter(body, &values[i]->type);
  }
  sy_func_return(condition, 1, (sy_node *[]){sy_compare(SY_LT, tested[0], sy_like(tested[0], (double)trips))});
  step(next);
  next[0] = sy_add(next[0], sy_like(next[0], 1));
  sy_func_return(body, count, next);
  sy_node *loop = sy_while(count, values, condition, body);
  for (int i = 0; i < count; i++) values[i] = loop->results[i];
}

// With one batch dimension, in the compute type.
static sy_node *batched(const sy_site *site, sy_node *x, int own_rank) {
  int batch_rank = x->type.rank - own_rank;
  if (!SY_SITE_NEED(site, batch_rank >= 0 && sy_is_inexact(x->type.dtype), "the call takes matrices of floats"))
    return x;
  int64_t dims[3] = {sy_product(batch_rank, x->type.dims)};
  for (int i = 0; i < own_rank; i++) dims[1 + i] = x->type.dims[batch_rank + i];
  return sy_reshape(sy_convert(x, sy_compute_dtype(x->type.dtype)), (sy_ints){1 + own_rank, dims});
}

static void return_unbatched(sy_site *site, sy_node *const *values) {
  for (int i = 0; i < site->nresults; i++) {
    site->results[i] = sy_reshape(sy_convert(values[i], site->args[0]->type.dtype), sy_site_dims(site, i));
  }
}

static void import_qr(sy_site *site) {
  sy_node *a = batched(site, site->args[0], 2);
  int64_t count = sy_min64(a->type.dims[1], a->type.dims[2]);
  sy_node *values[MOST_CARRIED] = {NULL, a, sy_splat(site->func, a->type.dtype, SY_INTS(a->type.dims[0], count), 0)};
  repeat(count, 3, values, factor_column);
  return_unbatched(site, values + 1);
}

static void import_householder_product(sy_site *site) {
  sy_node *a = batched(site, site->args[0], 2), *taus = batched(site, site->args[1], 1);
  sy_node *diagonal = place_is(SY_EQ, a, 1, sy_iota(site->func, SY_I32, sy_dims(a), 2));
  sy_node *values[MOST_CARRIED] = {NULL, sy_convert(diagonal, a->type.dtype), taus, a};
  repeat(taus->type.dims[1], 4, values, apply_reflection);
  return_unbatched(site, values + 1);
}

const sy_handler sy_custom_handlers[] = {
    {"@mhlo.topk", import_top_k, 1, 2, 0, true},
    {"@ApproxTopK", import_approximate_top_k, 4, 2, 0, true},
    {"@Qr", import_qr, 1, 2, 0, false},
    {"@ProductOfElementaryHouseholderReflectors", import_householder_product, 2, 1, 0, false},
    // There is one memory and one layout.
    {"@annotate_device_placement", sy_import_identity, -1, -1, 0, true},
    {"@LayoutConstraint", sy_import_identity, -1, -1, 0, true},
    {0},
};
