// Ops on whole arrays that have no node of their own, or forms that their node lacks.
#include "ir/core/attrs.h"
#include "ir/core/shape.h"
#include "ir/import/import.h"

// ---- Regions

// Repeats a function of scalars on arrays with these sizes, and gives its one result.
static sy_node *apply(sy_site *site, const sy_func *body, sy_func *into, int count, sy_node *const *args,
                      sy_ints sizes) {
  bool fits = body->nparams == count && body->nresults == 1;
  for (int i = 0; fits && i < count; i++) fits = sy_is_scalar(body->params[i], args[i]->type.dtype);
  sy_node **copies = sy_import_zalloc(site->im, body->nnodes, sizeof(sy_node *));
  if (!SY_SITE_NEED(site, fits, "the region must take %d scalars of the operands' types, and return one", count)) {
    return sy_func_placeholder(into);
  }
  for (int id = 0; id < body->nnodes && sy_import_ok(site->im); id++) {
    sy_node key = *body->nodes[id], *operands[3] = {0};
    bool pointwise = sy_ops[key.op].traits & SY_POINTWISE || (key.op >= SY_OP_REAL && key.op <= SY_OP_COMPLEX);
    if (key.op == SY_OP_PARAMETER) {
      copies[id] = args[sy_attr(&key, SY_INDEX)];
    } else if (key.type.rank || !(pointwise || key.op == SY_OP_CONSTANT || key.op == SY_OP_BROADCAST)) {
      SY_IMPORT_FAIL(site->im, SY_UNIMPLEMENTED, "the region may have only pointwise ops on scalars");
    } else {
      for (int i = 0; i < key.nargs; i++) operands[i] = copies[key.args[i]->id];
      key.args = operands;
      copies[id] = key.op == SY_OP_BROADCAST ? operands[0] : sy_intern(into, &key);
      if (key.op == SY_OP_CONSTANT) copies[id] = sy_broadcast(copies[id], sizes, SY_NO_INTS);
    }
  }
  return sy_import_ok(site->im) ? copies[body->results[0]->id] : sy_func_placeholder(into);
}

static void import_map(sy_site *site) {
  const sy_func *body = sy_import_closed(site->im, site->op->regions);
  site->results[0] = apply(site, body, site->func, site->nargs, site->args, sy_site_dims(site, 0));
}

// A region may combine in a wider type than that of the operands, which then applies to the results.
static void import_combining(sy_site *site, sy_op op) {
  sy_node key = sy_site_key(site, op);
  int count = site->nargs / 2;
  for (int i = 0; i < count && i < key.body->nparams && sy_import_ok(site->im); i++) {
    sy_dtype dtype = key.body->params[i]->type.dtype;
    sy_node **pair[] = {&site->args[i], &site->args[site->nargs - count + i]};
    for (int j = 0; j < 2; j++) {
      sy_dtype given = (*pair[j])->type.dtype;
      bool widens = sy_is_integer(given) ? sy_is_integer(dtype) : sy_dtypes[given].kind == sy_dtypes[dtype].kind;
      if (widens && sy_dtype_bytes(given) <= sy_dtype_bytes(dtype)) *pair[j] = sy_convert(*pair[j], dtype);
    }
  }
  sy_site_intern(site, &key);
}

static void import_reduce(sy_site *site) { import_combining(site, SY_OP_REDUCE); }
static void import_reduce_window(sy_site *site) { import_combining(site, SY_OP_REDUCE_WINDOW); }
static void import_scatter(sy_site *site) { import_combining(site, SY_OP_SCATTER); }

// Of two (value, index) pairs, keeps the first if `select` says so. Padding has the index -1, and is never kept.
static const sy_func *selector(sy_site *site, const sy_func *select, sy_dtype dtype, sy_dtype index_dtype) {
  sy_func *body = sy_func_create(site->im->module);
  sy_node *p[4];
  for (int i = 0; i < 4; i++) p[i] = sy_parameter(body, &(sy_type){.dtype = i % 2 ? index_dtype : dtype});
  sy_node *zero = sy_like(p[1], 0), *keeps = apply(site, select, body, 2, (sy_node *[]){p[0], p[2]}, SY_NO_INTS);
  keeps = sy_or(sy_and(keeps, sy_compare(SY_GE, p[1], zero)), sy_compare(SY_LT, p[3], zero));
  sy_func_return(body, 2, (sy_node *[]){sy_select(keeps, p[0], p[2]), sy_select(keeps, p[1], p[3])});
  return body;
}

// How many windows of a reduce_window may cover one element along a dimension.
static int64_t overlap(const sy_node *windows, int d) {
  return sy_ceil_div(windows->attrs[SY_WINDOW_SIZES].v[d], windows->attrs[SY_WINDOW_STRIDES].v[d]);
}

// Returns how many windows may cover one element, over all dimensions together. Returns 0 if that is too many for each
// element to look at every one of them.
static int64_t few_overlaps(const sy_node *windows) {
  enum { MOST_OVERLAPS = 9 };
  const sy_type *x = &windows->args[0]->type;
  int64_t count = 2 * x->rank <= SY_MAX_RANK && sy_type_count(&windows->type) > 0;
  for (int d = 0; d < x->rank && count; d++) {
    int64_t low = windows->attrs[SY_WINDOW_PADDING].v[2 * (int64_t)d];
    bool modest = windows->attrs[SY_WINDOW_STRIDES].v[d] <= x->dims[d] && low >= 0 && low <= x->dims[d];
    count = modest && overlap(windows, d) <= MOST_OVERLAPS / count ? count * overlap(windows, d) : 0;
  }
  return count;
}

// Gives each element the value of one of the windows that may cover it: number 0 is the last to start.
static sy_node *by_element(const sy_node *windows, sy_node *values, int64_t number, double absent) {
  const sy_type *x = &windows->args[0]->type;
  const int rank = x->rank;
  if (rank > SY_MAX_RANK / 2) __builtin_unreachable();
  int64_t before[SY_MAX_RANK], after[SY_MAX_RANK], places[SY_MAX_RANK], split[SY_MAX_RANK], merged[SY_MAX_RANK];
  int64_t start[SY_MAX_RANK], limit[SY_MAX_RANK];
  int64_t later = few_overlaps(windows); // the overlaps of the dimensions after d
  for (int64_t d = 0; d < rank; d++) {
    later /= overlap(windows, (int)d);
    start[d] = windows->attrs[SY_WINDOW_PADDING].v[2 * d];
    limit[d] = start[d] + x->dims[d];
    places[d] = 2 * d;
    split[2 * d + 1] = windows->attrs[SY_WINDOW_STRIDES].v[d];
    split[2 * d] = sy_ceil_div(limit[d], split[2 * d + 1]);
    merged[d] = split[2 * d] * split[2 * d + 1];
    before[d] = number / later % overlap(windows, (int)d);
    after[d] = split[2 * d] - values->type.dims[d] - before[d];
  }
  sy_node *filler = sy_splat(values->func, values->type.dtype, SY_NO_INTS, absent);
  values = sy_pad(values, filler, (sy_ints){rank, before}, (sy_ints){rank, after}, SY_NO_INTS);
  values = sy_broadcast(values, (sy_ints){2 * rank, split}, (sy_ints){rank, places});
  return sy_slice(sy_reshape(values, (sy_ints){rank, merged}), (sy_ints){rank, start}, (sy_ints){rank, limit},
                  SY_NO_INTS);
}

// Finds the flat index that each window selects, and scatters to those. Where few windows overlap, as in pooling, each
// element instead asks its windows whether they chose it, which is pointwise.
static void import_select_and_scatter(sy_site *site) {
  sy_func *func = site->func;
  sy_node *x = site->args[0], *source = site->args[1];
  const sy_func *select = sy_import_closed(site->im, &site->op->regions[0]);
  const sy_func *combine = sy_import_closed(site->im, &site->op->regions[1]);
  int64_t count = sy_type_count(&x->type), windows = sy_type_count(&source->type);
  sy_dtype index_dtype = count > INT32_MAX ? SY_I64 : SY_I32, dtype = sy_site_type(site, 0)->dtype;
  sy_node *args[] = {x, sy_reshape(sy_iota(func, index_dtype, SY_INTS(count), 0), sy_dims(x)),
                     sy_splat(func, x->type.dtype, SY_NO_INTS, 0), sy_splat(func, index_dtype, SY_NO_INTS, -1)};
  sy_node key = {
      .op = SY_OP_REDUCE_WINDOW, .nargs = 4, .args = args, .body = selector(site, select, x->type.dtype, index_dtype)};
  key.attrs[SY_WINDOW_SIZES] = sy_site_ints(site, "window_dimensions");
  key.attrs[SY_WINDOW_STRIDES] = sy_site_ints(site, "window_strides");
  key.attrs[SY_WINDOW_PADDING] = sy_site_ints(site, "padding");
  const sy_node *reduction = sy_intern(func, &key);
  sy_node *chosen = reduction->results[1];
  SY_SITE_NEED(site, sy_same_dims(&chosen->type, &source->type), "the source must have an element for each window");
  sy_node *start = sy_broadcast(sy_convert(site->args[2], dtype), SY_INTS(count), SY_NO_INTS);
  bool one_op = sy_import_ok(site->im) && combine->nnodes == 3 && sy_ops[combine->nodes[2]->op].traits & SY_COMMUTES;
  int64_t overlaps = one_op ? few_overlaps(reduction) : 0;
  sy_node *result = sy_reshape(start, sy_dims(x));
  for (int64_t number = overlaps - 1; number >= 0; number--) {
    sy_node *pair[] = {result, by_element(reduction, sy_convert(source, dtype), number, 0)};
    sy_node *is_chosen = sy_compare(SY_EQ, by_element(reduction, chosen, number, -1), args[1]);
    result = sy_select(is_chosen, apply(site, combine, func, 2, pair, sy_dims(x)), result);
  }
  if (!overlaps)
    result =
        sy_scatter(start, sy_reshape(chosen, SY_INTS(windows)), sy_reshape(sy_convert(source, dtype), SY_INTS(windows)),
                   &(sy_indexing){SY_NO_INTS, SY_INTS(0), SY_INTS(0), 1}, combine);
  site->results[0] = sy_reshape(result, sy_dims(x));
}

// ---- Products

// A dot's algorithm names the least precision that the caller accepts, so the highest precision satisfies any of them.
static void finish_product(sy_site *site, sy_node *key, int precision_place) {
  static const int64_t highest = SY_PRECISION_HIGHEST;
  const sy_source_attr *algorithm = sy_source_find(site->op->attrs, "num_primitive_operations");
  if (algorithm && algorithm->kind == SY_ATTR_INTEGER) key->attrs[precision_place] = (sy_ints){1, &highest};
  sy_dtype left = site->args[0]->type.dtype, right = site->args[1]->type.dtype, common = key->type.dtype;
  if (sy_is_float(left) && sy_is_float(right)) common = left == SY_F64 || right == SY_F64 ? SY_F64 : SY_F32;
  for (int i = 0; left != right && i < 2; i++) site->args[i] = sy_convert(site->args[i], common);
  key->nargs = 2;
  sy_site_intern(site, key);
}

static void import_dot_general(sy_site *site) {
  sy_node key = sy_site_key(site, SY_OP_DOT);
  finish_product(site, &key, SY_DOT_PRECISION);
}

static void import_dot(sy_site *site) {
  sy_node key = sy_site_key(site, SY_OP_DOT);
  key.attrs[SY_DOT_LHS_CONTRACT] = SY_INTS(site->args[0]->type.rank - 1);
  key.attrs[SY_DOT_RHS_CONTRACT] = SY_INTS(0);
  finish_product(site, &key, SY_DOT_PRECISION);
}

// The value of an operand that stands for an attribute.
static sy_ints constant_ints(const sy_site *site, int operand) {
  const sy_node *node = site->args[operand];
  int64_t count = sy_type_count(&node->type), step = node->splat ? 0 : sy_dtype_bytes(node->type.dtype);
  if (node->op != SY_OP_CONSTANT || !sy_is_integer(node->type.dtype) || count > SY_LONGEST_ATTR) {
    SY_IMPORT_FAIL(site->im, SY_UNIMPLEMENTED, "operand %d must be a short constant of integers", operand);
  }
  int64_t *values = sy_import_zalloc(site->im, count, sizeof *values);
  for (int i = 0; values && i < count; i++)
    values[i] = sy_load_int(node->type.dtype, (const char *)node->data + i * step);
  return (sy_ints){values ? (int)count : 0, values};
}

// Our nodes have no window_reversal, so the kernel is reversed along those dimensions instead.
static void import_convolution(sy_site *site) {
  sy_node key = sy_site_key(site, SY_OP_CONVOLUTION);
  if (site->nargs == 3) key.attrs[SY_WINDOW_PADDING] = constant_ints(site, 2);
  sy_ints flags = sy_site_ints(site, "window_reversal"), kernel = key.attrs[SY_CONV_KERNEL_DIMS];
  if (!SY_SITE_NEED(site, !flags.n || flags.n == kernel.n - 2,
                    "window_reversal must have a flag for each spatial dimension"))
    return;
  int64_t dims[SY_LONGEST_ATTR];
  int count = 0;
  for (int i = 0; i < flags.n; i++) {
    if (flags.v[i]) dims[count++] = kernel.v[2 + i];
  }
  site->args[1] = sy_reverse(site->args[1], (sy_ints){count, dims});
  finish_product(site, &key, SY_CONV_PRECISION);
}

// ---- Sizes

static void import_broadcast(sy_site *site) {
  int64_t dims[SY_MAX_RANK];
  int rank = site->args[0]->type.rank;
  for (int i = 0; i < rank; i++) dims[i] = sy_site_type(site, 0)->rank - rank + i;
  site->results[0] = sy_broadcast(site->args[0], sy_site_dims(site, 0), (sy_ints){rank, dims});
}

static void import_dimension_size(sy_site *site) {
  const sy_type *type = &site->args[0]->type;
  int64_t dim = sy_site_int(site, "dimension", -1);
  sy_module_fail(site->im->module, sy_need_dim(dim, type->rank));
  if (sy_import_ok(site->im)) site->results[0] = sy_splat_int(site->func, SY_I32, SY_NO_INTS, type->dims[dim]);
}

// The op with its first `kept` operands. Each later one becomes an attribute from `place` on, or is -1 where the
// result's static type says the same.
static void import_dynamic(sy_site *site, sy_op op, int kept, int place) {
  sy_node key = sy_site_key(site, op);
  for (int i = kept; place >= 0 && i < site->nargs; i++) key.attrs[place + i - kept] = constant_ints(site, i);
  key.nargs = kept;
  sy_site_intern(site, &key);
}

static void import_dynamic_iota(sy_site *site) { import_dynamic(site, SY_OP_IOTA, 0, -1); }
static void import_dynamic_reshape(sy_site *site) { import_dynamic(site, SY_OP_RESHAPE, 1, -1); }
static void import_dynamic_broadcast(sy_site *site) { import_dynamic(site, SY_OP_BROADCAST, 1, -1); }
static void import_dynamic_pad(sy_site *site) { import_dynamic(site, SY_OP_PAD, 2, SY_PAD_LOW); }
static void import_dynamic_gather(sy_site *site) { import_dynamic(site, SY_OP_GATHER, 2, SY_GATHER_SLICE_SIZES); }

// The limits follow from the starts, the strides and the result's sizes.
static void import_real_dynamic_slice(sy_site *site) {
  static const int64_t zeros[SY_MAX_RANK];
  sy_node *x = site->args[0], *starts[SY_MAX_RANK];
  sy_ints strides = constant_ints(site, 3), sizes = sy_site_dims(site, 0);
  int64_t spans[SY_MAX_RANK];
  int rank = x->type.rank;
  if (!SY_SITE_NEED(site, strides.n == rank && sizes.n == rank, "there must be a stride and a size for each dimension"))
    return;
  for (int i = 0; i < rank; i++) {
    starts[i] = sy_reshape(sy_slice(site->args[1], SY_INTS(i), SY_INTS(i + 1), SY_NO_INTS), SY_NO_INTS);
    spans[i] = sy_dilated(sizes.v[i], sy_max64(strides.v[i], 1));
  }
  if (!sy_import_ok(site->im)) return;
  x = sy_dynamic_slice(x, starts, (sy_ints){rank, spans});
  site->results[0] = sy_slice(x, (sy_ints){rank, zeros}, (sy_ints){rank, spans}, strides);
}

// ---- Batch norm, in the compute type

typedef struct norm {
  sy_site *site;
  sy_node *x, *epsilon;
  int64_t feature;
} norm;

static sy_node *norm_operand(const sy_site *site, int index) {
  return sy_convert(site->args[index], sy_compute_dtype(site->args[0]->type.dtype));
}

static norm open_norm(sy_site *site) {
  const sy_source_attr *epsilon = sy_site_attr(site, "epsilon", SY_ATTR_FLOAT);
  norm n = {site, norm_operand(site, 0), NULL, sy_site_int(site, "feature_index", -1)};
  SY_SITE_NEED(site, epsilon && sy_is_float(n.x->type.dtype), "the op takes floats and an epsilon");
  sy_module_fail(site->im->module, sy_need_dim(n.feature, n.x->type.rank));
  n.epsilon = sy_splat(site->func, n.x->type.dtype, SY_NO_INTS, epsilon ? epsilon->real : 0);
  return n;
}

static sy_node *per_feature(const norm *n, sy_node *features) {
  return sy_broadcast(features, sy_dims(n->x), SY_INTS(n->feature));
}
static sy_node *inverse_deviation(const norm *n, sy_node *variance) {
  return sy_unary(SY_OP_RSQRT, sy_add(variance, n->epsilon));
}

static sy_node *sum(const norm *n, sy_node *x) {
  sy_list others = sy_all_but(x->type.rank, (int)n->feature);
  return sy_reduce_by(SY_OP_ADD, x, SY_VIEW(others));
}

static sy_node *mean(const norm *n, sy_node *x) {
  sy_list others = sy_all_but(x->type.rank, (int)n->feature);
  return sy_mean(x, SY_VIEW(others));
}

static sy_node *normalise(const norm *n, sy_node *centred, sy_node *variance) {
  sy_node *scale = sy_mul(norm_operand(n->site, 1), inverse_deviation(n, variance));
  return sy_add(sy_mul(centred, per_feature(n, scale)), per_feature(n, norm_operand(n->site, 2)));
}

static void return_norm(sy_site *site, int count, sy_node *const *results) {
  for (int i = 0; i < count; i++) site->results[i] = sy_convert(results[i], site->args[0]->type.dtype);
}

static void import_norm_inference(sy_site *site) {
  norm n = open_norm(site);
  sy_node *y = normalise(&n, sy_sub(n.x, per_feature(&n, norm_operand(site, 3))), norm_operand(site, 4));
  return_norm(site, 1, &y);
}

static void import_norm_training(sy_site *site) {
  norm n = open_norm(site);
  sy_node *average = mean(&n, n.x), *centred = sy_sub(n.x, per_feature(&n, average));
  sy_node *variance = mean(&n, sy_mul(centred, centred));
  return_norm(site, 3, (sy_node *[]){normalise(&n, centred, variance), average, variance});
}

static void import_norm_grad(sy_site *site) {
  norm n = open_norm(site);
  sy_node *rstd = inverse_deviation(&n, norm_operand(site, 3)), *dy = norm_operand(site, 4);
  sy_node *unit = sy_mul(sy_sub(n.x, per_feature(&n, norm_operand(site, 2))), per_feature(&n, rstd)),
          *product = sy_mul(dy, unit);
  sy_node *dx = sy_sub(sy_sub(dy, per_feature(&n, mean(&n, dy))), sy_mul(unit, per_feature(&n, mean(&n, product))));
  dx = sy_mul(dx, per_feature(&n, sy_mul(norm_operand(site, 1), rstd)));
  return_norm(site, 3, (sy_node *[]){dx, sum(&n, product), sum(&n, dy)});
}

const sy_handler sy_array_handlers[] = {
    {"reduce", import_reduce, -1, -1, 1, true},
    {"reduce_window", import_reduce_window, -1, -1, 1, true},
    {"scatter", import_scatter, -1, -1, 1, true},
    {"select_and_scatter", import_select_and_scatter, 3, 1, 2, true},
    {"map", import_map, -1, 1, 1, true},
    {"dot_general", import_dot_general, 2, 1, 0, false},
    {"dot", import_dot, 2, 1, 0, false},
    {"convolution", import_convolution, 2, 1, 0, false},
    {"dynamic_conv", import_convolution, 3, 1, 0, false},
    {"broadcast", import_broadcast, 1, 1, 0, true},
    {"get_dimension_size", import_dimension_size, 1, 1, 0, true},
    {"dynamic_iota", import_dynamic_iota, 1, 1, 0, false},
    {"dynamic_reshape", import_dynamic_reshape, 2, 1, 0, true},
    {"dynamic_broadcast_in_dim", import_dynamic_broadcast, 2, 1, 0, true},
    {"real_dynamic_slice", import_real_dynamic_slice, 4, 1, 0, true},
    {"dynamic_pad", import_dynamic_pad, 5, 1, 0, true},
    {"dynamic_gather", import_dynamic_gather, 3, 1, 0, true},
    {"batch_norm_inference", import_norm_inference, 5, 1, 0, false},
    {"batch_norm_training", import_norm_training, 3, 3, 0, false},
    {"batch_norm_grad", import_norm_grad, 5, 3, 0, false},
    {0},
};
