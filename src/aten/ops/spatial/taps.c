#include "aten/ops/spatial/taps.h"

#include "ir/algorithms/composite.h"
#include "ir/algorithms/nodes.h"

enum { FEW_TAPS = 16 };

// Returns whether each output's taps should be gathered as one slice.
static bool in_slices(const sy_taps *taps) { return taps->consecutive && taps->indices->type.dims[0] >= FEW_TAPS; }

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

static sy_node *present_indices(const sy_taps *taps) {
  return sy_taps_mask(taps->indices, 0, taps, sy_like(taps->indices, -1));
}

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

static sy_node *sum_taps(sy_node *x, int dim, const sy_taps *taps) {
  sy_node *terms = sy_taps_take(x, dim, taps);
  if (in_slices(taps) && taps->present) return sum_slices(weighted(terms, dim, taps), dim, taps);
  return sy_reduce_by(SY_OP_ADD, weighted(sy_taps_mask(terms, dim, taps, zero_like(x)), dim, taps), SY_INTS(dim));
}

// Returns what each tap adds to its row: [width, outputs, row] for rows of [outputs, row].
static sy_node *shares_of(sy_node *rows, const sy_taps *taps) {
  return weighted(sy_expand(rows, SY_INTS(taps->indices->type.dims[0], rows->type.dims[0], rows->type.dims[1])), 0,
                  taps);
}

static sy_node *put_shares(sy_node *total, sy_node *rows, const sy_taps *taps) {
  sy_node *places = sy_flatten(present_indices(taps));
  sy_node *shares = sy_reshape(shares_of(rows, taps), SY_INTS(places->type.dims[0], rows->type.dims[1]));
  return sy_put(total, 0, places, shares, SY_OP_ADD);
}

static sy_node *one_tap(sy_node *x, int64_t tap) { return x ? sy_slice_along(x, 0, tap, 1) : NULL; }

// The dimension is moved to the front, so that each tap adds one contiguous row. A few taps are scattered one by one,
// so that the shares of only one are in memory.
static sy_node *distribute(sy_node *gradient, int dim, const sy_taps *taps) {
  gradient = sy_move_dim(gradient, dim, 0);
  sy_list sizes = sy_list_of(sy_dims(gradient));
  int64_t width = taps->indices->type.dims[0], row = sy_product(sizes.n - 1, sizes.v + 1);
  sy_node *rows = sy_reshape(gradient, SY_INTS(sizes.v[0], row));
  sy_node *total = sy_splat(rows->func, rows->type.dtype, SY_INTS(taps->inputs, row), 0);
  if (in_slices(taps) && row > 0) {
    sy_node *shares = sy_move_dim(sy_taps_mask(shares_of(rows, taps), 0, taps, zero_like(rows)), 0, 1);
    total = sy_scatter(total, first_places(taps), shares, &(sy_indexing){SY_INTS(1, 2), SY_NO_INTS, SY_INTS(0), 1},
                       sy_combiner(total->func->module, SY_OP_ADD, total->type.dtype));
  } else if (width > FEW_TAPS) {
    total = put_shares(total, rows, taps);
  } else {
    for (int64_t t = 0; t < width; t++) {
      sy_taps tap = {taps->inputs, one_tap(taps->indices, t), one_tap(taps->weights, t),
                     .present = one_tap(taps->present, t)};
      total = put_shares(total, rows, &tap);
    }
  }
  sizes.v[0] = taps->inputs;
  return sy_move_dim(sy_reshape(total, SY_VIEW(sizes)), 0, dim);
}

// Long slices are summed faster by a reduction. Anything else becomes a composite.
static sy_node *map_taps(sy_node *x, int dim, const sy_taps *taps, bool transposed) {
  if (in_slices(taps) || !sy_is_float(x->type.dtype)) return (transposed ? distribute : sum_taps)(x, dim, taps);
  sy_node *weights = taps->weights ? taps->weights : sy_splat(x->func, x->type.dtype, sy_dims(taps->indices), 1);
  sy_composite_builder c = {0};
  x = sy_composite_pass(&c, x);
  sy_taps inside = {.inputs = taps->inputs, .indices = sy_composite_pass(&c, present_indices(taps))};
  inside.weights = sy_composite_pass(&c, weights);
  if (taps->present && !transposed) inside.present = sy_is(inside.indices, SY_GE, 0);
  sy_node *y = (transposed ? distribute : sum_taps)(x, dim, &inside);
  const sy_setting settings[] = {{"dim", dim}, {"transposed", transposed}};
  return sy_composite_finish(&c, SY_COMPOSITE_TAPS, 1, &y, SY_COUNT(settings), settings);
}

sy_node *sy_taps_apply(sy_node *x, int dim, const sy_taps *taps) { return map_taps(x, dim, taps, false); }

sy_node *sy_taps_apply_transposed(sy_node *gradient, int dim, const sy_taps *taps) {
  return map_taps(gradient, dim, taps, true);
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
