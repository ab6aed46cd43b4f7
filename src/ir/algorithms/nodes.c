#include "ir/algorithms/nodes.h"

#include <math.h>

sy_node *sy_conj(sy_node *x) {
  return sy_is_complex(x->type.dtype) ? sy_complex(sy_real(x), sy_negate(sy_imag(x))) : x;
}

sy_node *sy_as_pairs(sy_node *x) {
  int last = x->type.rank;
  return sy_concatenate(2, (sy_node *[]){sy_unsqueeze(sy_real(x), last), sy_unsqueeze(sy_imag(x), last)}, last);
}

sy_node *sy_from_pairs(sy_node *x) {
  x = sy_reshape(x, SY_INTS(sy_type_count(&x->type) / 2, 2));
  return sy_complex(sy_flatten(sy_slice_along(x, 1, 0, 1)), sy_flatten(sy_slice_along(x, 1, 1, 1)));
}

sy_node *sy_abs(sy_node *x) {
  return x->type.dtype == SY_BOOL || sy_is_unsigned(x->type.dtype) ? x : sy_unary(SY_OP_ABS, x);
}

sy_node *sy_round_to(sy_node *x, sy_dtype dtype) {
  if (x->type.dtype == dtype) return x;
  const sy_dtype_info *info = &sy_dtypes[dtype];
  sy_node *rounded = sy_reduce_precision(x, info->exponent_bits, info->mantissa_bits);
  if (info->exponent_bits == sy_dtypes[x->type.dtype].exponent_bits) return rounded;
  // reduce_precision flushes what is subnormal in the narrower type.
  double least_normal = ldexp(1, 2 - (1 << (info->exponent_bits - 1))),
         step = ldexp(least_normal, -info->mantissa_bits);
  sy_node *subnormal = sy_times(sy_unary(SY_OP_ROUND_EVEN, sy_times(x, 1 / step)), step);
  return sy_select(sy_is(sy_abs(x), SY_LT, least_normal), subnormal, rounded);
}

sy_node *sy_iota_like(const sy_node *x, int dim) {
  return sy_iota(x->func, sy_index_dtype(x->type.dims[dim]), sy_dims(x), dim);
}

sy_node *sy_expand(sy_node *x, sy_ints sizes) {
  sy_list dims = sy_range(sizes.n - x->type.rank, sizes.n);
  return sy_broadcast(x, sizes, SY_VIEW(dims));
}

sy_node *sy_broadcast_along(sy_node *x, sy_ints sizes, int dim) { return sy_broadcast(x, sizes, SY_INTS(dim)); }

sy_node *sy_permute(sy_node *x, sy_ints permutation) {
  if (x->op != SY_OP_TRANSPOSE || permutation.n != x->type.rank) return sy_transpose(x, permutation);
  sy_list both = {0};
  for (int i = 0; i < permutation.n; i++) sy_push(&both, x->attrs[SY_DIMS].v[permutation.v[i]]);
  return sy_transpose(x->args[0], SY_VIEW(both));
}

sy_node *sy_move_dim(sy_node *x, int from, int to) {
  if (from >= x->type.rank || to >= x->type.rank) return x;
  sy_list others = sy_all_but(x->type.rank, from), order = {0};
  sy_extend(&order, to, others.v);
  sy_push(&order, from);
  sy_extend(&order, others.n - to, others.v + to);
  return sy_permute(x, SY_VIEW(order));
}

sy_node *sy_flatten(sy_node *x) { return sy_reshape(x, SY_INTS(sy_type_count(&x->type))); }

sy_node *sy_at_least_1d(sy_node *x) { return x->type.rank ? x : sy_flatten(x); }

// Returns the sizes of x with `removed` dimensions from `dim` on replaced by `inserted`.
static sy_list spliced(const sy_node *x, int dim, int removed, sy_ints inserted) {
  sy_list sizes = {0};
  sy_extend(&sizes, dim, x->type.dims);
  sy_extend(&sizes, inserted.n, inserted.v);
  sy_extend(&sizes, x->type.rank - dim - removed, x->type.dims + dim + removed);
  return sizes;
}

sy_node *sy_unsqueeze(sy_node *x, int dim) {
  sy_list sizes = spliced(x, dim, 0, SY_INTS(1));
  return sy_reshape(x, SY_VIEW(sizes));
}

sy_node *sy_slice_along(sy_node *x, int dim, int64_t start, int64_t length) {
  sy_list first = sy_repeated(x->type.rank, 0), limit = sy_list_of(sy_dims(x));
  first.v[dim] = start;
  limit.v[dim] = start + length;
  return sy_slice(x, SY_VIEW(first), SY_VIEW(limit), SY_NO_INTS);
}

static void find_corner(sy_node *start, int dim, sy_node *corner[SY_MAX_RANK]) {
  for (int d = 0; d < SY_MAX_RANK; d++) corner[d] = d == dim ? start : sy_like_int(start, 0);
}

sy_node *sy_slice_at(sy_node *x, int dim, sy_node *start, int64_t length) {
  sy_node *corner[SY_MAX_RANK];
  find_corner(start, dim, corner);
  sy_list sizes = sy_list_of(sy_dims(x));
  sizes.v[dim] = length;
  return sy_dynamic_slice(x, corner, SY_VIEW(sizes));
}

sy_node *sy_update_at(sy_node *x, int dim, sy_node *start, sy_node *part) {
  sy_node *corner[SY_MAX_RANK];
  find_corner(start, dim, corner);
  return sy_dynamic_update_slice(x, part, corner);
}

sy_node *sy_pad_along(sy_node *x, int dim, int64_t low, int64_t high, int64_t interior) {
  sy_list lows = sy_repeated(x->type.rank, 0), highs = lows, gaps = lows;
  lows.v[dim] = low;
  highs.v[dim] = high;
  gaps.v[dim] = interior;
  return sy_pad(x, sy_splat_int(x->func, x->type.dtype, SY_NO_INTS, 0), SY_VIEW(lows), SY_VIEW(highs), SY_VIEW(gaps));
}

sy_node *sy_repeat_each(sy_node *x, int dim, int64_t times) {
  if (times == 1) return x;
  sy_list apart = spliced(x, dim + 1, 0, SY_INTS(times)), kept = sy_all_but(x->type.rank + 1, dim + 1);
  sy_list joined = spliced(x, dim, 1, SY_INTS(x->type.dims[dim] * times));
  return sy_reshape(sy_broadcast(x, SY_VIEW(apart), SY_VIEW(kept)), SY_VIEW(joined));
}

sy_node *sy_take(sy_node *x, int dim, sy_node *indices) {
  if (sy_type_count(&x->type) == 0 || sy_type_count(&indices->type) == 0) {
    sy_list sizes = spliced(x, dim, 1, sy_dims(indices));
    return sy_splat_int(x->func, x->type.dtype, SY_VIEW(sizes), 0);
  }
  sy_list window = sy_range(0, dim), slice = spliced(x, dim, 1, SY_INTS(1));
  for (int d = dim + 1; d < x->type.rank; d++) sy_push(&window, d - 1 + indices->type.rank);
  sy_indexing indexing = {SY_VIEW(window), SY_INTS(dim), SY_INTS(dim), indices->type.rank};
  return sy_gather(x, indices, &indexing, SY_VIEW(slice));
}

sy_node *sy_put(sy_node *x, int dim, sy_node *indices, sy_node *updates, sy_op op) {
  if (sy_type_count(&x->type) == 0 || sy_type_count(&updates->type) == 0) return x;
  sy_list window = sy_all_but(x->type.rank, dim);
  sy_indexing indexing = {SY_VIEW(window), SY_INTS(dim), SY_INTS(dim), 1};
  return sy_scatter(x, indices, updates, &indexing, sy_combiner(x->func->module, op, x->type.dtype));
}

sy_node *sy_identity(sy_func *func, sy_op op, sy_dtype dtype) {
  if (op != SY_OP_MAXIMUM && op != SY_OP_MINIMUM) {
    return sy_splat_int(func, dtype, SY_NO_INTS, op == SY_OP_MULTIPLY || op == SY_OP_AND);
  }
  if (dtype == SY_BOOL) return sy_splat_int(func, dtype, SY_NO_INTS, op == SY_OP_MINIMUM);
  return sy_splat(func, dtype, SY_NO_INTS, op == SY_OP_MAXIMUM ? -INFINITY : INFINITY); // saturates for integers
}

sy_node *sy_reduce_by(sy_op op, sy_node *x, sy_ints dims) {
  if (dims.n == 0) return x;
  sy_node *initial = sy_identity(x->func, op, x->type.dtype);
  return sy_reduce(1, &x, &initial, dims, sy_combiner(x->func->module, op, x->type.dtype));
}

sy_node *sy_reduce_all(sy_op op, sy_node *x) {
  sy_list dims = sy_range(0, x->type.rank);
  return sy_reduce_by(op, x, SY_VIEW(dims));
}

sy_node *sy_mean(sy_node *x, sy_ints dims) {
  int64_t count = 1;
  for (int i = 0; i < dims.n; i++) count *= x->type.dims[dims.v[i]];
  sy_node *sum = sy_reduce_by(SY_OP_ADD, x, dims);
  if (!sy_is_complex(x->type.dtype)) return sy_over(sum, (double)count);
  return sy_complex(sy_over(sy_real(sum), (double)count), sy_over(sy_imag(sum), (double)count));
}

sy_node *sy_broadcast_like(sy_node *reduced, const sy_node *x, sy_ints dims) {
  sy_list kept = {0};
  for (int d = 0; d < x->type.rank; d++) {
    if (!sy_contains(dims, d)) sy_push(&kept, d);
  }
  return sy_broadcast(reduced, sy_dims(x), SY_VIEW(kept));
}

sy_node *sy_scan_by(sy_op op, sy_node *x, int dim) {
  return sy_scan_with(sy_combiner(x->func->module, op, x->type.dtype), sy_identity(x->func, op, x->type.dtype), x, dim);
}

sy_node *sy_scan_with(const sy_func *body, sy_node *identity, sy_node *x, int dim) {
  if (dim >= x->type.rank || sy_type_count(&x->type) == 0 || x->type.dims[dim] == 1) return x;
  sy_list sizes = sy_repeated(x->type.rank, 1), padding = sy_repeated(2 * x->type.rank, 0);
  sizes.v[dim] = x->type.dims[dim];
  padding.v[2 * (size_t)dim] = sizes.v[dim] - 1;
  return sy_reduce_window(x, identity, SY_VIEW(sizes), &(sy_window){.padding = SY_VIEW(padding)}, body);
}

sy_node *sy_sum_runs(sy_node *x, int dim, int64_t length) {
  if (length <= 1) return x;
  return sy_reduce_by(SY_OP_ADD, sy_split_runs(x, dim, length), SY_INTS(dim + 1));
}

sy_node *sy_split_runs(sy_node *x, int dim, int64_t length) {
  sy_list apart = sy_list_of(sy_dims(sy_unsqueeze(x, dim + 1)));
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): `dim` is one of x's dimensions
  apart.v[dim] /= length;
  apart.v[dim + 1] = length;
  return sy_reshape(x, SY_VIEW(apart));
}
