#include "aten/ops/spatial/taps.h"

#include "ir/recipes/nodes.h"

// Returns whether each output's taps should be gathered as one slice.
static bool in_slices(const sy_taps *taps) { return taps->consecutive && taps->indices->type.dims[0] >= 16; }

static sy_node *first_places(const sy_taps *taps) { return sy_flatten(sy_slice_along(taps->indices, 0, 0, 1)); }

sy_node *sy_taps_take(sy_node *x, int dim, const sy_taps *taps) {
  if (!in_slices(taps) || sy_type_count(&x->type) == 0) return sy_take(x, dim, taps->indices);
  sy_list window = sy_all_but(x->type.rank + 1, dim), slice = sy_list_of(sy_dims(x));
  slice.v[dim] = taps->indices->type.dims[0];
  sy_indexing indexing = {SY_VIEW(window), SY_NO_INTS, SY_INTS(dim), 1};
  return sy_move_dim(sy_gather(x, first_places(taps), &indexing, SY_VIEW(slice)), dim, dim + 1);
}

sy_node *sy_taps_mask(sy_node *taken, int dim, const sy_taps *taps, sy_node *filler) {
  if (!taps->present) return taken;
  return sy_select(sy_broadcast(taps->present, sy_dims(taken), SY_INTS(dim, dim + 1)), taken, filler);
}

static sy_node *zero_like(const sy_node *x) { return sy_identity(x->func, SY_OP_ADD, x->type.dtype); }

// `terms` has [width, outputs] from `dim` on.
static sy_node *weighted(sy_node *terms, int dim, const sy_taps *taps) {
  if (!taps->weights) return terms;
  return sy_mul(terms, sy_broadcast(taps->weights, sy_dims(terms), SY_INTS(dim, dim + 1)));
}

// Adds up consecutive taps, of which only the first and the last need a mask.
static sy_node *sum_slices(sy_node *terms, int dim, const sy_taps *taps) {
  int64_t width = taps->indices->type.dims[0];
  sy_node *total = sy_reduce_by(SY_OP_ADD, sy_slice_along(terms, dim, 1, width - 2), SY_INTS(dim));
  for (int64_t end = 0; end < width; end += width - 1) {
    sy_taps one = {.present = sy_slice_along(taps->present, 0, end, 1)};
    sy_node *term = sy_taps_mask(sy_slice_along(terms, dim, end, 1), dim, &one, zero_like(terms));
    total = sy_add(total, sy_reshape(term, sy_dims(total)));
  }
  return total;
}

// A gather along the last dimension passes over all rows for each tap, so an array with many rows is transposed first.
sy_node *sy_taps_apply(sy_node *x, int dim, const sy_taps *taps) {
  if (dim == x->type.rank - 1 && sy_product(dim, x->type.dims) >= 64 && !in_slices(taps)) {
    int64_t rows = sy_product(dim, x->type.dims);
    sy_list sizes = sy_list_of(sy_dims(x));
    sizes.v[dim] = taps->indices->type.dims[1];
    sy_node *transposed = sy_move_dim(sy_reshape(x, SY_INTS(rows, taps->inputs)), 1, 0);
    return sy_reshape(sy_move_dim(sy_taps_apply(transposed, 0, taps), 0, 1), SY_VIEW(sizes));
  }
  sy_node *terms = weighted(sy_taps_take(x, dim, taps), dim, taps);
  if (in_slices(taps) && taps->present) return sum_slices(terms, dim, taps);
  return sy_reduce_by(SY_OP_ADD, sy_taps_mask(terms, dim, taps, zero_like(x)), SY_INTS(dim));
}

// The dimension is moved to the front, so that each tap adds one contiguous row.
sy_node *sy_taps_apply_transposed(sy_node *gradient, int dim, const sy_taps *taps) {
  gradient = sy_move_dim(gradient, dim, 0);
  sy_list sizes = sy_list_of(sy_dims(gradient));
  int64_t width = taps->indices->type.dims[0], outputs = sizes.v[0], row = sy_product(sizes.n - 1, sizes.v + 1);
  sy_node *shares =
      weighted(sy_expand(sy_reshape(gradient, SY_INTS(outputs, row)), SY_INTS(width, outputs, row)), 0, taps);
  sy_node *total = sy_splat(gradient->func, gradient->type.dtype, SY_INTS(taps->inputs, row), 0);
  if (in_slices(taps) && row > 0) {
    shares = sy_move_dim(sy_taps_mask(shares, 0, taps, zero_like(shares)), 0, 1);
    total = sy_scatter(total, first_places(taps), shares, &(sy_indexing){SY_INTS(1, 2), SY_NO_INTS, SY_INTS(0), 1},
                       sy_combiner(total->func->module, SY_OP_ADD, total->type.dtype));
  } else {
    sy_node *places = sy_taps_mask(taps->indices, 0, taps, sy_like(taps->indices, -1));
    total = sy_put(total, 0, sy_flatten(places), sy_reshape(shares, SY_INTS(width * outputs, row)), SY_OP_ADD);
  }
  sizes.v[0] = taps->inputs;
  return sy_move_dim(sy_reshape(total, SY_VIEW(sizes)), 0, dim);
}

// Dimensions that shrink come first. The last dimension is the slowest to gather along, so it is resized when the array
// is smallest.
sy_list sy_resizing_order(int first, sy_ints from, sy_ints to) {
  sy_list order = {0};
  for (int d = first; d < from.n; d++) {
    if (to.v[d] < from.v[d]) sy_push(&order, d);
  }
  for (int d = from.n - 1; d >= first; d--) {
    if (to.v[d] >= from.v[d]) sy_push(&order, d);
  }
  return order;
}
